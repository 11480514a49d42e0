//! Finds the functions in which a slow operation spends more than a typical one.
//!
//! A function's *extra* is its cumulative value for each slow operation, less that for each typical one.
//! Only the program's own functions are compared, since the leaf of most waits is the same system call.
//! Every caller of the culprit has the same extra, so a function is listed only with what is left after
//! the callees that stand out themselves.

use foldhash::HashMap;

use super::super::runtime::{Owner, owner};
use crate::profile::latency::{COUNT, Histogram, OWN};
use crate::profile::table::{Lists, Strings};
use crate::{Profile, Sample, SampleType};

/// Sample types that repeat another, or are no cost of an operation.
const SKIPPED: [&str; 12] = [
    "slowest",
    "await_branches",
    "alloc_objects",
    "inuse_objects",
    "peak_objects",
    "peak_space",
    "contentions",
    "waits",
    "blocking_polls",
    "task_branches",
    "tasks",
    "threads",
];

/// What one sample of a sampled type stands for by default.
const SAMPLE_SIZES: [(&str, f64); 4] =
    [("cpu", 1e7), ("wall", 1e7), ("alloc_space", 524_288.0), ("inuse_space", 524_288.0)];

/// The fewest samples from which anything is told.
const MIN_SAMPLES: f64 = 4.0;

/// A function is listed only if its callees leave more than this part of its extra.
const MIN_OWN_PART: f64 = 0.15;

/// How many callers follow a function's name.
const CALLERS: usize = 2;

/// The functions of each location, numbered.
pub(super) struct OwnFunctions {
    names: Strings,
    /// For each location, leaf first: the number of each function, and whether it is the program's own.
    frames: Lists<(u32, bool)>,
    lists: Vec<u32>,
}

impl OwnFunctions {
    pub fn new(profile: &Profile) -> Self {
        let (mut names, mut frames) = (Strings::default(), Lists::default());
        let lists = profile.locations().map(|location| {
            let list = location.frames().map(|frame| {
                let (name, file) = (frame.name(), frame.source().file);
                let is_dependency =
                    ["/registry/src/", "/git/checkouts/"].iter().any(|it| file.contains(it));
                let is_own = owner(&frame) == Owner::User && !is_dependency && !is_framework(&name);
                // The body of an async function is a closure in it.
                (
                    names.intern(name.trim_end_matches("::{{closure}}")),
                    is_own && !name.starts_with('['),
                )
            });
            frames.push(&Vec::from_iter(list))
        });
        let lists = lists.collect();
        Self { names, frames, lists }
    }

    pub fn name(&self, function: u32) -> &str {
        self.names.get(function)
    }

    /// The sample's own functions, leaf first and each once. If it has none, its leaf.
    pub fn of(&self, sample: &Sample<'_>) -> Vec<u32> {
        let frames =
            || sample.locations().flat_map(|at| self.frames.get(self.lists[at.id().index()]));
        let mut seen = foldhash::HashSet::default();
        let own = frames().filter(|&&(function, is_own)| is_own && seen.insert(function));
        let own = Vec::from_iter(own.map(|&(function, _)| function));
        if own.is_empty() { frames().take(1).map(|&(leaf, _)| leaf).collect() } else { own }
    }
}

/// Whether the function is of a crate that calls every handler. Without debug information, nothing else
/// tells it from the program's.
fn is_framework(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    let is_in = |path: &str| {
        ["axum", "hyper", "tower", "tonic", "actix"].iter().any(|it| {
            path.strip_prefix(it)
                .is_some_and(|rest| rest.starts_with("::") || rest.starts_with("_util::"))
        })
    };
    is_in(name)
        || name.split_once(" as ").is_some_and(|(of, name)| !of.contains("::") && is_in(name))
}

/// A sample that is part of an operation.
pub(super) struct Member<'a> {
    pub sample: Sample<'a>,
    /// The operation's latency.
    pub bucket: u64,
    /// Whether the sample is in another operation inside it.
    pub is_nested: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Side {
    pub count: f64,
    /// Of their latency.
    pub mean: f64,
}

/// The slow operations of one name, and the rest.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub slow: Side,
    pub typical: Side,
    /// The lowest bucket that is slow.
    pub limit: u64,
}

pub(super) enum Finding {
    Nothing,
    TooFewSamples,
    /// The sample type's extra, and that of each function, largest first, with its nearest callers.
    Extra {
        total: f64,
        causes: Vec<(f64, Vec<u32>)>,
    },
}

