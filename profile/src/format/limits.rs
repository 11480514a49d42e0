//! Limits on how far an input may expand.
//!
//! Gzip multiplies a file's bytes by up to a thousand, and one byte of the content can name a location
//! with thousands of inlined calls, each with a long name. So every cost that an input can cause has
//! a limit, which grows with the size of the input as it was stored. Real profiles stay far below.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use super::error::{invalid_data, too_large};
use super::human_value;
use crate::profile::table::Rows;
use crate::profile::{InputSize, Profile};

pub(super) const DEFAULT_SIZE_LIMIT: u64 = 1 << 30;

pub(super) struct Limit {
    what: &'static str,
    unit: &'static str,
    /// The amount that any input may use.
    base: u64,
    /// The amount that each byte of the input, as stored, adds to `base`.
    per_byte: u64,
}

/// The memory of the tables that a reader fills.
pub(super) const MEMORY: Limit = Limit::bytes("of memory", 32 << 20, 256);
/// The size of one message. A message that is full of empty messages takes 40 times its size once
/// decoded.
pub(super) const MESSAGE: Limit = Limit::bytes("in one message", 1 << 20, 64);
/// The frames in the call tree. A flame graph's page has them all, and a browser needs about 30 bytes
/// for each.
const CALL_TREE: Limit = Limit::count("frames in its call tree", 1 << 20, 16);
/// The frames in all samples. Making a table walks each sample's stack, at some nanoseconds a
/// frame.
pub(super) const FRAMES: Limit = Limit::count("frames in all samples", 1 << 26, 2048);
/// The bytes of names and labels, counted at each use. A string is hashed, and may be copied, for
/// each line and label that refers to it.
pub(super) const NAMES: Limit = Limit::bytes("of names and labels", 16 << 20, 1024);
pub(super) const FOLDED_TEXT: Limit = Limit::bytes("as folded stacks", 128 << 20, 8192);
#[cfg(feature = "firefox")]
pub(super) const TIMELINE: Limit = Limit::bytes("as a timeline", 128 << 20, 4096);

/// The call tree and the names are processed once for each sample type. Their limits allow for this
/// many sample types, and shrink in proportion for more.
const USUAL_SAMPLE_TYPES: u64 = 16;

/// The files that have code, in a profile of perf or gperftools. Adding one compares it with all before.
const MAX_MAPPINGS: usize = 1 << 15;

pub(super) fn check_mappings(count: usize) -> io::Result<()> {
    if count <= MAX_MAPPINGS {
        return Ok(());
    }
    Err(invalid_data(format!("it has code in over {MAX_MAPPINGS} files; record a shorter time")))
}

impl Limit {
    const fn bytes(what: &'static str, base: u64, per_byte: u64) -> Self {
        Self { what, unit: "bytes", base, per_byte }
    }

    const fn count(what: &'static str, base: u64, per_byte: u64) -> Self {
        Self { what, unit: "count", base, per_byte }
    }

    /// The limit for this input. A size limit above the default raises it in proportion.
    pub fn of(&self, input: InputSize) -> u64 {
        let usual = u128::from(self.base.saturating_add(self.per_byte.saturating_mul(input.bytes)));
        let raised = usual * u128::from(input.size_limit.max(DEFAULT_SIZE_LIMIT));
        (raised / u128::from(DEFAULT_SIZE_LIMIT)).try_into().unwrap_or(u64::MAX)
    }

    #[inline]
    pub fn check(&self, amount: u64, input: InputSize) -> io::Result<()> {
        if amount <= self.base || amount <= self.of(input) {
            return Ok(());
        }
        Err(self.error(self.of(input), input))
    }

    /// The check for writers. A profile that was not read from an input has no limits.
    pub fn check_for(&self, amount: u64, profile: &Profile) -> io::Result<()> {
        profile.header.input.map_or(Ok(()), |input| self.check(amount, input))
    }

    #[cold]
    fn error(&self, limit: u64, input: InputSize) -> io::Error {
        let human = |amount: u64, unit| human_value(amount.try_into().unwrap_or(i64::MAX), unit);
        let message = format!(
            "it expands to over {} {}, the limit for an input of {}; \
             if you trust it, raise the size limit",
            human(limit, self.unit),
            self.what,
            human(input.bytes, "bytes"),
        );
        too_large(message)
    }
}

