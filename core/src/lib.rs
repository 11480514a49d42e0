//! What a library needs to declare kinds of sample and record them. It has no dependencies.
//!
//! ```
//! use stack_recorder_core::{Kind, Unit};
//!
//! pub static MISSES: Kind<1> = Kind::new("cache", [("cache_misses", Unit::Count)]);
//!
//! fn look_up(key: &str) {
//!     MISSES.record([1]); // one load and one branch, until an application turns it on
//! }
//!
//! // The application, which depends on `stack-recorder`:
//! let recorder = stack_recorder::StackRecorder::builder().register(&MISSES).start()?;
//! look_up("key");
//! assert_eq!(recorder.stop()?.total("cache_misses"), Some(1));
//! # Ok::<(), stack_recorder::Error>(())
//! ```
//!
//! This crate stores nothing. The engine, `stack-recorder`, does that, and re-exports every type
//! here, so an application needs only that crate. In a program without the engine every kind stays
//! off, guards, operations and captured stacks are empty, and [`Labels`] work as usual.
//!
//! # Any context
//!
//! A function whose documentation says "Any context" takes no lock, does not call `malloc`, never
//! blocks or panics, and keeps `errno`. It may be called in a signal handler, inside a global
//! allocator, in a thread-local's destructor, and while another such call is interrupted.
//!
//! # Versions
//!
//! A program may contain semver-incompatible versions of this crate. They share nothing: an engine
//! sees only the labels of its own version, and registering another version's kind does not compile.
//! Each version serves one engine, and a second engine's `start` fails with [`ErrorKind::InUse`].

#[doc(hidden)]
pub mod engine;
mod error;
mod hash;
mod key_filter;
mod kind;
mod kind_state;
mod label_value;
mod labels;
mod local;
mod operation;
mod os;
mod payload;
mod record;
mod registers;
mod sampling;
mod table;
mod thread;

pub use error::{Error, ErrorKind};
pub use kind::{DynKind, Kind, Unit};
pub use label_value::LabelValue;
pub use labels::{LabelScope, Labeled, Labels};
pub use operation::{Operation, TrackedOperation};
pub use payload::{Payload, PayloadWriter};
pub use record::{Event, Hold, Stack, Timer};
pub use thread::Thread;

/// For [`engine::CRATE_ROOT`]. The two macros must be expanded in this file.
const CRATE_ROOT: (&str, &str) = (module_path!(), file!());
