//! Checks that the libraries whose rules a walk used are the ones that are loaded. Any context.
//!
//! A *rule* says how to find a frame's caller, and is cached by address. Nothing tells us of a
//! `dlclose`, and the next library may land at the same address. So a walk trusts the rule cache,
//! which cannot cause a fault because every stack read is checked, and its modules are verified
//! afterwards. If one is gone, its rules are dropped and the walk is made again.

use std::num::NonZeroU16;

use super::step::WalkOutcome;
use super::{cache, modules, scratch};
use crate::unwind::{Frame, ModuleId};

/// The IDs of up to four modules that could be unloaded, 16 bits each. The one nearest the leaf is
/// in the low bits and is checked first, because a frame is known to be live only once the modules
/// of the frames before it are verified.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct UnloadableModules(u64);

impl UnloadableModules {
    /// The empty set. All bits are zero.
    pub const NONE: UnloadableModules = UnloadableModules(0);

    /// Whether each of these modules is still the one at its address.
    ///
    /// # Safety
    ///
    /// The calling thread has a live frame in the address range of each.
    #[inline]
    pub unsafe fn still_loaded(self) -> bool {
        // SAFETY: the caller guarantees a live frame in each module's address range.
        self.0 == 0 || unsafe { self.each_still_loaded() }
    }

    #[inline(never)]
    unsafe fn each_still_loaded(mut self) -> bool {
        while let Some(id) = NonZeroU16::new(self.0 as u16) {
            // SAFETY: the caller of `still_loaded` guarantees a live frame in this module's address
            // range.
            if !unsafe { is_loaded(ModuleId(id), true) } {
                return false;
            }
            self.0 >>= 16;
        }
        true
    }

    /// Adds a module, and returns false if there was no room for it.
    fn push(&mut self, id: ModuleId) -> bool {
        let used = u64::BITS - self.0.leading_zeros() / 16 * 16;
        if used < u64::BITS {
            self.0 |= u64::from(id.0.get()) << used;
        }
        used < u64::BITS
    }

    fn contains(mut self, id: ModuleId) -> bool {
        while self.0 != 0 && self.0 as u16 != id.0.get() {
            self.0 >>= 16;
        }
        self.0 != 0
    }
}

/// What [`verify`] found.
pub enum ModuleCheck {
    /// Every module is loaded. `None` if they are too many to list.
    Loaded(Option<UnloadableModules>),
    /// A module is gone. The stack now ends there, and another walk may get further.
    Stale,
}

/// How often a walk is made before its stack is left cut short. Each attempt corrects one module.
pub const ATTEMPTS: usize = 4;

/// Verifies the modules of a walk from the leaf on, so that each frame that is looked at was
/// reached by valid rules.
///
/// # Safety
///
/// If `live`, the walk started from a live frame of the calling thread.
#[inline(never)]
pub unsafe fn verify(outcome: &mut WalkOutcome, frames: &mut [Frame], live: bool) -> ModuleCheck {
    // A walk that failed may have followed a wrong rule or register to any address at all, so its
    // frames are not known to be live.
    let live = live && outcome.whole;
    let (mut listed, mut complete, mut previous) = (UnloadableModules::NONE, true, None);
    let mut at = 0;
    while at < outcome.frames {
        let module = frames[at].module();
        if let Some(id) = module
            && module != previous
            && !listed.contains(id)
            && !modules::is_permanent(id)
        {
            // SAFETY: if `live`, the walk began at a live frame and the frames before this one are
            // verified, so this frame is live too.
            if !unsafe { is_loaded(id, live) } {
                cache::forget(id);
                cut(outcome, frames, at);
                return ModuleCheck::Stale;
            }
            complete &= listed.push(id);
        }
        previous = module;
        at += 1;
    }
    ModuleCheck::Loaded(if complete { Some(listed) } else { None })
}

/// Ends the stack at frame `at`, whose module is unknown. A walk always leaves room for
/// `Frame::TRUNCATED` after a frame.
fn cut(outcome: &mut WalkOutcome, frames: &mut [Frame], at: usize) {
    frames[at] = Frame::new(frames[at].address() as usize, None);
    frames[at + 1] = Frame::TRUNCATED;
    (outcome.frames, outcome.whole) = (at + 2, false);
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
