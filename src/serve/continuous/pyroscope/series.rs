//! Turns a profile into requests that Pyroscope accepts with its default limits. Each request has
//! one *part*: samples of one kind, few enough for those limits. *Tags* are the labels that the
//! user has set for every profile.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use prost::Message;

use crate::format::Reader;
use crate::profile::{Label, ProfileBuilder, Sample};
use crate::serve::sample_types::{BLOCK_SAMPLE_TYPES, Renaming, period_type};
use crate::{Error, ErrorKind, LabelValue, Profile};

/// Pyroscope's default limit on the samples in one profile.
const MAX_SAMPLES: usize = 16_000;

/// The most uncompressed bytes in a part. Pyroscope allows 4 MiB, but a profile above its rate
/// limiter's burst of 2 MB never gets through.
const MAX_BYTES: usize = 1 << 20;

/// The most tags and text labels of a sample, together. Pyroscope allows a series 30 labels: two
/// are `__name__` and `__delta__`, and the server adds up to six of its own, such as
/// `__profile_type__`.
const MAX_LABELS: usize = 22;
pub(super) const MAX_TAGS: usize = 20;

/// The limit on a label's name. A value may be twice as long.
pub(super) const MAX_LABEL_BYTES: usize = 1024;

/// Pyroscope refuses a profile that is an hour old, so a part older than this gets a new timestamp.
const MAX_AGE: Duration = Duration::from_secs(50 * 60);

/// Pyroscope also refuses a profile from ten minutes in the future, as a part may be if the clock
/// was set back.
const MAX_AHEAD: Duration = Duration::from_secs(5 * 60);

type Tags = BTreeMap<String, String>;

/// Gives each part a timestamp in a different millisecond. Pyroscope takes two profiles of one
/// series with the same time for duplicates, and silently drops one.
#[derive(Default)]
pub(super) struct Timestamps {
    latest: Option<SystemTime>,
}

impl Timestamps {
    /// The profile's `start` if Pyroscope would accept it, or else the present; but later than the
    /// previous timestamp, if that is still acceptable.
    fn next(&mut self, start: Option<SystemTime>) -> SystemTime {
        let now = SystemTime::now();
        let wanted = start.filter(|&start| is_acceptable(start)).unwrap_or(now);
        let free = self.latest.map(|latest| latest + Duration::from_millis(1));
        *self.latest.insert(free.filter(|&free| is_acceptable(free)).unwrap_or(wanted).max(wanted))
    }
}

fn is_acceptable(time: SystemTime) -> bool {
    time.elapsed().map_or_else(|ahead| ahead.duration() < MAX_AHEAD, |age| age < MAX_AGE)
}

/// The samples of one kind that go in one request.
pub(super) struct Part {
    /// The series' `__name__`.
    name: String,
    pprof: Vec<u8>,
    timestamp: SystemTime,
    /// The size of `pprof` when it is uncompressed.
    pub size: usize,
}

/// Splits a profile into parts. The result has an entry for each kind, so that an error in one kind
/// does not lose the others.
pub(super) fn parts(
    profile: &Profile,
    tags: &Tags,
    timestamps: &mut Timestamps,
) -> Vec<Result<Vec<Part>, Error>> {
    let kinds = profile.sample_types().chunk_by(|a, b| a.kind() == b.kind());
    let mut columns = 0..0;
    let parts = kinds.map(|sample_types| {
        columns = columns.end..columns.end + sample_types.len();
        let has_value =
            |sample: &Sample<'_>| sample.values()[columns.clone()].iter().any(|&it| it != 0);
        // Each of the slowest operations has an ID of its own, which would begin a series.
        let is_sent = sample_types[0].kind() != "slowest";
        let samples = Vec::from_iter(profile.samples().filter(|it| is_sent && has_value(it)));
        let (series, mut parts) =
            (Series::of(profile, columns.clone(), &samples, tags), Vec::new());
        samples
            .chunks(MAX_SAMPLES)
            .try_for_each(|samples| series.split(samples, timestamps, &mut parts))?;
        Ok(parts)
    });
    parts.collect()
}

/// One kind of a profile, and the names under which Pyroscope will store it.
struct Series<'a> {
    profile: &'a Profile,
    /// The position of the kind's first sample type in the profile.
    first_column: usize,
    name: String,
    sample_types: Vec<(String, String)>,
    /// The valid name for each label's key.
    keys: HashMap<&'a str, String>,
    tags: &'a Tags,
}

