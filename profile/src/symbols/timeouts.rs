//! Gives the wait that a timeout has ended to the future that timed out, once addresses have names.
//!
//! A wait goes to the branch that wakes the task. But the timer of `timeout(d, hung())` is only a
//! deadline, and what the task waited for is `hung`. While recording, that looks just like a `select!`
//! that one branch wins: only the names of the frames tell them apart.
//!
//! So such a wait is recorded at the branch that woke the task, followed by the frames of each branch
//! that may have timed out, as if each called the next. The name of the leaf says how many frames each
//! branch has to itself, counting from the leaf. `resolve` then chooses one branch:
//!
//! ```text
//! main > task > Timeout::poll > Sleep::poll > Timeout::poll > hung > recv > [branches of 3+2 frames]
//! main > task > Timeout::poll > hung > recv
//! ```
//!
//! A timer that is a branch of a `select!` keeps its time. It may be a deadline, but it is as often the
//! tick of a loop whose other branch waits for a shutdown, and the names are the same in both cases.

use std::fmt::Write;

use super::branch_points;
use crate::profile::{Line, LineRow, LocationRow, Profile};

/// A module of another crate. With only line tables, an inlined function has no path, so it is also
/// known by a folder in its file's path and by the end of that path.
struct KnownModule {
    path: &'static str,
    folder: &'static str,
    file: &'static str,
}

const fn module(path: &'static str, folder: &'static str, file: &'static str) -> KnownModule {
    KnownModule { path, folder, file }
}

/// Futures that poll the future which they wrap, and then a timer.
const TIMEOUTS: [KnownModule; 3] = [
    module("tokio::time::timeout::", "/tokio", "/src/time/timeout.rs"),
    module("tower::timeout::future::", "/tower", "/src/timeout/future.rs"),
    module("async_std::future::timeout::", "/async-std", "/src/future/timeout.rs"),
];

/// Futures that wait for a time.
const TIMERS: [KnownModule; 3] = [
    module("tokio::time::sleep::", "/tokio", "/src/time/sleep.rs"),
    module("async_io::Timer", "/async-io", "/src/lib.rs"),
    module("futures_timer::", "/futures-timer", "/delay.rs"),
];

/// Code that may stand between a timeout and its timer.
const WRAPPERS: [KnownModule; 3] = [
    module("core::", "/library/core/src/", ".rs"),
    module("tokio::task::coop::", "/tokio", "/src/task/coop/mod.rs"),
    module("tokio::runtime::coop::", "/tokio", "/src/runtime/coop.rs"),
];

/// The function through which tokio's `Timeout` polls its timer. Its frame marks a deadline even
/// without debug information, but only in an unoptimized build: otherwise it ends in a tail call.
const POLL_DELAY: &str = "tokio::time::timeout::poll_delay";

/// The name of the leaf of a stack that ends in branches with this many frames each. They are given
/// from the leaf on, in the order in which they were polled, and the last is the one that woke the task.
pub fn leaf_name(lengths: impl Iterator<Item = usize>) -> String {
    let mut name = String::with_capacity(48) + "[branches of";
    for (index, length) in lengths.enumerate() {
        let _ = write!(name, "{}{length}", if index == 0 { ' ' } else { '+' });
    }
    name + " frames]"
}

/// The inverse of [`leaf_name`]. `None` for any other name.
fn lengths_in(leaf_name: &str) -> Option<Vec<usize>> {
    let list = leaf_name.strip_prefix("[branches of ")?.strip_suffix(" frames]")?;
    let lengths = list.split('+').map(|length| length.parse().ok().filter(|&length| length > 0));
    lengths
        .collect::<Option<Vec<_>>>()
        .filter(|all| (2..=branch_points::MAX_BRANCHES + 1).contains(&all.len()))
}

/// How many frames a stack with this leaf needs in order to be `depth` frames deep at the branch that
/// woke the task. No branch is cut, since `resolve` needs them all whole.
pub fn frames_to_keep(leaf_name: &str, depth: usize) -> usize {
    let lengths = lengths_in(leaf_name).unwrap_or_default();
    lengths.split_last().map_or(depth, |(&woken_by, others)| {
        others.iter().fold(depth.max(woken_by), |sum, &length| sum.saturating_add(length))
    })
}

