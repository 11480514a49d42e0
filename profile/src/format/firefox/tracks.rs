//! Draws a profile's entries on the viewer's tracks, which it calls threads.

use std::io;
use std::time::UNIX_EPOCH;

use foldhash::{HashMap, HashSet};
use fxprof_processed_profile::{
    self as fx, CategoryColor, CategoryHandle, CpuDelta, FrameHandle, MarkerTiming, ProcessHandle,
    SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};

use super::FirefoxProfile;
use super::entries::{Entries, Entry, Task};
use super::frames::{Places, SizedFrame};
use super::spans::{Span, join_pieces};
use super::threads::{Lifetime, lifetimes};
use crate::format::limits::TIMELINE;
use crate::profile::scale::{count_digits, shift};
use crate::{Line, Profile};

const MILLISECOND: u64 = 1_000_000;
/// A weight has 32 bits, so a larger value is split into several samples, up to this many. That is
/// enough for 2 TiB.
const MAX_PARTS: usize = 1024;

// About how much memory each part of a timeline takes. The sum is checked against `TIMELINE`.
const ENTRY_BYTES: u64 = 128;
const SAMPLE_BYTES: u64 = 48;
const TRACK_BYTES: u64 = 4096;
const NODE_BYTES: u64 = 64;
/// Looking up a known node takes no memory. It is charged all the same, to bound the time.
const LOOKUP_BYTES: u64 = 8;

/// What a track shows the samples of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    /// An index into `TrackBuilder::lifetimes`.
    Lifetime(usize),
    Processor(u32),
}

/// Identifies a stack on a track: the track, the thread's name to put at the root if the track is a
/// processor's, an index into `Entries::stacks`, and whether the thread was blocked there.
type StackKey<'a> = (ThreadHandle, Option<&'a str>, u32, bool);

struct TrackBuilder<'a> {
    out: fx::Profile,
    profile: &'a Profile,
    entries: &'a Entries<'a>,
    lifetimes: Vec<Lifetime<'a>>,
    /// For each of the profile's locations, outermost first.
    frames: Vec<Vec<SizedFrame>>,
    places: Places,
    /// The category of a blocked thread's leaf, which the viewer takes for that of the sample.
    blocked: CategoryHandle,
    /// For each sample type, the value that makes a weight of one.
    weight_units: Vec<i128>,
    /// Each track has its own frames and call tree. These are the highest handles that each track
    /// has had, by which a new frame or node is recognized and counted in `bytes`.
    newest: HashMap<ThreadHandle, (Option<FrameHandle>, Option<StackHandle>)>,
    /// The label sets that the markers of each track have had.
    marked: HashSet<(ThreadHandle, u32)>,
    /// About how much memory the timeline takes so far.
    bytes: u64,
    processes: HashMap<Task<'a>, ProcessHandle>,
    /// By subject and sample type. The sample type is `None` in a profile that has only markers.
    tracks: HashMap<(Subject, Option<usize>), ThreadHandle>,
    stacks: HashMap<StackKey<'a>, Option<StackHandle>>,
    /// Weights are whole numbers, so the remainder of a value is carried to the stack's next
    /// sample.
    carried: HashMap<StackKey<'a>, i128>,
    /// Whether a track has been selected for the viewer to open at. The first main thread is.
    has_selection: bool,
}

