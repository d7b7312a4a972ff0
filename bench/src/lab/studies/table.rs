//! A study's result, for the terminal and the report.

use std::fmt;

use maud::{Markup, html};

pub(crate) struct Table {
    title: &'static str,
    note: String,
    /// The first is the heading.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new<C: ToString>(
        title: &'static str,
        note: impl Into<String>,
        columns: impl IntoIterator<Item = C>,
    ) -> Self {
        let heading = columns.into_iter().map(|column| column.to_string()).collect();
        Self { title, note: note.into(), rows: vec![heading] }
    }

    pub(super) fn add(&mut self, name: impl ToString, cells: impl IntoIterator<Item = String>) {
        self.rows.push([name.to_string()].into_iter().chain(cells).collect());
    }

    pub(crate) fn to_html(&self) -> Markup {
        html! {
            h2 { (self.title) }
            p { (self.note) }
            div.scroll { table {
                @for (row, cells) in self.rows.iter().enumerate() { tr {
                    @for (column, cell) in cells.iter().enumerate() {
                        @if row == 0 { th.text[column == 0] { (cell) } } @else { td.text[column == 0] { (cell) } }
                    }
                } }
            } }
        }
    }
}

/// Our figure, and the paper's in brackets if it has one.
pub(super) fn beside(ours: impl fmt::Display, paper: Option<impl fmt::Display>) -> String {
    paper.map_or_else(|| ours.to_string(), |paper| format!("{ours} ({paper})"))
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}\n{}", self.title, self.note)?;
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        for row in &self.rows {
            for (column, cell) in row.iter().enumerate() {
                match column {
                    0 => write!(out, "\n{cell:<0$}", width(0))?,
                    _ => write!(out, "  {cell:>0$}", width(column))?,
                }
            }
        }
        Ok(())
    }
}
