//! The engine's side of the calls that record. `stack-recorder-core` decides inline whether there is
//! anything to do, and then calls one of these functions through [`TABLE`]. They pass the work on to
//! [`crate::buffer`]. Any context, except `operation`.
//!
//! Each `unsafe fn` here relies on what [`Table`] says that the core promises: the registers are
//! those of a live frame of the calling thread, and each handle came from this engine.

mod handles;
pub(crate) mod operation;
pub(crate) mod stack;
pub(crate) mod tail_calls;
mod timer;

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use handles::StackInternals;
pub(crate) use stack_recorder_core::engine::hold_keyed_and_hash_stack;
use stack_recorder_core::engine::{self, EventData, PayloadFn, RawHold, RawStack, RawTimer, Table};

use crate::buffer::holds::CountedHold;
use crate::buffer::operations::{self, OperationRef};
use crate::buffer::{self, CAPTURES, NewRecord, StackSource, keys};
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::labels::OwnLabels;
use crate::sampling::Chance;
use crate::unwind::{self, Registers};
use crate::{Error, os};

static TABLE: Table = Table {
    record_exact,
    record_sampled,
    record_event,
    record_interrupted,
    hold,
    release,
    hold_keyed,
    release_key: keys::remove_unfiltered,
    take_key,
    leave_under_key,
    start_timer,
    stop_timer: timer::stop,
    capture,
    free_stack: handles::free_stack,
    stack_thread: handles::stack_thread,
    stacks_equal: handles::stacks_equal,
    free_operation: operations::free,
    begin_operation: operation::begin,
    set_operation_id: operation::set_id,
    end_operation: operation::end,
    poll_task: crate::source::poll_task,
    drop_tracker: crate::source::drop_tracker,
};

/// Connects the core's recording calls to this engine. Call it before any kind is turned on or the
/// buffers are given memory.
pub(crate) fn install() -> Result<(), Error> {
    // SAFETY: `TABLE` is a constant static, and its functions keep to the rules of "any context".
    unsafe { engine::install(&TABLE) }?;
    handles::note_installed();
    Ok(())
}

/// The commonest record. `buffer::write` is inlined here, with every choice made
/// at compile time.
unsafe fn record_exact(kind: &'static DynKind, values: &[i64], caller: &Registers) {
    // SAFETY: `caller` is a live frame of this thread.
    unsafe { buffer::write(&NewRecord::new(kind, values, StackSource::Here(caller))) };
}

unsafe fn record_sampled(
    kind: &'static DynKind,
    values: &[i64],
    chance: Option<Chance>,
    caller: &Registers,
) {
    if let Some(chance) = chance.or_else(|| kind.gate().rate().draw(values)) {
        // SAFETY: `caller` is a live frame of this thread, and the event has no stack of its own.
        unsafe { record_event(&EventData::new(kind, values, chance), caller, None) };
    }
}

/// Like `record_exact`, this has `buffer::write` inlined, which saves a second call for each poll
/// of a tracked task.
#[inline(never)]
unsafe fn record_event(event: &EventData<'_>, caller: &Registers, payload: Option<PayloadFn<'_>>) {
    // SAFETY: `caller` is a live frame of this thread, and the event's stack is this engine's.
    unsafe {
        let record = record_of(event, source_of(event, caller), payload);
        match record.span {
            Some(span) if event.kind.labels_durations().load(Relaxed) => {
                with_duration(record, span)
            }
            _ => _ = buffer::write(&record),
        }
    }
}

/// Records an event in a cell of its own, from which it gets the label `duration`.
#[cold]
#[inline(never)]
unsafe fn with_duration(record: NewRecord<'_>, (end, duration): (u64, u64)) {
    // SAFETY: the `Local` is this thread's, and the caller vouches for the record.
    unsafe {
        let operation = record.source.operation(os::local());
        let cell = OperationRef::scope(end.saturating_sub(duration), operation);
        cell.iter().for_each(|cell| _ = cell.close(end, true));
        buffer::record(&NewRecord { cell: cell.as_deref(), ..record });
    }
}

