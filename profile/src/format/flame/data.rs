//! Encodes all of a profile for the page, in the shape that `viewer/data.js` calls `Stored`.

use std::borrow::Cow;

use super::appearance::{PALETTE, colour};
use super::json::{array, object, or_null, string, strings};
use super::labels::Labels;
use super::names::{path_ends, short_name};
use super::slices::Slices;
use super::stacks::{Stacks, sorted};
use super::{FlameGraph, column_in};
use crate::format::runtime::Owner;
use crate::format::{human_value, printable};
use crate::profile::latency::COUNT;
use crate::profile::{Charge, Profile};

pub(super) fn encode(graph: &FlameGraph<'_>) -> String {
    let mut profile = Cow::Borrowed(&*graph.profile);
    // The times of two runs have nothing in common.
    let slices = (graph.base.is_none() && profile.raw_samples().len() > 0)
        .then(|| Slices::new(profile.to_mut()))
        .filter(Slices::has_times)
        .unwrap_or_else(|| Slices::without_times(&profile));
    let profiles = Vec::from_iter([&*profile].into_iter().chain(graph.base.as_deref()));
    let (mut stacks, labels) = (Stacks::new(&profiles), Labels::new(&profiles));

    let order = sorted(&stacks.lists);
    let mut positions = vec![0; stacks.lists.len() as usize];
    order.iter().enumerate().for_each(|(position, &list)| positions[list as usize] = position);
    let cuts = profiles.iter().flat_map(|profile| profile.charges()).map(|charge| match charge {
        Charge::Frame { cut } => cut as i64,
        Charge::Idle => -1,
    });
    let rows = object(&[
        ("stack", array(stacks.of_samples.iter().map(|&list| positions[list as usize]))),
        ("cut", array(cuts)),
        ("labels", array(&labels.of_samples)),
    ]);
    let excerpts = array(graph.excerpts.iter().map(|excerpt| {
        let file = stacks.files.intern(&excerpt.file);
        array([file.to_string(), excerpt.first_line.to_string(), strings(&excerpt.lines)])
    }));
    let types = profile.sample_types();
    let count_type = types.iter().position(|of| of.name() == COUNT).map_or(-1, |at| at as i64);

    let mut fields = vec![
        ("title", string(&graph.title)),
        ("facts", strings(facts(graph))),
        ("filter", string(&graph.filter)),
        ("warnings", strings(warnings(graph))),
        ("palette", strings(PALETTE.as_flattened())),
        ("excerpts", excerpts),
        ("idleStack", positions[stacks.idle as usize].to_string()),
        ("rows", rows),
        ("slice", slices.length.to_string()),
        ("duration", slices.duration.to_string()),
        ("types", array((0..types.len()).map(|at| sample_type(graph, &profile, &slices, at)))),
        ("firstType", graph.first_sample_type().to_string()),
        ("countType", count_type.to_string()),
    ];
    fields.extend(stack_fields(&stacks, &order));
    fields.extend(function_fields(&stacks));
    fields.extend(label_fields(&labels));
    object(&fields)
}

fn facts(graph: &FlameGraph<'_>) -> impl Iterator<Item = String> {
    let recorded = |profile: &Profile, words: &str| {
        let start = profile.start_time().map(humantime::format_rfc3339_seconds);
        let duration = human_value(profile.header.duration_nanos, "nanoseconds");
        match (start, profile.duration().is_zero()) {
            (Some(start), false) => Some(format!("{words} {start} for {duration}")),
            (Some(start), true) => Some(format!("{words} {start}")),
            (None, false) => Some(format!("{words} for {duration}")),
            (None, true) => None,
        }
    };
    let base = graph.base.as_deref().and_then(|base| recorded(base, "base recorded"));
    [graph.subtitle.clone(), recorded(&graph.profile, "recorded"), base].into_iter().flatten()
}

fn warnings(graph: &FlameGraph<'_>) -> impl Iterator<Item = String> {
    let own = graph.profile.warnings();
    let of_base = graph.base.iter().flat_map(|base| base.warnings()).filter(|it| !own.contains(it));
    own.iter().cloned().chain(of_base.map(|warning| format!("in the base: {warning}")))
}

