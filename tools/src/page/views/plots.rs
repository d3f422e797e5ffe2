//! An attempt's figures over some of its steps.

use dyn_prof_analysis::explain::Plot;

use super::chart::{Chart, WIDTH};
use crate::view::markup::{each, escape};

const LINE_HEIGHT: u32 = 96;
/// So that a level line does not run along the caption.
const HEADROOM: f64 = 1.15;
/// From these shares of a step on, lateness gets each shade.
const SHADES: [f32; 3] = [0.0, 0.5, 1.5];

/// The units that an axis may have, each with its size, the largest last. Those with any begin at 0.
type Units = &'static [(f64, &'static str)];
const MILLIS: Units = &[(1.0, " ms"), (1e3, " s")];
const BYTES: Units = &[((1 << 20) as f64, " MiB"), ((1 << 30) as f64, " GiB")];

pub fn plots(plot: &Plot) -> String {
    let time = [("usual", &plot.usual_ms[..]), ("longest", &plot.longest_ms)];
    let memory = [("host", &plot.host_bytes[..]), ("device", &plot.device_bytes)];
    let figures = [
        lines("Step time", MILLIS, &time, &[]),
        heat_map(plot),
        lines("Memory of the fullest rank", BYTES, &memory, &[]),
        each(&plot.numbers, |(name, it)| {
            lines(name, &[], &[("logged", &it.values)], &it.not_finite)
        }),
    ];
    let (start, end) = (plot.steps.start, plot.steps.end);
    format!(r#"<div data-start="{start}" data-end="{end}">{}</div>"#, figures.concat())
}

/// Nothing, if there is no value. `not_finite` are the columns that had a NaN or an infinity.
fn lines(title: &str, units: Units, all: &[(&str, &[f32])], not_finite: &[usize]) -> String {
    let known =
        || all.iter().flat_map(|it| it.1).filter(|it| it.is_finite()).map(|&it| f64::from(it));
    let (low, high) = match known().reduce(f64::min).zip(known().reduce(f64::max)) {
        None if not_finite.is_empty() => return String::new(),
        bounds => bounds.unwrap_or_default(),
    };
    let unit_of = |value: f64| {
        *units.iter().rfind(|it| it.0 <= value).or(units.first()).unwrap_or(&(1.0, ""))
    };
    let (size, unit) = unit_of(high);
    let (low, high) = if units.is_empty() { (low, high) } else { (0.0, high / size * HEADROOM) };
    // A number that hardly changes is a flat line.
    let room =
        if high == 0.0 && low == 0.0 { 1.0 } else { (high.abs() / 100.0 - (high - low)).max(0.0) };
    let chart = Chart {
        columns: all[0].1.len(),
        values: low - room..high + room,
        height: LINE_HEIGHT,
        margin: 7,
    };

    let shown = || all.iter().enumerate().filter(|(_, it)| it.1.iter().any(|it| it.is_finite()));
    let layers = [
        chart.boxes("late s0", runs(not_finite).map(|it| (it, chart.values.clone()))),
        chart.grid(),
        each(shown().rev(), |(index, (_, values))| {
            chart.line(&format!("line n{index}"), values.iter().map(|&it| f64::from(it) / size))
        }),
    ];
    let keys = each(shown(), |(index, (name, values))| {
        let readings = each(*values, |&it| match (f64::from(it), unit_of(it.into())) {
            (value, (size, unit)) if value.is_finite() => format!("{}{unit};", short(value / size)),
            _ => ";".to_owned(),
        });
        format!(r#"<span class="n{index}" data-readings="{readings}">{name} <b></b></span>"#)
    });
    let rounding = (chart.values.end - chart.values.start) * 1e-9;
    let axis = chart.axis(|it| if it.abs() < rounding { "0".into() } else { short(it) + unit });
    let remark = if not_finite.is_empty() { "" } else { " (NaN or infinite where shaded)" };
    figure(&format!("{title}{remark}"), &(keys + "<i></i>"), &axis, &layers.concat(), chart.height)
}

/// Nothing, for a single rank.
fn heat_map(Plot { rows, late, usual_ms, .. }: &Plot) -> String {
    let count = rows.len() as u32;
    if count < 2 {
        return String::new();
    }
    let row_height = (192 / count).clamp(3, 18);
    let chart = Chart {
        columns: usual_ms.len(),
        values: count.into()..0.0,
        height: count * row_height,
        margin: 0,
    };
    let layers = each(0..SHADES.len(), |shade| {
        let cells =
            late.iter().filter(|it| SHADES.iter().rposition(|&least| it.2 >= least) == Some(shade));
        let cells = Vec::from_iter(cells);
        let boxes = cells.chunk_by(|a, b| (a.0, a.1 + 1) == (b.0, b.1)).map(|run| {
            let &(row, column, _) = run[0];
            (column..column + run.len(), row as f64..row as f64 + 1.0)
        });
        chart.boxes(&format!("late s{shade}"), boxes)
    });
    let labelled = rows.iter().enumerate().step_by(16u32.div_ceil(row_height) as usize);
    let axis = chart.labels(labelled.map(|(row, name)| (row as f64 + 0.5, name.clone())));
    let key = "a row for each rank; the stronger the shade, the longer the others waited for it";
    let ground = r#"<rect class="ranks" width="100%" height="100%"/>"#;
    figure(
        "Who was late",
        key,
        &axis,
        &format!("<svg width=\"{WIDTH}\">{ground}</svg>{layers}"),
        chart.height,
    )
}

fn figure(title: &str, keys: &str, axis: &str, layers: &str, height: u32) -> String {
    let title = escape(title);
    format!(
        r#"<figure><figcaption>{title}<small>{keys}</small></figcaption><div aria-hidden="true">{axis}</div>
<svg role="img" aria-label="{title}" height="{height}" viewBox="0 0 {WIDTH} {height}" preserveAspectRatio="none">{layers}</svg></figure>"#
    )
}

/// Each run of consecutive columns.
fn runs(columns: &[usize]) -> impl Iterator<Item = std::ops::Range<usize>> {
    columns.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len())
}

/// With four digits at most.
fn short(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    match rounded.abs() {
        0.0 | 1e-3..1e6 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(units: Units, values: &[f32]) -> Vec<String> {
        let figure = lines("", units, &[("", values)], &[]);
        let texts =
            figure.split("</text>").filter_map(|it| it.rsplit_once("<text")?.1.split_once('>'));
        texts.map(|it| it.1.trim().to_owned()).collect()
    }

    #[test]
    fn an_axis_has_round_labels_in_one_unit() {
        assert_eq!(labels(MILLIS, &[31.0, 1600.0]), ["0", "0.5 s", "1 s", "1.5 s"]);
        assert_eq!(labels(&[], &[-0.25, 0.12]), ["-0.2", "-0.1", "0", "0.1"]);
        assert_eq!(labels(BYTES, &[3.3e8]), ["0", "100 MiB", "200 MiB", "300 MiB"]);
        assert_eq!(labels(&[], &[0.9e-5, f32::NAN, 3.1e-5]), ["1e-5", "2e-5", "3e-5"]);
    }

    #[test]
    fn any_numbers_get_an_axis() {
        for values in [[0.0; 2], [7.0; 2], [1.0, 1.000_000_1], [f32::MIN, f32::MAX], [-1e-40, 0.0]]
        {
            assert!((1..=4).contains(&labels(&[], &values).len()), "{values:?}");
        }
    }
}
