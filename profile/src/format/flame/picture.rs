//! One sample type as plain SVG shapes, which is what shows where scripts do not run.

use std::fmt::Write;

use super::appearance::{PALETTE, colour, colour_of_change, label};
use super::tree::{Column, Total, Tree};
use crate::format::{escape_html, human_value};
use crate::profile::saturate;

pub(super) const WIDTH: u32 = 1200;
const MARGIN: u32 = 12;
const HEADING_HEIGHT: u32 = 48;
const ROW_HEIGHT: u32 = 20;
/// The width of a character: a generous average for 12-pixel system fonts. A wider label is
/// clipped.
const CHARACTER_WIDTH: f64 = 6.7;
const MAX_SHAPES: usize = 3000;
const MAX_ROWS: u32 = 256;

/// Returns the SVG shapes for the column with the index `shown`, and their height.
pub(super) fn draw(tree: &Tree<'_>, shown: usize, title: &str) -> (String, u32) {
    let mut shapes = String::new();
    let (summary, rows) = match tree.columns.get(shown).filter(|column| !column.is_empty()) {
        None => ("No samples".to_owned(), 0),
        Some(column) => {
            let totals = column.totals(&tree.nodes);
            let summary = format!("{}: {}", column.sample_type.name(), amount(column, totals[0]));
            (summary, draw_frames(&mut shapes, tree, column, &totals))
        }
    };
    let picture = format!(
        r##"<g id="picture" font-family="system-ui, -apple-system, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif" font-size="12" fill="#231f1a">
<rect width="100%" height="100%" rx="8" fill="#fffdfa"/>
<text x="{MARGIN}" y="30" font-size="17" font-weight="600">{}</text>
<text x="{}" y="30" font-size="14" text-anchor="end" fill="#6b6359">{}</text>
{shapes}</g>"##,
        escape_html(title),
        WIDTH - MARGIN,
        escape_html(&summary),
    );
    (picture, HEADING_HEIGHT + rows * ROW_HEIGHT + MARGIN)
}

/// Returns the number of rows drawn.
fn draw_frames(out: &mut String, tree: &Tree<'_>, column: &Column<'_>, totals: &[Total]) -> u32 {
    let whole = totals[0].width as f64;
    let scale = f64::from(WIDTH - 2 * MARGIN) / whole;
    let within_rows = tree.nodes.iter().zip(totals).filter(|(node, _)| node.depth < MAX_ROWS);
    let mut widths: Vec<i128> = within_rows.map(|(_, total)| total.width).collect();
    widths.sort_unstable_by(|a, b| b.cmp(a));
    let too_narrow = widths.get(MAX_SHAPES).copied().unwrap_or(0);
    let is_differential = column.is_differential();

    let mut rows = 0;
    // For each node, where its next child starts.
    let mut next = vec![f64::from(MARGIN); tree.nodes.len()];
    for (index, (node, &total)) in tree.nodes.iter().zip(totals).enumerate() {
        let (x, width) = (next[node.parent as usize], total.width as f64 * scale);
        next[node.parent as usize] += width;
        next[index] = x;
        if total.width <= too_narrow || width < 0.5 || node.depth >= MAX_ROWS {
            continue;
        }
        rows = rows.max(node.depth + 1);
        let function = &tree.functions[node.function as usize];
        let fill = match is_differential {
            true => colour_of_change((total.value - total.base) as f64 / total.width as f64),
            false => PALETTE.as_flattened()[colour(function)].to_owned(),
        };
        let (y, height) = (HEADING_HEIGHT + node.depth * ROW_HEIGHT, ROW_HEIGHT - 1);
        let inner = if width > 3.0 { width - 1.0 } else { width };
        let share = 100.0 * total.width as f64 / whole;
        let share = if is_differential { String::new() } else { format!(", {share:.1}%") };
        let _ = write!(
            out,
            r#"<svg x="{x:.1}" y="{y}" width="{inner:.1}" height="{height}"><title>{} ({}{share})</title><rect width="{inner:.1}" height="{height}" rx="2" fill="{fill}"/>"#,
            escape_html(&function.name),
            escape_html(&amount(column, total)),
        );
        if let Some(text) = fit(&label(&function.name), ((width - 8.0) / CHARACTER_WIDTH) as usize)
        {
            let _ = write!(out, r#"<text x="4" y="14">{}</text>"#, escape_html(&text));
        }
        out.push_str("</svg>\n");
    }
    rows
}

fn amount(column: &Column<'_>, total: Total) -> String {
    let human = |value| human_value(saturate(value), column.sample_type.unit());
    match column.base {
        Some(_) => format!("{} → {}", human(total.base), human(total.value)),
        None => human(total.value),
    }
}

/// Shortens a label to `room` characters. A path loses its leading parts first, since the end says
/// most. `None` if there is too little room for anything.
fn fit(mut label: &str, room: usize) -> Option<String> {
    while label.chars().count() > room {
        match label.split_once("::").filter(|(_, rest)| !rest.starts_with('{')) {
            Some((_, rest)) => label = rest,
            None if room < 3 => return None,
            None => return Some(label.chars().take(room - 1).chain(['…']).collect()),
        }
    }
    Some(label.to_owned())
}
