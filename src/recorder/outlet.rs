//! [`Outlet`]: a way for a source to record for its own recorder alone.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::buffer::{CollectedSample, Individual, Moment};
use crate::collect::Subscriber;
use crate::record::StackInternals;
use crate::sampling::Chance;
use crate::{Kind, Stack};

thread_local! {
    // The recorder whose sources are being started on this thread. `ManuallyDrop` spares it a
    // destructor, so that a recorder can start in an exit handler, after thread-locals are
    // destroyed.
    static STARTING: RefCell<ManuallyDrop<Outlet>> =
        const { RefCell::new(ManuallyDrop::new(Outlet(Weak::new()))) };
}

/// A handle through which a [`Source`](crate::Source) records for one recorder alone.
///
/// What is recorded in a kind goes to every recorder. An outlet is for values that belong to only
/// some recorders, such as time that passed before another recorder started.
#[derive(Clone, Debug)]
pub struct Outlet(Weak<Subscriber>);

impl Outlet {
    /// Inside [`Source::start`](crate::Source::start), returns the outlet of the recorder that is
    /// starting. Anywhere else, returns an outlet that discards what it is given.
    pub fn of_starting_recorder() -> Self {
        STARTING.with_borrow(|outlet| Self::clone(outlet))
    }

    /// Runs `start` with `subscriber` as the starting recorder. `start` must not unwind, or
    /// `STARTING` would not be restored.
    pub(super) fn while_starting<R>(subscriber: &Arc<Subscriber>, start: impl FnOnce() -> R) -> R {
        let outer = STARTING.replace(ManuallyDrop::new(Self(Arc::downgrade(subscriber))));
        let result = start();
        drop(ManuallyDrop::into_inner(STARTING.replace(outer)));
        result
    }

    #[cfg(tuned)]
    pub(crate) fn is_for_same_recorder(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }

    /// Adds the values to the recorder's profile and trace, as an event that lasted for this span of
    /// [`now`](crate::expert::now). It takes locks, and runs the recorder's filter on the calling
    /// thread. Once the recorder has stopped, it does nothing.
    pub fn record<const N: usize>(
        &self,
        kind: &'static Kind<N>,
        stack: &Stack,
        values: [i64; N],
        span: Range<u64>,
    ) {
        let duration = span.end.saturating_sub(span.start);
        let moment = Some(Moment { end: span.end, duration, cpu: None, is_open: false });
        let individual = Some(Individual { moment, chance: Chance::CERTAIN, payload: &[] });
        if let Some(subscriber) = self.0.upgrade() {
            subscriber.add(&CollectedSample {
                individual,
                ..CollectedSample::at(stack.site(), kind.into(), &values)
            });
        }
    }
}
