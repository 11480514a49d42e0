//! Transforms that change the frames of stacks and leave the totals as they are.

use super::table::Strings;
use super::{Frame, Line, Profile};

/// The longest cycle of calls that [`Profile::fold_recursion`] looks for. A recursion through a few
/// iterator adapters has a cycle of a dozen frames. The cost of folding grows with this length.
const LONGEST_CYCLE: usize = 32;

impl Profile {
    /// Gives a frame's function the name that `rename` returns, or leaves it for `None`. The file
    /// and line stay.
    #[must_use]
    pub fn rename_frames(&self, mut rename: impl FnMut(Frame<'_>) -> Option<String>) -> Profile {
        let mut renamed = self.clone();
        for location in self.locations() {
            let names: Vec<Option<String>> = location.frames().map(&mut rename).collect();
            if names.iter().any(Option::is_some) {
                let lines = location.frames().zip(&names).map(|(frame, name)| match name {
                    Some(function) => Line { function, system_name: "", ..frame.source() },
                    None => frame.source(),
                });
                renamed.set_lines(location.id(), lines);
            }
        }
        renamed.copy_all(None, None)
    }

    /// Removes the frames for which `matches` is true. A leaf's values go to its caller.
    #[must_use]
    pub fn hide_frames(&self, matches: impl FnMut(Frame<'_>) -> bool) -> Profile {
        let matches = self.frame_table(matches);
        self.copy_all(Some(&mut |frames| frames.retain(|frame| !matches(frame.1))), None)
    }

    /// Removes the frames for which `matches` is true with all that they call, so that their values
    /// go to their caller. Matching frames at the root have no such caller, and stay.
    #[must_use]
    pub fn prune_frames(&self, matches: impl FnMut(Frame<'_>) -> bool) -> Profile {
        let matches = self.frame_table(matches);
        self.copy_all(
            Some(&mut |frames| {
                let caller = frames.iter().rposition(|frame| !matches(frame.1)).unwrap_or(0);
                if let Some(outermost) = frames[..caller].iter().rposition(|frame| matches(frame.1))
                {
                    frames.drain(..=outermost);
                }
            }),
            None,
        )
    }

    /// Keeps only the innermost cycle of each recursion: `main a a a` becomes `main a`, and
    /// `main a b a b c` becomes `main a b c`. Cycles of up to 32 frames are found. Every function
    /// keeps its flat and cumulative values.
    #[must_use]
    pub fn fold_recursion(&self) -> Profile {
        let mut names = Strings::default();
        let name = self.frame_table(|frame| names.intern(&frame.name()));
        let mut kept: Vec<u32> = Vec::new();
        self.copy_all(
            Some(&mut |frames| {
                kept.clear();
                for next in 0..frames.len() {
                    frames[kept.len()] = frames[next];
                    kept.push(name(frames[next].1));
                    kept.truncate(kept.len() - repeated_end(&kept));
                }
                frames.truncate(kept.len());
            }),
            None,
        )
    }

    /// Keeps one cycle of a recursion at the root of each stack, or just below `[truncated]`. Stacks
    /// that were cut off at different depths of one recursion then line up: `[truncated] a a a b`
    /// and `[truncated] a a b` both become `[truncated] a b`.
    #[must_use]
    pub fn fold_recursive_prefix(&self) -> Profile {
        let mut names = Strings::default();
        let truncated = names.intern("[truncated]");
        let name = self.frame_table(|frame| names.intern(&frame.name()));
        let mut kept: Vec<u32> = Vec::new();
        self.copy_all(
            Some(&mut |frames| {
                kept.clear();
                kept.extend(frames.iter().map(|frame| name(frame.1)));
                kept.pop_if(|root| *root == truncated);
                let (end, cycle) = (kept.len(), repeated_end(&kept));
                // Frames go one by one, since the stack may have been cut anywhere in a cycle.
                while cycle > 0
                    && kept.len() > cycle
                    && kept.last() == kept.get(kept.len() - 1 - cycle)
                {
                    kept.pop();
                }
                frames.drain(kept.len()..end);
            }),
            None,
        )
    }

    /// Calls `ask` once for each of this profile's frames, however many stacks it is in, and gives a
    /// function that looks the answers up.
    fn frame_table<T, F>(&self, mut ask: F) -> impl Fn(Frame<'_>) -> T + use<T, F>
    where
        T: Copy,
        F: FnMut(Frame<'_>) -> T,
    {
        let (mut firsts, mut answers) = (Vec::new(), Vec::new());
        for location in self.locations() {
            firsts.push(answers.len());
            answers.extend(location.frames().map(&mut ask));
        }
        move |frame| answers[firsts[frame.location().id().index()] + frame.depth]
    }
}

/// The length of the shortest run at the end that repeats the run before it, or zero.
fn repeated_end(names: &[u32]) -> usize {
    let repeats = |&length: &usize| {
        let (before, end) = names.split_at(names.len() - length);
        before.last() == end.last() && before.ends_with(end)
    };
    (1..=LONGEST_CYCLE.min(names.len() / 2)).find(repeats).unwrap_or(0)
}
