//! `await_delay`: charges a task's wait to the stack that ends it with a wake.
//!
//! A fair lock wakes only its first waiter, who wakes the second when it is done, and so on. But the
//! second has waited mostly for the holder. So each task keeps the [`Causes`] of its latest waits. When it
//! wakes another in the way in which it was itself woken, the time for which both waited goes to those
//! causes, and only the rest to its own stack.
//!
//! The timers and I/O drivers of executors wake tasks too. Only their names tell them from a sender, so
//! symbolization drops their samples.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::blocking::with_polled_task;
use super::branches::frames;
use super::record::{DELAYS, enabled_at};
use super::status::Status;
use crate::buffer::Site;
use crate::expert::ProfilerScope;
use crate::record::StackInternals;
use crate::record::stack::in_operation;
use crate::{Stack, hash, os};

/// A wait of this many nanoseconds is always charged. Shorter ones are sampled, and go to the waker's own
/// stack. Capturing a stack then takes at most a few thousandths of the time that tasks wait.
pub(super) const THRESHOLD: u64 = 100_000;

/// The frames from the leaf that end in the code of a lock or a channel: in the stack at which it clones a
/// waker, and in that at which it wakes one. The frames before are ours and, if that code is unoptimized,
/// `Waker`'s. With too few, a timer would pass for a lock. With too many, blame is only passed on less often.
const PRIMITIVE_FRAMES: (usize, usize) = if cfg!(unoptimized_program) { (3, 4) } else { (2, 3) };

/// The most sorts of wait for which a task keeps causes, and the most stacks for each.
const MAX_PRIMITIVES: usize = 4;
const MAX_PARTS: usize = 16;

/// A span of a wait, and whose fault it was.
type Part = (Range<u64>, Stack);

/// For each sort of lock or channel, the parts of the task's latest wait on one, in order of time.
#[derive(Default)]
pub(super) struct Causes {
    has_any: AtomicBool,
    /// Nobody waits for this lock. If it is held, blame is not passed on.
    latest: Mutex<Vec<(u64, Vec<Part>)>>,
}

impl Causes {
    #[inline]
    pub fn clear(&self) {
        if self.has_any.load(Relaxed)
            && let Ok(mut latest) = self.latest.try_lock()
        {
            latest.clear();
            self.has_any.store(false, Relaxed);
        }
    }

    fn get(&self, primitive: u64) -> Option<Vec<Part>> {
        let latest = self.latest.try_lock().ok()?;
        latest.iter().find(|(other, _)| *other == primitive).map(|(_, parts)| parts.clone())
    }

    fn set(&self, primitive: u64, parts: Vec<Part>) {
        if let Ok(mut latest) = self.latest.try_lock() {
            latest.retain(|(other, _)| *other != primitive);
            latest.truncate(MAX_PRIMITIVES - 1);
            latest.insert(0, (primitive, parts));
            self.has_any.store(true, Relaxed);
        }
    }
}

/// Reports that the caller has woken a task at `now`, which waited at the stack `waiter`.
#[inline(always)]
pub(super) fn note_wake(status: &Status, waiter: Option<&Stack>, now: u64) {
    let since = status.uncharged_since();
    if since != 0 && DELAYS.is_enabled() {
        let wait = since.max(enabled_at())..now;
        if !crate::expert::skips(&DELAYS, [length(&wait)]) {
            charge_waker(status, waiter, wait);
        }
    }
}

#[inline(always)]
fn length(span: &Range<u64>) -> i64 {
    span.end.saturating_sub(span.start) as i64
}

/// This must never be inlined: symbolization finds the kind's stacks by this function's name.
#[inline(never)]
fn charge_waker(status: &Status, waiter: Option<&Stack>, wait: Range<u64>) {
    let Some(event) = DELAYS.sample([length(&wait)]) else { return };
    if !status.claim_wait() || os::local().own_thread.load(Relaxed) {
        return;
    }
    let own = Stack::capture();
    // The time is part of the waiter's operation, whatever the waker is working on.
    let operation = waiter.and_then(Stack::site).and_then(Site::operation);
    let Some(waiter) = waiter.filter(|_| length(&wait) >= THRESHOLD as i64) else {
        return event.at(&in_operation(&own, operation)).record();
    };
    let _profiler = ProfilerScope::enter();
    let leaf = |stack, len: usize| {
        frames(stack).iter().take(len).fold(0, |all, it| hash::mix(all, it.to_bits()))
    };
    let primitive = hash::mix(leaf(waiter, PRIMITIVE_FRAMES.0), leaf(&own, PRIMITIVE_FRAMES.1));
    let inherited = with_polled_task(|waker| waker.causes.get(primitive)).flatten();
    let parts = split(wait, inherited.unwrap_or_default(), &own);
    for (span, stack) in &parts {
        if let Some(event) = DELAYS.sample([length(span)]) {
            event.at(&in_operation(stack, operation)).record();
        }
    }
    status.causes.set(primitive, parts);
}

/// Divides `wait` among the `inherited` parts that overlap it, and gives the rest to `own`.
fn split(wait: Range<u64>, inherited: Vec<Part>, own: &Stack) -> Vec<Part> {
    let (mut parts, mut from) = (Vec::<Part>::new(), wait.start);
    let mut add = |until: u64, stack: &Stack| {
        let span = from..until.clamp(from, wait.end);
        from = span.end;
        match parts.last_mut() {
            _ if span.is_empty() => {}
            Some((last, its)) if is_same_place(its, stack) => last.end = span.end,
            _ => parts.push((span, stack.clone())),
        }
    };
    for (span, stack) in &inherited {
        add(span.start, own);
        add(span.end, stack);
    }
    add(wait.end, own);
    while parts.len() > MAX_PARTS {
        let shortest = (1..parts.len()).min_by_key(|&at| length(&parts[at].0)).unwrap_or(1);
        parts[shortest - 1].0.end = parts.remove(shortest).0.end;
    }
    parts
}

fn is_same_place(one: &Stack, other: &Stack) -> bool {
    frames(one) == frames(other) && one.site().map(Site::labels) == other.site().map(Site::labels)
}
