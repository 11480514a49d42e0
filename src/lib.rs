//! Record a stack and your own values from any context, into one profile with many sample types.
//!
//! One line in `main` is enough. It does nothing until the program is run with a variable such as
//! `STACK_RECORDER=wall,contention,heap`, and then writes a profile when the program ends:
//!
//! ```no_run
//! let _profiler = stack_recorder::from_env()?;
//! # Ok::<(), stack_recorder::Error>(())
//! ```
//!
//! A [`StackRecorder`] gives profiles to the program itself, and a [`Kind`] counts something new:
//!
//! ```
//! use stack_recorder::{Kind, StackRecorder, Unit};
//!
//! static WRITES: Kind<2> = Kind::new("writes", [("writes", Unit::Count), ("written", Unit::Bytes)]);
//!
//! let recorder = StackRecorder::builder().register(&WRITES).start()?;
//! WRITES.record([1, 4096]); // anywhere: any thread, a signal handler, an allocator
//! let profile = recorder.stop()?;
//!
//! println!("{profile}");
//! profile.write_pprof(std::env::temp_dir().join("writes.pb.gz"))?;
//! # Ok::<(), stack_recorder::Error>(())
//! ```
//!
//! # Any context
//!
//! A function whose documentation says "Any context" takes no lock, does not call `malloc`, never
//! blocks or panics, and keeps `errno`. It may be called in a signal handler, inside a global
//! allocator, in a thread-local's destructor, and while another such call is interrupted.
//!
//! # The crates
//!
//! | Crate | For | Has |
//! |---|---|---|
//! | `stack-recorder-core` | A library | [`Kind`], [`Labels`], [`Operation`] and the calls that record. It has no dependencies |
//! | `stack-recorder-profile` | A tool that records nothing | [`Profile`], its transforms, symbols, and every file format |
//! | `stack-recorder` | An application | The engine and the built-in sources, with the two crates above re-exported |
//! | `stack-recorder-capi` | A C or C++ program | The C API |
//! | `stackrec` | The shell | Reads and converts profiles, and records other programs, into which it loads `stackrec-preload` |
//!
//! # The path of a sample
//!
//! A sample goes down this table. The first four steps run on the thread that records, in any
//! context. The rest run on the engine's threads, or on the thread that asks for a profile.
//!
//! | Where | What happens |
//! |---|---|
//! | `stack-recorder-core` | Inlined in the caller, [`Kind::record`] checks that the kind is on, makes the sampling draw, and takes the registers |
//! | `record` | The call arrives through a table of functions, which the first [`Builder::start`] installed |
//! | `unwind` | The registers become a stack of addresses. Only the frames that changed since the thread's last record are unwound |
//! | `buffer` | The values are added to the thread's own sums for that stack and its labels. The header of `buffer` has the concurrency protocol |
//! | `collect` | The engine reads every thread's buffers into each recorder's sums |
//! | `stream` | If the recorder has a trace, each sample is also queued for its file |
//! | `recorder` | [`StackRecorder::take`] makes a [`Profile`] of the sums |
//! | `symbols` | The files of the loaded modules are found, so that addresses can be named |
//! | `stack-recorder-profile` | Addresses become functions, files and lines, and the profile becomes a file. See [`profile`] and [`format`](mod@format) |
//!
//! The other modules stand beside that path.
//!
//! | Module | Job |
//! |---|---|
//! | `source`, `markers` | The built-in sources, such as [`Wall`] and [`Heap`], which make samples |
//! | `flight` | The [`FlightRecorder`], which keeps the latest samples for a trace on demand |
//! | `rebind` | Points other modules' imports at the hooks of [`Contention`] and [`Heap`] |
//! | [`from_env`](from_env()) | Starts a recorder as the environment asks, and writes its file however the process ends |
//! | [`expert`] | The parts for writing a [`Source`] of your own |
//! | `serve` | Profiles of a running service, over HTTP, a socket or on a schedule. It is behind features |
//! | `kind`, `sampling`, `labels` | The engine's side of the core's types, and the [`Sampling`] setting |
//! | `background` | The profiler's own threads and files, kept out of the profiles and the program's descriptor table |
//! | `os`, `clock`, `hash`, `panic` | System calls, a fast clock, hashing, and catching a panic in the application's code |

mod background;
mod buffer;
mod clock;
mod collect;
pub mod expert;
mod flight;
pub mod format;
mod from_env;
mod hash;
#[doc(hidden)]
pub mod internal;
mod kind;
mod labels;
mod markers;
mod os;
mod panic;
pub mod profile;
mod rebind;
mod record;
mod recorder;
mod sampling;
#[cfg(any(feature = "continuous", feature = "control", feature = "http"))]
pub mod serve;
mod source;
mod stream;
mod symbols;
mod unwind;

pub use collect::Record;
pub use flight::FlightRecorder;
pub use from_env::{Profiler, from_env};
#[cfg(feature = "tracing")]
pub use labels::LabelLayer;
#[cfg(feature = "tower")]
pub use labels::{OperationLayer, OperationService};
pub use markers::Markers;
pub use profile::{Profile, Timeline};
pub use recorder::{Builder, Source, StackRecorder, Subscription};
pub use sampling::Sampling;
pub use source::{Allocator, Contention, Heap, sync};
pub use source::{Await, Cpu, Latency, Tasks, Threads, Tracked, Wall};
pub use stack_recorder_core::{
    DynKind, Error, ErrorKind, Event, Hold, Kind, LabelScope, LabelValue, Labeled, Labels,
    Operation, Payload, PayloadWriter, Stack, Thread, Timer, TrackedOperation, Unit,
};

/// The name and the top file of this crate, by which a recorder recognizes its frames in a stack.
const CRATE_ROOT: (&str, &str) = (module_path!(), file!());

/// The snippets of the manual, as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/environment.md")]
    struct Environment;
    #[doc = include_str!("../docs/own-kinds.md")]
    struct OwnKinds;
    #[doc = include_str!("../docs/contention.md")]
    struct Contention;
    #[cfg(target_os = "linux")]
    #[doc = include_str!("../docs/unwinding.md")]
    struct Unwinding;
    #[doc = include_str!("../docs/rebinding.md")]
    struct Rebinding;
    #[doc = include_str!("../docs/heap.md")]
    struct Heap;
    #[doc = include_str!("../docs/profiles.md")]
    struct Profiles;
    #[doc = include_str!("../docs/symbols.md")]
    struct Symbols;
    #[doc = include_str!("../docs/timeline.md")]
    struct Timeline;
    #[doc = include_str!("../docs/time.md")]
    struct Time;
    #[doc = include_str!("../docs/await.md")]
    struct Await;
    #[doc = include_str!("../docs/slow.md")]
    struct Slow;
    #[cfg(all(target_os = "linux", feature = "control"))]
    #[cfg(all(feature = "http-server", feature = "pyroscope"))]
    #[doc = include_str!("../docs/services.md")]
    struct Services;
}
