//! Finishes the stack of a task that waited on several futures at once, as in `select!` or `join!`.
//!
//! Each future is a branch with a stack of its own. When it is not known which branch the task waited
//! for, the time goes to the frames that all of them share. While recording, only addresses can be
//! compared. But an optimized build inlines a whole chain of async functions into one, and two
//! addresses in it that differ may still have most of their frames in common.
//!
//! So such a stack is recorded with its branch points: for each branch, the first address at which it
//! differs from the others. They are stored as if each called the next, and the name of the leaf says
//! how many there are. Once they have names, `merge` replaces them with one location that has their
//! common frames. Below, parentheses hold the functions that are inlined at one address. The square
//! brackets are part of the leaf's name.
//!
//! ```text
//! before: main > (task, handle, shutdown) > (task, handle, query) > [one of 2 branches]
//! after:  main > (task, handle) > [one of several branches]
//! ```

use crate::profile::{Line, LineRow, LocationRow, Profile};

/// The most branch points that a stack is recorded with.
pub const MAX_BRANCHES: usize = 32;

const MERGED: &str = "[one of several branches]";

/// The name of the leaf of a stack that ends in `count` branch points, from 2 to [`MAX_BRANCHES`].
///
/// A count of zero means that no branch points were kept, because there were too few or too many. The
/// stack then has nothing to merge, and gets the name that a merged stack has. The count must not be 1,
/// since a single address has nothing to be compared with.
pub fn leaf_name(count: usize) -> String {
    if count == 0 { MERGED.into() } else { format!("[one of {count} branches]") }
}

/// How many branch points a leaf with this name announces. `None` unless [`leaf_name`] made the name
/// from a count of 2 to [`MAX_BRANCHES`].
fn count_in(leaf_name: &str) -> Option<usize> {
    let count = leaf_name.strip_prefix("[one of ")?.strip_suffix(" branches]")?.parse().ok()?;
    (2..=MAX_BRANCHES).contains(&count).then_some(count)
}

/// Merges the branch points of every stack in which they all have names.
pub(super) fn merge(profile: &mut Profile) {
    let counts: Vec<Option<usize>> =
        profile.locations().map(|at| count_in(at.lines().next()?.function)).collect();
    if counts.iter().all(Option::is_none) {
        return;
    }
    profile.rewrite_stacks(|profile, stack, new| match merged(profile, stack, &counts) {
        Some((leaves, rest)) => new.extend(leaves.iter().flatten().chain(rest)),
        None => new.extend(stack),
    });
}

/// Gives the new leaf, the location of the shared frames if there are any, and the rest of the stack.
/// `counts` has the number of branch points that each location announces as a leaf.
fn merged<'a>(
    profile: &mut Profile,
    stack: &'a [u32],
    counts: &[Option<usize>],
) -> Option<([Option<u32>; 2], &'a [u32])> {
    let (&leaf, callers) = stack.split_first()?;
    let (points, rest) = callers.split_at_checked(counts[leaf as usize]?)?;
    let mut shared = shared_lines(profile, points)?;
    shared.reverse();
    let point = (!shared.is_empty()).then(|| {
        // The location gets no mapping, so that a later lookup cannot give it the frames of one branch again.
        let (lines, first) = (profile.lines.intern(&shared), *profile.locations.get(points[0]));
        profile.locations.intern(LocationRow { lines, mapping: None, ..first })
    });
    let (lines, old) = (profile.intern_lines([Line::new(MERGED)]), *profile.locations.get(leaf));
    Some(([Some(profile.locations.intern(LocationRow { lines, ..old })), point], rest))
}

/// The functions that all the locations begin with, outermost first. `None` if one has no name yet.
fn shared_lines(profile: &Profile, points: &[u32]) -> Option<Vec<LineRow>> {
    let lines = |&point: &u32| profile.named_lines(profile.locations.get(point));
    let name = |line: &LineRow| profile.strings.get(profile.functions.get(line.function).name);
    if points.iter().map(lines).any(<[_]>::is_empty) {
        return None;
    }
    let mut shared: Vec<LineRow> = lines(&points[0]).iter().rev().copied().collect();
    for theirs in points[1..].iter().map(lines) {
        // Where the branches are at different places in a shared function, neither place is right for
        // the merged frame. It gets line and column 0, which mean that the place is unknown.
        let pairs = shared.iter().zip(theirs.iter().rev());
        shared = (pairs.take_while(|(one, other)| name(one) == name(other)))
            .map(
                |(&one, &other)| {
                    if one == other { one } else { LineRow { line: 0, column: 0, ..one } }
                },
            )
            .collect();
    }
    Some(shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_merging(points: &[&[&str]]) -> Vec<String> {
        let mut builder = Profile::builder();
        let kind = builder.add_kind("await", [("await", "nanoseconds")]).unwrap();
        let mut stack = vec![builder.add_named_location(&leaf_name(points.len()))];
        for (address, functions) in (1..).zip(points) {
            let lines = Vec::from_iter(functions.iter().rev().map(|name| Line::new(name)));
            stack.push(builder.add_location(None, address, &lines));
        }
        stack.push(builder.add_named_location("main"));
        builder.add_sample(kind, &[1], &stack, &[]).unwrap();
        let mut profile = builder.build();
        merge(&mut profile);
        merge(&mut profile);
        let sample = profile.samples().next().unwrap();
        sample.frames().rev().map(|frame| frame.name().into_owned()).collect()
    }

    #[test]
    fn branch_points_become_the_frames_that_all_of_them_share() {
        let (read, write) = (["task", "query", "read"], ["task", "query", "write"]);
        assert_eq!(after_merging(&[&read, &write]), ["main", "task", "query", MERGED]);
        assert_eq!(after_merging(&[&read, &write, &["task", "stop"]]), ["main", "task", MERGED]);
        assert_eq!(after_merging(&[&read, &["other"]]), ["main", MERGED]);
    }

    #[test]
    fn branch_points_without_names_are_kept_for_a_later_lookup() {
        assert_eq!(after_merging(&[&["task"], &[]]).last().unwrap(), "[one of 2 branches]");
    }
}
