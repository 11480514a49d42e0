//! A stack captured now, to be charged later.

use std::ffi::c_void;
use std::fmt;

use super::from_caller;
use crate::LabelValue;
use crate::buffer::{self, CAPTURES, Place, Site};
use crate::labels::{Board, encoding};
use crate::os::Thread;
use crate::unwind::{self, Frame, Registers};

/// A call stack, with the thread that it was on and that thread's labels.
///
/// It is one counted pointer, so it is cheap to clone and send, and may be made and dropped in any
/// context. One that was captured while no recorder ran, or at the memory limit, is empty, and what
/// is recorded at it goes to `[lost]`.
///
/// ```
/// use stack_recorder::{Kind, Stack, Unit};
///
/// static QUEUED: Kind<1> = Kind::new("queued", [("queued", Unit::Nanoseconds)]);
///
/// let (submitter, since) = (Stack::capture(), std::time::Instant::now());
/// std::thread::spawn(move || QUEUED.record_at(&submitter, [since.elapsed().as_nanos() as i64]));
/// ```
#[derive(Clone, Default)]
pub struct Stack(pub(crate) Option<Site>);

impl Stack {
    /// The caller's stack. Any context.
    #[inline(always)]
    pub fn capture() -> Self {
        if buffer::depth() == 0 {
            return Self(None);
        }
        // SAFETY: the registers are the caller's, whose frame is kept alive.
        Self(from_caller(|caller| unsafe { buffer::capture(&CAPTURES, Place::Here(caller), &[]) }))
    }

    /// The thread that it was on, unless it is empty. Any context.
    pub fn thread(&self) -> Option<Thread> {
        self.0.as_ref().map(Site::thread)
    }

    #[inline(always)]
    pub(super) fn place(&self) -> Place<'_> {
        match &self.0 {
            Some(site) => Place::Site(site),
            None => Place::Lost,
        }
    }

    fn parts(&self) -> Option<(Thread, &[Frame], &[u64])> {
        self.0.as_ref().map(|site| (site.thread(), site.frames(), site.labels()))
    }
}

/// Equal stacks have the same frames, on the same thread under the same name, inside the same
/// labels. Any context.
impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for Stack {}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames = self.0.as_ref().map_or(0, |site| site.frames().len());
        f.debug_struct("Stack").field("thread", &self.thread()).field("frames", &frames).finish()
    }
}

/// The stack that a signal interrupted, with the calling thread's labels. Any context.
///
/// # Safety
/// As for [`Kind::record_interrupted`](crate::Kind::record_interrupted), except that a null pointer
/// gives an empty stack.
pub unsafe fn interrupted_stack(ucontext: *const c_void) -> Stack {
    // SAFETY: the caller's promise.
    match &unsafe { Registers::interrupted(ucontext) } {
        // SAFETY: any registers will do for an interrupted place.
        Some(at) => Stack(unsafe { buffer::capture(&CAPTURES, Place::Interrupted(at), &[]) }),
        None => Stack(None),
    }
}

/// Another thread's stack and labels, from its instruction and stack pointers as
/// `/proc/self/task/TID/syscall` gives them.
///
/// Wrong registers cannot cause a fault. The result means something only if the thread did not run
/// meanwhile, which the caller must check.
pub fn blocked_stack(thread: Thread, pc: usize, sp: usize) -> Stack {
    if buffer::depth() == 0 {
        return Stack(None);
    }
    let mut frames = vec![Frame::TRUNCATED; buffer::depth() + 1];
    let len = unwind::walk_remote(pc, sp, &mut frames);
    stack_of_frames(thread, &frames[..len], None)
}

/// A stack of one frame that is only a name, such as `[signals blocked]`, with the thread's present
/// labels: for values whose real stack cannot be had.
pub fn named_stack(thread: Thread, name: &str) -> Stack {
    stack_of_frames(thread, &[], Some(name))
}

/// These frames, below a leaf that is only a name if there is one, with the thread's present labels.
pub(crate) fn stack_of_frames(thread: Thread, frames: &[Frame], leaf: Option<&str>) -> Stack {
    let mut labels = Board::read(thread.id());
    if let Some(name) = leaf {
        encoding::write_frame(name, &mut |word| labels.push(word));
    }
    Stack(Site::new(thread, frames, &labels))
}

/// The same stack with these labels on top of its own, for [`Draft::add`](crate::expert::Draft::add).
pub fn labeled_stack(stack: &Stack, labels: &[(&str, LabelValue<'_>)]) -> Stack {
    Stack(stack.0.as_ref().and_then(|site| {
        let mut words = site.labels().to_vec();
        for &(key, value) in labels {
            encoding::write_label(key, value, &mut |word| words.push(word));
        }
        Site::new(site.thread(), site.frames(), &words)
    }))
}
