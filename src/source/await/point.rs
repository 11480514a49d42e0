//! A *point*: a stack at which a task waits, together with the waker that a future keeps there.
//!
//! The waker is the point itself, so a task that waits at the same point again allocates nothing. A
//! point is *lent* from the clone that makes a waker of it, until that waker and all of its own clones
//! are gone. Only while it is lent does it own a clone of the executor's waker. So a task lives
//! exactly as long as it would if it were not tracked.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::delay;
use super::loan::Loan;
use super::record::{SampleTypes, StateLabel, record, wants_spans};
use super::status::{CloneId, Status, UNNUMBERED};
use super::totals::Totals;
use crate::Stack;
use crate::expert::ProfilerScope;

/// In `Point::dropped_at`: the waker is alive, or was used up by a wake.
const NEVER: u64 = u64::MAX;

struct Point {
    /// Has the executor's waker while the point is lent.
    loan: Loan<Waker>,
    /// The number of the clone that it was last lent as.
    id: AtomicU64,
    /// When the last waker was dropped without a wake.
    dropped_at: AtomicU64,
    has_woken_in_poll: AtomicBool,
    status: Arc<Status>,
    stack: Stack,
    /// `None` if each span of time is recorded at once.
    totals: Option<Arc<Totals>>,
    /// How many `PointRef`s there are. Together they have the task's share of `loan`. Wakers never use this.
    references: Cell<usize>,
}

/// The task's reference to a point. Its count is not atomic, so all the references to one point must
/// stay in one task's state. They are equal if they are to one point, and two points may have the same
/// stack.
#[derive(PartialEq)]
pub(super) struct PointRef(NonNull<Point>);

// SAFETY: the references to one point are in one task's state, which one thread has at a time. A new
// point may be sent to that state while it has only one reference.
unsafe impl Send for PointRef {}

impl PointRef {
    pub fn new(stack: Stack, status: &Arc<Status>, totals: Option<Arc<Totals>>) -> Self {
        let _profiler = ProfilerScope::enter();
        Self(NonNull::from(Box::leak(Box::new(Point {
            loan: Loan::new(),
            id: AtomicU64::new(UNNUMBERED),
            dropped_at: AtomicU64::new(NEVER),
            has_woken_in_poll: AtomicBool::new(false),
            status: status.clone(),
            stack,
            totals,
            references: Cell::new(1),
        }))))
    }

    #[inline(always)]
    fn point(&self) -> &Point {
        // SAFETY: the task's share keeps the point while there is a reference.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn stack(&self) -> &Stack {
        &self.point().stack
    }

    /// The point's address, if it is or was one of the task's known or recent points.
    #[inline(always)]
    pub fn known_address(&self) -> Option<u64> {
        self.point().totals.as_ref().map(|_| self.0.addr().get() as u64)
    }

    /// Records the time from `start` to `end`, or adds it to the point's totals.
    #[inline(always)]
    pub fn record(&self, state: StateLabel, sample_types: SampleTypes, (start, end): (u64, u64)) {
        match &self.point().totals {
            Some(totals) if !wants_spans() => {
                totals.add(state, sample_types, end.saturating_sub(start));
            }
            _ => record(self.stack(), state, sample_types, (start, end)),
        }
    }

    /// Records both parts of a wait that had only this branch. The times are in order.
    #[inline(always)]
    pub fn record_woken_wait(&self, start: u64, woken: u64, end: u64) {
        match &self.point().totals {
            Some(totals) if !wants_spans() => {
                totals.add(StateLabel::Waiting, SampleTypes::Both, woken - start);
                totals.add(StateLabel::Scheduled, SampleTypes::Both, end - woken);
            }
            _ => {
                record(self.stack(), StateLabel::Waiting, SampleTypes::Both, (start, woken));
                record(self.stack(), StateLabel::Scheduled, SampleTypes::Both, (woken, end));
            }
        }
    }

    #[inline(always)]
    pub fn is_lent(&self) -> bool {
        self.point().loan.is_lent()
    }

    /// Whether the clone with this number, or any clone of that, is alive.
    #[inline(always)]
    pub fn is_lent_as(&self, id: CloneId) -> bool {
        self.is_lent() && self.point().id.load(Relaxed) == id
    }

