//! Formats samples that each count threads as a thread dump: text with a stack for each thread.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{THREAD_ID, THREAD_NAME, human_value, printable};
use crate::{Frame, LabelValue, Profile, Sample};

/// The samples of the sample type at `column`, for a person to read. Threads with the same stack and
/// labels are listed together, the largest group first. The value of the label `state_label` heads
/// each stack.
pub fn thread_dump(profile: &Profile, column: usize, state_label: &str) -> String {
    let mut groups = BTreeMap::<String, Group>::new();
    for sample in profile.samples().filter(|sample| sample.values()[column] != 0) {
        let heading = heading(sample, state_label, &[THREAD_ID, THREAD_NAME]);
        let group = groups.entry(heading + &describe_frames(sample.frames(), 4)).or_default();
        group.count = group.count.saturating_add(sample.values()[column]);
        if let (Some(name), Some(id)) = (sample.label(THREAD_NAME), sample.label(THREAD_ID)) {
            group.names.push(format!("{} ({id})", printable(&name.to_string())));
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.count));

    let mut text = count_threads(profile.totals()[column]) + "\n";
    for warning in profile.warnings() {
        let _ = writeln!(text, "warning: {}", printable(warning));
    }
    for (description, Group { count, names }) in groups {
        let separator = if names.is_empty() { "" } else { ": " };
        let _ = write!(text, "\n{}{separator}{}\n", count_threads(count), names.join(", "));
        text += &description;
    }
    text
}

/// The threads that have the same description.
#[derive(Default)]
struct Group {
    count: i64,
    names: Vec<String>,
}

fn count_threads(threads: i64) -> String {
    format!("{threads} thread{}", if threads == 1 { "" } else { "s" })
}

/// A line with the state and the labels that are not `hidden`.
pub(super) fn heading(sample: Sample<'_>, state_label: &str, hidden: &[&str]) -> String {
    let state = sample.label(state_label).map(|state| state.to_string());
    let labels =
        sample.labels().filter(|label| label.key != state_label && !hidden.contains(&label.key));
    let labels = labels.map(|label| match (label.value, label.unit) {
        (LabelValue::Number(time), "nanoseconds") => {
            format!("{}={}", label.key, human_value(time, "ns"))
        }
        (value, _) => format!("{}={value}", label.key),
    });
    format!("  {}\n", printable(&state.into_iter().chain(labels).collect::<Vec<_>>().join(", ")))
}

/// A line for each frame, after `indent` spaces, and another for its place in the source.
pub(super) fn describe_frames<'a>(
    frames: impl IntoIterator<Item = Frame<'a>>,
    indent: usize,
) -> String {
    let mut text = String::new();
    for frame in frames {
        let _ = writeln!(text, "{:indent$}{}", "", printable(&frame.name()));
        let source = frame.source();
        if !source.file.is_empty() {
            let _ =
                writeln!(text, "{:indent$}    at {}:{}", "", printable(source.file), source.line);
        }
    }
    text
}
