//! Completes a stack that is deeper than the kernel's copy of it.
//!
//! The outer frames are read from the process a few milliseconds after the sample, when they may have
//! changed. So they are used only if they had also been seen before the sample, and at every reading
//! since. Callers that take turns could pass that test by chance. So once the outer frames have been
//! seen to change, they must hold for several readings in a row.

use stack_recorder::expert::now;

use super::{End, Memory, Walk};

/// Two callers that take turns at random pass this many readings once in 256 times.
const READINGS_AFTER_CHANGE: u32 = 8;

/// What is known of the outer frames of one thread.
#[derive(Default)]
pub struct OuterFrames {
    /// Root first.
    frames: Vec<Seen>,
    /// How many more readings must agree before any is believed.
    doubt: u32,
}

#[derive(Clone, Copy)]
struct Seen {
    pc: usize,
    sp: usize,
    since: u64,
}

impl OuterFrames {
    /// Continues `walk`, of a sample taken at `time`, in the `live` process. Leaves it as it was unless
    /// the further frames are known to have been there then.
    pub fn complete(&mut self, walk: &mut Walk, time: u64, live: &mut Memory<'_>) {
        let copied = walk.frames.len();
        walk.resume(live);
        if walk.end != End::Root || !self.confirm(walk, copied, time) {
            walk.frames.truncate(copied);
            walk.end = End::BeyondCopy;
        }
    }

    /// Notes a reading that has reached the root, of which the first `copied` frames are the sample's.
    fn confirm(&mut self, walk: &Walk, copied: usize, time: u64) -> bool {
        let outer = walk.frames.len() - copied;
        let pairs = walk.frames.iter().rev().zip(&self.frames);
        let same = pairs.take_while(|(new, old)| (new.pc, new.sp) == (old.pc, old.sp)).count();
        self.doubt = match same < outer.min(self.frames.len()) {
            true => READINGS_AFTER_CHANGE,
            false => self.doubt.saturating_sub(1),
        };
        let since = now();
        let new =
            walk.frames.iter().rev().skip(same).map(|it| Seen { pc: it.pc, sp: it.sp, since });
        self.frames.truncate(same);
        self.frames.extend(new);
        self.doubt == 0 && self.frames[..outer].iter().all(|frame| frame.since <= time)
    }
}
