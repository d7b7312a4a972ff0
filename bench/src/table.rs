//! A measurement's result, as Markdown for the terminal and the results page, and as HTML.

use std::fmt;

use itertools::Itertools;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

/// The cell of something that was not measured.
const NONE: &str = "–";

#[derive(Deserialize, Serialize)]
pub(crate) struct Table {
    title: String,
    /// What the figures are, and how they were taken.
    method: String,
    /// The first is the heading.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new<C: ToString>(
        title: &str,
        method: impl Into<String>,
        columns: impl IntoIterator<Item = C>,
    ) -> Self {
        let heading = columns.into_iter().map(|column| column.to_string()).collect();
        Self { title: title.into(), method: method.into(), rows: vec![heading] }
    }

    pub(crate) fn add(&mut self, name: impl ToString, cells: impl IntoIterator<Item = String>) {
        let row = [name.to_string()].into_iter().chain(cells).collect_vec();
        assert_eq!(
            row.len(),
            self.rows[0].len(),
            "a row of {} lacks or exceeds columns",
            self.title
        );
        self.rows.push(row);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    pub(crate) fn to_html(&self) -> Markup {
        html! {
            h2 { (self.title) }
            p { (self.method) }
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

/// A cell with that many decimals. A failed trial's time is infinite.
pub(crate) fn figure(value: f64, decimals: usize) -> String {
    match value {
        _ if value.is_nan() => NONE.into(),
        _ if value.is_infinite() => "failed".into(),
        _ => format!("{value:.decimals$}"),
    }
}

pub(crate) fn interval(low: f64, high: f64, decimals: usize) -> String {
    match low.is_nan() {
        true => NONE.into(),
        false => format!("{} to {}", figure(low, decimals), figure(high, decimals)),
    }
}

pub(crate) fn optional(value: Option<impl ToString>) -> String {
    value.map_or(NONE.into(), |value| value.to_string())
}

/// A plan names its grids, and the names must stay text.
fn escape(cell: &str) -> String {
    let escaped = cell.chars().flat_map(|character| {
        let backslash = "\\|<[*`".contains(character).then_some('\\');
        backslash.into_iter().chain([if character.is_control() { ' ' } else { character }])
    });
    escaped.collect()
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "### {}\n\n{}\n", self.title, self.method)?;
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| escape(cell)).collect_vec());
        let mut rows = rows.collect_vec();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
        let widths = (0..rows[0].len()).map(width).collect_vec();
        rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
        rows.iter().try_for_each(|row| {
            let mut cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
            writeln!(out, "| {} |", cells.join(" | "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_is_aligned_and_a_name_stays_text() {
        let mut table = Table::new("Title", "Method.", ["Grid", "ms"]);
        table.add("a|<b>\n", [figure(f64::INFINITY, 0)]);
        let expected = "### Title\n\nMethod.\n\n\
            | Grid     | ms     |\n\
            | -------- | ------ |\n\
            | a\\|\\<b>  | failed |\n";
        assert_eq!(table.to_string(), expected);
    }
}