/// Chooses a branch in each stack whose leaf is a [`leaf_name`], if its frames have names.
/// [`branch_points::merge`] must run afterwards.
pub(super) fn resolve(profile: &mut Profile) {
    let lengths: Vec<Option<Vec<usize>>> =
        profile.locations().map(|at| lengths_in(at.lines().next()?.function)).collect();
    if lengths.iter().all(Option::is_none) {
        return;
    }
    profile.rewrite_stacks(|profile, stack, new| {
        let lengths = stack.first().and_then(|&leaf| lengths[leaf as usize].as_deref());
        match lengths.and_then(|lengths| resolved(profile, stack, lengths)) {
            Some(chosen) => new.extend(chosen),
            None => new.extend(stack),
        }
    });
}

/// The stack that gets the time. `None` if the stack is malformed, or its frames have no names yet.
fn resolved(profile: &mut Profile, stack: &[u32], lengths: &[usize]) -> Option<Vec<u32>> {
    let (&leaf, callers) = stack.split_first()?;
    // The branch that woke the task may end in frames that are only names.
    let names = callers.iter().position(|&at| profile.locations.get(at).address != 0)?;
    let (names, mut shared) = callers.split_at(names);
    let branches = lengths.iter().map(|&length| shared.split_off(..length));
    let branches: Vec<&[u32]> = branches.collect::<Option<_>>()?;
    let (&woken_by, others) = branches.split_last()?;

    // The choice cannot wait once the innermost address has a name. The profiler's frames are about
    // to be trimmed from it, and `lengths` would then be wrong.
    let is_named = |at: u32| !lines(profile, at).is_empty();
    if !is_named(others[0][0]) && !is_named(woken_by[woken_by.len() - 1]) {
        return None;
    }
    let mut chosen = match timed_out(profile, woken_by, others)[..] {
        [] => [names, woken_by].concat(),
        [only] => only.to_vec(),
        ref several => one_of(profile, several, leaf),
    };
    chosen.extend(shared);
    Some(chosen)
}

/// The branches that `woken_by` is the deadline of, without the timers of timeouts nested in it.
fn timed_out<'a>(profile: &Profile, woken_by: &[u32], others: &[&'a [u32]]) -> Vec<&'a [u32]> {
    let all_lines = |branch: &'a [u32]| branch.iter().flat_map(|&at| lines(profile, at));
    let mut found: Vec<&[u32]> = Vec::new();
    for (index, &branch) in others.iter().enumerate() {
        if is_deadline_of(profile, woken_by, branch)
            && !others[..index].iter().any(|inner| is_deadline_of(profile, branch, inner))
            // The compiler may have made two copies of one call.
            && !found.iter().any(|known| all_lines(known).eq(all_lines(branch)))
        {
            found.push(branch);
        }
    }
    found
}

/// Whether the two branches diverge inside a timeout, and `timer` goes on from there only to a timer.
fn is_deadline_of(profile: &Profile, timer: &[u32], inner: &[u32]) -> bool {
    let depth = shared_depth(timer, inner);
    let [timer, inner] = [timer, inner].map(|branch| &branch[..branch.len() - depth]);
    let (Some(&point), Some(&other_point)) = (timer.last(), inner.last()) else { return false };

    // The two addresses are in one function, and may be in the same inlined calls too.
    let mut shared_calls = 0;
    let outermost_first = |at| lines(profile, at).iter().rev().map(|row| source(profile, row));
    for (one, other) in outermost_first(point).zip(outermost_first(other_point)) {
        if (one.function, one.system_name) != (other.function, other.system_name) {
            break;
        }
        shared_calls += 1;
        if one.line != other.line {
            break;
        }
    }
    let Some(above) = usize::checked_sub(shared_calls, 1) else { return false };
    let mut frames = timer.iter().rev().flat_map(|&at| outermost_first(at)).skip(above).peekable();
    // Without debug information, any code at all may have been inlined into a timeout's frame.
    let diverges_in_timeout =
        frames.next().is_some_and(|at| !at.file.is_empty() && is_in(&at, &TIMEOUTS));
    (diverges_in_timeout || frames.peek().is_some_and(|next| next.function == POLL_DELAY))
        && frames
            .find(|frame| !is_in(frame, &TIMEOUTS) && !is_in(frame, &WRAPPERS))
            .is_some_and(|frame| is_in(&frame, &TIMERS))
}

