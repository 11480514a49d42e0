//! The labels of operations, the buckets of their latency, and the choice of the slow ones.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{Profile, Sample};
use crate::format::text::printable;
use crate::{Error, ErrorKind, LabelValue};

/// The keys of the labels that describe one operation.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each field has the name of its label")]
pub struct Keys {
    pub operation: &'static str,
    pub latency: &'static str,
    pub outcome: &'static str,
}

/// For the innermost operation of a sample.
pub const OWN: Keys = Keys { operation: "operation", latency: "latency", outcome: "outcome" };
/// For the outermost, if they are nested.
pub const OUTER: Keys =
    Keys { operation: "outer_operation", latency: "outer_latency", outcome: "outer_outcome" };

/// The outcome of an operation that was dropped unfinished.
pub const CANCELLED: &str = "cancelled";
/// The outcome of one that has not ended.
pub const RUNNING: &str = "running";

/// The label of a timed scope or a lock wait that has its bucket.
pub const DURATION: &str = "duration";
/// The label of one of the slowest operations that has its ID.
pub const ID: &str = "id";
/// The label that has its start, in nanoseconds since 1970.
pub const START_TIME: &str = "start_time";

/// The sample type that counts operations.
pub(crate) const COUNT: &str = "operations";

/// The lower end and the width of a time's bucket.
#[inline]
fn bucket_and_width(nanoseconds: u64) -> (u64, u64) {
    const POWERS: [u64; 19] = {
        let (mut powers, mut at) = ([1; 19], 1);
        while at < powers.len() {
            powers[at] = powers[at - 1] * 10;
            at += 1;
        }
        powers
    };
    let unit = POWERS[(nanoseconds | 1).ilog10().saturating_sub(1) as usize];
    let width = if nanoseconds / 50 < unit { unit } else { 5 * unit };
    (nanoseconds - nanoseconds % width, width)
}

/// Rounds a time down to two digits, and from 50 on to a multiple of 5. So it loses less than a tenth, a
/// power of ten has 50 buckets, and round limits such as 40 ms or 250 ms fall between two.
#[inline]
pub fn bucket(nanoseconds: u64) -> u64 {
    bucket_and_width(nanoseconds).0
}

/// The number under this key, if it is a time.
pub(crate) fn time_label(sample: &Sample<'_>, key: &str) -> Option<u64> {
    match sample.label(key)? {
        LabelValue::Number(number) => number.try_into().ok(),
        _ => None,
    }
}

pub(crate) fn text_label<'a>(sample: &Sample<'a>, key: &str) -> Option<&'a str> {
    match sample.label(key)? {
        LabelValue::Text(text) => Some(text),
        _ => None,
    }
}

/// The name and the bucket of the sample's innermost operation, and then of its outermost.
pub(crate) fn operations_of<'a>(sample: &Sample<'a>) -> [Option<(&'a str, u64)>; 2] {
    [OWN, OUTER]
        .map(|keys| text_label(sample, keys.operation).zip(time_label(sample, keys.latency)))
}

/// For each bucket, a count and the sum of its nanoseconds.
#[derive(Default)]
pub(crate) struct Histogram(BTreeMap<u64, (i128, i128)>);

impl Histogram {
    pub fn add(&mut self, bucket: u64, count: i64, sum: i64) {
        let sums = self.0.entry(bucket).or_default();
        *sums = (sums.0 + i128::from(count), sums.1 + i128::from(sum));
    }

    /// Each bucket that has a count, with that count and the mean in it. The sum of an operation that was
    /// running at a `take` is partly in that profile, so the mean is kept inside the bucket.
    pub fn buckets(&self) -> impl DoubleEndedIterator<Item = (u64, f64, f64)> {
        self.0.iter().filter(|(_, (count, _))| *count > 0).map(|(&bucket, &(count, sum))| {
            let end = bucket as f64 + bucket_and_width(bucket).1 as f64;
            (bucket, count as f64, (sum as f64 / count as f64).clamp(bucket as f64, end))
        })
    }

    pub fn count(&self) -> f64 {
        self.buckets().map(|(_, count, _)| count).sum()
    }

    /// The bucket and the estimated time of the one at this rank, counted from 1 for the fastest.
    pub fn at_rank(&self, rank: f64) -> Option<(u64, f64)> {
        let mut seen = 0.0;
        let found = self.buckets().find(|(_, count, _)| {
            seen += count;
            seen >= rank
        });
        found.or(self.buckets().next_back()).map(|(bucket, _, mean)| (bucket, mean))
    }

    pub fn percentile(&self, percent: f64) -> f64 {
        self.at_rank((self.count() * percent / 100.0).ceil()).map_or(0.0, |(_, time)| time)
    }
}

/// The latencies of each operation, by its name.
pub(crate) fn histograms(profile: &Profile) -> Result<BTreeMap<&str, Histogram>, Error> {
    let column = |name| profile.sample_types().iter().position(|of| of.name() == name);
    let (count, sum) = column(COUNT).zip(column(OWN.latency)).ok_or_else(no_operations)?;
    let mut all = BTreeMap::<_, Histogram>::new();
    for sample in profile.samples().filter(|it| it.values()[count] != 0 || it.values()[sum] != 0) {
        if let [Some((name, bucket)), _] = operations_of(&sample) {
            all.entry(name).or_default().add(bucket, sample.values()[count], sample.values()[sum]);
        }
    }
    Ok(all)
}

pub(crate) fn no_operations() -> Error {
    Error::new(
        "the profile has no operations: record it with the source Latency (the kind latency), in a \
         program that marks its requests with Operation",
    )
    .with_kind(ErrorKind::InvalidInput)
}

/// Which operations count as slow. It is parsed from text such as `40ms`, `1.5s` or `p99`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum SlowerThan {
    /// Those that took this long or longer. The time is rounded down as latencies are.
    Time(Duration),
    /// Those above this percentile of their own name, and any others in the same bucket.
    Percentile(f64),
}

