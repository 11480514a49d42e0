//! Makes a C function a kind's interpreter, and gives it the calls that change a record, which the
//! C API names an *entry*. Those calls run on the interpreter's thread. Nothing here is for signal
//! handlers.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};

use stack_recorder::{Record as Entry, Subscription};

use crate::arguments::{Out, Text, required, start_or_null};
use crate::labels::Label;
use crate::status::{Failure, Status, guarded};

pub type Interpreter = unsafe extern "C" fn(&mut Entry, *const c_void, usize, *mut c_void);

/// Guards the context pointer of a C interpreter, which C may free once `stackrec_stop` returns.
///
/// A recorder that stops waits for a slow interpreter for a limited time only. Dropping this guard
/// waits for the call that is under way, and prevents any later one.
pub struct ContextGuard {
    /// Locked during each call, and `None` once the guard has dropped. The pointer is kept as an
    /// address so that it can be sent to the interpreter's thread, which the header allows.
    context: Arc<Mutex<Option<usize>>>,
    /// The process that made the guard.
    process: u32,
}

impl ContextGuard {
    pub fn new(context: *mut c_void) -> Self {
        let context = Arc::new(Mutex::new(Some(context.expose_provenance())));
        Self { context, process: std::process::id() }
    }

    pub fn attach(&self, to: Subscription, interpreter: Interpreter) -> Subscription {
        let context = self.context.clone();
        to.interpreter(move |entry| {
            let held = context.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(context) = held.map(std::ptr::with_exposed_provenance_mut) else { return };
            let payload: &[u8] = entry.payload().unwrap_or_default();
            // SAFETY: the header requires a function of this signature that does not unwind, and
            // the lock keeps its context from being freed during the call.
            unsafe { interpreter(entry, start_or_null(payload), payload.len(), context) }
        })
    }
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        // A forked child has no interpreter thread, and may have inherited the lock while it was held.
        if self.process == std::process::id() {
            *self.context.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }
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
        let (key, value) = required(label, "label")?.read_or_explain()?;
        required(entry, "entry").map(|entry| entry.set_label(key, value))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_entry_push_frame(entry: Option<&mut Entry>, name: Text) -> Status {
    guarded(|| {
        let entry = required(entry, "entry")?;
        name.required_str("name").map(|name| entry.push_frame(name))
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_entry_discard(entry: Option<&mut Entry>) -> Status {
    guarded(|| required(entry, "entry").map(Entry::discard))
}
