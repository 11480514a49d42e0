//! Read, transform, symbolize and write profiles. This crate records nothing.

pub mod format;
mod host;
#[doc(hidden)]
pub mod internal;
mod profile;
mod symbols;

pub use profile::{
    Frame, GroupBy, KindId, Label, Line, Location, LocationId, Mapping, MappingId, Period, Profile,
    ProfileBuilder, RawDetail, RawSample, Sample, SampleType, Timeline, TopRow,
};
pub use stack_recorder_core::{Error, ErrorKind, LabelValue};
