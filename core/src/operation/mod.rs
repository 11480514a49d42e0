//! Operations: the requests, queries or jobs whose latency matters. Beginning or ending one may
//! allocate, so it is not for signal handlers.
//!
//! The engine keeps a counted *cell* for each operation. A thread is *inside* an operation while
//! that cell is on top of its `entered` list, and each of its samples then refers to the cell.

pub(crate) mod entered;
pub(crate) mod future;
pub(crate) mod raw;

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

pub use future::TrackedOperation;
use raw::OpenOperation;

use crate::table::table;
use crate::{Kind, Unit};

/// The kind in which operations are counted. They exist only while it is on.
pub static OPERATIONS: Kind<2> =
    Kind::new("latency", [("operations", Unit::Count), ("latency", Unit::Nanoseconds)]);

/// One request, query or job, which lasts until this guard drops.
///
/// While a recorder has `stack_recorder::Latency`, every sample that is taken inside an operation gets
/// the labels `operation` and `latency`: its name, and how long it took in the end. Otherwise an
/// operation costs one load and one branch.
///
/// ```
/// use stack_recorder::{Latency, StackRecorder};
/// use stack_recorder_core::{Labels, Operation};
///
/// let recorder = StackRecorder::builder().register(Latency::default()).start()?;
/// for order in ["A-17", "A-18"] {
///     let _checkout = Operation::begin("checkout").with_id(order);
///
///     // The operation is handed to another thread or task with the labels.
///     let inherited = Labels::current();
///     std::thread::spawn(move || drop(inherited.enter())).join().unwrap();
/// }
/// assert_eq!(recorder.stop()?.total("operations"), Some(2));
/// # Ok::<(), stack_recorder_core::Error>(())
/// ```
///
/// A name says what sort of operation it is, such as `GET /users/{id}`, and must not differ with each
/// one. It keeps its first 256 bytes, and a process can have 8,192.
#[must_use = "the operation ends as soon as this is dropped"]
pub struct Operation {
    /// `close` empties this, and without a destructor of its own the guard's is small enough to inline.
    open: ManuallyDrop<Option<OpenOperation>>,
    is_entered: bool,
    stays_on_thread: PhantomData<*const ()>,
}

impl Operation {
    /// Begins an operation on the calling thread. In async code use [`track`](Self::track): a guard
    /// that is held across an `.await` would take in other tasks.
    #[inline]
    pub fn begin(name: &str) -> Self {
        let mut operation =
            Self { open: ManuallyDrop::new(None), is_entered: false, stays_on_thread: PhantomData };
        if OPERATIONS.is_enabled() {
            operation.open(name);
        }
        operation
    }

    #[inline(never)]
    fn open(&mut self, name: &str) {
        (table().begin_operation)(name, &mut self.open);
        let cell = self.open.as_ref().and_then(OpenOperation::cell);
        // SAFETY: `close` leaves the cell, on this thread, before it gives up its reference.
        self.is_entered = cell.is_some_and(|cell| unsafe { entered::enter(cell) });
    }

    #[inline(never)]
    fn close(&mut self) {
        if let Some(open) = self.open.take() {
            open.cell().filter(|_| self.is_entered).into_iter().for_each(entered::leave);
            open.end(!std::thread::panicking());
        }
    }

    /// Gives the operation an ID of up to 64 bytes, such as a trace's. It is kept only if the operation
    /// is among the slowest of its name, so it may differ with each one.
    #[inline]
    pub fn with_id(self, id: &str) -> Self {
        self.open.iter().for_each(|open| open.set_id(id));
        self
    }
}

impl Drop for Operation {
    #[inline]
    fn drop(&mut self) {
        if self.open.is_some() {
            self.close();
        }
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("is_recorded", &self.open.is_some()).finish()
    }
}
