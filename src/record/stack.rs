//! Makes a [`Stack`] of something other than the caller: a signal's context, a blocked thread, a
//! name. Only [`interrupted_stack`] may run in a signal handler.

use std::ffi::c_void;

use super::StackInternals;
use crate::buffer::{self, CAPTURES, Place, Site};
use crate::labels::{LabelStack, OwnLabels, encoding};
use crate::unwind::{self, Frame};
use crate::{LabelValue, Stack, Thread};

/// The stack that a signal interrupted, with the calling thread's labels. Any context.
///
/// # Safety
/// As for [`Kind::record_interrupted`](crate::Kind::record_interrupted), except that a null pointer
/// gives an empty stack.
pub unsafe fn interrupted_stack(ucontext: *const c_void) -> Stack {
    // SAFETY: the caller passes a null or readable `ucontext`.
    match &unsafe { unwind::interrupted_registers(ucontext) } {
        // SAFETY: the unwinder trusts none of the registers of `Place::Interrupted`.
        Some(at) => Stack::from_site(unsafe {
            buffer::capture(&CAPTURES, Place::Interrupted(at), OwnLabels::NONE)
        }),
        None => Stack::from_site(None),
    }
}

/// Another thread's stack and labels, from its instruction and stack pointers as
/// `/proc/self/task/TID/syscall` gives them.
///
/// Wrong registers cannot cause a fault. The result means something only if the thread did not run
/// meanwhile, which the caller must check. A thread of another process gives an empty stack.
pub fn blocked_stack(thread: Thread, pc: usize, sp: usize) -> Stack {
    if buffer::depth() == 0 || thread.process_id().is_some() {
        return Stack::from_site(None);
    }
    let mut frames = vec![Frame::TRUNCATED; buffer::depth() + 1];
    let len = unwind::walk_blocked(pc, sp, &mut frames);
    stack_of_frames(thread, &frames[..len], None)
}

/// A stack of one frame that is only a name, such as `[signals blocked]`, with the thread's present
/// labels: for values whose real stack cannot be had.
pub fn named_stack(thread: Thread, name: &str) -> Stack {
    stack_of_frames(thread, &[], Some(name))
}

/// These frames, below a leaf that is only a name if there is one, with the thread's present labels.
pub(crate) fn stack_of_frames(thread: Thread, frames: &[Frame], leaf: Option<&str>) -> Stack {
    let leaf = leaf.map(unwind::encoding::named_frame).unwrap_or_default();
    Stack::from_site(Site::new(thread, &[&leaf, Frame::as_bits(frames)], &labels_of(thread)))
}

/// The labels that a thread is inside now. A thread of another process has none, even if one of ours
/// has the same ID.
fn labels_of(thread: Thread) -> Vec<u64> {
    match thread.process_id() {
        None => LabelStack::copy_from_thread(thread.id()),
        Some(_) => Vec::new(),
    }
}

/// The same stack with these labels on top of its own, for [`Draft::add`](crate::expert::Draft::add).
pub fn labeled_stack(stack: &Stack, labels: &[(&str, LabelValue<'_>)]) -> Stack {
    Stack::from_site(stack.site().and_then(|site| {
        let mut words = site.labels().to_vec();
        for &(key, value) in labels {
            encoding::write_label(key, value, &mut |word| words.push(word));
        }
        Site::new(site.thread(), &[site.words()], &words)
    }))
}