pub(super) fn draw(options: &FirefoxProfile<'_>) -> io::Result<(fx::Profile, Places)> {
    let profile = options.profile;
    let values = profile.values.iter().filter(|&&value| value != 0).count();
    let bytes = ENTRY_BYTES * values.max(profile.raw_samples().len()) as u64;
    TIMELINE.check_for(bytes, profile)?;
    let entries = &Entries::new(profile);
    let (lifetimes, lifetime_of_entry) = lifetimes(&entries.all, options.reuse_threads);
    let start = profile.start_time().unwrap_or(UNIX_EPOCH).into();
    let name = options.name.unwrap_or(entries.program);
    let mut out = fx::Profile::new(name, start, SamplingInterval::from_nanos(MILLISECOND));
    out.set_symbolicated(true);
    let mut places = Places::default();
    let frames = places.frames_of(profile, &mut out);
    let blocked = out.add_category("Blocked", CategoryColor::LightBlue);
    let weight_units =
        (0..profile.sample_types().len()).map(|at| weight_unit(profile, at)).collect();
    let (newest, marked, processes, tracks, stacks, carried, has_selection) = Default::default();
    let mut builder = TrackBuilder {
        out,
        profile,
        entries,
        lifetimes,
        frames,
        places,
        blocked,
        weight_units,
        newest,
        marked,
        bytes,
        processes,
        tracks,
        stacks,
        carried,
        has_selection,
    };

    for (entry, &lifetime) in entries.all.iter().zip(&lifetime_of_entry) {
        builder.add_sample(entry, Subject::Lifetime(lifetime));
        if let Some(cpu) = entry.raw.and_then(|raw| raw.cpu()).filter(|_| options.per_cpu_threads) {
            builder.add_sample(entry, Subject::Processor(cpu));
        }
        TIMELINE.check_for(builder.bytes, profile)?;
    }
    let category = builder.out.add_category("Spans", CategoryColor::Purple);
    for (first, end) in join_pieces(&entries.all) {
        builder.add_marker(&entries.all[first], (lifetime_of_entry[first], end), category);
        TIMELINE.check_for(builder.bytes, profile)?;
    }
    Ok((builder.out, builder.places))
}

/// The value that makes a weight of one. Times are weighed in milliseconds. The total of a count
/// with a fraction may have 15 digits, and is scaled to 9 so that weights fit in 32 bits.
fn weight_unit(profile: &Profile, column: usize) -> i128 {
    match &profile.sample_types()[column] {
        of if of.unit() == "nanoseconds" => MILLISECOND.into(),
        of if of.exponent() != 0 => {
            let sum = profile.samples().map(|sample| i128::from(sample.values()[column]).abs());
            shift(1, count_digits(sum.sum()) - 9)
        }
        _ => 1,
    }
}

fn timestamp(nanoseconds: u64) -> Timestamp {
    Timestamp::from_nanos_since_reference(nanoseconds)
}

impl<'a> TrackBuilder<'a> {
    fn add_sample(&mut self, entry: &Entry<'a>, subject: Subject) {
        let Some((column, value)) = entry.weight else { return };
        let track = self.track(subject, Some(column));
        let root = matches!(subject, Subject::Processor(_)).then_some(entry.thread.name);
        let key = (track, root, entry.stack, entry.is_blocked);
        let stack = self.stack(key);

        // The viewer draws a track's activity from `busy`. A sample with a duration is a wait.
        let sample_type = &self.profile.sample_types()[column];
        let mut busy = match &self.profile.timeline(sample_type.kind()).running_time {
            _ if entry.end > entry.start => 0,
            Some(name) if name == sample_type.name() => value.max(0) as u64,
            _ => MILLISECOND,
        };
        let mut rest = i128::from(value);
        if let unit @ 2.. = self.weight_units[column] {
            let carried = self.carried.entry(key).or_default();
            *carried += rest;
            rest = (*carried + unit / 2).div_euclid(unit);
            *carried -= rest * unit;
        }
        for _ in 0..MAX_PARTS {
            let part = rest.clamp(i32::MIN.into(), i32::MAX.into());
            let busy = CpuDelta::from_nanos(std::mem::take(&mut busy));
            self.out.add_sample(track, timestamp(entry.start), stack, busy, part as i32);
            self.bytes += SAMPLE_BYTES;
            rest -= part;
            if rest == 0 {
                break;
            }
        }
    }

