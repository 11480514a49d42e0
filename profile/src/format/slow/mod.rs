//! [`SlowReport`]: the percentiles of each operation, and what the slow ones spent their time on.

mod compare;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use compare::{Comparison, Finding, Member, OwnFunctions};

use super::{human_value, printable};
use crate::profile::latency::{
    self, CANCELLED, COUNT, DURATION, Histogram, ID, OWN, RUNNING, START_TIME, text_label,
    time_label,
};
use crate::{Error, Profile, Sample, SlowerThan};

/// With fewer operations than this on either side, a difference may be chance.
const MIN_OPERATIONS: f64 = 3.0;

/// By default the slowest hundredth are slow, but at least this many.
const MIN_SLOW: f64 = 5.0;

/// A text that says why the slow operations were slow. It is what `stackrec slow` prints.
///
/// Each operation has its count and percentiles. Below them are the functions in which a slow one spends
/// more than a typical one, in each sample type. Kinds with the label `duration` get percentiles too.
#[derive(Debug)]
#[must_use]
pub struct SlowReport<'a> {
    profile: &'a Profile,
    limit: Option<SlowerThan>,
    rows: usize,
}

impl<'a> SlowReport<'a> {
    /// Compares the slowest hundredth of each operation with the rest.
    ///
    /// # Errors
    ///
    /// If the profile has neither operations nor durations.
    pub fn new(profile: &'a Profile) -> Result<Self, Error> {
        let has_durations = || profile.samples().any(|it| time_label(&it, DURATION).is_some());
        match profile.sample_type_index(COUNT).is_ok() || has_durations() {
            true => Ok(Self { profile, limit: None, rows: 5 }),
            false => Err(latency::no_operations()),
        }
    }

    /// Compares these operations with the rest.
    pub fn slower_than(self, limit: SlowerThan) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// The most functions to list for each sample type; 5 by default.
    pub fn rows(self, most: usize) -> Self {
        Self { rows: most, ..self }
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.profile.sample_type_index(name).ok()
    }

    /// The lowest bucket that is slow. By default that is at least a quarter above the median's.
    fn limit(&self, histogram: &Histogram) -> u64 {
        if let Some(limit) = self.limit {
            return limit.limit(Some(histogram));
        }
        let count = histogram.count();
        let bucket = |rank: f64| histogram.at_rank(rank).map_or(0, |(bucket, _)| bucket);
        let first_slow = (count - (count / 100.0).floor().max(MIN_SLOW) + 1.0).max(1.0);
        let median = bucket((count / 2.0).ceil());
        let limit = bucket(first_slow).max(median.saturating_add(median / 4 + 1));
        histogram.buckets().map(|(bucket, ..)| bucket).find(|&it| it >= limit).unwrap_or(u64::MAX)
    }

    fn write_operation(
        &self,
        f: &mut fmt::Formatter<'_>,
        (name, histogram): (&str, &Histogram),
        samples: &[Member<'a>],
        functions: &OwnFunctions,
    ) -> fmt::Result {
        let own = || {
            samples
                .iter()
                .map(|it| &it.sample)
                .filter(|it| text_label(it, OWN.operation) == Some(name))
        };
        let value =
            |sample: &Sample<'_>, name| self.column(name).map_or(0, |at| sample.values()[at]);
        let mut slowest = Vec::from_iter(own().filter(|sample| value(sample, "slowest") > 0));
        slowest.sort_by_key(|sample| std::cmp::Reverse(value(sample, "slowest")));
        slowest.truncate(3);

        write!(f, "{}: {}", printable(name), counted(histogram.count(), "operation"))?;
        for outcome in [CANCELLED, RUNNING] {
            let those = || own().filter(|sample| text_label(sample, OWN.outcome) == Some(outcome));
            let count = those().fold(0_i64, |sum, sample| sum.saturating_add(value(sample, COUNT)));
            if count > 0 {
                write!(f, ", {} {outcome}", human_value(count, "count"))?;
            } else if those().any(|sample| value(sample, OWN.latency) > 0) {
                write!(f, ", and some {outcome}")?;
            }
        }
        writeln!(f)?;
        if histogram.count() > 0.0 {
            let highest = slowest.first().map(|sample| value(sample, "slowest") as f64);
            writeln!(f, "  {}", percentiles(histogram, highest))?;
        }
        for sample in slowest {
            write!(f, "  slowest: {}", time(value(sample, "slowest") as f64))?;
            if let Some(outcome) = text_label(sample, OWN.outcome) {
                write!(f, " ({})", printable(outcome))?;
            }
            if let Some(start) = time_label(sample, START_TIME) {
                let date =
                    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(start));
                write!(f, ", began {date}")?;
            }
            let id = text_label(sample, ID).map(|id| format!(", ID {}", printable(id)));
            writeln!(f, "{}", id.unwrap_or_default())?;
        }
        self.write_comparison(
            f,
            Comparison::new(histogram, self.limit(histogram)),
            samples,
            functions,
        )
    }

