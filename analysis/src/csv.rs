//! CSV that a spreadsheet opens without running any of it.

use std::borrow::Cow;
use std::io::{self, Write};

use csv::{QuoteStyle, WriterBuilder};

#[derive(Debug, Clone, PartialEq)]
pub enum Cell<'a> {
    Empty,
    /// Stays text, even if it looks like a formula.
    Text(Cow<'a, str>),
    /// Written in full. Those that are not finite are `NaN`, `inf` and `'-inf`.
    Number(f64),
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Cell<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<f64> for Cell<'_> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

impl<'a> Cell<'a> {
    fn into_field(self) -> Cow<'a, str> {
        let text = match self {
            Self::Empty => return "".into(),
            // Unlike `Display`, this gives very large and very small numbers an exponent.
            Self::Number(number) if number.is_finite() => {
                return format!("{number:?}").trim_end_matches(".0").to_owned().into();
            }
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text,
        };
        let is_formula =
            text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{text}").into() } else { text }
    }
}

pub fn write_row<'a>(
    mut out: impl Write,
    cells: impl IntoIterator<Item = impl Into<Cell<'a>>>,
) -> io::Result<()> {
    let fields: Vec<_> = cells.into_iter().map(|it| it.into().into_field()).collect();
    // Some locales split cells at a semicolon or a tab.
    let is_ambiguous = fields.iter().any(|it| it.contains([';', '\t']));
    let style = if is_ambiguous { QuoteStyle::NonNumeric } else { QuoteStyle::Necessary };
    // Into memory, since it would flush `out` after each line.
    let mut line = WriterBuilder::new().quote_style(style).from_writer(Vec::new());
    line.write_record(fields.iter().map(|it| it.as_bytes()))?;
    out.write_all(&line.into_inner().map_err(|it| it.into_error())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line<'a>(cells: impl IntoIterator<Item = impl Into<Cell<'a>>>) -> String {
        let mut out = Vec::new();
        write_row(&mut out, cells).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_stays_text_and_stays_in_its_cell() {
        assert_eq!(line(["=1+1", " @a", "-2", "a-b"]), "'=1+1,' @a,'-2,a-b\n");
        assert_eq!(line(["+\"a\",b", "c\nd", "e;=1"]), "\"'+\"\"a\"\",b\",\"c\nd\",\"e;=1\"\n");
    }

    #[test]
    fn numbers_stay_numbers() {
        let numbers = [Some(-2.5), None, Some(100.0), Some(1e-30), Some(f64::NEG_INFINITY)];
        assert_eq!(line(numbers), "-2.5,,100,1e-30,'-inf\n");
    }
}
