//! Follows the recordings in a trace packet by packet, and passes their samples on to be summed.

use std::io::{self, BufRead, ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::{HashMap, HashSet};

use super::migrate::migrate;
use super::modules::Modules;
use super::options::Options;
use super::packets::{End, Packets, is_ours};
use super::sequence::Sequence;
use super::totals::Value;
use super::totals::{Event, Key, Task, Totals};
use crate::Profile;
use crate::format::error::{invalid_data, too_large};
use crate::format::human_value;
use crate::format::limits::{FRAMES, Input, MEMORY, NAMES};
use crate::format::perfetto::message::{
    self, Checkpoint, Extension, Kind, Packet, PerfSample, SampleType, Track,
};
use crate::format::perfetto::symbols::{Addresses, FUNCTIONS};
use crate::format::perfetto::{NO_THREAD, SIGNATURE, STATE_CLEARED, VERSION};
use crate::profile::{FrameRule, FrameRules, Mapping, path, to_hex};
use crate::symbols::own_frames;

/// Reads a trace into a profile. The size limit of `source` applies to what is kept of the trace,
/// and not to its length.
pub(in crate::format) fn read(
    input: impl BufRead,
    options: Options,
    source: &Input,
) -> io::Result<Profile> {
    let mut decoder = Decoder::new(options, source);
    decoder.read_all(input, |_| Ok(()))?;
    decoder.into_profile()
}

/// Copies a trace up to its last whole packet, and appends the names that `symbolize` finds for the
/// addresses that have none. Returns the warnings.
pub(in crate::format) fn copy(
    input: impl BufRead,
    source: &Input,
    output: &mut impl Write,
    symbolize: impl FnOnce(&mut Profile),
) -> io::Result<Vec<String>> {
    let mut decoder = Decoder::new(Options::DEFAULT, source);
    decoder.read_all(input, |packet| output.write_all(packet))?;
    let (addresses, mut warnings) = decoder.into_unnamed();
    let mut symbols = Vec::new();
    for warning in addresses.write_symbols(symbolize, &mut symbols) {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    output.write_all(&symbols)?;
    output.flush()?;
    Ok(warnings)
}

/// The state of the recording that is being read. Another producer's trace counts as one recording.
#[derive(Default)]
struct Recording {
    is_ours: bool,
    /// The ID of the first process that it names, which is the header's.
    pid: u32,
    /// For each kind in the header, its number in `Totals`.
    kinds: Vec<u32>,
    thread_labels: bool,
    /// What to add to a timestamp to count from the first recording's start.
    shift: Option<i128>,
    sequences: HashMap<u32, Sequence>,
    /// By process ID, an index into `Totals::names`. `thread_names` is the same by thread ID.
    process_names: HashMap<u32, u32>,
    thread_names: HashMap<u32, u32>,
    warnings: Vec<String>,
    unseen: message::Unseen,
    has_stopped: bool,
}

/// Takes in a trace's packets, and makes a profile of them.
struct Decoder {
    options: Options,
    source: Input,
    /// The bytes of function names that frames have used, counted at each use.
    name_bytes: u64,
    recording: Recording,
    modules: Modules,
    totals: Totals,
    /// When the first recording started, in nanoseconds since 1970.
    origin: Option<u64>,
    /// The earliest and the latest time seen, in nanoseconds since `origin`.
    extent: Option<(i64, i64)>,
    default_sample_type: String,
    frame_rules: FrameRules,
    warnings: Vec<String>,
    /// The numbers in `Totals` of the kinds that some recording could see.
    seen_kinds: HashSet<u32>,
    /// How many samples referred to a stack, labels or a kind that the trace never defined.
    undefined_samples: u64,
    has_samples: bool,
    has_compressed: bool,
    values: Vec<i64>,
}

impl Decoder {
    fn new(options: Options, source: &Input) -> Self {
        Self {
            options,
            source: source.clone(),
            name_bytes: 0,
            recording: Recording::default(),
            modules: Modules::default(),
            totals: Totals::new(options),
            origin: None,
            extent: None,
            default_sample_type: String::new(),
            frame_rules: FrameRules::default(),
            warnings: Vec::new(),
            seen_kinds: HashSet::default(),
            undefined_samples: 0,
            has_samples: false,
            has_compressed: false,
            values: Vec::new(),
        }
    }

    /// Reads every packet, and passes the bytes of each whole one to `copy`.
    fn read_all(
        &mut self,
        input: impl BufRead,
        mut copy: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut packets, mut packet) =
            (Packets::new(input, self.source.clone()), Packet::default());
        let end = loop {
            if let Some(end) = packets.next(&mut packet)? {
                break end;
            }
            if packets.bytes() == SIGNATURE {
                self.end_recording();
                self.recording.is_ours = true;
            }
            self.add(&mut packet, packets.bytes().len())?;
            self.check_size()?;
            copy(packets.bytes())?;
        };
        let is_own_trace =
            self.recording.is_ours || (packets.offset == 0 && is_ours(packets.bytes()));
        self.end_recording();
        let offset = packets.offset;
        match end {
            End::Whole => {}
            End::Truncated => self.warnings.push(format!(
                "the trace is cut short, and was read up to its last whole packet, at byte {offset}"
            )),
            End::Damaged(why) => self.warnings.push(format!(
                "the trace is damaged at byte {offset} ({why}), and was read only up to there"
            )),
        }
        FRAMES
            .check(self.totals.steps_to_fill(&self.modules.profile.stacks), self.source.size())?;
        self.report_unread(is_own_trace)
    }

    /// Warns of what could not be read, or fails if another producer's trace had nothing to read.
    fn report_unread(&mut self, is_ours: bool) -> io::Result<()> {
        const COMPRESSED: &str = "has compressed packets, which cannot be read; unpack them with \
                                  Perfetto's `traceconv decompress_packets`";
        if !is_ours && !self.has_samples {
            let why = match self.has_compressed {
                true => COMPRESSED,
                false => "has no stack samples (PerfSample packets); open it in Perfetto",
            };
            return Err(invalid_data(format!(
                "it is another producer's Perfetto trace, and {why}"
            )));
        }
        if self.has_compressed {
            self.warnings.push(format!("the trace {COMPRESSED}"));
        }
        if self.undefined_samples > 0 {
            self.warnings.push(format!(
                "{} samples are left out, because the trace does not define their stacks or labels",
                self.undefined_samples
            ));
        }
        if self.totals.has_summed && self.options.has_range() {
            let warning = "some values had lost their times, and count when they were written out";
            self.warnings.push(warning.into());
        }
        Ok(())
    }

    fn check_size(&self) -> io::Result<()> {
        let size = self.source.size();
        if self.totals.bytes <= size.size_limit {
            NAMES.check(self.name_bytes, size)?;
            return MEMORY.check(self.totals.bytes, size);
        }
        let limit = human_value(size.size_limit.try_into().unwrap_or(i64::MAX), "bytes");
        let message = format!(
            "what would be kept of it is over the size limit of {limit}; \
             choose a time range, or raise the limit"
        );
        Err(too_large(message))
    }

    fn end_recording(&mut self) {
        let Recording { is_ours, pid, has_stopped, mut warnings, kinds, unseen, .. } =
            std::mem::take(&mut self.recording);
        let unseen_kinds = HashSet::from_iter(unseen.kinds);
        let seen = (0..).zip(kinds).filter(|(index, _)| !unseen_kinds.contains(index));
        self.seen_kinds.extend(seen.map(|(_, kind)| kind));
        warnings.extend(unseen.warnings);
        self.totals.bytes += warnings.iter().map(|text| 24 + text.len() as u64).sum::<u64>();
        self.warnings.append(&mut warnings);
        if is_ours && !has_stopped {
            self.totals.bytes += 128;
            let whose = if pid == 0 { String::new() } else { format!(" of process {pid}") };
            self.warnings.push(format!(
                "the trace{whose} ends at its last flush: its recorder was killed, or had not stopped"
            ));
        }
    }

    fn add(&mut self, packet: &mut Packet, size: usize) -> io::Result<()> {
        let mut extension =
            packet.extension.take().filter(|_| self.recording.is_ours).unwrap_or_default();
        let timestamp = packet.timestamp.unwrap_or(0);
        self.has_compressed |= packet.deflated_packets.is_some() || packet.zstd_packets.is_some();
        let names_task = |track: &Track| track.process.is_some() || track.thread.is_some();
        if packet.interned.is_some()
            || packet.module_symbols.is_some()
            || packet.track.as_ref().is_some_and(names_task)
            || extension.new_labels.is_some()
            || extension.recording.is_some()
        {
            self.totals.bytes += size as u64;
        }
        if let Some(track) = &packet.track {
            self.name_tasks(track);
        }
        if let Some(recording) = extension.recording.take() {
            self.begin(recording, timestamp)?;
        }
        if let Some(symbols) = &packet.module_symbols {
            let detail = if self.recording.is_ours { extension.symbol_detail } else { FUNCTIONS };
            let lines: usize = symbols.addresses.iter().map(|address| address.lines.len()).sum();
            self.totals.bytes += 24 * lines as u64;
            self.modules.add_symbols(symbols, detail);
        }
        if let Some(Checkpoint { warnings, is_last }) = extension.checkpoint.take() {
            self.time(timestamp);
            self.recording.has_stopped |= is_last;
            if !warnings.is_empty() {
                self.recording.warnings = warnings;
            }
        }
        if let Some(unseen) = extension.unseen.take() {
            self.recording.unseen = unseen;
        }
        self.define(packet, &mut extension);
        if let Some(sample) = packet.sample.as_ref().filter(|sample| sample.callstack != 0) {
            let foreign_kind =
                (!self.recording.is_ours).then(|| self.foreign_kind()).transpose()?;
            let place = (packet.sequence, self.time(timestamp));
            match self.add_sample(sample, &extension, place, foreign_kind) {
                Some(()) => self.has_samples = true,
                None => self.undefined_samples += 1,
            }
        }
        Ok(())
    }

    fn begin(&mut self, mut header: message::Recording, start: u64) -> io::Result<()> {
        let message::Recording { version, oldest_reader, unix_time, .. } = header;
        if oldest_reader > VERSION {
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                format!(
                    "it is a trace of format version {version}, and this release reads version \
                 {VERSION}; upgrade stack-recorder or stackrec"
                ),
            ));
        } else if version > VERSION {
            self.warnings.push(format!(
                "the trace has format version {version}, and what is newer than version {VERSION} \
                 is left out; upgrade to read all of it"
            ));
        }
        migrate(&mut header);
        let kinds = header.kinds.into_iter().map(|kind| self.totals.add_kind(kind));
        self.recording.kinds = kinds.collect::<io::Result<_>>()?;
        self.recording.thread_labels = header.thread_labels;
        let frame_rules = header.frame_rules.iter().filter_map(|line| FrameRule::parse(line));
        self.frame_rules.add_all(&frame_rules.collect());
        if self.origin.is_none() {
            self.default_sample_type = header.default_sample_type;
        }
        // Recordings may be from different boots, so only their calendar times can be compared.
        let later_by = i128::from(unix_time) - i128::from(*self.origin.get_or_insert(unix_time));
        self.recording.shift = Some(later_by - i128::from(start));
        self.time(start);
        if let Some(message::Program { path, build_id, start, end, file_offset }) = header.program {
            let program =
                Mapping::new(path::to_text(&path), start..end, file_offset, to_hex(&build_id));
            self.modules.add_mapping(program, 0);
        }
        Ok(())
    }

    /// The kind for another producer's samples. Its counter values are cumulative, so each sample
    /// just counts as one.
    fn foreign_kind(&mut self) -> io::Result<u32> {
        if self.recording.kinds.is_empty() {
            let sample_types = vec![SampleType { name: "samples".into(), unit: "count".into() }];
            let kind = self.totals.add_kind(Kind {
                name: "samples".into(),
                sample_types,
                ..Kind::default()
            })?;
            self.recording.kinds.push(kind);
        }
        Ok(self.recording.kinds[0])
    }

    /// Converts a timestamp to nanoseconds since the first recording's start, and extends `extent`
    /// to it.
    fn time(&mut self, timestamp: u64) -> i64 {
        let shift = *self.recording.shift.get_or_insert(-i128::from(timestamp));
        // Half the range of an `i64`, so that the difference of any two times fits too.
        let time = crate::profile::saturate(i128::from(timestamp) + shift);
        let time = time.clamp(i64::MIN / 2, i64::MAX / 2);
        let (first, last) = self.extent.unwrap_or((time, time));
        self.extent = Some((first.min(time), last.max(time)));
        time
    }

    fn name_tasks(&mut self, track: &Track) {
        if let Some(process) = &track.process {
            let arguments = process.command_line.iter().skip(1);
            let mut name = String::from_utf8_lossy(&process.name).into_owned();
            for argument in arguments.take(self.options.process_labels.unwrap_or(0)) {
                name.extend([" ", &String::from_utf8_lossy(argument)]);
            }
            if self.recording.process_names.is_empty() {
                self.recording.pid = process.pid as u32;
            }
            self.recording
                .process_names
                .insert(process.pid as u32, self.totals.names.intern(&name));
        }
        if let Some(thread) = &track.thread {
            let name = self.totals.names.intern(&String::from_utf8_lossy(&thread.name));
            self.recording.thread_names.insert(thread.tid as u32, name);
        }
    }

    /// Clears the packet's sequence if the packet says so, and adds the packet's interned data to
    /// it.
    fn define(&mut self, packet: &mut Packet, extension: &mut Extension) {
        let Recording { sequences, kinds, .. } = &mut self.recording;
        if packet.sequence_flags & STATE_CLEARED != 0 || packet.state_cleared {
            let kind = extension.kind.and_then(|index| kinds.get(index as usize)).copied();
            let mut fresh = Sequence::default();
            fresh.kind = kind;
            if sequences.insert(packet.sequence, fresh).is_none() {
                self.totals.bytes += size_of::<Sequence>() as u64;
            }
        }
        let Some(sequence) = sequences.get_mut(&packet.sequence) else { return };
        if let Some(interned) = packet.interned.take() {
            self.totals.bytes += sequence.intern(interned, &mut self.modules) as u64;
        }
        if let Some(set) = extension.new_labels.take() {
            self.totals.bytes += (set.labels.len() * size_of::<(String, Value)>()) as u64;
            let labels = set.labels.into_iter().map(|label| {
                let text_value =
                    || Value::Text(String::from_utf8_lossy(&label.text.unwrap_or_default()).into());
                (
                    String::from_utf8_lossy(&label.key).into_owned(),
                    label.number.map_or_else(text_value, |number| {
                        Value::Number(number, String::from_utf8_lossy(&label.unit).into())
                    }),
                )
            });
            sequence.label_sets.insert(set.id, self.totals.label_sets.intern(labels.collect()));
        }
        if let Some(payload) = extension.new_payload.take().filter(|_| self.options.raw_samples) {
            // Our writer reuses payload IDs, so the map stays small. It is counted in `bytes` in
            // case a trace does not.
            self.totals.bytes += payload.text.len() as u64;
            let replaced = sequence.payloads.insert(payload.id, payload.text);
            self.totals.bytes -= replaced.map_or(0, |bytes| bytes.len() as u64);
        }
    }

    /// Returns `None` if the sample refers to something that the trace has not defined.
    fn add_sample(
        &mut self,
        sample: &PerfSample,
        extension: &Extension,
        (sequence, end): (u32, i64),
        foreign_kind: Option<u32>,
    ) -> Option<()> {
        let Self { recording, options, values, .. } = self;
        let sequence = recording.sequences.get_mut(&sequence)?;
        let kind = foreign_kind.or(sequence.kind)?;
        let stack = sequence.stack(sample.callstack, &mut self.modules, &mut |name_bytes| {
            self.name_bytes += name_bytes as u64;
            self.name_bytes <= NAMES.of(self.source.size())
        })?;
        let labels = match extension.labels {
            0 => 0,
            id => *sequence.label_sets.get(&id)?,
        };
        let task = |id: u32, names: &HashMap<u32, u32>| Task {
            id,
            name: names.get(&id).copied().unwrap_or(0),
        };
        let has_thread = extension.sample_flags & NO_THREAD == 0;
        let thread = has_thread.then(|| task(sample.tid, &recording.thread_names));
        if options.main_thread_only && thread.is_none_or(|thread| thread.id != sample.pid) {
            return Some(());
        }

        values.clear();
        match (foreign_kind, sample.timebase_count) {
            (Some(_), _) => values.push(1),
            (None, None) => values.extend(&extension.signed_values),
            (None, Some(first)) => {
                values.push(first as i64);
                values.extend(sample.follower_counts.iter().map(|&count| count as i64));
            }
        }
        values.resize(self.totals.width(kind), 0);
        let process = task(sample.pid, &recording.process_names);
        self.totals.has_several_processes |= recording.is_ours && sample.pid != recording.pid;
        let labelled = thread.filter(|_| recording.thread_labels || options.thread_labels);
        let event = Event {
            end,
            duration: extension.duration.min(i64::MAX as u64 / 2),
            flags: extension.sample_flags,
            thread: thread.unwrap_or_default(),
            cpu: sample.cpu,
            payload: sequence.payloads.get(&extension.payload).map_or(&[], |bytes| bytes),
        };
        self.totals.add(Key { kind, stack, labels, process, thread: labelled }, values, &event);
        Some(())
    }

    /// The addresses that have no names, and the warnings.
    fn into_unnamed(self) -> (Addresses, Vec<String>) {
        let by_mapping = self.modules.unnamed(self.totals.stacks(), self.totals.static_locks());
        let stand_ins = self.modules.stand_ins(&by_mapping);
        (Addresses { by_mapping, stand_ins, frame_rules: self.frame_rules }, self.warnings)
    }

    fn into_profile(mut self) -> io::Result<Profile> {
        let (first, last) = self.extent.unwrap_or_default();
        if self.options.from > Duration::from_nanos(last.max(0) as u64) {
            let length = human_value(last, "nanoseconds");
            self.warnings.push(format!("the trace ends after {length}, before the time range"));
        }
        let (start, end) = self.totals.clamp(first, last);
        self.modules.apply_symbols();
        self.modules.profile.header.frame_rules = self.frame_rules;
        let unseen = self.totals.kind_names_except(&self.seen_kinds);
        let mut builder = self
            .totals
            .fill(std::mem::take(&mut self.modules.profile), (start, end))
            .map_err(invalid_data)?;
        if let Some(origin) = self.origin {
            let since_1970 = Duration::from_nanos(origin.saturating_add_signed(start));
            builder.set_start_time(UNIX_EPOCH + since_1970);
        }
        builder.set_duration(Duration::from_nanos(end.abs_diff(start)));
        builder.set_default_sample_type(&self.default_sample_type).add_comment("read from a trace");
        let mut profile = builder.build();
        self.modules.name_static_locks(&mut profile);
        profile.withhold_kinds(&unseen);
        let mut seen = HashSet::default();
        self.warnings.append(&mut profile.header.warnings);
        self.warnings.retain(|warning| seen.insert(warning.clone()));
        profile.header.warnings = self.warnings;
        if self.origin.is_some() {
            profile.finish_frames();
            own_frames::leave_to_viewers(&mut profile);
        }
        Ok(profile)
    }
}
