//! One event that sampling has kept, while it is given its particulars.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::guards::{Hold, Timer};
use super::{Stack, from_caller};
use crate::buffer::holds::Counted;
use crate::buffer::{self, Place, Record, Site, keys};
use crate::kind::{DynKind, Loss, MAX_VALUES};
use crate::sampling::Chance;
use crate::unwind::Registers;
use crate::{LabelValue, Payload, PayloadWriter, os};

/// An event that is about to be recorded, from [`Kind::sample`](crate::Kind::sample). Every method
/// may be called in any context.
///
/// ```
/// use stack_recorder::{Kind, Unit};
///
/// static SENT: Kind<1> = Kind::new("sent", [("sent", Unit::Bytes)]);
///
/// fn send(peer: &str, data: &[u8]) {
///     if let Some(event) = SENT.sample([data.len() as i64]) {
///         event.labels(&[("peer", peer.into())]).record();
///     }
/// }
/// ```
#[derive(Debug)]
#[must_use = "an event counts only once it is recorded, held or timed"]
pub struct Event<'a> {
    pub(super) kind: &'static DynKind,
    pub(super) values: [i64; MAX_VALUES],
    /// The last value as it was given, which a timer takes as time already spent.
    pub(super) last_unscaled: i64,
    pub(super) chance: Chance,
    labels: &'a [(&'a str, LabelValue<'a>)],
    stack: Option<&'a Stack>,
    /// In nanoseconds.
    duration: Option<u64>,
    end: Option<u64>,
}

impl<'a> Event<'a> {
    #[inline]
    pub(super) fn new(kind: &'static DynKind, given: &[i64], chance: Chance) -> Self {
        if given.len() != kind.width() {
            kind.losses.count(Loss::WrongWidth);
        }
        let mut values = [0; MAX_VALUES];
        let mut at = 0;
        while at < given.len().min(MAX_VALUES) {
            values[at] = chance.scale(given[at]);
            at += 1;
        }
        let last_unscaled = given.get(kind.width().wrapping_sub(1)).copied().unwrap_or(0);
        let (stack, duration, end) = (None, None, None);
        Self { kind, values, last_unscaled, chance, labels: &[], stack, duration, end }
    }

    /// The values, scaled up to stand for the events that sampling skipped. Give them to a kind that
    /// is not sampled, and the two kinds will agree exactly.
    #[inline]
    pub fn values(&self) -> &[i64] {
        &self.values[..self.kind.width()]
    }

    /// Gives this event labels of its own, on top of its thread's.
    #[inline]
    pub fn labels(mut self, labels: &'a [(&'a str, LabelValue<'a>)]) -> Self {
        self.labels = labels;
        self
    }

    /// Charges a stack that was captured earlier, with its thread and labels, in place of the
    /// caller's.
    #[inline]
    pub fn at(mut self, stack: &'a Stack) -> Self {
        self.stack = Some(stack);
        self
    }

    /// Says that the event lasted this long and ends now. The sums do not change, but its raw
    /// sample is a span instead of an instant.
    #[inline]
    pub fn lasting(mut self, duration: Duration) -> Self {
        self.duration = Some(duration.as_nanos().try_into().unwrap_or(u64::MAX));
        self
    }

    /// Says that the event ended, or happened, at this reading of
    /// [`expert::now`](crate::expert::now), and not now. Only its raw sample changes.
    #[inline]
    pub fn ended(mut self, time: u64) -> Self {
        (self.duration, self.end) = (self.duration.or(Some(0)), Some(time));
        self
    }

    /// As [`Kind::record`](crate::Kind::record).
    #[inline(always)]
    pub fn record(self) {
        // SAFETY: the registers are the caller's, whose frame is kept alive.
        from_caller(|caller| unsafe { self.write(self.place(caller), None) });
    }

    /// As [`record`](Self::record), with a payload for the kind's interpreter and its raw samples.
    /// A recorder that has neither gets only the values.
    #[inline(always)]
    pub fn record_with<'p>(self, payload: &impl Payload<'p>) {
        let write: &dyn Fn(&mut PayloadWriter<'_>) = &|out| payload.write(out);
        // SAFETY: the registers are the caller's, whose frame is kept alive.
        from_caller(|caller| unsafe { self.write(self.place(caller), Some(write)) });
    }

    /// As [`Kind::hold`](crate::Kind::hold).
    #[inline(always)]
    pub fn hold(self) -> Hold {
        // SAFETY: the registers are the caller's, whose frame is kept alive.
        Hold::new(from_caller(|caller| unsafe { self.level(caller) }), &self.values)
    }

    /// As [`Kind::hold_keyed`](crate::Kind::hold_keyed).
    #[inline(always)]
    pub fn hold_keyed(self, key: u64) {
        self.hold_keyed_and_hash_stack(key);
    }

    /// Also gives a hash of the hold's frames, which is the same on every thread. `None` if it has
    /// lost them.
    #[inline(always)]
    pub(crate) fn hold_keyed_and_hash_stack(self, key: u64) -> Option<u64> {
        // SAFETY: the registers are the caller's, whose frame is kept alive.
        from_caller(|caller| unsafe { self.keyed_level(key, caller) })
    }

    /// As [`Kind::time`](crate::Kind::time), for a kind of any size. The last value is the time:
    /// it starts as the nanoseconds that have passed already, and grows until the guard drops.
    #[inline(always)]
    pub fn time(self) -> Timer {
        // SAFETY: the registers are the caller's, whose frame is kept alive.
        from_caller(|caller| unsafe { self.timer(caller) })
    }

    #[inline(always)]
    fn place<'b>(&'b self, caller: &'b Registers) -> Place<'b> {
        match self.stack {
            Some(stack) => stack.place(),
            None => Place::Here(caller),
        }
    }

    /// # Safety
    /// The place is what [`Place`] says that it is.
    #[inline]
    pub(super) unsafe fn write(
        &self,
        place: Place<'_>,
        payload: Option<&dyn Fn(&mut PayloadWriter<'_>)>,
    ) {
        let span = self.duration.map(|duration| (self.end.unwrap_or_else(os::now), duration));
        let Self { kind, chance, labels, .. } = *self;
        let record = Record { kind, values: self.values(), chance, place, labels, span, payload };
        // SAFETY: the caller's promise.
        unsafe { buffer::record(&record) };
    }

    fn is_the_profilers(&self) -> bool {
        self.stack.is_none() && os::local().own_thread.load(Relaxed)
    }

    /// # Safety
    /// For this and the functions below, `caller` is a live frame of the calling thread.
    unsafe fn site(&self, caller: &Registers) -> Option<Site> {
        // SAFETY: the caller's promise.
        unsafe { buffer::capture(self.kind, self.place(caller), self.labels) }
    }

    #[inline(never)]
    unsafe fn level(&self, caller: &Registers) -> Option<Counted> {
        // SAFETY: the caller's promise.
        unsafe { buffer::hold(self.kind, &self.values, self.place(caller), self.labels) }
    }

    #[inline(never)]
    unsafe fn keyed_level(&self, key: u64, caller: &Registers) -> Option<u64> {
        keys::remove(self.kind, key);
        // SAFETY: the caller's promise.
        let counted = unsafe { self.level(caller) }?;
        let stack_hash = counted.stack_hash();
        keys::insert(counted, &self.values, key);
        stack_hash
    }

    #[inline(never)]
    unsafe fn timer(&self, caller: &Registers) -> Timer {
        if self.is_the_profilers() {
            return Timer::OFF;
        }
        // SAFETY: the caller's promise.
        Timer::start(self, unsafe { self.site(caller) })
    }
}
