//! CSV that a spreadsheet opens without running any of it.

use std::borrow::Cow;
use std::io::{self, Write};

/// One field of a row.
#[derive(Debug, Clone, PartialEq)]
pub enum Cell<'a> {
    /// Nothing to say.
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

/// Writes one line, in several small writes: give it a buffer.
pub fn write_row<'a>(
    mut out: impl Write,
    cells: impl IntoIterator<Item = impl Into<Cell<'a>>>,
) -> io::Result<()> {
    for (index, cell) in cells.into_iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        match cell.into() {
            Cell::Empty => {}
            Cell::Text(text) => write_text(&mut out, &text)?,
            Cell::Number(number) if !number.is_finite() => {
                write_text(&mut out, &number.to_string())?;
            }
            Cell::Number(number) => {
                // Unlike `Display`, this gives very large and very small numbers an exponent.
                let digits = format!("{number:?}");
                out.write_all(digits.trim_end_matches(".0").as_bytes())?;
            }
        }
    }
    out.write_all(b"\n")
}

fn write_text(mut out: impl Write, text: &str) -> io::Result<()> {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    // Some locales split cells at a semicolon or a tab.
    if text.contains(['"', ',', ';', '\t', '\r', '\n']) {
        write!(out, "\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        write!(out, "{guard}{text}")
    }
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
