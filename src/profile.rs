//! A profile as plain data: read it, build one by hand, and transform it.
//!
//! A [`Profile`] is a list of [`Sample`]s. Each has a stack of [`Location`]s, some [`Label`]s and one
//! value for each [`SampleType`]. A location stands for several [`Frame`]s where calls were inlined.
//!
//! These types come from the crate `stack-recorder-profile`, which a tool that records nothing can
//! use alone.

pub(crate) use stack_recorder_profile::internal::{saturate, table, to_hex};
pub use stack_recorder_profile::{
    Frame, FrameRule, GroupBy, KindId, Label, Line, Location, LocationId, Mapping, MappingId,
    Period, Profile, ProfileBuilder, RawDetail, RawSample, Sample, SampleType, SlowerThan,
    SymbolDetail, SymbolSource, Symbols, Timeline, TopRow,
};
