//! The calls that record a kind which the C program declared. The header's inline functions call these
//! `_slow` ones once they have seen that the kind is on. Any context.

use std::ffi::c_void;

use stack_recorder::{DynKind, LabelValue, expert};

use crate::arguments::{Out, array};
use crate::kind::Kind;
use crate::labels::Label;
use crate::slot::Slot;
use crate::status::{Status, check};

/// An event's labels are converted in an array on the stack, which in a signal handler is small.
const MAX_EVENT_LABELS: usize = 8;

type Timer = Slot<stack_recorder::Timer, 31>;

#[repr(C)]
pub struct Event {
    labels: *const Label,
    label_count: usize,
    payload: *const c_void,
    payload_size: usize,
    ucontext: *const c_void,
    reserved: [u64; 3],
}

/// Checks that the kind is declared and has `count` values.
///
/// # Safety
/// `values` is null, or points to `count` values that last for `'a`.
#[inline(always)]
unsafe fn kind_and_values<'a>(
    kind: Option<&'static Kind>,
    values: *const i64,
    count: usize,
) -> Result<(&'static DynKind, &'a [i64]), Status> {
    let kind = Kind::declared(kind)?;
    if count != kind.sample_types().len() {
        return Err(Status::ErrorValueCount);
    }
    if values.is_null() {
        return Err(Status::ErrorNull);
    }
    // SAFETY: `values` is not null, so the caller vouches for `count` values there.
    Ok((kind, unsafe { std::slice::from_raw_parts(values, count) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stackrec_record_slow(
    kind: Option<&'static Kind>,
    values: *const i64,
    count: usize,
) -> Status {
    // SAFETY: the header requires `count` values at `values`.
    let (kind, values) = check!(unsafe { kind_and_values(kind, values, count) });
    kind.record(values);
    Status::Ok
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stackrec_record_event_slow(
    kind: Option<&'static Kind>,
    values: *const i64,
    count: usize,
    event: Option<&Event>,
) -> Status {
    let Some(given) = event else { return Status::ErrorNull };
    if given.reserved != [0; 3] {
        return Status::ErrorUnsupported;
    }
    // SAFETY: the header requires each of the three arrays to be as long as its count says.
    let ((kind, values), own_labels, payload) = unsafe {
        (
            check!(kind_and_values(kind, values, count)),
            check!(array(given.labels, given.label_count)),
            check!(array(given.payload.cast::<u8>(), given.payload_size)),
        )
    };
    let mut labels = [("", LabelValue::Number(0)); MAX_EVENT_LABELS];
    let Some(labels) = labels.get_mut(..own_labels.len()) else { return Status::ErrorInvalid };
    let interrupted;
    let Some(mut event) = kind.sample(values) else { return Status::Ok };
    for (place, label) in labels.iter_mut().zip(own_labels) {
        *place = check!(label.read());
    }
    event = event.labels(labels);
    if !given.ucontext.is_null() {
        // SAFETY: the header requires the third argument of an `SA_SIGINFO` handler.
        interrupted = unsafe { expert::interrupted_stack(given.ucontext) };
        event = event.at(&interrupted);
    }
    match payload {
        [] => event.record(),
        _ => event.record_with(&payload),
    }
    Status::Ok
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stackrec_hold_slow(
    kind: Option<&'static Kind>,
    key: u64,
    values: *const i64,
    count: usize,
) -> Status {
    // SAFETY: the header requires `count` values at `values`.
    let (kind, values) = check!(unsafe { kind_and_values(kind, values, count) });
    kind.hold_keyed(key, values);
    Status::Ok
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_release_slow(kind: Option<&'static Kind>, key: u64) -> Status {
    check!(Kind::declared(kind)).release(key);
    Status::Ok
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stackrec_timer_start_slow(
    kind: Option<&'static Kind>,
    values: *const i64,
    count: usize,
    timer: Out<Timer>,
) -> Status {
    let Some(timer) = timer.map(Slot::clear) else { return Status::ErrorNull };
    // SAFETY: the header requires `count` values at `values`.
    let (kind, values) = check!(unsafe { kind_and_values(kind, values, count) });
    if let Some(event) = kind.sample_timed(values) {
        timer.put(event.time());
    }
    Status::Ok
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_timer_stop_slow(timer: Option<&mut Timer>) -> Status {
    let Some(timer) = timer else { return Status::ErrorNull };
    drop(timer.take());
    Status::Ok
}