/// The values of the typical operations, and of the slow ones.
type Sums = [f64; 2];

impl Comparison {
    pub fn new(histogram: &Histogram, limit: u64) -> Self {
        let [typical, slow] = [false, true].map(|is_slow| {
            let buckets = histogram.buckets().filter(|&(bucket, ..)| (bucket >= limit) == is_slow);
            let (count, sum) =
                buckets.fold((0.0, 0.0), |(n, sum), (_, its, mean)| (n + its, sum + its * mean));
            Side { count, mean: sum / count }
        });
        Self { slow, typical, limit }
    }

    fn extra(&self, [typical, slow]: Sums) -> f64 {
        slow / self.slow.count - typical / self.typical.count
    }

    /// Compares one sample type.
    pub fn find(
        &self,
        sample_type: &SampleType,
        column: usize,
        samples: &[Member<'_>],
        functions: &OwnFunctions,
    ) -> Finding {
        let name = sample_type.name();
        if SKIPPED.contains(&name) {
            return Finding::Nothing;
        }
        let (mut total, mut smallest) = (Sums::default(), f64::INFINITY);
        let (mut of_functions, mut of_calls) =
            (HashMap::<u32, Sums>::default(), HashMap::<_, Sums>::default());
        for Member { sample, bucket, is_nested } in
            samples.iter().filter(|it| it.sample.values()[column] != 0)
        {
            // In an operation's own sample types, only those nested in it say anything.
            if [COUNT, OWN.latency].contains(&name) && !is_nested {
                continue;
            }
            let (value, side) =
                (sample.values()[column] as f64, usize::from(*bucket >= self.limit));
            total[side] += value;
            smallest = smallest.min(value.abs());
            let stack = functions.of(sample);
            stack
                .iter()
                .for_each(|&function| of_functions.entry(function).or_default()[side] += value);
            stack
                .windows(2)
                .for_each(|it| of_calls.entry((it[0], it[1])).or_default()[side] += value);
        }

        let size =
            SAMPLE_SIZES.iter().find(|(of, _)| *of == name).map_or(0.0, |it| it.1.min(smallest));
        let gap = self.slow.mean - self.typical.mean;
        let least = match sample_type.unit() {
            "nanoseconds" => gap / 50.0,
            _ => self.extra(total).abs() / 50.0,
        };
        // The number of samples in the slow operations varies by about its square root.
        let stands_out = |extra: f64, [typical, _]: Sums| {
            let expected = (typical / self.typical.count * self.slow.count).abs();
            let noise = 3.0 * (size * (expected + size)).sqrt();
            extra > least && extra * self.slow.count > noise.max(expected / 4.0)
        };
        of_functions.retain(|_, sums| stands_out(self.extra(*sums), *sums));
        let mut in_callees = HashMap::<u32, f64>::default();
        let mut callers = HashMap::<u32, (f64, u32)>::default();
        for (&(callee, caller), &sums) in
            of_calls.iter().filter(|(it, _)| of_functions.contains_key(&it.0))
        {
            let extra = self.extra(sums);
            *in_callees.entry(caller).or_default() += extra.max(0.0);
            let most = callers.entry(callee).or_insert((extra, caller));
            *most = if (extra, caller) > *most { (extra, caller) } else { *most };
        }
        let mut causes = Vec::from_iter(of_functions.iter().filter_map(|(&function, &sums)| {
            let extra = self.extra(sums);
            let own = extra - in_callees.get(&function).unwrap_or(&0.0);
            let caller =
                |it: &u32| callers.get(it).filter(|(most, _)| *most >= own / 2.0).map(|it| it.1);
            let path = std::iter::successors(Some(function), caller).take(1 + CALLERS);
            (own > extra * MIN_OWN_PART && stands_out(own, sums))
                .then(|| (own, Vec::from_iter(path)))
        }));
        causes.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));

        // If the slow operations' extra time were all of this type, would it have had enough samples?
        let could_be =
            if sample_type.unit() == "nanoseconds" { gap * self.slow.count } else { total[1] };
        if !causes.is_empty() {
            Finding::Extra { total: self.extra(total), causes }
        } else if size > 0.0 && could_be > 0.0 && could_be < MIN_SAMPLES * size {
            Finding::TooFewSamples
        } else {
            Finding::Nothing
        }
    }
}