/// The size of an input that is being read. A stream's size is the number of bytes read so far.
#[derive(Clone)]
pub(super) struct Input {
    bytes: Rc<Cell<u64>>,
    size_limit: u64,
}

impl Input {
    pub fn of_size(bytes: u64, size_limit: u64) -> Self {
        Self { bytes: Rc::new(Cell::new(bytes)), size_limit }
    }

    /// Returns the `Input`, and a reader of the stream that keeps its size up to date.
    pub fn of_stream(stream: impl Read, size_limit: u64) -> (Self, impl Read) {
        let input = Self::of_size(0, size_limit);
        (input.clone(), Counted { stream, bytes: input.bytes })
    }

    pub fn size(&self) -> InputSize {
        InputSize { bytes: self.bytes.get(), size_limit: self.size_limit }
    }
}

struct Counted<R> {
    stream: R,
    bytes: Rc<Cell<u64>>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).inspect(|&count| self.bytes.set(self.bytes.get() + count as u64))
    }
}

/// Refuses a profile that would cost too much to show or transform, though it was cheap to read.
pub(super) fn check_profile(mut profile: Profile, input: InputSize) -> io::Result<Profile> {
    let types = profile.sample_types().len() as u64;
    let shared =
        |limit: &Limit| limit.of(input) / types.max(USUAL_SAMPLE_TYPES) * USUAL_SAMPLE_TYPES;
    if name_bytes(&profile) > shared(&NAMES) {
        return Err(NAMES.error(shared(&NAMES), input));
    }

    let at_location = Vec::from_iter(profile.locations().map(|at| at.frames().len() as u64));
    let depth = |id| profile.stacks.get(id).iter().map(|&at| at_location[at as usize]).sum();
    let depths: Vec<u64> = (0..profile.stacks.len()).map(depth).collect();
    let in_sums = profile.samples().zip(profile.samples.all()).map(|(sample, row)| {
        let tables = sample.values().iter().filter(|&&value| value != 0).count().max(1);
        depths[row.stack as usize].saturating_mul(tables as u64)
    });
    let in_raw = profile.raw_samples().map(|raw| depths[raw.stack() as usize] + types);
    FRAMES.check(in_sums.chain(in_raw).fold(0, u64::saturating_add), input)?;

    // The total depth of the stacks is an upper bound on the tree, so the tree is built only if
    // that bound is over the limit.
    let limit = shared(&CALL_TREE);
    if depths.iter().sum::<u64>() > limit && call_tree_exceeds(&profile, &at_location, limit) {
        return Err(CALL_TREE.error(limit, input));
    }
    profile.header.input = Some(input);
    Ok(profile)
}

/// The bytes of text in every location and label set, counting a shared string at each use.
fn name_bytes(profile: &Profile) -> u64 {
    let length = |id: u32| profile.strings.get(id).len() as u64;
    let of_lines = Vec::from_iter((0..profile.lines.len()).map(|id| {
        let functions =
            profile.lines.get(id).iter().map(|line| profile.functions.get(line.function));
        functions
            .map(|of| 8 + length(of.name) + length(of.system_name) + length(of.file))
            .sum::<u64>()
    }));
    let locations = profile.locations().zip(profile.locations.all()).map(|(location, row)| {
        let path = location.mapping().map_or(0, |mapping| mapping.path.len());
        of_lines[row.lines as usize] + path as u64 * location.frames().len() as u64
    });
    let labels = (0..profile.label_sets.len()).flat_map(|id| profile.label_sets.get(id));
    let labels = labels.map(|label| length(label.key) + length(label.text));
    locations.chain(labels).fold(0, u64::saturating_add)
}

fn call_tree_exceeds(profile: &Profile, frames_at_location: &[u64], limit: u64) -> bool {
    // Each node's parent and location. Node 0 is the root, and `nodes[n]` is node `n + 1`.
    let (mut nodes, mut frames) = (Rows::<(u32, u32)>::default(), 0);
    for stack in 0..profile.stacks.len() {
        let mut node = 0;
        for &location in profile.stacks.get(stack).iter().rev() {
            let known = nodes.len();
            // The nodes of a new stack are stored consecutively. Trying the next node first
            // therefore lets a deep stack be walked again without hashing.
            node = 1 + match nodes.all().get(node as usize) {
                Some(&next) if next == (node, location) => node,
                _ => nodes.intern((node, location)),
            };
            frames += if node > known { frames_at_location[location as usize] } else { 0 };
            if frames > limit {
                return true;
            }
        }
    }
    false
}
