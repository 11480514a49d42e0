//! Record a stack and your own values from any context, into one profile with many sample types.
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
//! # The path of a sample
//!
//! Data flows down this table, and each module uses only those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `os` | What is asked of the operating system |
//! | `kind`, `sampling`, `labels`, `payload` | What applications declare |
//! | `unwind` | Registers to addresses |
//! | `buffer` | Per-thread tables and logs; its header has the concurrency protocol |
//! | `record` | The calls that record |
//! | [`profile`] | Plain data and its transforms |
//! | `collect` | Drains the buffers into each recorder's sums, and makes profiles of them |
//! | `symbols` | Addresses to functions, files and lines |
//! | [`format`](mod@format) | Profiles to and from bytes |
//! | `stream` | Writes a recorder's samples to a trace as it runs |
//! | `recorder` | [`StackRecorder`], its builder, and the [`Source`] trait |
//! | `source`, `markers` | The built-in sources, which record through the public API and [`expert`] |
//! | `serve` | Profiles of a running service, behind features; it too records only through the public API |

mod buffer;
mod collect;
pub mod expert;
pub mod format;
mod hash;
mod kind;
mod labels;
mod markers;
mod os;
mod panic;
pub mod profile;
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
#[cfg(feature = "tracing")]
pub use labels::LabelLayer;
pub use markers::Markers;
pub use profile::{Profile, Timeline};
pub use recorder::{Builder, Source, StackRecorder, Subscription};
pub use sampling::Sampling;
pub use source::{Allocator, Contention, Heap, sync};
pub use source::{Await, Cpu, Threads, Tracked, Wall};
pub use stack_recorder_core::{
    DynKind, Error, ErrorKind, Event, Hold, Kind, LabelScope, LabelValue, Labeled, Labels, Payload,
    PayloadWriter, Stack, Thread, Timer, Unit,
};

/// The name and the top file of this crate, by which a recorder recognizes its frames in a stack.
const CRATE_ROOT: (&str, &str) = (module_path!(), file!());

/// The snippets of the manual, as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/own-kinds.md")]
    struct OwnKinds;
    #[doc = include_str!("../docs/contention.md")]
    struct Contention;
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
    #[cfg(all(target_os = "linux", feature = "control"))]
    #[cfg(all(feature = "http-server", feature = "pyroscope"))]
    #[doc = include_str!("../docs/services.md")]
    struct Services;
}
