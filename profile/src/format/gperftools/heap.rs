//! Reads the heap profiles of gperftools and the heap dumps of jemalloc.
//!
//! Both give four counts for each stack, as `LIVE_OBJECTS: LIVE_BYTES [ALL_OBJECTS: ALL_BYTES]`.
//!
//! ```text
//! heap profile: 3: 96 [5: 160] @ heapprofile        heap_v2/524288
//!   3: 96 [5: 160] @ 0x4011d6 0x401230                t*: 3: 96 [5: 160]
//!                                                   @ 0x4011d6 0x401230
//! MAPPED_LIBRARIES:                                   t*: 3: 96 [5: 160]
//!                                                     t0: 3: 96 [5: 160]
//! ```

use std::io::{self, BufRead};

use super::stacks::Stacks;
use crate::format::error::invalid_data;
use crate::format::folded;
use crate::format::limits::Input;
use crate::format::lines::{damaged_line, for_each_line};
use crate::{FrameRule, Mapping, Profile};

const GPERFTOOLS: &str = "heap profile:";
const JEMALLOC: &str = "heap_v2/";

/// Some versions of tcmalloc put lines that start with this before a sample of the heap if sampling is off.
const NOT_SAMPLED: &str = "%warn";

/// How the file names of the allocators' shared libraries begin.
const ALLOCATOR_LIBRARIES: [&str; 2] = ["libjemalloc", "libtcmalloc"];

/// How the names of the allocators' functions begin, for a program that has one linked in. Those of
/// `malloc` and `operator new` are dropped from any heap profile.
#[rustfmt::skip]
const ALLOCATOR_FUNCTIONS: &[&str] = &[
    "je_", "_rjem_", "prof_backtrace", "prof_tctx_create", "prof_alloc_prep", "imalloc", "irealloc",
    "irallocx", "ixallocx", "do_rallocx", "do_realloc", "malloc_default", "mallocx", "rallocx",
    "xallocx", "newImpl", "fallback_impl", "fallbackNewImpl", "jemallocator::", "tikv_jemallocator::",
    "tcmalloc::", "TCMalloc", "MallocHook", "GetStackTrace", "DoSampledAllocation", "RecordGrowth",
    "tc_malloc", "tc_calloc", "tc_realloc", "tc_new", "tc_memalign", "tc_posix_memalign", "tc_valloc",
    "tc_pvalloc", "do_malloc", "do_calloc", "do_memalign", "do_allocate_full", "malloc_fast_path",
    "(anonymous namespace)::do_malloc", "(anonymous namespace)::do_calloc",
    "(anonymous namespace)::do_realloc", "(anonymous namespace)::do_memalign",
];

/// A kind, its two sample types, and where their values are among a line's counts.
type Columns = (&'static str, [&'static str; 2], usize);

const ALLOCATED: Columns = ("allocations", ["alloc_objects", "alloc_space"], 2);
const LIVE: Columns = ("live_heap", ["inuse_objects", "inuse_space"], 0);
/// The times that tcmalloc took memory from the system.
const GROWTH: Columns = ("growth", ["objects", "space"], 0);

/// What the first line says.
struct Header {
    is_jemalloc: bool,
    is_growth: bool,
    /// The mean number of bytes between two samples, or zero if every allocation is counted.
    interval: u64,
    /// The totals. jemalloc has them on a later line, and they are not needed there.
    totals: [u64; 4],
}

/// Whether `head` is the start of one of these files, and could not be that of folded stacks.
pub(in crate::format) fn is_start(head: &str) -> bool {
    let line = head.trim_start().lines().next().unwrap_or_default().trim_end();
    let is_gperftools = |rest| counts(rest).is_some_and(|(_, rest)| rest.contains('@'));
    (line.strip_prefix(GPERFTOOLS).is_some_and(is_gperftools) && !folded::is_line(line))
        || line.strip_prefix(JEMALLOC).is_some_and(|rest| rest.parse::<u64>().is_ok())
        || line == NOT_SAMPLED
}

impl Header {
    fn parse(number: u64, line: &str) -> io::Result<Self> {
        let damaged = || damaged_line(number, line, "the header of a heap profile");
        let interval = |text: &str| text.parse().map_err(|_| damaged());
        let mut header = Self { is_jemalloc: false, is_growth: false, interval: 0, totals: [0; 4] };
        if let Some(rest) = line.strip_prefix(JEMALLOC) {
            return Ok(Self { is_jemalloc: true, interval: interval(rest)?, ..header });
        }
        if line == NOT_SAMPLED {
            return Err(not_sampled());
        }
        let (totals, rest) = line.strip_prefix(GPERFTOOLS).and_then(counts).ok_or_else(damaged)?;
        header.totals = totals;
        let variant = rest.trim_start_matches([' ', '@']);
        match variant.split_once('/').unwrap_or((variant, "")) {
            ("heapprofile", _) => {}
            ("growth" | "growthz", _) => header.is_growth = true,
            ("heap_v2", "0") if totals == [0; 4] => return Err(not_sampled()),
            ("heap_v2" | "heapz_v2", rest) => header.interval = interval(rest)?,
            ("heap", _) => {
                let why = "it is the text form of Go's heap profile; fetch it without `debug=1`";
                return Err(invalid_data(why));
            }
            _ => return Err(damaged()),
        }
        Ok(header)
    }

