//! Transforms that change the frames of stacks and leave the totals as they are.

use super::table::Strings;
use super::{Frame, Line, Profile};

/// The longest cycle of calls that [`Profile::fold_recursion`] looks for. A recursion through a few
/// iterator adapters takes a dozen frames a turn, and the cost grows with this.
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
        self.copy_all(Some(&mut |slots| slots.retain(|slot| !matches(slot.1))), None)
    }

    /// Removes the frames for which `matches` is true with all that they call, so that their values
    /// go to their caller. Matching frames at the root have no such caller, and stay.
    #[must_use]
    pub fn prune_frames(&self, matches: impl FnMut(Frame<'_>) -> bool) -> Profile {
        let matches = self.frame_table(matches);
        self.copy_all(
            Some(&mut |slots| {
                let caller = slots.iter().rposition(|slot| !matches(slot.1)).unwrap_or(0);
                if let Some(outermost) = slots[..caller].iter().rposition(|slot| matches(slot.1)) {
                    slots.drain(..=outermost);
                }
            }),
            None,
        )
    }

    /// Keeps one turn of each recursion, the innermost: `main a a a` becomes `main a`, and
    /// `main a b a b c` becomes `main a b c`. Cycles of up to 32 frames are found. Every function
    /// keeps its flat and cumulative values.
    #[must_use]
    pub fn fold_recursion(&self) -> Profile {
        let mut names = Strings::default();
        let name = self.frame_table(|frame| names.intern(&frame.name()));
        let mut kept: Vec<u32> = Vec::new();
        self.copy_all(
            Some(&mut |slots| {
                kept.clear();
                for next in 0..slots.len() {
                    slots[kept.len()] = slots[next];
                    kept.push(name(slots[next].1));
                    kept.truncate(kept.len() - repeated_end(&kept));
                }
                slots.truncate(kept.len());
            }),
            None,
        )
    }

    /// Keeps one turn of a recursion at the root of each stack, or just below `[truncated]`. Stacks
    /// that were cut off at different depths of one recursion then line up: `[truncated] a a a b`
    /// and `[truncated] a a b` both become `[truncated] a b`.
    #[must_use]
    pub fn fold_recursive_prefix(&self) -> Profile {
        let mut names = Strings::default();
        let truncated = names.intern("[truncated]");
        let name = self.frame_table(|frame| names.intern(&frame.name()));
        let mut kept: Vec<u32> = Vec::new();
        self.copy_all(
            Some(&mut |slots| {
                kept.clear();
                kept.extend(slots.iter().map(|slot| name(slot.1)));
                kept.pop_if(|root| *root == truncated);
                let (end, turn) = (kept.len(), repeated_end(&kept));
                // Frame by frame, since the cut may be anywhere in a turn.
                while turn > 0
                    && kept.len() > turn
                    && kept.last() == kept.get(kept.len() - 1 - turn)
                {
                    kept.pop();
                }
                slots.drain(kept.len()..end);
            }),
            None,
        )
    }

    /// Asks about each of this profile's frames once, however many stacks it is in.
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
