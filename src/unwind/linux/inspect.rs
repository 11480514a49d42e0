//! Answers questions about the code at an address: its function, the size of its frame, and the call
//! that returns there. Any context. The answers take microseconds, and are not cached.

use super::arch::code;
use super::cfi::{self, UnwindInfo};
use super::instruction::Call;
use super::{memory, modules, scratch};

/// What the unwind tables say about an address, in whichever module is loaded there now.
pub fn unwind_info(address: usize) -> Option<UnwindInfo> {
    let mut info = None;
    scratch::run(&mut |buffer| {
        let module = modules::loaded_at(address, buffer);
        info = module.and_then(|module| cfi::unwind_info(module.image, address, buffer));
    });
    info
}

/// Whether the unwind tables cover the code at `address`.
pub(crate) fn has_unwind_table(address: usize) -> bool {
    unwind_info(address).is_some_and(|info| info.function.contains(&address))
}

impl UnwindInfo {
    /// The size of the frame at `address`, not counting what `alloca` has added. `self` must be the
    /// information for that address.
    pub fn least_size(&self, address: usize) -> Option<usize> {
        self.least_size_by(address, |start, code| {
            modules::last_at(address)?.image.read(start, code)
        })
    }
}

/// The call instruction just before `address`. `None` if there is none, so that `address` is not a
/// return address.
pub fn call_returning_to(address: usize) -> Option<Call> {
    let image = modules::last_at(address)?.image;
    let mut before = [0; code::BEFORE];
    image.read(address.wrapping_sub(code::BEFORE), &mut before)?;
    code::call_before(before, address, memory::word)
}
