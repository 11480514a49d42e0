//! Profiles of a running service. Each part has a feature, and records through the public API.
//! Nothing here may be called in a signal handler. `docs/services.md` is the manual.
//!
//! | Feature | Item | Job |
//! |---|---|---|
//! | `http` | `PprofService` | Go's `/debug/pprof/`, as a tower service |
//! | `http-server` | `PprofService::serve` | The same, for a program without a server |
//! | `control` | `control::listen` | A Unix socket for `stackrec ps`, `record --pid`, `threads`, `tasks` and `dump` |
//! | `continuous` | `Continuous`, `Folder` | A profile at every interval, to a folder or a closure |
//! | `pyroscope` | `Pyroscope` | The same, to a Pyroscope server |
#![forbid(unsafe_code)]

#[cfg(feature = "continuous")]
mod continuous;
#[cfg(all(feature = "control", target_os = "linux"))]
pub mod control;
#[cfg(feature = "http")]
mod http;
#[cfg(any(feature = "http-server", feature = "pyroscope"))]
mod loopback;
#[cfg(any(feature = "http", feature = "pyroscope"))]
mod sample_types;
#[cfg(any(feature = "control", feature = "http"))]
mod sources;

#[cfg(feature = "pyroscope")]
pub use continuous::Pyroscope;
#[cfg(feature = "continuous")]
pub use continuous::{Continuous, Folder, Sink, SinkError};
#[cfg(feature = "http-server")]
pub use http::PprofServer;
#[cfg(feature = "http")]
pub use http::PprofService;
#[cfg(any(feature = "control", feature = "http"))]
pub use sources::Sources;