unsafe fn record_interrupted(event: &EventData<'_>, ucontext: *const c_void, caller: &Registers) {
    // SAFETY: `ucontext` is null or readable.
    let interrupted = unsafe { unwind::interrupted_registers(ucontext) };
    let source = match &interrupted {
        Some(registers) => StackSource::Interrupted(registers),
        None => StackSource::Here(caller),
    };
    // SAFETY: `caller` is a live frame of this thread, and interrupted registers are not trusted.
    unsafe { buffer::record(&record_of(event, source, None)) };
}

#[inline(always)]
fn record_of<'a>(
    event: &'a EventData<'_>,
    source: StackSource<'a>,
    payload: Option<PayloadFn<'a>>,
) -> NewRecord<'a> {
    let span = event.duration.map(|duration| (event.end.unwrap_or_else(os::now), duration));
    let EventData { kind, chance, labels, .. } = *event;
    let values = &event.values[..kind.width()];
    NewRecord { kind, values, chance, source, labels, cell: None, span, payload }
}

/// The event's own stack, or else the caller's.
#[inline(always)]
unsafe fn source_of<'a>(event: &'a EventData<'_>, caller: &'a Registers) -> StackSource<'a> {
    match event.stack {
        None => StackSource::Here(caller),
        // SAFETY: the event's stack is this engine's.
        Some(Some(stack)) => StackSource::Site(unsafe { handles::site_of(stack) }),
        Some(None) => StackSource::Lost,
    }
}

#[inline(never)]
unsafe fn hold(event: &EventData<'_>, caller: &Registers) -> Option<RawHold> {
    // SAFETY: `caller` is a live frame of this thread, and the event's stack is this engine's.
    unsafe { buffer::hold(event.kind, &event.values, source_of(event, caller), event.labels) }
        .map(handles::raw_hold)
}

unsafe fn release(hold: RawHold, values: &[i64; MAX_VALUES]) {
    // SAFETY: the hold is this engine's.
    unsafe { handles::counted(hold) }.release(values);
}

unsafe fn hold_keyed(event: &EventData<'_>, key: u64, caller: &Registers) -> Option<u64> {
    keys::remove(event.kind, key);
    // SAFETY: `caller` is a live frame of this thread, and `hold` gives a hold of this engine's.
    let counted: CountedHold = unsafe { handles::counted(hold(event, caller)?) };
    let stack_hash = counted.stack_hash();
    keys::insert(counted, &event.values, key);
    stack_hash
}

fn take_key(kind: &DynKind, key: u64, values: &mut [i64; MAX_VALUES]) -> Option<RawHold> {
    keys::take(kind, key, values).map(handles::raw_hold)
}

unsafe fn leave_under_key(hold: RawHold, values: &[i64; MAX_VALUES], key: u64) {
    // SAFETY: the hold is this engine's.
    let counted = unsafe { handles::counted(hold) };
    keys::remove(counted.kind(), key);
    keys::insert(counted, values, key);
}

unsafe fn start_timer(event: &EventData<'_>, caller: &Registers) -> Option<RawTimer> {
    // The profiler's own threads stay out of every profile.
    if event.stack.is_none() && os::local().own_thread.load(Relaxed) {
        return None;
    }
    // SAFETY: `caller` is a live frame of this thread, and the event's stack is this engine's.
    let site = unsafe { buffer::capture(event.kind, source_of(event, caller), event.labels) };
    timer::start(event, site)
}

unsafe fn capture(caller: &Registers) -> Option<RawStack> {
    // SAFETY: `caller` is a live frame of this thread.
    unsafe { buffer::capture(&CAPTURES, StackSource::Here(caller), OwnLabels::NONE) }
        .map(handles::raw_stack)
}
