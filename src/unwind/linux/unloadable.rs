//! Checks that the libraries whose rules a walk used are the ones that are loaded. Any context.
//!
//! A *rule* says how to find a frame's caller, and is cached by address. Nothing tells us of a
//! `dlclose`, and the next library may land at the same address. So a walk trusts the rule cache,
//! which cannot cause a fault because every stack read is checked, and its modules are verified
//! afterwards. If one is gone, its rules are dropped and the walk is made again.

use super::step::WalkOutcome;
use super::{cache, modules, scratch};
use crate::unwind::{Frame, ModuleId};

/// How often a walk is made before its stack is left cut short. Each attempt corrects one module.
pub const ATTEMPTS: usize = 4;

/// Whether the modules of a walk are loaded. If one is gone, the stack now ends there, and another
/// walk may get further.
///
/// # Safety
///
/// If `live`, the walk started from a live frame of the calling thread.
#[inline(never)]
pub unsafe fn verify(outcome: &mut WalkOutcome, frames: &mut [Frame], live: bool) -> bool {
    // A walk that failed may have followed a wrong rule or register to any address at all, so its
    // frames are not known to be live.
    let live = live && outcome.whole;
    let all = frames[..outcome.frames].iter().map(|frame| frame.module());
    // SAFETY: if `live`, the walk started from a live frame, and did not fail.
    let Some(at) = (unsafe { find_unloaded(all, live) }) else { return true };
    // A walk always leaves room for `Frame::TRUNCATED` after a frame.
    frames[at] = Frame::new(frames[at].address() as usize, None);
    frames[at + 1] = Frame::TRUNCATED;
    (outcome.frames, outcome.whole) = (at + 2, false);
    false
}

/// Checks the modules of a walk's frames from the leaf on, so that each frame that is looked at was
/// reached by valid rules. If a module is gone, drops its rules and gives its frame's position.
///
/// # Safety
///
/// If `live`, the walk started from a live frame of the calling thread, and did not fail. Its frames
/// may be left out only where they are in a permanent module, or in one that was given before.
#[inline(never)]
pub unsafe fn find_unloaded(
    of_frames: impl Iterator<Item = Option<ModuleId>>,
    live: bool,
) -> Option<usize> {
    // A stack often goes back and forth between a few modules, which are checked only once.
    let mut checked = [None; 4];
    for (at, module) in of_frames.enumerate() {
        if let Some(id) = module
            && checked[usize::from(id.0.get()) % 4].replace(id) != Some(id)
            && !modules::is_permanent(id)
            // SAFETY: if `live`, the walk began at a live frame and the frames before this one are
            // verified, so this frame is live too.
            && !unsafe { is_loaded(id, live) }
        {
            cache::forget(id);
            return Some(at);
        }
    }
    None
}

/// # Safety
///
/// If `live`, the calling thread has a live frame in the module's address range.
unsafe fn is_loaded(id: ModuleId, live: bool) -> bool {
    let Some(module) = modules::known(id) else { return false };
    // SAFETY: with `live`, the caller guarantees a live frame in the module's code.
    if live && let Some(answer) = unsafe { module.is_loaded_under_live_frame() } {
        return answer;
    }
    // The check compares the module's fingerprint and the end of its path. This has room for any
    // usual build ID, and for enough of a path.
    let mut small = [0; 64];
    if module.image.fingerprint.len() <= small.len() {
        return module.is_loaded_using(&mut small);
    }
    let mut answer = false;
    scratch::run(&mut |buffer| answer = module.is_loaded_using(buffer));
    answer
}
