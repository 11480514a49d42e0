//! Starts and stops the timer inside a [`Timer`](crate::Timer) guard. Any context.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder_core::engine::{EventData, RawTimer};

use crate::buffer::holds::timers::{OpenScope, ScopeStart};
use crate::buffer::operations::OperationRef;
use crate::buffer::{self, NewRecord, Site, StackSource};
use crate::kind::{DynKind, KindInternals, Loss};
use crate::os;
use crate::sampling::Chance;

/// What a `RawTimer` holds. The `u64` is the time at which the timer started, by `os::now`.
enum Running {
    /// The collector can see the scope, and takes its time so far for each profile.
    Open(OpenScope, u64),
    /// There was no memory for an `OpenScope`, so all of the time is recorded at the end.
    Unseen(ScopeStart, u64),
}

const _: () = {
    const fn fits_in_a_guard<T: Send + Sync>() -> bool {
        size_of::<T>() <= size_of::<RawTimer>() && align_of::<T>() <= align_of::<RawTimer>()
    }
    assert!(fits_in_a_guard::<Running>());
};

/// Starts timing an event at `site`, which is `None` if its stack was lost.
///
/// `OpenScope::new` may go deep, to map memory. Unoptimized, every move of a `ScopeStart` takes stack
/// of its own, so the moves before and after it are in functions whose frames are gone by then.
#[inline(always)]
pub(super) fn start(event: &EventData<'_>, site: Option<Site>) -> Option<RawTimer> {
    // The event's last value is time that has passed already, so the timer starts that much
    // earlier.
    let start = os::now().saturating_sub(event.last_unscaled.max(0) as u64);
    let site = match event.kind.labels_durations().load(Relaxed) {
        true => in_own_cell(site, event.kind, start),
        false => site,
    };
    into_raw(OpenScope::new(opening_of(event, site), start), start)
}

/// The site in a cell of its own, from which all of the scope's time will get the label `duration`.
#[inline(never)]
fn in_own_cell(site: Option<Site>, kind: &DynKind, start: u64) -> Option<Site> {
    let site = site?;
    let cell = OperationRef::scope(start, site.operation());
    let in_cell = cell.and_then(|cell| site.in_operation(Some(&cell)));
    if in_cell.is_none() {
        kind.losses().count(Loss::Labels);
    }
    in_cell.or(Some(site))
}

#[inline]
fn opening_of(event: &EventData<'_>, site: Option<Site>) -> ScopeStart {
    let mut opening = ScopeStart::new(event.kind, site, &event.values, event.chance);
    if let Some(time) = opening.values[..event.kind.width()].last_mut() {
        // `start` has counted this value, by starting earlier.
        *time = 0;
    }
    opening
}

#[inline]
fn into_raw(scope: Result<OpenScope, ScopeStart>, start: u64) -> Option<RawTimer> {
    let running = match scope {
        Ok(scope) => Running::Open(scope, start),
        Err(opening) => {
            opening.kind.holds().unseen_scopes.fetch_add(1, Relaxed);
            Running::Unseen(opening, start)
        }
    };
    let mut raw = RawTimer(MaybeUninit::uninit());
    // SAFETY: the size and the alignment are asserted above.
    unsafe { raw.0.as_mut_ptr().cast::<Running>().write(running) };
    Some(raw)
}

/// Records the time that no profile has had yet, and gives the timer's whole time in nanoseconds.
///
/// # Safety
/// [`start`] made the timer, and it is not used again.
pub(super) unsafe fn stop(raw: &mut RawTimer) -> u64 {
    // SAFETY: `start` wrote a `Running` there, and it is moved out only this once.
    let running = unsafe { raw.0.as_ptr().cast::<Running>().read() };
    let (opening, mut stretch, start) = match &running {
        Running::Open(scope, start) => (scope.opening(), scope.close(), *start),
        Running::Unseen(opening, start) => {
            if opening.is_current() {
                let unseen = &opening.kind.holds().unseen_scopes;
                _ = unseen.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
            }
            (opening, opening.whole_elapsed(*start), *start)
        }
    };
    let cell = opening.site.as_ref().and_then(Site::operation);
    if let Some(own) = cell.filter(|cell| cell.name().is_none()) {
        own.close(stretch.end, true);
    }
    let mut chance = Some(opening.chance);
    let values = &mut stretch.values[..opening.kind.width()];
    let rate = opening.kind.gate().rate();
    // If the kind is sampled by the weight of the time, the draw could not be made until now.
    if opening.chance == Chance::CERTAIN && rate.without_weight(values.len() - 1) != rate {
        chance = rate.draw(values);
        if let Some(chance) = chance {
            values.iter_mut().for_each(|value| *value = chance.scale(*value));
        }
    }
    if let Some(chance) = chance.filter(|_| opening.is_current()) {
        let source = opening.site.as_ref().map_or(StackSource::Lost, StackSource::Site);
        let mut record = NewRecord::new(opening.kind, values, source);
        (record.chance, record.span) = (chance, Some((stretch.end, stretch.duration)));
        // SAFETY: the source is not `StackSource::Here`, so it has no registers to trust.
        unsafe { buffer::record(&record) };
    }
    stretch.end.saturating_sub(start)
}
