//! A C function as a kind's interpreter, and what it may do to a record.

use std::ffi::c_void;

use stack_recorder::{Record as Entry, Subscription};

use crate::arguments::{Out, Text, required};
use crate::labels::Label;
use crate::status::{Failure, Status, guarded};

pub type Interpreter = unsafe extern "C" fn(&mut Entry, *const c_void, usize, *mut c_void);

pub fn attach(to: Subscription, interpreter: Interpreter, context: *mut c_void) -> Subscription {
    // The header says that the context goes to another thread.
    let context = context.expose_provenance();
    to.interpreter(move |entry| {
        let payload: &[u8] = entry.payload().unwrap_or_default();
        let context = std::ptr::with_exposed_provenance_mut(context);
        // SAFETY: the header's contract.
        unsafe { interpreter(entry, payload.as_ptr().cast(), payload.len(), context) }
    })
}

fn value_at(entry: &Entry, index: usize) -> Result<i64, Failure> {
    entry.values().get(index).copied().ok_or_else(|| {
        let count = entry.values().len();
        let message = format!("the kind has {count} values, and so no value {index}: count from 0");
        Failure(Status::ErrorValueCount, message)
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_entry_value(entry: Option<&Entry>, index: usize, value: Out<i64>) -> Status {
    guarded(|| {
        required(value, "value")?.write(value_at(required(entry, "entry")?, index)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_entry_set_value(
    entry: Option<&mut Entry>,
    index: usize,
    value: i64,
) -> Status {
    guarded(|| {
        let entry = required(entry, "entry")?;
        value_at(entry, index).map(|_| entry.set_value(index, value))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_entry_set_label(entry: Option<&mut Entry>, label: Option<&Label>) -> Status {
    guarded(|| {
        let (key, value) = required(label, "label")?.explained()?;
        required(entry, "entry").map(|entry| entry.set_label(key, value))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_entry_push_frame(entry: Option<&mut Entry>, name: Text) -> Status {
    guarded(|| {
        let entry = required(entry, "entry")?;
        name.named("name").map(|name| entry.push_frame(name))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_entry_discard(entry: Option<&mut Entry>) -> Status {
    guarded(|| required(entry, "entry").map(Entry::discard))
}
