//! Errors as C sees them: a status, and a message kept for the thread. A function that may run in a
//! signal handler gives only the status.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};

use stack_recorder::expert::{ProfilerScope, catch_panic};

#[derive(Clone, Copy, Debug)]
#[repr(i32)]
pub enum Status {
    Ok = 0,
    ErrorNull = 1,
    ErrorValueCount = 2,
    ErrorInvalid = 3,
    ErrorFailed = 4,
    ErrorInternal = 5,
    ErrorUnsupported = 6,
}

/// Like `?`, for an "Any context" function, which returns a bare [`Status`].
macro_rules! check {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(status) => return status,
        }
    };
}
pub(crate) use check;

/// A status, with the message for `stackrec_last_error`.
pub struct Failure(pub Status, pub String);

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self(Status::ErrorInvalid, message.into())
    }

    /// For an argument that is null, or is not UTF-8.
    pub fn bad_argument(status: Status, argument: &str) -> Self {
        let fault = if matches!(status, Status::ErrorNull) { "is null" } else { "is not UTF-8" };
        Self(status, format!("{argument} {fault}"))
    }
}

impl From<stack_recorder::Error> for Failure {
    fn from(error: stack_recorder::Error) -> Self {
        Self(Status::ErrorFailed, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs a call as the profiler's own work, and turns its failure or panic into a status.
pub fn guarded(call: impl FnOnce() -> Result<(), Failure>) -> Status {
    let _profiler = ProfilerScope::enter();
    #[cfg(target_os = "linux")]
    let _uncancellable = Uncancellable::enter();
    let Failure(status, message) = match catch_panic(call) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(failure)) => failure,
        Err(text) => Failure(Status::ErrorInternal, format!("stack-recorder has a bug: {text}")),
    };
    // A thread whose thread-locals have been destroyed gets only the status.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

/// Defers `pthread_cancel` until it drops. A cancellation would unwind through the library and abort
/// the process.
#[cfg(target_os = "linux")]
struct Uncancellable(c_int);

#[cfg(target_os = "linux")]
impl Uncancellable {
    fn enter() -> Self {
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        Self(Self::swap_state(PTHREAD_CANCEL_DISABLE))
    }

    fn swap_state(new: c_int) -> c_int {
        unsafe extern "C" {
            safe fn pthread_setcancelstate(new: c_int, old: &mut c_int) -> c_int;
        }
        let mut old = 0;
        pthread_setcancelstate(new, &mut old);
        old
    }
}

#[cfg(target_os = "linux")]
impl Drop for Uncancellable {
    fn drop(&mut self) {
        Self::swap_state(self.0);
    }
}

/// The text with any NUL replaced.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Any context.
#[unsafe(no_mangle)]
extern "C" fn stackrec_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Any context.
#[unsafe(no_mangle)]
extern "C" fn stackrec_status_message(status: c_int) -> *const c_char {
    let messages = [
        c"success",
        c"a pointer is null",
        c"the number of values is not the one that the kind was declared with",
        c"an argument is invalid: an undeclared kind, too many labels, or text that is not UTF-8",
        c"the call failed; stackrec_last_error says why",
        c"stack-recorder has a bug; stackrec_last_error says more",
        c"this version of stack-recorder lacks the setting, or a reserved word is not zero",
    ];
    messages.get(status as usize).unwrap_or(&c"not a status of stack-recorder").as_ptr()
}