/// A stack for a wait that belongs to one of several branches: a leaf for [`branch_points::merge`],
/// their branch points, and the frames that they share.
fn one_of(profile: &mut Profile, branches: &[&[u32]], old_leaf: u32) -> Vec<u32> {
    let first = branches[0];
    let depth = branches.iter().map(|other| shared_depth(first, other)).min().unwrap_or(0);
    let point_of = |branch: &&[u32]| branch.iter().rev().nth(depth).copied();
    let mut points: Vec<u32> = branches.iter().filter_map(point_of).collect();
    points.sort_unstable_by_key(|&point| (profile.locations.get(point).address, point));
    points.dedup();
    if points.len() < 2 {
        points.clear();
    }
    let lines = profile.intern_lines([Line::new(&branch_points::leaf_name(points.len()))]);
    let leaf = LocationRow { lines, ..*profile.locations.get(old_leaf) };
    [&[profile.locations.intern(leaf)], &points[..], &first[first.len() - depth..]].concat()
}

/// How many locations two branches have in common, from the root.
fn shared_depth(one: &[u32], other: &[u32]) -> usize {
    one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| one == other).count()
}

/// A location's lines, innermost first.
fn lines(profile: &Profile, location: u32) -> &[LineRow] {
    profile.named_lines(profile.locations.get(location))
}

fn source<'a>(profile: &'a Profile, row: &LineRow) -> Line<'a> {
    let function = profile.functions.get(row.function);
    let text = |id| profile.strings.get(id);
    let line = Line::new(text(function.name)).at(text(function.file), row.line);
    Line { system_name: text(function.system_name), ..line }
}

fn is_in(frame: &Line<'_>, modules: &[KnownModule]) -> bool {
    let (path, file) = (frame.function.trim_start_matches('<'), frame.file.replace('\\', "/"));
    modules.iter().any(|known| {
        path.starts_with(known.path) || (file.ends_with(known.file) && file.contains(known.folder))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const APP: &str = "/w/app/src/main.rs";
    const TIMEOUT: &str = "/r/tokio-1.55.0/src/time/timeout.rs";
    const SLEEP: &str = "/r/tokio-1.55.0/src/time/sleep.rs";

    /// A function, its file and a line.
    type Call = (&'static str, &'static str, i64);

    /// Each branch is its locations, and each location its inlined calls, outermost first.
    fn chosen(branches: &[&[&[Call]]]) -> String {
        let mut builder = Profile::builder();
        let kind = builder.add_kind("await", [("await", "nanoseconds")]).unwrap();
        let leaf = leaf_name(branches.iter().map(|branch| branch.len()));
        let mut stack = vec![builder.add_named_location(&leaf)];
        for (address, calls) in (1..).zip(branches.iter().flat_map(|branch| branch.iter().rev())) {
            let lines =
                calls.iter().rev().map(|&(name, file, line)| Line::new(name).at(file, line));
            stack.push(builder.add_location(None, address, &Vec::from_iter(lines)));
        }
        builder.add_sample(kind, &[1], &stack, &[]).unwrap();
        let mut profile = builder.build();
        profile.finish_frames();
        let sample = profile.samples().next().unwrap();
        Vec::from_iter(sample.frames().rev().map(|frame| frame.name())).join(" > ")
    }

    #[test]
    fn line_tables_show_a_deadline_by_its_files() {
        let task = ("task", APP, 2);
        let shutdown: &[&[Call]] = &[&[("task", APP, 1), ("shutdown", APP, 7)]];
        let hung: &[&[Call]] = &[&[task, ("poll<T>", TIMEOUT, 1), ("hung", APP, 9)]];
        let timer: &[&[Call]] = &[&[task, ("poll<T>", TIMEOUT, 2)], &[("poll", SLEEP, 1)]];
        assert_eq!(chosen(&[shutdown, hung, timer]), "task > poll<T> > hung");
        assert_eq!(chosen(&[shutdown, timer]), "task > poll<T> > poll");
    }

    #[test]
    fn symbols_alone_show_a_deadline_only_by_its_own_frame() {
        let timeout = &[("<tokio::time::timeout::Timeout<T> as Future>::poll", "", 0)];
        let sleep = &[("<tokio::time::sleep::Sleep as Future>::poll", "", 0)];
        let (task, recv) = (&[("task", "", 0)], &[("recv", "", 0)]);
        assert_eq!(chosen(&[&[task, recv], &[task, &[(POLL_DELAY, "", 0)], sleep]]), "task > recv");
        assert!(chosen(&[&[timeout, recv], &[timeout, sleep]]).contains("Sleep"));
    }

    #[test]
    fn branches_without_names_are_kept_for_a_later_lookup() {
        assert!(chosen(&[&[&[]], &[&[], &[]]]).ends_with("[branches of 1+2 frames]"));
    }
}
