//! Makes a [`Stack`] of something other than the caller: a signal's context, a blocked thread, a
//! list of frames. Only what says so may run in a signal handler.

use std::ffi::c_void;

use stack_recorder_core::engine::operation_of_thread;

use super::{StackInternals, handles};
use crate::buffer::operations::{OperationCell, OperationRef};
use crate::buffer::{self, CAPTURES, Site, StackSource};
use crate::labels::{LabelStack, OwnLabels, encoding};
use crate::profile::Mapping;
use crate::unwind::encoding::{Encoder, named_frame};
use crate::unwind::{self, Frame};
use crate::{LabelValue, Stack, Thread};

/// The stack that a signal interrupted, with the calling thread's labels. Any context.
///
/// # Safety
/// As for [`Kind::record_interrupted`](crate::Kind::record_interrupted), except that a null pointer
/// gives an empty stack.
pub unsafe fn interrupted_stack(ucontext: *const c_void) -> Stack {
    // If another engine is the installed one, the thread's buffers are that engine's.
    if !handles::is_installed() {
        return Stack::from_site(None);
    }
    // SAFETY: the caller passes a null or readable `ucontext`.
    match &unsafe { unwind::interrupted_registers(ucontext) } {
        // SAFETY: the unwinder trusts none of the registers of `StackSource::Interrupted`.
        Some(at) => Stack::from_site(unsafe {
            buffer::capture(&CAPTURES, StackSource::Interrupted(at), OwnLabels::NONE)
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
    unwound_stack(thread, &frames[..len], None)
}

/// One frame for [`stack_from_frames`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum StackFrame<'a> {
    /// A frame that is only a name, such as a script's function, or `[signals blocked]` for values
    /// whose real stack cannot be had. The first 1,024 bytes are kept.
    Name(&'a str),
    /// Any 64-bit address, and the program or library that it is in. The address is symbolized as it
    /// is, so give a return address minus one. Without a mapping it stays a bare address: it is never
    /// taken for one in this process.
    Address(u64, Option<&'a Mapping>),
}

/// A stack of frames that you found yourself, leaf first: those of another process, of the kernel or
/// of an interpreter.
///
/// A thread of this process brings the labels and the operation that it is inside now. One that is
/// [in another process](Thread::in_process) brings none.
///
/// The stack has its own copy of its names and mappings, which counts against the memory limit for as
/// long as the stack or its samples are kept. There is room for 1,024 addresses and 8 KiB of names and
/// mappings; a longer stack ends in `[truncated]`. Like any stack, it is empty at the memory limit.
///
/// ```
/// use stack_recorder::expert::{StackFrame, stack_from_frames};
/// use stack_recorder::profile::Mapping;
/// use stack_recorder::{Kind, StackRecorder, Thread, Unit};
///
/// static SAMPLES: Kind<1> = Kind::new("samples", [("samples", Unit::Count)]);
///
/// let recorder = StackRecorder::builder().register(&SAMPLES).symbolize(false).start()?;
/// let server = Mapping::new("/usr/bin/server", 0x5555_0000..0x5556_0000, 0x1000, "9f3a61c2");
/// let frames = [
///     StackFrame::Address(0xffff_ffff_8110_2a40, None),
///     StackFrame::Address(0x5555_1234, Some(&server)),
/// ];
/// let thread = Thread::new(4243, "worker").in_process(4242);
/// SAMPLES.record_at(&stack_from_frames(thread, frames), [1]);
///
/// let profile = recorder.stop()?;
/// let sample = profile.samples().next().unwrap();
/// assert_eq!(sample.label("process_id"), Some(4242.into()));
/// assert_eq!(sample.locations().last().unwrap().mapping(), Some(&server));
/// # Ok::<(), stack_recorder::Error>(())
/// ```
pub fn stack_from_frames<'a>(
    thread: Thread,
    frames: impl IntoIterator<Item = StackFrame<'a>>,
) -> Stack {
    let mut encoder = Encoder::default();
    for frame in frames {
        match frame {
            StackFrame::Name(name) => encoder.add_name(name),
            StackFrame::Address(address, mapping) => encoder.add_address(address, mapping),
        }
        if encoder.is_full() {
            break;
        }
    }
    stack_of(thread, &[&encoder.finish()])
}

/// Frames that the unwinder found, below a leaf that is only a name if there is one, with the thread's
/// present labels.
pub(crate) fn unwound_stack(thread: Thread, frames: &[Frame], leaf: Option<&str>) -> Stack {
    let leaf = leaf.map(named_frame).unwrap_or_default();
    stack_of(thread, &[&leaf, Frame::as_bits(frames)])
}

/// A stack with the labels and the operation that a thread is inside now. A thread of another process
/// has none, even if one of ours has the same ID.
fn stack_of(thread: Thread, parts: &[&[u64]]) -> Stack {
    if thread.process_id().is_some() || !handles::is_installed() {
        return Stack::from_site(Site::new(thread, parts, &[]));
    }
    let labels = LabelStack::copy_from_thread(thread.id());
    // SAFETY: this engine is the installed one.
    let operation =
        operation_of_thread(thread.id()).map(|it| unsafe { OperationRef::from_raw(it) });
    let parts = parts.iter().copied();
    Stack::from_site(Site::for_kind(&CAPTURES, thread, parts, (&labels, operation.as_deref())))
}

/// The same stack with these labels on top of its own, for [`Draft::add`](crate::expert::Draft::add).
pub fn labeled_stack(stack: &Stack, labels: &[(&str, LabelValue<'_>)]) -> Stack {
    with_label_words(stack, |out| {
        labels.iter().for_each(|&(key, value)| encoding::write_label(key, value, out));
    })
}

/// As [`labeled_stack`], with the labels whose words `write` gives.
pub(crate) fn with_label_words(stack: &Stack, write: impl FnOnce(&mut dyn FnMut(u64))) -> Stack {
    Stack::from_site(stack.site().and_then(|site| {
        let mut words = site.labels().to_vec();
        write(&mut |word| words.push(word));
        site.derive(&[site.words()], &words)
    }))
}

/// The same stack in another operation. Like any stack, it is empty at the memory limit. Any context.
pub(crate) fn in_operation(stack: &Stack, operation: Option<&OperationCell>) -> Stack {
    Stack::from_site(stack.site().and_then(|site| site.in_operation(operation)))
}

/// A stack of names alone, leaf first, without a thread or labels.
pub(crate) fn named_stack(names: &[&str]) -> Stack {
    let mut encoder = Encoder::default();
    names.iter().for_each(|name| encoder.add_name(name));
    Stack::from_site(Site::new(Thread::UNKNOWN, &[&encoder.finish()], &[]))
}