    fn write_comparison(
        &self,
        f: &mut fmt::Formatter<'_>,
        comparison: Comparison,
        samples: &[Member<'a>],
        functions: &OwnFunctions,
    ) -> fmt::Result {
        let Comparison { slow, typical, limit, .. } = comparison;
        if slow.count == 0.0 && typical.count >= MIN_OPERATIONS && self.limit.is_none() {
            return writeln!(f, "  None took much longer than the median.");
        }
        if slow.count < MIN_OPERATIONS || typical.count < MIN_OPERATIONS {
            let (slow, typical) = (slow.count, typical.count);
            return writeln!(
                f,
                "  Too few operations to tell why: {slow} slow and {typical} typical."
            );
        }
        writeln!(
            f,
            "\n  The {} that took {} or more averaged {}, and the other {} averaged {}.",
            human_value(slow.count as i64, "count"),
            time(limit as f64),
            time(slow.mean),
            human_value(typical.count as i64, "count"),
            time(typical.mean),
        )?;
        let (mut too_few, mut has_causes) = (Vec::new(), false);
        for (column, sample_type) in self.profile.sample_types().iter().enumerate() {
            let (name, unit) = (printable(sample_type.name()), sample_type.unit());
            match comparison.find(sample_type, column, samples, functions) {
                Finding::Nothing => {}
                Finding::TooFewSamples => too_few.push(name),
                Finding::Extra { total, causes } => {
                    has_causes = true;
                    writeln!(f, "  {name}: {} more for each slow one", amount(total, unit))?;
                    for (extra, path) in causes.iter().take(self.rows) {
                        let path = path.iter().map(|&function| printable(functions.name(function)));
                        let path = Vec::from_iter(path).join(" < ");
                        writeln!(f, "  {:>12}  {path}", format!("+{}", amount(*extra, unit)))?;
                    }
                }
            }
        }
        if !too_few.is_empty() {
            writeln!(f, "  Too few samples to tell in {}: record for longer.", too_few.join(", "))?;
        } else if !has_causes {
            writeln!(f, "  No sample type shows why: record wall, await or contention too.")?;
        }
        Ok(())
    }

    /// The percentiles of the kinds that have the label `duration`, by lock and by function.
    fn write_durations(&self, f: &mut fmt::Formatter<'_>, functions: &OwnFunctions) -> fmt::Result {
        let mut first = 0;
        for types in self.profile.sample_types().chunk_by(|a, b| a.kind() == b.kind()) {
            let (count, sum) = (first, first + types.len() - 1);
            first += types.len();
            let mut groups = BTreeMap::<(bool, String), (Histogram, f64)>::new();
            for sample in
                self.profile.samples().filter(|it| it.values()[count] != 0 || it.values()[sum] != 0)
            {
                let Some(bucket) = time_label(&sample, DURATION) else { continue };
                let time = sample.values()[sum];
                // A kind that has only the time is counted by the bucket's middle.
                let estimate = || (time as f64 / (bucket.max(1) as f64 * 1.025)).round() as i64;
                let number = if count == sum { estimate() } else { sample.values()[count] };
                let lock = sample.label("lock").map(|lock| (false, format!("lock {lock}")));
                let leaf =
                    functions.of(&sample).first().map(|&it| (true, functions.name(it).into()));
                for key in lock.into_iter().chain(leaf) {
                    let (histogram, total) = groups.entry(key).or_default();
                    histogram.add(bucket, number, time);
                    *total += time as f64;
                }
            }
            let mut groups = Vec::from_iter(groups);
            groups.sort_by(|a, b| a.0.0.cmp(&b.0.0).then(b.1.1.total_cmp(&a.1.1)));
            for same_sort in groups.chunk_by(|a, b| a.0.0 == b.0.0) {
                let by = if same_sort[0].0.0 { "function" } else { "lock" };
                writeln!(f, "\n{}, by {by}", printable(types[types.len() - 1].name()))?;
                for ((_, name), (histogram, _)) in same_sort.iter().take(self.rows) {
                    let count = counted(histogram.count(), "time");
                    writeln!(
                        f,
                        "  {}: {count}\n    {}",
                        printable(name),
                        percentiles(histogram, None)
                    )?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for SlowReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (functions, histograms) =
            (OwnFunctions::new(self.profile), latency::histograms(self.profile));
        let mut samples = BTreeMap::<&str, Vec<_>>::new();
        for sample in self.profile.samples() {
            let [own, outer] = latency::operations_of(&sample);
            // An operation inside one of its own name counts for the outer.
            let own = own.filter(|own| outer.is_none_or(|outer| outer.0 != own.0));
            for (operation, is_nested) in [(own, false), (outer, true)] {
                if let Some((name, bucket)) = operation {
                    samples.entry(name).or_default().push(Member { sample, bucket, is_nested });
                }
            }
        }
        if histograms.as_ref().is_ok_and(BTreeMap::is_empty) {
            writeln!(
                f,
                "No operation was recorded: mark each request with Operation or OperationLayer."
            )?;
        }
        let mut operations = Vec::from_iter(histograms.unwrap_or_default());
        let total = |it: &Histogram| it.buckets().map(|(_, count, mean)| count * mean).sum::<f64>();
        operations.sort_by_cached_key(|(_, histogram)| std::cmp::Reverse(total(histogram) as u128));
        for (index, (name, histogram)) in operations.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            let samples = samples.get(name).map_or(&[][..], Vec::as_slice);
            self.write_operation(f, (name, histogram), samples, &functions)?;
        }
        self.write_durations(f, &functions)
    }
}

fn time(nanoseconds: f64) -> String {
    human_value(nanoseconds.round() as i64, "nanoseconds")
}

fn amount(value: f64, unit: &str) -> String {
    match unit {
        "count" if value.abs() < 100.0 => format!("{value:.1}"),
        _ => human_value(value.round() as i64, unit),
    }
}

fn counted(count: f64, noun: &str) -> String {
    format!("{} {noun}{}", human_value(count as i64, "count"), if count == 1.0 { "" } else { "s" })
}

/// `highest` is the exact maximum, if that is known.
fn percentiles(histogram: &Histogram, highest: Option<f64>) -> String {
    let [p50, p90, p99, max] =
        [50.0, 90.0, 99.0, 100.0].map(|percent| histogram.percentile(percent));
    let [p50, p90, p99, max] = [p50, p90, p99, highest.unwrap_or(0.0).max(max)].map(time);
    format!("p50 {p50}   p90 {p90}   p99 {p99}   max {max}")
}
