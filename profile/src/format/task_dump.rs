//! Formats samples that each count tasks as text, in the manner of a thread dump.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::thread_dump::{describe_frames, heading};
use super::{THREAD_ID, THREAD_NAME, human_value, printable};
use crate::profile::latency::{OUTER, OWN, time_label};
use crate::{Error, Frame, Profile, Sample};

/// The label that says whether a task is waiting, scheduled or running.
pub const STATE: &str = "state";
/// The label that has the nanoseconds since its last poll.
pub const WAITED: &str = "waited";
/// The label that a task with several branches shares with those.
pub const BRANCH_SET: &str = "branch_set";

/// Labels that would split a group of like tasks, or that say nothing of a task.
const HIDDEN: [&str; 8] = [
    WAITED,
    BRANCH_SET,
    THREAD_ID,
    THREAD_NAME,
    OWN.latency,
    OWN.outcome,
    OUTER.latency,
    OUTER.outcome,
];

/// The most branches that are listed for a task.
const MAX_BRANCHES: usize = 16;

/// The tasks that have the same description.
#[derive(Default)]
struct Group {
    count: i64,
    waits: BTreeSet<u64>,
}

/// The samples of `tasks`, for a person to read. Like tasks are listed together, the largest group first.
///
/// # Errors
///
/// If the profile has no such sample type.
pub fn task_dump(profile: &Profile) -> Result<String, Error> {
    let column = profile.sample_type_index("tasks")?;
    let mut branches = BTreeMap::<u64, Vec<Sample<'_>>>::new();
    if let Ok(column) = profile.sample_type_index("task_branches") {
        for sample in profile.samples().filter(|sample| sample.values()[column] != 0) {
            time_label(&sample, BRANCH_SET)
                .inspect(|&set| branches.entry(set).or_default().push(sample));
        }
    }
    let (mut groups, mut texts) = (BTreeMap::<String, Group>::new(), BTreeMap::new());
    for sample in profile.samples().filter(|sample| sample.values()[column] != 0) {
        let frames =
            match time_label(&sample, BRANCH_SET).and_then(|set| branches.get_key_value(&set)) {
                Some((set, branches)) => {
                    texts.entry(set).or_insert_with(|| describe_branches(branches)).clone()
                }
                None => describe_frames(own_frames(&sample), 4),
            };
        let group = groups.entry(heading(sample, STATE, &HIDDEN) + &frames).or_default();
        group.count = group.count.saturating_add(sample.values()[column]);
        group.waits.extend(time_label(&sample, WAITED));
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.count));

    let mut text = count_tasks(profile.totals()[column]) + "\n";
    for warning in profile.warnings() {
        let _ = writeln!(text, "warning: {}", printable(warning));
    }
    for (description, Group { count, waits }) in groups {
        let time = |wait: Option<&u64>| wait.map(|&wait| human_value(wait as i64, "nanoseconds"));
        let waited = match time(waits.first()).zip(time(waits.last())) {
            Some((shortest, longest)) if shortest == longest => format!(", for {longest}"),
            Some((shortest, longest)) => format!(", for {shortest} to {longest}"),
            None => String::new(),
        };
        let _ = write!(text, "\n{}{waited}\n{description}", count_tasks(count));
    }
    Ok(text)
}

fn count_tasks(tasks: i64) -> String {
    format!("{tasks} task{}", if tasks == 1 { "" } else { "s" })
}

/// The frames inside the outermost wrapper that tracks the task. Those outside it are the executor's, and
/// differ with the thread that polled it last.
fn own_frames<'a>(sample: &Sample<'a>) -> Vec<Frame<'a>> {
    let mut frames = Vec::from_iter(sample.frames());
    let is_wrapper = |frame: &Frame<'_>| frame.name().contains("::poll_tracked");
    frames
        .truncate(frames.iter().rposition(is_wrapper).filter(|&at| at > 0).unwrap_or(frames.len()));
    let is_ours =
        |frame: &Frame<'_>| frame.name().trim_start_matches('<').starts_with("stack_recorder");
    if !frames.iter().all(is_ours) {
        frames.retain(|frame| !is_ours(frame));
    }
    frames
}

/// Each distinct branch, and then the frames that they share.
fn describe_branches(branches: &[Sample<'_>]) -> String {
    let stacks = Vec::from_iter(branches.iter().map(own_frames));
    let Some(first) = stacks.first() else { return String::new() };
    let is_same = |(one, other): &(&Frame<'_>, &Frame<'_>)| {
        one.name() == other.name() && one.source() == other.source()
    };
    let in_common =
        |other: &Vec<_>| first.iter().rev().zip(other.iter().rev()).take_while(is_same).count();
    let shortest = stacks.iter().map(Vec::len).min().unwrap_or(0);
    let shared = stacks.iter().map(in_common).fold(shortest.saturating_sub(1), usize::min);
    let own = |stack: &Vec<_>| describe_frames(stack[..stack.len() - shared].iter().copied(), 6);
    let mut text = String::new();
    let distinct = BTreeSet::from_iter(stacks.iter().map(own));
    for (number, branch) in (1..).zip(&distinct).take(MAX_BRANCHES) {
        let _ = write!(text, "    branch {number}:\n{branch}");
    }
    if distinct.len() > MAX_BRANCHES {
        let _ = writeln!(text, "    and {} more branches", distinct.len() - MAX_BRANCHES);
    }
    text + &describe_frames(first[first.len() - shared..].iter().copied(), 4)
}
