//! A profile as plain data, with its builder and its transforms.
//!
//! A [`Profile`] stores each distinct string, function, location, stack and label set once, in the
//! tables of `table`. The `…Row` types here are their entries, and `view` has the public types that
//! borrow from them. Everything here allocates, so nothing may run in a signal handler.
#![forbid(unsafe_code)]

mod builder;
mod combine;
mod copy;
mod edit;
mod frame_rules;
pub(crate) mod latency;
pub(crate) mod parts;
pub(crate) mod path;
mod raw;
mod reshape;
pub(crate) mod scale;
mod select;
pub(crate) mod stand_in;
pub(crate) mod table;
mod timeline;
pub(crate) mod top;
mod trim;
mod unseen;
mod view;
pub(crate) mod wholes;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Error, ErrorKind};
pub use builder::{KindId, LocationId, MappingId, ProfileBuilder};
pub use frame_rules::FrameRule;
pub(crate) use frame_rules::{FrameRules, first_release};
pub use latency::SlowerThan;
pub(crate) use parts::to_hex;
pub use parts::{Label, Line, Mapping, Period, SampleType};
pub(crate) use raw::Timing;
pub use raw::{RawDetail, RawSample};
use table::{Lists, Rows, Strings};
pub use timeline::Timeline;
pub(crate) use top::{Charge, Groups};
pub use top::{GroupBy, TopRow};
pub use view::{Frame, Location, Sample};

/// Stacks with values of one or more sample types, and everything else that a pprof file holds.
///
/// ```
/// # let mut builder = stack_recorder_profile::Profile::builder();
/// # let kind = builder.add_kind("writes", [("written", "bytes")])?;
/// # let stack = [builder.add_named_location("app::save")];
/// # builder.add_sample(kind, &[4096], &stack, &[])?;
/// # let profile = builder.build();
/// assert_eq!(profile.total("written"), Some(4096));
/// for sample in profile.samples() {
///     let names: Vec<_> = sample.frames().map(|frame| frame.name()).collect();
///     println!("{:?} at {}", sample.values(), names.join(" <- "));
/// }
/// # Ok::<(), stack_recorder_profile::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Profile {
    // Every `u32` in these tables is the number of an entry in another, and is in range.
    pub(crate) header: Header,
    pub(crate) strings: Strings,
    pub(crate) mappings: Vec<Mapping>,
    pub(crate) functions: Rows<FunctionRow>,
    pub(crate) lines: Lists<LineRow>,
    pub(crate) locations: Rows<LocationRow>,
    /// Lists of locations, leaf first.
    pub(crate) stacks: Lists<u32>,
    /// Sets of labels, each sorted by key.
    pub(crate) label_sets: Lists<LabelRow>,
    pub(crate) samples: Rows<SampleRow>,
    /// For each sample, a value for each sample type.
    pub(crate) values: Vec<i64>,
    raw: raw::RawSamples,
}

/// What a profile says about itself.
#[derive(Clone, Default)]
pub(crate) struct Header {
    pub(crate) sample_types: Vec<SampleType>,
    /// Sample types that have no totals, and so no columns. See the module `unseen`.
    pub(crate) unseen: Vec<SampleType>,
    pub(crate) default_sample_type: String,
    /// By the name of the kind.
    pub(crate) timelines: BTreeMap<String, Timeline>,
    pub(crate) period: Period,
    pub(crate) time_nanos: i64,
    pub(crate) duration_nanos: i64,
    pub(crate) comments: Vec<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) drop_frames: String,
    pub(crate) keep_frames: String,
    pub(crate) doc_url: String,
    pub(crate) frame_rules: FrameRules,
    /// `None` unless all of the profile was read from inputs. It is not written to files.
    pub(crate) input: Option<InputSize>,
}

/// The size of the inputs that a profile was read from. The limits on output are computed from it.
#[derive(Clone, Copy)]
pub(crate) struct InputSize {
    /// The size as stored, before decompression.
    pub(crate) bytes: u64,
    /// The size limit that the `Reader` was given.
    pub(crate) size_limit: u64,
}

