//! The output of `top --json`. Scripts rely on its keys and on their meaning.

use serde_json::json;
use stack_recorder::Profile;
use stack_recorder_profile::internal::{printable, saturate};

use super::{Ranking, Row};

pub(super) fn to_json(rankings: &[Ranking<'_>], profile: &Profile) -> String {
    let row = |Row { name, flat, cumulative, .. }: &Row| {
        let [flat, cumulative] = [*flat, *cumulative].map(saturate);
        json!({"name": name, "flat": flat, "cumulative": cumulative})
    };
    let table = |Ranking { column, label, rows, .. }: &Ranking<'_>| {
        json!({
            "sample_type": column.sample_type.name(),
            "unit": column.sample_type.unit(),
            "label": label,
            "total": column.total,
            "rows": rows.iter().map(row).collect::<Vec<_>>(),
        })
    };
    let tables: Vec<_> = rankings.iter().map(table).collect();
    escape(&json!({"tables": tables, "warnings": profile.warnings()}).to_string())
}

/// JSON allows some characters that a terminal would act on, and `</`, which would end an HTML script.
fn escape(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for (at, c) in json.char_indices() {
        let character = &json[at..at + c.len_utf8()];
        if printable(character) != character || json[at..].starts_with("</") {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