    /// All of a thread's markers go on its main track, where they can be seen side by side.
    fn add_marker(&mut self, first: &Entry<'a>, (lifetime, end): (usize, u64), of: CategoryHandle) {
        let Some(raw) = first.raw else { return };
        let track = self.track(Subject::Lifetime(lifetime), self.entries.columns.first().copied());
        let timing = match end > first.start {
            true => MarkerTiming::Interval(timestamp(first.start), timestamp(end)),
            false => MarkerTiming::Instant(timestamp(end)),
        };
        // Each track gets its own copy of the labels' text.
        let label_bytes = raw.labels().map(|label| label.key.len() + label.value_with_unit().len());
        if self.marked.insert((track, raw.label_set())) {
            self.bytes += label_bytes.sum::<usize>() as u64;
        }
        let span = Span::new(raw, of, &mut self.out);
        let (marker, stack) = (
            self.out.add_marker(track, timing, span),
            self.stack((track, None, first.stack, first.is_blocked)),
        );
        self.out.set_marker_stack(track, marker, stack);
    }

    fn stack(&mut self, key: StackKey<'a>) -> Option<StackHandle> {
        let (track, root, stack, is_blocked) = key;
        *self.stacks.entry(key).or_insert_with(|| {
            let root = root.map(|name| {
                self.places.frame(Line::new(name), CategoryHandle::OTHER, &mut self.out)
            });
            let locations = self.entries.stacks.get(stack).iter();
            let mut frames = locations.flat_map(|&id| &self.frames[id as usize]).cloned();
            let mut leaf = frames.next_back();
            if let Some((leaf, _)) = leaf.as_mut().filter(|_| is_blocked) {
                leaf.category_pair = self.blocked.into();
            }
            // Handles count up, so a handle above the newest has just been made.
            let (newest_frame, newest_node) = self.newest.entry(track).or_default();
            root.into_iter().chain(frames).chain(leaf).fold(None, |parent, (frame, name_bytes)| {
                let frame = self.out.intern_frame(track, frame);
                let node = Some(self.out.intern_stack(track, parent, frame));
                self.bytes += LOOKUP_BYTES;
                if Some(frame) > *newest_frame {
                    *newest_frame = Some(frame);
                    self.bytes += NODE_BYTES + name_bytes as u64;
                }
                if node > *newest_node {
                    *newest_node = node;
                    self.bytes += NODE_BYTES;
                }
                node
            })
        })
    }

    fn track(&mut self, subject: Subject, column: Option<usize>) -> ThreadHandle {
        if let Some(&known) = self.tracks.get(&(subject, column)) {
            return known;
        }
        let is_first = column == self.entries.columns.first().copied();
        let (process, id, mut name, start, is_main) = match subject {
            Subject::Lifetime(index) => {
                let lifetime @ Lifetime { process, thread, start, .. } = self.lifetimes[index];
                let name = if thread.name.is_empty() { process.name } else { thread.name };
                (process, thread.id, name.to_owned(), start, is_first && lifetime.is_main())
            }
            Subject::Processor(id) => {
                (Task { id: 0, name: "CPUs" }, id, format!("CPU {id}"), 0, false)
            }
        };
        let process_name_bytes = process.name.len();
        let add_process = || self.out.add_process(process.name, process.id, timestamp(0));
        let process = *self.processes.entry(process).or_insert_with(add_process);
        let track = self.out.add_thread(process, id, timestamp(start), is_main);
        if let Some(of) = column.map(|column| &self.profile.sample_types()[column]) {
            let weight = match of.unit() {
                "nanoseconds" => WeightType::TracingMs,
                "bytes" => WeightType::Bytes,
                _ => WeightType::Samples,
            };
            self.out.set_thread_samples_weight_type(track, weight);
            if !is_first {
                name = format!("{name} ({})", of.name());
            }
        }
        self.out.set_thread_name(track, &name);
        self.bytes += TRACK_BYTES + (name.len() + process_name_bytes) as u64;
        if is_main && !std::mem::replace(&mut self.has_selection, true) {
            self.out.add_initial_selected_thread(track);
        }
        self.tracks.insert((subject, column), track);
        track
    }
}
