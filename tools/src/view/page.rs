//! Lines and tables.

use std::fmt;
use std::io::{self, Write};

use dyn_prof_protocol::text::printable;
use unicode_width::UnicodeWidthStr;

/// Text in which nothing from outside can act on a terminal or forge a line.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Page(String);

/// A column's heading, and the side that its cells keep to.
#[derive(Debug, Clone, Copy)]
pub enum Column {
    Left(&'static str),
    Right(&'static str),
}

impl Page {
    pub fn of_line(text: impl AsRef<str>) -> Self {
        let mut page = Self::default();
        page.line(text);
        page
    }

    /// A page that keeps the line breaks of `text`.
    pub fn of_lines(text: &str) -> Self {
        Self(text.lines().map(|line| printable(line) + "\n").collect())
    }

    /// A page of `text` exactly, none of which may come from outside.
    pub fn verbatim(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0.push_str(&printable(text.as_ref()));
        self.0.push('\n');
    }

    /// Sets what follows apart from what came before, if anything did.
    pub fn paragraph(&mut self) {
        if !self.0.is_empty() {
            self.line("");
        }
    }

    pub fn warnings(&mut self, warnings: &[String]) {
        for warning in warnings {
            self.line(format!("warning: {warning}"));
        }
    }

    /// Adds `rows` under the headings of `columns`, unless there are none.
    pub fn table<const N: usize>(&mut self, columns: [Column; N], rows: &[[String; N]]) {
        self.grid(&columns, rows);
    }

    /// Like [`Self::table`], where the number of columns is not known in advance.
    pub fn grid(&mut self, columns: &[Column], rows: &[impl AsRef<[String]>]) {
        if rows.is_empty() {
            return;
        }
        let heading = |&(Column::Left(text) | Column::Right(text)): &Column| text.to_uppercase();
        let headings: Vec<_> = columns.iter().map(heading).collect();
        let rows = rows.iter().map(|row| row.as_ref().iter().map(|it| printable(it)).collect());
        let rows: Vec<_> = [headings].into_iter().chain(rows).collect();
        let width = |index: usize| {
            rows.iter().filter_map(|row| row.get(index)).map(|cell: &String| cell.width()).max()
        };
        let widths: Vec<_> = (0..columns.len()).filter_map(width).collect();
        for row in rows {
            let cells = row.iter().zip(columns).zip(&widths).map(|((cell, column), width)| {
                let padding = " ".repeat(width - cell.width());
                match column {
                    Column::Left(_) => format!("{cell}{padding}"),
                    Column::Right(_) => format!("{padding}{cell}"),
                }
            });
            self.line(cells.collect::<Vec<_>>().join("  ").trim_end());
        }
    }

    /// Prints it on stderr, where a failure has nobody left to hear of it.
    pub fn print_aside(&self) {
        let _ = io::stderr().write_all(self.0.as_bytes());
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_measured_as_they_are_shown() {
        let mut page = Page::default();
        page.table(
            [Column::Left("HOST"), Column::Right("STEP")],
            &[["é\n\x1b".into(), "7".into()], ["n2".into(), "12345".into()]],
        );
        let lines = ["HOST        STEP", "é\\n\\u{1b}      7", "n2         12345", ""];
        assert_eq!(page.to_string(), lines.join("\n"));
    }
}
