//! The SVG of a plot. The style sheet colours each layer, and the script stretches them over the steps.

use std::ops::Range;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// Of the drawing, which is stretched to that of the page.
pub const WIDTH: u32 = 4000;
/// In pixels, as in the style sheet.
const AXIS_WIDTH: u32 = 72;
/// One column of a thousand would be too narrow to see.
const MIN_BOX_WIDTH: f64 = 12.0;
const TICKS: usize = 4;

type Area<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// Columns from left to right, against `values` from the bottom up.
pub struct Chart {
    pub columns: usize,
    pub values: Range<f64>,
    pub height: u32,
    /// The pixels that are left free above and below.
    pub margin: u32,
}

impl Chart {
    /// Labels at round values.
    pub fn axis(&self, label: impl Fn(f64) -> String) -> String {
        let ticks = RangedCoordf64::from(self.values.clone()).key_points(TICKS);
        self.labels(ticks.into_iter().map(|it| (it, label(it))))
    }

    pub fn labels(&self, labels: impl Iterator<Item = (f64, String)>) -> String {
        let style = TextStyle::from(("sans-serif", 11)).pos(Pos::new(HPos::Right, VPos::Center));
        let right = self.columns as f64 * 0.9;
        let texts = labels.map(|(value, text)| Text::new(text, (right, value), style.clone()));
        self.draw(AXIS_WIDTH, |area| area.draw_series(texts).map(drop))
    }

    pub fn grid(&self) -> String {
        self.layer("grid", |area| {
            area.configure_mesh()
                .disable_x_mesh()
                .disable_axes()
                .y_labels(TICKS)
                .max_light_lines(0)
                .draw()
        })
    }

    /// Through the values that are known. Wide columns are drawn as stairs.
    pub fn line(&self, class: &str, values: impl Iterator<Item = f64>) -> String {
        let within: &[f64] = if self.columns > 300 { &[0.5] } else { &[0.0, 1.0] };
        let known = values.enumerate().filter(|it| it.1.is_finite());
        let points =
            known.flat_map(|(column, it)| within.iter().map(move |x| (column as f64 + x, it)));
        self.layer(class, |area| area.draw_series(LineSeries::new(points, BLACK)).map(drop))
    }

    /// Each covers some columns and some values.
    pub fn boxes(
        &self,
        class: &str,
        all: impl Iterator<Item = (Range<usize>, Range<f64>)>,
    ) -> String {
        let least = MIN_BOX_WIDTH * self.columns as f64 / f64::from(WIDTH);
        let boxes = all.map(|(columns, values)| {
            let left = (columns.start as f64).min(self.columns as f64 - least);
            let right = (columns.end as f64).max(left + least);
            Rectangle::new([(left, values.start), (right, values.end)], BLACK.filled())
        });
        self.layer(class, |area| area.draw_series(boxes).map(drop))
    }

    fn layer(&self, class: &str, draw: impl FnOnce(&mut Area) -> Drawn) -> String {
        format!(r#"<g class="{class}">{}</g>"#, self.draw(WIDTH, draw))
    }

    fn draw(&self, width: u32, draw: impl FnOnce(&mut Area) -> Drawn) -> String {
        let mut svg = String::new();
        let root = SVGBackend::with_string(&mut svg, (width, self.height)).into_drawing_area();
        let drawn = ChartBuilder::on(&root)
            .margin_top(self.margin)
            .margin_bottom(self.margin)
            .build_cartesian_2d(0.0..self.columns as f64, self.values.clone())
            .and_then(|mut area| draw(&mut area));
        drop(root);
        drawn.map_or(String::new(), |()| svg)
    }
}
