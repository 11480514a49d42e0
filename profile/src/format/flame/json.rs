//! Encodes the tree as JSON, in the shape that `viewer.js` calls `FlameData`.

use std::fmt::{Display, Write};

use super::appearance::{PALETTE, colour, label};
use super::tree::{Column, Tree};
use crate::format::printable;

pub(super) fn encode(tree: &Tree<'_>, first: usize, title: &str, warnings: &[String]) -> String {
    let labels = tree.functions.iter().map(|function| match label(&function.name) {
        label if label == function.name => string(""),
        label => string(&label),
    });
    object(&[
        ("title", string(title)),
        ("warnings", array(warnings.iter().map(|warning| string(warning)))),
        ("palette", array(PALETTE.as_flattened().iter().map(|colour| string(colour)))),
        ("names", array(tree.functions.iter().map(|function| string(&function.name)))),
        ("labels", array(labels)),
        ("colours", array(tree.functions.iter().map(colour))),
        ("functions", array(tree.nodes.iter().map(|node| node.function))),
        ("depths", array(tree.nodes.iter().map(|node| node.depth))),
        ("types", array(tree.columns.iter().map(column))),
        ("firstType", first.to_string()),
    ])
}

fn column(column: &Column<'_>) -> String {
    object(&[
        ("name", string(column.sample_type.name())),
        ("unit", string(column.sample_type.unit())),
        ("own", sparse(&column.own)),
        ("base", column.base.as_deref().map_or("null".to_owned(), sparse)),
        ("differential", column.is_differential().to_string()),
    ])
}

/// An array of pairs, one for each value that is not zero: the distance from the previous such
/// value's index, then the value.
fn sparse(values: &[i64]) -> String {
    let mut previous = 0;
    array(values.iter().enumerate().filter(|(_, value)| **value != 0).map(|(index, value)| {
        format!("{},{value}", index - std::mem::replace(&mut previous, index))
    }))
}

fn object(fields: &[(&str, String)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
    format!("{{{}}}", fields.join(",\n"))
}

fn array(items: impl Iterator<Item = impl Display>) -> String {
    let mut text = String::from("[");
    for (index, item) in items.enumerate() {
        let _ = write!(text, "{}{item}", if index == 0 { "" } else { "," });
    }
    text + "]"
}

/// A JSON string that can end neither a `<script>` element nor a CDATA section, and is valid in
/// XML.
fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in printable(text).chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '<' | '>' | '\u{fffe}' | '\u{ffff}' => {
                let _ = write!(quoted, "\\u{:04x}", u32::from(c));
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