/// The stacks are most of a page. Each is written as what it adds to the one before, and each frame as its
/// place among the few that ever follow its caller, which nearly always takes one letter.
fn stack_fields(stacks: &Stacks, order: &[u32]) -> [(&'static str, String); 3] {
    let mut callees = vec![Vec::new(); stacks.frames.len() as usize + 1];
    let (mut places, mut text, mut nodes) = (foldhash::HashMap::default(), String::from('"'), 1);
    let mut previous: &[u32] = &[];
    for frames in order.iter().map(|&list| stacks.lists.get(list)) {
        let shared = frames.iter().zip(previous).take_while(|(a, b)| a == b).count();
        push_letters(&mut text, shared);
        push_letters(&mut text, frames.len() - shared);
        for (depth, &frame) in frames.iter().enumerate().skip(shared) {
            let caller = depth.checked_sub(1).map_or(0, |above| frames[above] + 1);
            let place = *places.entry((caller, frame)).or_insert_with(|| {
                callees[caller as usize].push(frame);
                callees[caller as usize].len() - 1
            });
            push_letters(&mut text, place);
        }
        (previous, nodes) = (frames, nodes + frames.len() - shared);
    }
    [
        ("stacks", text + "\""),
        ("callees", array(callees.iter().map(array))),
        ("nodes", nodes.to_string()),
    ]
}

/// Writes a number in base 26, the lowest digit first. All letters but its last are capitals.
fn push_letters(text: &mut String, mut number: usize) {
    while number >= 26 {
        text.push(char::from(b'A' + (number % 26) as u8));
        number /= 26;
    }
    text.push(char::from(b'a' + number as u8));
}

fn function_fields(stacks: &Stacks) -> [(&'static str, String); 7] {
    let Stacks { functions, files, frames, first_lines, .. } = stacks;
    let shorts = Vec::from_iter(functions.iter().map(|(name, _)| short_name(&printable(name))));
    let pairs = || functions.iter().zip(&shorts);
    let shortened = pairs().map(|((name, _), short)| if name == short { "" } else { short });
    // The script counts in UTF-16.
    let ends = shorts.iter().map(|short| {
        let (mut start, mut units) = (0, 0);
        array(path_ends(short).into_iter().map(|end| {
            units += short[std::mem::replace(&mut start, end)..end].encode_utf16().count();
            units
        }))
    });
    let frames = object(&[
        ("function", array(frames.all().iter().map(|frame| frame.function))),
        ("file", array(frames.all().iter().map(|frame| frame.file))),
        ("line", array(frames.all().iter().map(|frame| frame.line))),
        ("firstLine", array(first_lines)),
    ]);
    [
        ("names", strings(functions.iter().map(|(name, _)| name))),
        ("shortNames", strings(shortened)),
        ("pathEnds", array(ends)),
        ("colours", array(pairs().map(|((_, owner), short)| colour(short, *owner)))),
        ("isUsers", array(functions.iter().map(|(_, owner)| u8::from(*owner == Owner::User)))),
        ("files", strings((0..files.len()).map(|file| files.get(file)))),
        ("frames", frames),
    ]
}

fn label_fields(labels: &Labels<'_>) -> [(&'static str, String); 4] {
    let Labels { keys, texts, labels, sets, latencies, .. } = labels;
    let labels = object(&[
        ("key", array(labels.all().iter().map(|(key, _)| key))),
        ("text", strings(labels.all().iter().map(|&(_, text)| texts.get(text)))),
    ]);
    [
        ("keys", strings(keys)),
        ("labels", labels),
        ("labelSets", array((0..sets.len()).map(|set| array(sets.get(set))))),
        ("latencies", array(latencies.iter().map(array))),
    ]
}

fn sample_type(graph: &FlameGraph<'_>, profile: &Profile, slices: &Slices, at: usize) -> String {
    let of = &profile.sample_types()[at];
    // The base's rows follow the profile's.
    let base = graph.base.as_deref();
    let base = base.and_then(|it| Some(pairs(it, column_in(it, of)?, profile.samples().len())));
    let times = slices.columns[at].as_ref();
    object(&[
        ("name", string(of.name())),
        ("unit", string(of.unit())),
        ("whole", graph.whole(at).min(f64::MAX).to_string()),
        ("whyEmpty", string(of.why_empty())),
        ("values", pairs(profile, at, 0)),
        ("base", or_null(base)),
        ("events", or_null(times.map(|times| groups(&times.events)))),
        ("hasSums", times.is_some_and(|times| times.has_sums).to_string()),
        ("levels", groups(times.into_iter().flat_map(|times| &times.levels))),
    ])
}

/// For each value that is not zero, its distance from the previous one's row, and then the value.
fn pairs(profile: &Profile, column: usize, first_row: usize) -> String {
    let values = (first_row..).zip(profile.samples().map(|sample| sample.values()[column]));
    let mut previous = 0;
    array(
        values
            .filter(|&(_, value)| value != 0)
            .flat_map(|(row, value)| [(row - std::mem::replace(&mut previous, row)) as i64, value]),
    )
}

/// Each key's numbers, and then its value. They are sorted, so that one profile always gives one page.
fn groups<'a, const N: usize>(map: impl IntoIterator<Item = (&'a [u32; N], &'a i128)>) -> String {
    let mut entries = Vec::from_iter(map.into_iter().filter(|(_, value)| **value != 0));
    entries.sort_unstable();
    array(entries.into_iter().flat_map(|(key, &it)| key.map(i128::from).into_iter().chain([it])))
}
