//! One event that sampling has kept, while it is given its labels, stack and time. Any context.

use std::time::Duration;

use super::guards::{Hold, Timer};
use super::{Stack, from_caller};
use crate::kind::DynKind;
use crate::kind_state::{Loss, MAX_VALUES};
use crate::sampling::Chance;
use crate::table::{EventData, OwnLabels, PayloadFn, table};
use crate::{LabelValue, Payload};

/// An event that is about to be recorded, from [`Kind::sample`](crate::Kind::sample). Every method
/// may be called in any context.
///
/// ```
/// # use stack_recorder_core::{Kind, Unit};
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
pub struct Event<'a>(pub(super) EventData<'a>);

impl<'a> EventData<'a> {
    /// An event with these values, scaled by its chance, and nothing else. Any context.
    #[inline]
    pub fn new(kind: &'static DynKind, given: &[i64], chance: Chance) -> Self {
        if given.len() != kind.state.width {
            kind.state.losses.count(Loss::WrongWidth);
        }
        let mut values = [0; MAX_VALUES];
        let mut at = 0;
        while at < given.len().min(MAX_VALUES) {
            values[at] = chance.scale(given[at]);
            at += 1;
        }
        let last_unscaled = given.get(kind.state.width.wrapping_sub(1)).copied().unwrap_or(0);
        let (labels, stack, duration, end) = (OwnLabels::NONE, None, None, None);
        Self { kind, values, last_unscaled, chance, labels, stack, duration, end }
    }
}

impl<'a> Event<'a> {
    /// Not `inline(always)`, which in unoptimized code would add a copy to the caller's frame.
    #[inline]
    pub(super) fn new(kind: &'static DynKind, given: &[i64], chance: Chance) -> Self {
        Self(EventData::new(kind, given, chance))
    }

    /// The values, scaled up to stand for the events that sampling skipped. Give them to a kind that
    /// is not sampled, and the two kinds will agree exactly.
    #[inline]
    pub fn values(&self) -> &[i64] {
        &self.0.values[..self.0.kind.state.width]
    }

    /// Gives this event labels of its own, on top of its thread's.
    #[inline]
    pub fn labels(mut self, labels: &'a [(&'a str, LabelValue<'a>)]) -> Self {
        self.0.labels = OwnLabels { list: labels, is_static: false };
        self
    }

    /// As [`labels`](Self::labels), and quicker for labels that never change: they are recognized by
    /// their address, so a record does not hash their text.
    ///
    /// ```
    /// # use stack_recorder_core::{Kind, LabelValue, Unit};
    /// # static LOOKUPS: Kind<1> = Kind::new("lookups", [("lookups", Unit::Count)]);
    /// if let Some(event) = LOOKUPS.sample([1]) {
    ///     event.static_labels(&[("result", LabelValue::Text("miss"))]).record();
    /// }
    /// ```
    #[inline]
    pub fn static_labels(mut self, labels: &'static [(&'static str, LabelValue<'static>)]) -> Self {
        self.0.labels = OwnLabels { list: labels, is_static: true };
        self
    }

    /// Charges a stack that was captured earlier, with its thread and labels, in place of the
    /// caller's.
    #[inline]
    pub fn at(mut self, stack: &'a Stack) -> Self {
        self.0.stack = Some(&stack.0);
        self
    }

    /// Says that the event lasted this long and ends now. The sums do not change, but its raw
    /// sample is a span instead of an instant.
    #[inline]
    pub fn lasting(mut self, duration: Duration) -> Self {
        self.0.duration = Some(duration.as_nanos().try_into().unwrap_or(u64::MAX));
        self
    }

    /// Says that the event ended, or happened, at this reading of
    /// `stack_recorder::expert::now`, and not now. Only its raw sample changes.
    #[inline]
    pub fn ended(mut self, time: u64) -> Self {
        (self.0.duration, self.0.end) = (self.0.duration.or(Some(0)), Some(time));
        self
    }

    /// As [`Kind::record`](crate::Kind::record).
    #[inline(always)]
    pub fn record(self) {
        self.write(None);
    }

    /// As [`record`](Self::record), with a payload for the kind's interpreter and its raw samples.
    /// A recorder that has neither gets only the values.
    #[inline(always)]
    pub fn record_with<'p>(self, payload: &impl Payload<'p>) {
        self.write(Some(&|out| payload.write(out)));
    }

    #[inline(always)]
    pub(super) fn write(&self, payload: Option<PayloadFn<'_>>) {
        // SAFETY: `from_caller` keeps the frame of these registers alive.
        from_caller(|caller| unsafe { (table().record_event)(&self.0, caller, payload) });
    }

    /// As [`Kind::hold`](crate::Kind::hold).
    #[inline(always)]
    pub fn hold(self) -> Hold {
        // SAFETY: `from_caller` keeps the frame of these registers alive.
        let raw = from_caller(|caller| unsafe { (table().hold)(&self.0, caller) });
        Hold { raw, values: self.0.values }
    }

    /// As [`Kind::hold_keyed`](crate::Kind::hold_keyed).
    #[inline(always)]
    pub fn hold_keyed(self, key: u64) {
        hold_keyed_and_hash_stack(&self, key);
    }

    /// As [`Kind::time`](crate::Kind::time), with the values of this event. The last value is the
    /// time: it starts as the nanoseconds that have passed already, and grows until the guard drops.
    #[inline(always)]
    pub fn time(self) -> Timer {
        // SAFETY: `from_caller` keeps the frame of these registers alive.
        Timer(from_caller(|caller| unsafe { (table().start_timer)(&self.0, caller) }))
    }
}

/// As [`Event::hold_keyed`], and gives a hash of the hold's frames, which is the same on every
/// thread. `None` if the hold has lost them. Any context.
#[inline(always)]
pub fn hold_keyed_and_hash_stack(event: &Event<'_>, key: u64) -> Option<u64> {
    // SAFETY: `from_caller` keeps the frame of these registers alive.
    from_caller(|caller| unsafe { (table().hold_keyed)(&event.0, key, caller) })
}