impl<'a> Series<'a> {
    fn of(
        profile: &'a Profile,
        columns: Range<usize>,
        samples: &[Sample<'a>],
        tags: &'a Tags,
    ) -> Self {
        let first_column = columns.start;
        let own = profile.sample_types()[columns].iter().map(|of| (of.name(), of.unit()));
        let own: Vec<_> = own.collect();
        // Grafana's views know Go's names.
        let (name, sample_types) = match (profile.sample_types()[first_column].kind(), &own[..]) {
            ("cpu", _) => ("process_cpu", &own[..]),
            ("allocations" | "live_heap", _) => ("memory", &own[..]),
            ("lock_delay", _) => ("mutex", &own[..]),
            ("lock_wait", [_, _]) => ("block", &BLOCK_SAMPLE_TYPES[..]),
            ("", [.., (last, _)]) => (*last, &own[..]),
            (kind, _) => (kind, &own[..]),
        };
        let sample_types =
            sample_types.iter().map(|(name, unit)| (identifier(name), identifier(unit)));
        let mut keys = HashMap::default();
        for Label { key, .. } in samples.iter().flat_map(|sample| sample.labels()) {
            keys.entry(key).or_insert_with(|| match identifier(key) {
                // A label that clashes with a tag gets this prefix, as it does in Prometheus.
                name if tags.contains_key(&name) => identifier(&format!("exported_{name}")),
                name => name,
            });
        }
        let (name, sample_types) = (identifier(name), sample_types.collect());
        Self { profile, first_column, name, sample_types, keys, tags }
    }

    /// Adds these samples to `parts` as one part, or as several if one would exceed `MAX_BYTES`.
    fn split(
        &self,
        samples: &[Sample<'_>],
        timestamps: &mut Timestamps,
        parts: &mut Vec<Part>,
    ) -> Result<(), Error> {
        let types: Vec<_> =
            self.sample_types.iter().map(|(name, unit)| (&**name, &**unit)).collect();
        // Mangled names would be much of a push, and hardly compress. Pyroscope shows the readable ones.
        let renaming = Renaming {
            first_column: self.first_column,
            kind: &self.name,
            sample_types: &types,
            keeps_system_names: false,
        };
        let mut builder =
            renaming.copy(self.profile, samples.iter().copied(), |sample| self.labels(sample))?;
        if let Some((name, unit)) = types.last().map(|(name, unit)| period_type(name, unit)) {
            builder.set_period(name, unit, 1);
        }
        let timestamp = timestamps.next(self.profile.start_time());
        let pprof = encode(builder, timestamp)?;
        // A gzip stream ends with its uncompressed size.
        let size = pprof.last_chunk().map_or(0, |&size| u32::from_le_bytes(size) as usize);
        if size <= MAX_BYTES || samples.len() == 1 {
            parts.push(Part { name: self.name.clone(), pprof, timestamp, size });
            return Ok(());
        }
        let mut pieces = samples.chunks(samples.len().div_ceil(size / MAX_BYTES + 1));
        pieces.try_for_each(|samples| self.split(samples, timestamps, parts))
    }

    /// The sample's text labels, renamed and cut down to Pyroscope's limits.
    fn labels<'s>(&'s self, sample: Sample<'s>) -> Vec<Label<'s>> {
        let mut labels: Vec<Label<'s>> = Vec::new();
        for label in sample.labels() {
            let (LabelValue::Text(text), Some(key)) = (label.value, self.keys.get(label.key))
            else {
                continue;
            };
            let has_room = self.tags.len() + labels.len() < MAX_LABELS;
            if has_room && !text.is_empty() && labels.iter().all(|known| known.key != key) {
                labels.push(Label::text(key, prefix(text, 2 * MAX_LABEL_BYTES)));
            }
        }
        labels
    }
}

impl Part {
    /// Encodes the body of the push request. A part whose timestamp Pyroscope would refuse gets a
    /// new one first.
    pub fn request(&mut self, tags: &Tags, timestamps: &mut Timestamps) -> Result<Vec<u8>, Error> {
        if !is_acceptable(self.timestamp) {
            self.timestamp = timestamps.next(None);
            let profile = Reader::new().read_from("an unsent profile", &*self.pprof)?;
            self.pprof = encode(profile.into_builder(), self.timestamp)?;
        }
        // Without `__delta__`, the server would subtract each allocation profile from the next.
        let labels = [("__name__", &*self.name), ("__delta__", "false")].into_iter();
        let labels = labels.chain(tags.iter().map(|(name, value)| (&**name, &**value)));
        let labels =
            labels.map(|(name, value)| LabelPair { name: name.into(), value: value.into() });
        let samples = vec![RawSample { raw_profile: self.pprof.clone() }];
        let series = vec![RawProfileSeries { labels: labels.collect(), samples }];
        Ok(PushRequest { series }.encode_to_vec())
    }
}

fn encode(mut profile: ProfileBuilder, timestamp: SystemTime) -> Result<Vec<u8>, Error> {
    profile.set_start_time(timestamp);
    let mut bytes = Vec::new();
    let written = profile.build().write_pprof_to(&mut bytes);
    written.map(|()| bytes).map_err(|cause| {
        Error::new(format!("cannot encode a profile: {cause}")).with_kind(ErrorKind::Io)
    })
}

/// The nearest name that is valid for a label, a series, a sample type and a unit alike.
pub(super) fn identifier(text: &str) -> String {
    let mut name = text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.is_empty() || name.starts_with("__") || name.starts_with(|c: char| c.is_ascii_digit()) {
        name.insert(0, 'x');
    }
    name.truncate(MAX_LABEL_BYTES);
    name
}

/// The longest start of `text` that fits in `bytes` and ends on a character boundary.
fn prefix(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

// The messages of `push.v1.PusherService`.

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
}
