//! Writes JSON that is safe inside a `<script>` element, in HTML and in XML.

use std::fmt::{Display, Write};

use crate::format::printable;

pub(super) fn object(fields: &[(&str, String)]) -> String {
    let mut text = String::from("{");
    for (index, (key, value)) in fields.iter().enumerate() {
        let _ = write!(text, "{}\"{key}\":{value}", if index == 0 { "" } else { ",\n" });
    }
    text + "}"
}

pub(super) fn array(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut text = String::from("[");
    for (index, item) in items.into_iter().enumerate() {
        let _ = write!(text, "{}{item}", if index == 0 { "" } else { "," });
    }
    text + "]"
}

pub(super) fn strings(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    array(texts.into_iter().map(|text| string(text.as_ref())))
}

pub(super) fn or_null(value: Option<String>) -> String {
    value.unwrap_or_else(|| "null".into())
}

/// A JSON string that can end neither a `<script>` element nor a CDATA section, and is valid in
/// XML.
pub(super) fn string(text: &str) -> String {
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
