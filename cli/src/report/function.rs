//! Finds the function that the user names. The name is text, and never a pattern.

use std::borrow::Cow;
use std::collections::HashSet;

use stack_recorder_profile::internal::view::function_name;

use super::Report;
use crate::failure::{Failure, Result};
use crate::input::LoadedInputs;

/// The most names that an error lists.
const MAX_CHOICES: usize = 12;

/// The whole name of the function that is called `text`, or else of the only one whose name contains it.
pub fn find(text: &str, loaded: &LoadedInputs) -> Result<String> {
    let locations = loaded.profiles().flat_map(|profile| profile.locations());
    let names: HashSet<Cow<'_, str>> =
        locations.flat_map(|location| location.frames()).map(function_name).collect();
    if names.contains(text) {
        return Ok(text.to_owned());
    }
    let names = || names.iter().map(|name| &**name);
    let containing = Vec::from_iter(names().filter(|name| name.contains(text)).map(|it| (0, it)));
    let (problem, choices) = match containing[..] {
        [(_, only)] => return Ok(only.to_owned()),
        [] => match near_names(text, names()) {
            near if near.is_empty() => (
                format!("no function's name contains {text:?}: `stackrec top -n 0` lists them"),
                near,
            ),
            near => (format!("no function's name contains {text:?}; these come nearest:"), near),
        },
        _ => {
            let count = containing.len();
            (format!("{count} functions' names contain {text:?}; give one of them:"), containing)
        }
    };
    Err(Failure::Choose(format!("{}: {problem}", loaded.name), best(choices)))
}

/// The note on a function that is in the inputs, but has no value to show.
pub fn has_no_values(function: &str, report: &Report, is_raw: bool) -> String {
    let is_change = report.columns.iter().any(|column| column.is_change);
    let what = if is_change { "has not changed in" } else { "is not in" };
    let idle = if is_raw { "" } else { ", apart from those of idle threads, which --raw includes" };
    format!("{function} {what} the selected samples{idle}")
}

/// The names with the fewest mistakes, and of those the shortest.
fn best(mut choices: Vec<(usize, &str)>) -> Vec<String> {
    choices.sort_unstable_by_key(|&(mistakes, name)| (mistakes, name.len(), name));
    let mut listed = Vec::from_iter(choices.iter().take(MAX_CHOICES).map(|it| it.1.to_owned()));
    if choices.len() > MAX_CHOICES {
        listed.push(format!("and {} more", choices.len() - MAX_CHOICES));
    }
    listed
}

/// The names that come nearest to containing `text`, each with its number of mistakes.
fn near_names<'a>(text: &str, names: impl Iterator<Item = &'a str>) -> Vec<(usize, &'a str)> {
    // The start of a long name is enough to find it by, and bounds the time.
    let text = &text.as_bytes()[..text.len().min(64)];
    let mut near = Vec::from_iter(names.map(|name| (mistakes(text, name.as_bytes()), name)));
    let fewest = near.iter().map(|it| it.0).min().unwrap_or(0);
    near.retain(|it| it.0 == fewest && fewest <= text.len().div_ceil(3));
    near
}

/// The least edit distance between `text` and any part of `name`, whatever their case.
fn mistakes(text: &[u8], name: &[u8]) -> usize {
    // `costs[i]` is that of matching `text[..i]` so that it ends at the current byte of `name`.
    let mut costs = Vec::from_iter(0..=text.len());
    let mut least = text.len();
    for byte in name {
        let mut diagonal = 0;
        for (i, wanted) in text.iter().enumerate() {
            let replaced = diagonal + usize::from(!wanted.eq_ignore_ascii_case(byte));
            diagonal = costs[i + 1];
            costs[i + 1] = replaced.min(diagonal + 1).min(costs[i] + 1);
        }
        least = least.min(costs[text.len()]);
    }
    least
}