impl Header {
    /// Adds the input size of a profile whose samples were added to this one.
    fn add_input(&mut self, other: &Header) {
        self.input = self.input.zip(other.input).map(|(ours, theirs)| InputSize {
            bytes: ours.bytes.saturating_add(theirs.bytes),
            size_limit: ours.size_limit.max(theirs.size_limit),
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FunctionRow {
    pub(crate) name: u32,
    pub(crate) system_name: u32,
    pub(crate) file: u32,
    pub(crate) start_line: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LineRow {
    pub(crate) function: u32,
    pub(crate) line: i64,
    pub(crate) column: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LocationRow {
    pub(crate) address: u64,
    pub(crate) mapping: Option<u32>,
    pub(crate) lines: u32,
    /// The linker gave several functions this one address.
    pub(crate) is_folded: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LabelRow {
    pub(crate) key: u32,
    /// The value, or the number's unit.
    pub(crate) text: u32,
    pub(crate) number: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SampleRow {
    pub(crate) stack: u32,
    pub(crate) labels: u32,
}

impl Profile {
    /// The columns of [`Sample::values`].
    pub fn sample_types(&self) -> &[SampleType] {
        &self.header.sample_types
    }

    /// The position of the sample type with this name.
    ///
    /// # Errors
    ///
    /// If there is none. The message lists those that exist.
    pub fn sample_type_index(&self, name: &str) -> Result<usize, Error> {
        let names = || self.sample_types().iter().map(SampleType::name);
        names().position(|known| known == name).ok_or_else(|| match self.unseen(name) {
            Some(_) => self.no_totals(name),
            None => missing("sample type", name, names()),
        })
    }

    /// The position of the sample type to show first: the one that the profile names, or the last.
    /// `None` if there are no sample types.
    pub fn default_sample_type_index(&self) -> Option<usize> {
        let Header { sample_types, default_sample_type: name, .. } = &self.header;
        let named = sample_types.iter().position(|known| !name.is_empty() && known.name == *name);
        named.or(sample_types.len().checked_sub(1))
    }

    /// The sums, by stack and labels.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> + Clone {
        let width = self.sample_types().len();
        self.samples.all().iter().enumerate().map(move |(index, &row)| Sample {
            profile: self,
            row,
            values: &self.values[index * width..][..width],
        })
    }

    /// The events that were kept one by one, in the order in which they were added. Their values are
    /// also in [`samples`](Self::samples). A pprof file does not hold them.
    pub fn raw_samples(&self) -> impl ExactSizeIterator<Item = RawSample<'_>> + Clone {
        self.raw.rows.iter().map(|row| RawSample { profile: self, row })
    }

    /// The sum of a sample type over all samples. It saturates. `None` if there is no such type, or if
    /// its source could not see what it measures, which a [warning](Self::warnings) then explains.
    pub fn total(&self, sample_type: &str) -> Option<i64> {
        self.sample_type_index(sample_type).ok().map(|column| self.column_total(column))
    }

    /// The sum of each sample type, in the order of [`sample_types`](Self::sample_types).
    pub fn totals(&self) -> Vec<i64> {
        (0..self.sample_types().len()).map(|column| self.column_total(column)).collect()
    }

    /// The locations that stacks are made of.
    pub fn locations(&self) -> impl ExactSizeIterator<Item = Location<'_>> + Clone {
        (0..self.locations.len()).map(|id| Location { profile: self, id })
    }

    /// The program, first, and its libraries.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// When recording began, if that is known.
    pub fn start_time(&self) -> Option<SystemTime> {
        let nanos = u64::try_from(self.header.time_nanos).ok().filter(|&nanos| nanos > 0)?;
        UNIX_EPOCH.checked_add(Duration::from_nanos(nanos))
    }

    /// How long recording lasted. Zero if that is not known.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.header.duration_nanos.try_into().unwrap_or(0))
    }

    /// How often samples were taken, if the profile says. Values are already scaled by it.
    pub fn period(&self) -> Option<&Period> {
        Some(&self.header.period).filter(|period| **period != Period::default())
    }

    /// The producer's notes.
    pub fn comments(&self) -> &[String] {
        &self.header.comments
    }

    /// What went wrong while this profile was made, and what is missing from it as a result. A pprof
    /// file holds these as comments that start with `warning: `.
    pub fn warnings(&self) -> &[String] {
        &self.header.warnings
    }

    /// What the producer has declared about the frames of these stacks. Symbolizing applies the rules,
    /// and pprof files and traces store them.
    pub fn frame_rules(&self) -> &[FrameRule] {
        self.header.frame_rules.declared()
    }

    /// The address of a page that explains the profile, or empty.
    pub fn doc_url(&self) -> &str {
        &self.header.doc_url
    }

    /// The producer's regular expression for functions that viewers should
    /// [prune](Self::prune_frames), such as an allocator's own, or empty.
    pub fn drop_frames_pattern(&self) -> &str {
        &self.header.drop_frames
    }

    /// The producer's regular expression for functions that stay although they match
    /// [`drop_frames_pattern`](Self::drop_frames_pattern), or empty.
    pub fn keep_frames_pattern(&self) -> &str {
        &self.header.keep_frames
    }

    pub(crate) fn column_total(&self, column: usize) -> i64 {
        saturate(self.samples().map(|sample| i128::from(sample.values()[column])).sum())
    }

    #[inline]
    fn stack_locations(
        &self,
        stack: u32,
    ) -> impl DoubleEndedIterator<Item = Location<'_>> + ExactSizeIterator {
        self.stacks.get(stack).iter().map(|&id| Location { profile: self, id })
    }

    fn label_set(&self, set: u32) -> impl ExactSizeIterator<Item = Label<'_>> {
        self.label_sets.get(set).iter().map(|row| {
            let (key, text) = (self.strings.get(row.key), self.strings.get(row.text));
            row.number.map_or(Label::text(key, text), |number| Label::number(key, number, text))
        })
    }

    fn line(&self, row: &LineRow) -> Line<'_> {
        let function = self.functions.get(row.function);
        Line {
            function: self.strings.get(function.name),
            system_name: self.strings.get(function.system_name),
            file: self.strings.get(function.file),
            start_line: function.start_line,
            line: row.line,
            column: row.column,
        }
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.sample_types().iter().map(SampleType::name);
        f.debug_struct("Profile")
            .field("totals", &names.zip(self.totals()).collect::<Vec<_>>())
            .field("samples", &self.samples.len())
            .field("raw_samples", &self.raw.rows.len())
            .field("warnings", &self.warnings())
            .finish_non_exhaustive()
    }
}

/// Clamps a sum to 64 bits. Sums are taken in 128 bits and clamped only at the end, so that the order
/// of their terms does not matter.
pub fn saturate(sum: i128) -> i64 {
    sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Every error of this module is about what the caller passed.
fn invalid_input(message: String) -> Error {
    Error::new(message).with_kind(ErrorKind::InvalidInput)
}

/// The error for a name that is not among those that are `known`.
fn missing<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known: Vec<String> = known.map(|name| format!("{name:?}")).collect();
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    invalid_input(format!("there is no {what} {name:?}; the profile has {known}"))
}
