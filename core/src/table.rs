//! The table of functions through which this crate calls the engine, and the types that cross it.
//! Any context.
//!
//! Until an engine installs its table, no kind is on and no stack is captured, so only a call that
//! races with the first `start` can reach [`NO_ENGINE`], whose functions do nothing.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize, fence};
use std::task::{Context, Poll};

use crate::kind::DynKind;
use crate::kind_state::MAX_VALUES;
use crate::operation::raw::{BegunOperation, OpenOperation, RawOperation};
use crate::registers::Registers;
use crate::sampling::Chance;
use crate::{Error, ErrorKind, LabelValue, PayloadWriter, Thread};

/// Writes an event's payload.
pub type PayloadFn<'a> = &'a dyn Fn(&mut PayloadWriter<'_>);

/// Polls a future whose type is hidden.
pub type PollFn<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>;

/// Gives the name of a future's type.
pub type TypeName = fn() -> &'static str;

type Values = [i64; MAX_VALUES];

/// What an engine does for this crate.
///
/// # What the engine promises
///
/// Every function up to `free_operation` may be called in any context: it takes no lock, does not call
/// `malloc` or block, keeps `errno`, and unwinds only if a [`PayloadFn`] does. The handles that it returns may be sent
/// to other threads, and stay valid after the last recorder stops.
///
/// # What this crate promises
///
/// - A `&Registers` is from [`Registers::here`], in a frame of the calling thread that stays alive
///   during the call. That frame is the leaf of the recorded stack.
/// - Each handle, the [`RawStack`] in an [`EventData`] included, came from the installed engine, except
///   for an empty [`RawTracker`]. A hold comes back at most once, with the values that it began with.
#[derive(Debug)]
pub struct Table {
    /// Adds values to the caller's stack as they are. There are as many as the kind has.
    pub record_exact: unsafe fn(&'static DynKind, &[i64], &Registers),
    /// Scales values by the chance with which they were kept, and adds them to the caller's stack.
    /// Without a chance it makes the draw first. There may be more or fewer than the kind has.
    pub record_sampled: unsafe fn(&'static DynKind, &[i64], Option<Chance>, &Registers),
    /// Records an event at its own stack, or if it has none at the caller's.
    pub record_event: unsafe fn(&EventData<'_>, &Registers, Option<PayloadFn<'_>>),
    /// Records an event at the registers in a readable `ucontext_t`, or if the pointer is null at
    /// the caller's stack.
    pub record_interrupted: unsafe fn(&EventData<'_>, *const c_void, &Registers),
    /// Begins a hold.
    pub hold: unsafe fn(&EventData<'_>, &Registers) -> Option<RawHold>,
    /// Ends a hold.
    pub release: unsafe fn(RawHold, &Values),
    /// Begins a hold under a key, in place of any earlier one, and gives a hash of its frames.
    pub hold_keyed: unsafe fn(&EventData<'_>, u64, &Registers) -> Option<u64>,
    /// Ends the hold under a key. It is called only if the key's
    /// [filter count](crate::key_filter::key_filter) is not zero.
    pub release_key: fn(&DynKind, u64),
    /// Takes the hold under a key back, and writes the values that ending it will need. It is called
    /// only if the key's filter count is not zero.
    pub take_key: fn(&DynKind, u64, &mut Values) -> Option<RawHold>,
    /// Keeps a hold under a key, in place of any earlier one.
    pub leave_under_key: unsafe fn(RawHold, &Values, u64),
    /// Starts a timer.
    pub start_timer: unsafe fn(&EventData<'_>, &Registers) -> Option<RawTimer>,
    /// Stops a timer and gives its nanoseconds. The timer is not used again.
    pub stop_timer: unsafe fn(&mut RawTimer) -> u64,
    /// Captures the caller's stack.
    pub capture: unsafe fn(&Registers) -> Option<RawStack>,
    /// Frees the stack that begins with this reference count, which has reached zero.
    pub free_stack: unsafe fn(NonNull<AtomicUsize>),
    /// The thread that a stack was on.
    pub stack_thread: unsafe fn(&RawStack) -> Thread,
    /// Whether two stacks have the same frames, thread and labels.
    pub stacks_equal: unsafe fn(&RawStack, &RawStack) -> bool,
    /// Frees the operation's cell that begins with this reference count, which has reached zero.
    pub free_operation: unsafe fn(NonNull<AtomicUsize>),
    /// Begins an operation of this name, inside the calling thread's, and puts it in an empty place.
    pub begin_operation: fn(&str, &mut Option<OpenOperation>),
    /// Gives an operation its ID.
    pub set_operation_id: unsafe fn(&RawOperation, &str),
    /// Ends an operation, which has finished or else was cancelled.
    pub end_operation: unsafe fn(BegunOperation, bool),
    /// Polls a tracked future once.
    pub poll_task: unsafe fn(&mut RawTracker, TypeName, &mut Context<'_>, PollFn<'_>),
    /// Drops what a tracker holds.
    pub drop_tracker: unsafe fn(&mut RawTracker),
}

/// The table of a program that has not started a recorder, or has no engine at all.
pub static NO_ENGINE: Table = Table {
    record_exact: |_, _, _| {},
    record_sampled: |_, _, _, _| {},
    record_event: |_, _, _| {},
    record_interrupted: |_, _, _| {},
    hold: |_, _| None,
    release: |_, _| {},
    hold_keyed: |_, _, _| None,
    release_key: |_, _| {},
    take_key: |_, _, _| None,
    leave_under_key: |_, _, _| {},
    start_timer: |_, _| None,
    stop_timer: |_| 0,
    capture: |_| None,
    free_stack: |_| {},
    stack_thread: |_| Thread::UNKNOWN,
    stacks_equal: |_, _| false,
    free_operation: |_| {},
    begin_operation: |_, _| {},
    set_operation_id: |_, _| {},
    end_operation: |_, _| {},
    poll_task: |_, _, context, poll| _ = poll(context),
    drop_tracker: |_| {},
};

static INSTALLED: AtomicPtr<Table> = AtomicPtr::new(ptr::from_ref(&NO_ENGINE).cast_mut());

/// The most frames that a stack keeps, or zero while no recorder runs. The engine sets it.
pub static STACK_DEPTH: AtomicUsize = AtomicUsize::new(0);

/// How many sources and servers want the polls of tracked futures. The engine sets it.
pub static TASK_WATCHERS: AtomicUsize = AtomicUsize::new(0);

/// The installed table. Any context.
#[inline(always)]
pub fn table() -> &'static Table {
    // SAFETY: the pointer is always to a constant static, so reading it needs no ordering either.
    unsafe { &*INSTALLED.load(Relaxed) }
}

/// Makes this the table for the rest of the process. Call it before turning on any kind.
///
/// # Errors
/// If another table is installed. Two engines cannot share this crate's kinds, handles and
/// thread-local words.
///
/// # Safety
/// The table is a `static` with a constant initializer, and keeps the promises listed on [`Table`].
pub unsafe fn install(table: &'static Table) -> Result<(), Error> {
    let [none, new] = [&NO_ENGINE, table].map(|table| ptr::from_ref(table).cast_mut());
    match INSTALLED.compare_exchange(none, new, Relaxed, Relaxed) {
        Err(other) if other != new => Err(Error::new(
            "another copy of stack-recorder has started in this program, on the same \
             stack-recorder-core: depend on one version, which `cargo tree -d` helps to check",
        )
        .with_kind(ErrorKind::InUse)),
        _ => Ok(()),
    }
}

/// What an [`Event`](crate::Event) has gathered.
#[derive(Debug)]
pub struct EventData<'a> {
    /// The event's kind.
    pub kind: &'static DynKind,
    /// Scaled by `chance`, and padded with zeros.
    pub values: Values,
    /// The last value as it was given, which a timer takes as time already spent.
    pub last_unscaled: i64,
    /// The chance with which the event was kept.
    pub chance: Chance,
    /// The labels that go on top of the thread's.
    pub labels: OwnLabels<'a>,
    /// The stack to charge in place of the caller's. The inner `None` is an empty stack.
    pub stack: Option<&'a Option<RawStack>>,
    /// In nanoseconds. `None` for an instant that is now.
    pub duration: Option<u64>,
    /// When the event ended, in nanoseconds of `stack_recorder::expert::now`. `None` for now.
    pub end: Option<u64>,
}

/// The labels that were given to a single record.
#[derive(Clone, Copy, Debug)]
pub struct OwnLabels<'a> {
    /// The keys and values.
    pub list: &'a [(&'a str, LabelValue<'a>)],
    /// Whether `list` is `'static`, so that its address and length can stand for its contents.
    pub is_static: bool,
}

impl OwnLabels<'_> {
    /// No labels.
    pub const NONE: Self = Self { list: &[], is_static: false };
}

/// The engine's handle for a hold.
#[derive(Debug)]
#[repr(transparent)]
pub struct RawHold(pub NonNull<()>);

// SAFETY: the engine promises that a hold may end on any thread.
unsafe impl Send for RawHold {}
// SAFETY: nothing follows the pointer through a shared reference.
unsafe impl Sync for RawHold {}

/// Room for the engine's state of a running timer, which may be moved.
#[derive(Debug)]
pub struct RawTimer(pub MaybeUninit<[u64; 13]>);

/// Room for the engine's state of a tracked future, which may be moved, to another thread too.
#[derive(Debug)]
pub struct RawTracker {
    /// Whether `room` has a state, which must be dropped.
    pub is_filled: bool,
    /// Only the engine uses this.
    pub room: MaybeUninit<[usize; 3]>,
}

impl Default for RawTracker {
    #[inline(always)]
    fn default() -> Self {
        Self { is_filled: false, room: MaybeUninit::uninit() }
    }
}

impl Drop for RawTracker {
    #[inline]
    fn drop(&mut self) {
        if self.is_filled {
            // SAFETY: only the installed engine fills a tracker.
            unsafe { (table().drop_tracker)(self) };
        }
    }
}

/// One counted reference to a stack that the engine keeps. The count is the stack's first word, so
/// that cloning and dropping need no call.
#[derive(Debug)]
#[repr(transparent)]
pub struct RawStack(NonNull<AtomicUsize>);

// SAFETY: the engine promises that a stack is immutable but for its count, which is atomic.
unsafe impl Send for RawStack {}
// SAFETY: a shared reference, too, changes only the atomic count.
unsafe impl Sync for RawStack {}

impl RawStack {
    /// Takes over one reference.
    ///
    /// # Safety
    /// The installed engine made the stack that begins with `count`, and the caller owns one of the
    /// references that it counts.
    #[inline(always)]
    pub unsafe fn new(count: NonNull<AtomicUsize>) -> Self {
        Self(count)
    }

    #[inline(always)]
    fn count(&self) -> &AtomicUsize {
        // SAFETY: our reference keeps the stack.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for RawStack {
    #[inline]
    fn clone(&self) -> Self {
        self.count().fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for RawStack {
    #[inline]
    fn drop(&mut self) {
        if self.count().fetch_sub(1, Release) == 1 {
            // Other threads' reads of the stack must be over before it is freed.
            fence(Acquire);
            // SAFETY: the installed engine made the stack, and that was its last reference.
            unsafe { (table().free_stack)(self.0) };
        }
    }
}