    /// Gives the clone its number.
    #[inline(always)]
    pub fn set_id(&self, id: CloneId) {
        self.point().id.store(id, Relaxed);
    }

    /// When its last waker was dropped without a wake. Later than any time if that has not happened.
    #[inline(always)]
    pub fn dropped_at(&self) -> u64 {
        self.point().dropped_at.load(Relaxed)
    }

    /// Whether its waker has woken the task during a poll, since the last call.
    pub fn take_wake_in_poll(&self) -> bool {
        let flag = &self.point().has_woken_in_poll;
        flag.load(Relaxed) && flag.swap(false, Relaxed)
    }

    /// Makes a waker that reports to the task, and passes its wakes on to `executor`.
    ///
    /// # Safety
    /// The point is not lent.
    #[inline(always)]
    pub unsafe fn lend(&self, executor: Waker) -> RawWaker {
        let point = self.point();
        point.dropped_at.store(NEVER, Relaxed);
        // SAFETY: the caller passes a point that is not lent.
        unsafe { point.loan.lend(executor) };
        RawWaker::new(self.0.as_ptr().cast(), &VTABLE)
    }

    #[inline(never)]
    fn let_go(&mut self) {
        if self.point().loan.let_go() {
            // SAFETY: the task was the last owner.
            unsafe { free(self.0.as_ptr()) };
        }
    }
}

impl Clone for PointRef {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.point().references.update(|count| count + 1);
        Self(self.0)
    }
}

impl Drop for PointRef {
    #[inline(always)]
    fn drop(&mut self) {
        let left = self.point().references.get() - 1;
        self.point().references.set(left);
        if left == 0 {
            self.let_go();
        }
    }
}

/// # Safety
/// The point has no owner left.
#[inline(never)]
unsafe fn free(point: *const Point) {
    // SAFETY: `PointRef::new` made the point with a `Box`, and nobody else can reach it.
    drop(unsafe { Box::from_raw(point.cast_mut()) });
}

/// Each of these functions requires that its pointer is the data of a live waker with this table: a
/// point that is lent, and of whose `loan` that waker has a share.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

impl Point {
    #[inline(always)]
    fn note_wake(&self) {
        if self.status.is_polling() {
            self.has_woken_in_poll.store(true, Relaxed);
        }
        if let Some(time) = self.status.note_wake(self.id.load(Relaxed)) {
            delay::note_wake(&self.status, Some(&self.stack), time);
        }
    }
}

/// Further clones of a waker share its point, and so are the same branch.
unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the caller's waker keeps the point.
    unsafe { &*data.cast::<Point>() }.loan.add_waker();
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: the caller's waker keeps the point, and is given up.
    unsafe {
        let point = &*data.cast::<Point>();
        if !point.loan.is_last_waker() {
            return wake_shared(data);
        }
        point.note_wake();
        give_back(data.cast()).wake();
    }
}

#[inline(never)]
unsafe fn wake_shared(data: *const ()) {
    // SAFETY: this is the waker that the caller gives up.
    unsafe { Waker::new(data, &VTABLE) }.wake_by_ref();
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: the caller's waker keeps the point.
    let point = unsafe { &*data.cast::<Point>() };
    point.note_wake();
    // SAFETY: the caller's waker has a share.
    unsafe { point.loan.with_value(Waker::wake_by_ref) };
}

unsafe fn release(data: *const ()) {
    // SAFETY: the caller's waker keeps the point.
    let point = unsafe { &*data.cast::<Point>() };
    if !point.loan.leave_unless_last() {
        point.dropped_at.store(point.status.time_of_event().unwrap_or(NEVER), Relaxed);
        // SAFETY: the caller's waker is the last, and is given up.
        drop(unsafe { give_back(data.cast()) });
    }
}

/// Ends the loan, and gives the executor's waker.
///
/// # Safety
/// The caller gives up the point's last waker.
#[inline(always)]
unsafe fn give_back(point: *const Point) -> Waker {
    // SAFETY: the caller gives up the last waker. After that, the point is touched only if it has no
    // other owner.
    unsafe {
        let (executor, is_unowned) = (*point).loan.end();
        if is_unowned {
            free(point);
        }
        executor
    }
}