impl SlowerThan {
    /// The lowest bucket that is slow.
    pub(crate) fn limit(self, histogram: Option<&Histogram>) -> u64 {
        match self {
            Self::Time(time) => bucket(time.as_nanos().try_into().unwrap_or(u64::MAX)),
            Self::Percentile(percent) => histogram
                .and_then(|it| it.at_rank((it.count() * percent / 100.0).floor() + 1.0))
                .map_or(u64::MAX, |(bucket, _)| bucket),
        }
    }
}

/// Gives the text that it is parsed from.
impl fmt::Display for SlowerThan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(it) => {
                f.write_str(&humantime::format_duration(it).to_string().replace(' ', ""))
            }
            Self::Percentile(percent) => write!(f, "p{percent}"),
        }
    }
}

impl FromStr for SlowerThan {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let parsed = match text.strip_prefix(['p', 'P']) {
            Some(number) => {
                number.parse().ok().filter(|it| (0.0..100.0).contains(it)).map(Self::Percentile)
            }
            None => humantime::parse_duration(text).ok().map(Self::Time),
        };
        parsed.ok_or_else(|| {
            let message = format!(
                "{text:?} is no latency: give a time such as 40ms, or a percentile such as p99"
            );
            Error::new(printable(&message)).with_kind(ErrorKind::InvalidInput)
        })
    }
}

impl Profile {
    /// Keeps the samples of the slow operations, in every sample type. Those of a nested operation are
    /// kept if it or the outermost one is slow.
    ///
    /// # Errors
    ///
    /// If the profile was recorded without operations. A percentile also needs the sample types
    /// `operations` and `latency`.
    pub fn slower_than(&self, limit: SlowerThan) -> Result<Profile, Error> {
        let has_labels = || self.samples().any(|sample| operations_of(&sample)[0].is_some());
        let histograms = match histograms(self) {
            Err(_) if matches!(limit, SlowerThan::Time(_)) && has_labels() => BTreeMap::new(),
            histograms => histograms?,
        };
        let limits =
            histograms.iter().map(|(&name, histogram)| (name, limit.limit(Some(histogram))));
        let (limits, otherwise) = (BTreeMap::from_iter(limits), limit.limit(None));
        let is_slow =
            |(name, bucket): (&str, u64)| bucket >= *limits.get(name).unwrap_or(&otherwise);
        Ok(self.filter(|sample| operations_of(&sample).into_iter().flatten().any(is_slow)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_loses_less_than_a_tenth_and_round_limits_begin_one() {
        let times =
            (0..64).flat_map(|shift| [1, 3, 5, 7, 99].map(|it: u64| it.wrapping_shl(shift)));
        for time in times.chain(0..2000).chain([u64::MAX]) {
            let (low, width) = bucket_and_width(time);
            assert!(low <= time && time - low < width && time - low <= time / 10, "{time}: {low}");
            assert_eq!(bucket(low), low);
        }
        for limit in [1, 5, 40, 75, 100, 250, 500, 1500].map(|ms| ms * 1_000_000) {
            assert!(bucket(limit) == limit && bucket(limit - 1) < limit, "{limit}");
        }
    }
}
