//! Prints the values of one sample type: a line with its total, and tables with each value's share.

use std::fmt::Write;

use anstyle::Style;
use stack_recorder_profile::internal::view::why_empty;
use stack_recorder_profile::internal::{human_total, human_value, printable, saturate};

use super::Column;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

/// The least widths of a value and of its share. Most tables then line up with each other.
const WIDTHS: (usize, usize) = (9, 6);

impl Column {
    /// A line with the name and the total, and with what the percentages refer to if that is not the total.
    pub fn heading(&self) -> String {
        let unit = self.sample_type.unit();
        let total = self.sign(self.total).to_owned() + &human_total(self.total, &self.sample_type);
        let whole = human_value(self.whole.round() as i64, unit);
        let context = match self.is_change {
            true => format!(" since a base of {whole}"),
            false if whole != human_value(self.total, unit) => format!(" (percentages of {whole})"),
            false => String::new(),
        };
        format!("{BOLD}{}: {total}{BOLD:#}{context}\n", printable(self.sample_type.name()))
    }

    /// The line that stands for a table without rows.
    pub fn why_empty(&self) -> String {
        remark(match self.is_change {
            _ if self.whole == 0.0 => why_empty(&self.sample_type),
            true => "nothing has changed",
            false => "none of it is in the selection",
        })
    }

    fn sign(&self, value: i64) -> &'static str {
        if self.is_change && value > 0 { "+" } else { "" }
    }

    fn amount(&self, value: i64) -> String {
        format!("{}{}", self.sign(value), human_value(value, self.sample_type.unit()))
    }

    fn share(&self, value: i64) -> String {
        match self.whole {
            0.0 => "-".to_owned(),
            whole => format!("{}{:.1}%", self.sign(value), 100.0 * value as f64 / whole),
        }
    }
}

/// A line beneath a table.
pub fn remark(text: &str) -> String {
    format!("  {DIM}{}{DIM:#}\n", printable(text))
}

/// Keeps the first `limit` rows, or all for 0. Returns the remark on the rest, which may be empty.
pub fn truncate<T>(rows: &mut Vec<T>, limit: usize) -> String {
    if limit == 0 || rows.len() <= limit {
        return String::new();
    }
    remark(&format!("and {} more: -n 0 shows all", rows.drain(limit..).count()))
}

/// Rows of `N` values, each with its share, and then a text.
pub struct Table<'a, const N: usize> {
    column: &'a Column,
    /// The first is the headings.
    rows: Vec<([(String, String); N], String)>,
}

impl<'a, const N: usize> Table<'a, N> {
    pub fn new(column: &'a Column, values: [&str; N], text: &str) -> Self {
        let share = |name: &str| if name.is_empty() { String::new() } else { format!("{name}%") };
        let headings = values.map(|name| (name.to_owned(), share(name)));
        Self { column, rows: vec![(headings, printable(text).into_owned())] }
    }

    /// Adds a row. The cells of a value that is `None` stay empty.
    pub fn push(&mut self, values: [Option<i128>; N], text: &str) {
        let cells = |value| (self.column.amount(value), self.column.share(value));
        let cells = values.map(|value| value.map(saturate).map(cells).unwrap_or_default());
        let text = if text.is_empty() { "\"\"".into() } else { printable(text) };
        self.rows.push((cells, text.into_owned()));
    }

    pub fn to_text(&self) -> String {
        let cells = self.rows.iter().flat_map(|(cells, _)| cells);
        let (value_width, share_width) = cells.fold(WIDTHS, |widths, (value, share)| {
            (widths.0.max(value.chars().count()), widths.1.max(share.len()))
        });
        let mut out = String::new();
        for (number, (cells, text)) in self.rows.iter().enumerate() {
            let style = if number == 0 { DIM } else { Style::new() };
            let _ = write!(out, "{style}");
            for (value, share) in cells {
                let _ = write!(out, "  {value:>value_width$} {share:>share_width$}");
            }
            let _ = writeln!(out, "  {text}{style:#}");
        }
        out
    }
}
