//! Which processes belong to the target, and when one of them must not be stopped.

use super::process::{Polled, program_of};
use crate::outside::COMMAND_VARIABLE;
use crate::remote;

/// `KCMP_VM`, with which `kcmp` compares address spaces.
const SAME_MEMORY: libc::c_int = 1;

/// A forked child that will call `exec` does so within this many nanoseconds, as a rule.
const EXEC_DELAY: u64 = 100_000_000;

#[derive(Default)]
pub struct Member {
    /// `None` while it records itself, and for a round in which it showed no thread.
    pub polled: Option<Polled>,
    /// Whether it has started since the last round.
    pub is_new: bool,
    pub is_recorded_inside: bool,
    /// Its parent and when it was forked, for as long as that matters.
    forked: Option<(u32, u64)>,
}

#[expect(unsafe_code, reason = "nix has no kcmp")]
fn share_memory(a: u32, b: u32) -> bool {
    // SAFETY: with this type, the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_kcmp, a, b, SAME_MEMORY, 0_usize, 0_usize) == 0 }
}

impl Member {
    pub fn just_started() -> Self {
        Self { is_new: true, ..Self::default() }
    }

    pub fn child_of(parent: u32, time: u64) -> Self {
        Self { forked: Some((parent, time)), ..Self::just_started() }
    }

    /// The processes that must not be stopped at `time` because of this one, which has the ID `id`.
    ///
    /// A setuid program gains no privileges if it is traced as it starts, so a child is left alone until
    /// its `exec`. A child that shares its parent's memory may also be the one with which LeakSanitizer
    /// traces that parent, which fails if we are attached.
    pub fn untouchable(&mut self, id: u32, time: u64) -> Vec<u32> {
        match self.forked {
            Some((parent, _)) if share_memory(id, parent) => vec![id, parent],
            Some((parent, since))
                if time - since < EXEC_DELAY && program_of(id) == program_of(parent) =>
            {
                vec![id]
            }
            _ => {
                self.forked = None;
                Vec::new()
            }
        }
    }
}

/// Whether the process `id` descends from our command, although the one that made it has ended. It then
/// has init or an ancestor of ours as its `parent`.
pub fn is_orphan_of_command(id: u32, parent: u32) -> bool {
    let own = std::process::id();
    let mut ancestors = std::iter::successors(remote::parent(own), |&id| remote::parent(id));
    (parent == 1 || ancestors.any(|ancestor| ancestor == parent)) && {
        let environment = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        let mark = format!("{COMMAND_VARIABLE}={own}");
        environment.split(|&byte| byte == 0).any(|variable| variable == mark.as_bytes())
    }
}