    /// Estimates the true counts. An object of `size` bytes is sampled with the probability
    /// `1 - exp(-size / interval)`, and pprof and jeprof take a stack's mean size for each of its objects.
    fn unsample(&self, counts: [u64; 4]) -> [f64; 4] {
        let mut counts = counts.map(|count| count as f64);
        for pair in counts.chunks_mut(2).filter(|pair| self.interval > 0 && !pair.contains(&0.0)) {
            let probability = -(-pair[1] / pair[0] / self.interval as f64).exp_m1();
            pair.iter_mut().for_each(|count| *count /= probability);
        }
        counts
    }
}

fn not_sampled() -> io::Error {
    invalid_data(
        "it is a sample of tcmalloc's heap that was taken with sampling off; \
         run the program with TCMALLOC_SAMPLE_PARAMETER=524288",
    )
}

/// Parses `1: 2 [3: 4]`, and gives what follows too.
fn counts(mut text: &str) -> Option<([u64; 4], &str)> {
    let mut counts = [0; 4];
    for (count, end) in counts.iter_mut().zip([':', '[', ':', ']']) {
        let (number, rest) = text.split_once(end)?;
        (*count, text) = (number.trim().parse().ok()?, rest);
    }
    Some((counts, text))
}

/// Parses `@ 0x12 0x34` into `addresses`. All are return addresses, the first too.
fn parse_stack(text: &str, addresses: &mut Vec<u64>) -> Option<()> {
    addresses.clear();
    for word in text.trim_start().strip_prefix('@')?.split_ascii_whitespace() {
        let digits = word.strip_prefix("0x").unwrap_or(word);
        // `%p` prints a null pointer as `(nil)`.
        let address = if word == "(nil)" { 0 } else { u64::from_str_radix(digits, 16).ok()? };
        addresses.extend(address.checked_sub(1));
    }
    Some(())
}

/// The lines between the header and the mappings.
struct Body {
    header: Header,
    addresses: Vec<u64>,
    /// jemalloc has given a stack, and not yet the counts of all its threads together.
    awaits_counts: bool,
    /// Some stack has allocated more than is live. Otherwise the file may not know what was freed.
    has_freed: bool,
}

impl Body {
    /// `None` if the line is damaged, and `Some(None)` if it completes no sample.
    fn parse(&mut self, line: &str) -> Option<Option<[f64; 4]>> {
        let found = if !self.header.is_jemalloc {
            let (counts, rest) = counts(line)?;
            parse_stack(rest, &mut self.addresses)?;
            counts
        } else if line.starts_with('@') {
            let had_counts = !std::mem::replace(&mut self.awaits_counts, true);
            return parse_stack(line, &mut self.addresses).filter(|()| had_counts).map(|()| None);
        } else {
            // `f:` is an experimental line about one live object.
            let (thread, rest) = line.split_once(':').filter(|it| it.0.starts_with(['t', 'f']))?;
            if thread != "t*" || !std::mem::take(&mut self.awaits_counts) {
                return Some(None);
            }
            counts(rest)?.0
        };
        self.has_freed |= found[2] > found[0];
        Some(Some(self.header.unsample(found)))
    }

    fn columns(&self) -> &'static [Columns] {
        let Header { is_jemalloc, is_growth, interval, totals } = self.header;
        match () {
            () if is_growth => &[GROWTH],
            () if self.has_freed || totals[2] > totals[0] => &[ALLOCATED, LIVE],
            () if !is_jemalloc && interval == 0 => &[ALLOCATED, LIVE],
            () => &[LIVE],
        }
    }
}

/// Reads a profile with the sample types of Go's heap profile, or those of them that the file has.
pub(in crate::format) fn read(text: impl BufRead, input: &Input) -> io::Result<Profile> {
    let (mut stacks, mut body, mut is_in_mappings) = (Stacks::new(input), None::<Body>, false);
    let warning = for_each_line(text, |number, line| {
        match (line.trim(), &mut body) {
            ("", _) => {}
            (line, _) if is_in_mappings => stacks.add_mapping(line.as_bytes())?,
            (line, None) => {
                let (header, addresses) = (Header::parse(number, line)?, Vec::new());
                body = Some(Body { header, addresses, awaits_counts: false, has_freed: false });
            }
            ("MAPPED_LIBRARIES:" | "--- Memory map: ---", _) => is_in_mappings = true,
            (line, Some(body)) => {
                let damaged = || damaged_line(number, line, "a stack or its counts");
                if let Some(values) = body.parse(line).ok_or_else(damaged)? {
                    stacks.add(&body.addresses, values)?;
                }
            }
        }
        Ok(())
    })?;
    let body = body.ok_or(io::ErrorKind::UnexpectedEof)?;

    let (mut builder, mut kinds) = (Profile::builder(), Vec::new());
    for &(kind, [objects, space], at) in body.columns() {
        let id = builder.add_kind(kind, [(objects, "count"), (space, "bytes")]);
        kinds.push((id.map_err(invalid_data)?, at));
        builder.add_frame_rule(FrameRule::HookKind(kind.into()));
    }
    for &prefix in ALLOCATOR_FUNCTIONS {
        builder.add_frame_rule(FrameRule::OwnFunctions(prefix.into()));
    }
    builder.set_period("space", "bytes", body.header.interval.clamp(1, i64::MAX as u64) as i64);
    let is_allocator =
        |file: &Mapping| ALLOCATOR_LIBRARIES.iter().any(|it| file.file_name().starts_with(it));
    stacks.finish(&mut builder, is_allocator, |builder, stack, values| {
        kinds.iter().try_for_each(|&(kind, at)| {
            builder.add_sample(kind, &values[at..at + 2], stack, &[]).map_err(invalid_data)
        })
    })?;
    warning.map(|warning| builder.add_warning(warning));
    Ok(builder.build())
}
