//! Read, transform, symbolize and write profiles, for tools that record nothing themselves.
//!
//! This program merges pprof files, folded stacks or traces, prints where the time went, and draws a
//! flame graph:
//!
//! ```no_run
//! use stack_recorder_profile::format::FlameGraph;
//! use stack_recorder_profile::{GroupBy, Profile};
//!
//! let mut all = Profile::default();
//! for path in std::env::args().skip(1) {
//!     all.merge(&Profile::read(path)?)?;
//! }
//! all.symbolize();
//!
//! for row in all.top("cpu", GroupBy::Function)?.iter().take(10) {
//!     println!("{:>12} ns  {}", row.flat, row.name);
//! }
//! all.write_pprof("all.pb.gz")?;
//! FlameGraph::new(&all).write("all.html")?;
//! # Ok::<(), stack_recorder_profile::Error>(())
//! ```
//!
//! A [`Profile`] is a list of [`Sample`]s. Each has a stack of [`Location`]s, some [`Label`]s and one
//! value for each [`SampleType`]. A location stands for several [`Frame`]s where calls were inlined.
//!
//! | To | Use |
//! |---|---|
//! | Read a file or a stream | [`Profile::read`], [`format::Reader`] |
//! | Make a profile from your own data | [`ProfileBuilder`] |
//! | Filter, merge or compare | The methods of [`Profile`] |
//! | Name addresses | [`Profile::symbolize`], or a [`SymbolSource`] of your own |
//! | Write | [`Profile::write_pprof`], [`Profile::write_folded`], [`format`](mod@format) |
//!
//! To record profiles, depend on `stack-recorder`, which re-exports all of this. Nothing in this crate
//! may run in a signal handler.

pub mod format;
mod host;
#[doc(hidden)]
pub mod internal;
mod profile;
mod symbols;

pub use profile::{
    Frame, FrameRule, GroupBy, KindId, Label, Line, Location, LocationId, Mapping, MappingId,
    Period, Profile, ProfileBuilder, RawDetail, RawSample, Sample, SampleType, SlowerThan,
    Timeline, TopRow,
};
pub use stack_recorder_core::{Error, ErrorKind, LabelValue};
pub use symbols::{SymbolDetail, SymbolSource, Symbols};

/// It is defined here because `file!` must name this file.
const CRATE_ROOT: (&str, &str) = (module_path!(), file!());
