//! Who waits for locks, and who makes them wait: the [`Contention`] source, and the hook through
//! which a lock reports to it. Everything but `Contention` itself and `foreign` may run in any context.
//!
//! | Module | Job |
//! |---|---|
//! | `kinds` | The kinds for the waiter's side and the holder's side |
//! | `delay_counter` | Adds up a lock's waiting time until a holder is charged for it |
//! | `last_holder` | Keeps the stack of the last unlock, for the time that a waiter takes to wake |
//! | `blocked` | Charges a holder in each operation that waits for it |
//! | `hook` | [`LockHook`]: what a lock calls around a wait and around an unlock |
//! | `spinning` | Samples the waits that end while the waiter is still spinning |
//! | `table` | Has a hook for each lock that has none of its own |
//! | `static_lock`, `unconfirmed` | What such a lock's samples leave for symbolization to finish |
//! | `futex`, `pthread` | Report Rust's and C's locks to that table |
//! | `foreign` | Puts those two in the way of the program's calls |

mod blocked;
mod delay_counter;
mod foreign;
#[cfg(tuned)]
mod futex;
mod hook;
mod kinds;
mod last_holder;
#[cfg(tuned)]
pub(super) mod pthread;
mod spinning;
#[cfg(tuned)]
mod static_lock;
#[cfg(tuned)]
mod table;
#[cfg(tuned)]
mod unconfirmed;

pub use hook::{LockHook, LockRelease, LockWait};
pub(super) use spinning::SpinningWait;

use std::time::Duration;

use self::foreign::ForeignLocks;
use self::kinds::{BLOCKED, DELAYS, WAITS};
use crate::{Sampling, Source, Subscription};

/// About the time that it takes to put a thread to sleep and wake it. With this threshold a thread
/// records at most a hundred thousand waits a second, and a second of waiting is estimated to
/// within 0.3%.
const DEFAULT_THRESHOLD: Duration = Duration::from_micros(10);

/// Records both sides of each wait for a lock.
///
/// | Sample type | Stack | Meaning |
/// |---|---|---|
/// | `contentions`, `delay` | Where the holder unlocked | The waits that it caused, and all the time that threads waited while it held the lock |
/// | `waits`, `wait` | Where the waiter locked | Its waits and their time, including one that is still going on |
///
/// The two sides agree once the waits have ended. A static or named lock's samples have the label
/// `lock`.
///
/// On Linux it sees the standard library's `Mutex`, `RwLock` and `Once`, parking_lot's locks and those
/// built on them, and pthread's, in the program and all its dependencies. On any system it sees the locks
/// of [`sync`](crate::sync), and any other with a [`LockHook`].
///
/// ```
/// use stack_recorder::sync::Mutex;
/// use stack_recorder::{Contention, StackRecorder};
/// use std::time::Duration;
///
/// let recorder = StackRecorder::builder().register(Contention::default()).start()?;
/// let accounts = Mutex::new(0);
/// let guard = accounts.lock();
/// std::thread::scope(|scope| {
///     scope.spawn(|| accounts.try_lock_for(Duration::from_millis(5)).is_none());
/// });
/// drop(guard);
///
/// let profile = recorder.stop()?;
/// assert_eq!(profile.total("waits"), Some(1));
/// assert_eq!(profile.total("contentions"), Some(1));
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// Recorders that run at once share the lowest threshold that any asked for.
#[derive(Clone, Debug)]
pub struct Contention {
    sampling: Sampling,
    pub(crate) rebinds: bool,
    labels_durations: bool,
}

impl Default for Contention {
    /// A threshold of 10 µs.
    fn default() -> Self {
        Self::with_threshold(DEFAULT_THRESHOLD)
    }
}

impl Contention {
    /// Always records a wait of `threshold` or more. A shorter one is sampled in proportion to its
    /// length, and scaled up to stand for the others.
    pub fn with_threshold(threshold: Duration) -> Self {
        let mean = threshold.as_nanos().try_into().unwrap_or(u64::MAX);
        Self { sampling: Sampling::by_weight(1, mean.max(1)), ..Self::exact() }
    }

    /// Records every wait, however short.
    pub const fn exact() -> Self {
        Self { sampling: Sampling::ALL, rebinds: true, labels_durations: false }
    }

    /// Whether to see the locks that have no hook, by pointing the program's imports of `syscall` and
    /// of pthread's lock functions at this library while the recorder runs. That is done by default.
    #[must_use]
    pub const fn rebind(mut self, rebind: bool) -> Self {
        self.rebinds = rebind;
        self
    }

    /// Whether each wait gets the label `duration`, as with [`Subscription::duration_labels`]. That gives
    /// percentiles by lock and by stack. It does not by default.
    #[must_use]
    pub const fn duration_labels(mut self, add: bool) -> Self {
        self.labels_durations = add;
        self
    }
}

/// For a recorder that has operations: who held the locks that they waited for, if it has `Contention`.
pub(super) fn blocked_by() -> Subscription {
    /// A holder records this while it has the lock, which then takes about a thousandth longer.
    const THRESHOLD_NANOS: u64 = 100_000;

    let subscription = Subscription::new(&BLOCKED).in_hook().only_beside((&WAITS).into());
    subscription.sampling(Sampling::by_weight(0, THRESHOLD_NANOS))
}

impl Source for Contention {
    fn subscriptions(&self) -> Vec<Subscription> {
        let subscribe = |kind| {
            let subscription = Subscription::new(kind).in_hook().sampling(self.sampling);
            match self.rebinds {
                true => subscription.with_companion(|| Box::new(ForeignLocks::default())),
                false => subscription,
            }
        };
        vec![subscribe(&DELAYS), subscribe(&WAITS).duration_labels(self.labels_durations)]
    }

    fn before_start(&mut self) {
        if !WAITS.is_enabled() {
            delay_counter::reset_all();
            blocked::forget_waiters();
        }
    }
}
