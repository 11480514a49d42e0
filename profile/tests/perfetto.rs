//! Writes traces from plain data and reads them back, with no recorder.

use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::time::{Duration, UNIX_EPOCH};

use stack_recorder_profile::format::Reader;
use stack_recorder_profile::format::perfetto::{
    Frames, Header, Kind, Origin, Process, Resolver, Sample, Thread, Writer,
};
use stack_recorder_profile::{
    Error, Label, Line, Mapping, Profile, SymbolDetail, SymbolSource, Symbols, Timeline,
};

const START: u64 = 1_000_000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const SHOP: Thread<'_> = Thread { process_id: 10, id: 11, name: "a name of over 15 bytes" };
const DATABASE: Thread<'_> = Thread { process_id: 20, id: 20, name: "db" };

/// A word of a stack is an address, or zero for the frame `SELECT`. A word of labels is a shard.
#[derive(Default)]
struct Words {
    stacks_resolved: usize,
}

impl Resolver for Words {
    fn frames(&mut self, stack: &[u64], add: &mut dyn FnMut(Frames<'_>)) {
        self.stacks_resolved += 1;
        let (program, kernel) = (program(), kernel());
        for addresses in stack.chunk_by(|a, b| a >> 12 == b >> 12 && *a != 0) {
            add(match addresses[0] {
                0 => Frames::Name("SELECT"),
                0x5000..0x6000 => Frames::Addresses { addresses, mapping: Some(&program) },
                KERNEL.. => Frames::Addresses { addresses, mapping: Some(&kernel) },
                _ => Frames::Addresses { addresses, mapping: None },
            });
        }
    }

    fn labels(&mut self, labels: &[u64], add: &mut dyn FnMut(Label<'_>)) {
        add(Label::number("bytes", 4096, ""));
        add(Label::text("marker", "tick"));
        add(Label::number("shard", labels[0] as i64, ""));
        add(Label::text("state", "idle"));
    }
}

fn program() -> Mapping {
    Mapping::new("/bin/caf\u{FFFD}E9", 0x5000..0x6000, 0x1000, "00ab")
}

fn kernel() -> Mapping {
    Mapping::new("[kernel.kallsyms]", KERNEL..KERNEL + 0x1000, 0, "")
}

fn kind(name: &str, sample_types: &[(&str, &str)], timeline: Timeline) -> Kind {
    let sample_types = sample_types.iter().map(|&(name, unit)| (name.into(), unit.into()));
    Kind { name: name.into(), sample_types: sample_types.collect(), timeline }
}

fn writer(kinds: Vec<Kind>, table_limit: usize) -> Writer {
    let header = Header {
        frame_rules: Vec::new(),
        start: START,
        start_date: UNIX_EPOCH + Duration::from_secs(1_700_000_000),
        process: Process { id: 10, command_line: vec![b"/bin/shop".into()] },
        program: Some(program()),
        default_sample_type: kinds[0].sample_types[0].0.clone(),
        kinds,
        thread_labels: false,
    };
    Writer::new(header, table_limit)
}

fn event<'a>(kind: usize, values: &'a [i64], start: u64, duration: u64) -> Sample<'a> {
    Sample {
        kind,
        thread: Some(SHOP),
        stack: &[0x5010, 0x5020],
        labels: &[7],
        values,
        end: START + start + duration,
        origin: Origin::Event { duration, is_open: false, cpu: Some(3), payload: &[] },
    }
}

fn finish(mut writer: Writer) -> Vec<u8> {
    writer.flush_tracks(START + 1000, true);
    writer.checkpoint(START + 1000, Vec::new(), true);
    writer.output().to_vec()
}

fn read(trace: &[u8]) -> Profile {
    Reader::new().raw_samples(true).read_from("the trace", trace).unwrap()
}

#[test]
fn what_is_written_is_read_back() {
    let timeline = Timeline::default();
    let io = kind("io", &[("calls", "count"), ("moved", "bytes")], timeline.clone());
    let mut writer = writer(vec![io, kind("open", &[("open", "files")], timeline)], 1 << 20);
    let mut words = Words::default();
    writer.add_process(&Process { id: 20, command_line: vec![b"/usr/bin/database".into()] });
    let origin = Origin::Event { duration: 30, is_open: false, cpu: Some(1), payload: b"order 7" };
    for sample in [
        event(0, &[1, 100], 10, 0),
        Sample { origin, ..event(0, &[1, -5], 20, 30) },
        Sample {
            thread: Some(DATABASE),
            stack: &[KERNEL + 8, 0, 0x9999],
            labels: &[],
            ..event(0, &[1, 1000], 60, 0)
        },
        Sample { thread: None, stack: &[], origin: Origin::Sum, ..event(0, &[4, 0], 70, 0) },
        Sample { origin: Origin::LevelChange, ..event(1, &[2], 80, 0) },
    ] {
        writer.add_sample(&sample, &mut words);
    }
    writer.checkpoint(START + 90, vec!["a source failed".into()], false);
    // Three stacks of the first kind, and one of the second.
    assert_eq!(words.stacks_resolved, 4);

    let profile = read(&finish(writer));
    assert_eq!(
        (profile.totals(), profile.default_sample_type_index()),
        (vec![7, 1095, 2], Some(0))
    );
    assert_eq!(profile.warnings(), ["a source failed"]);
    assert_eq!(profile.mappings(), [program(), kernel()]);
    assert_eq!(profile.start_time(), Some(UNIX_EPOCH + Duration::from_secs(1_700_000_000)));
    assert_eq!(profile.duration(), Duration::from_nanos(1000));

    let raw = Vec::from_iter(profile.raw_samples());
    let [first, span, other, sum, level] = raw[..] else { panic!("{raw:?}") };
    let addresses = |at: usize| Vec::from_iter(raw[at].locations().map(|at| at.address()));
    assert_eq!((addresses(0), addresses(3)), (vec![0x5010, 0x5020], vec![]));
    assert_eq!(addresses(2), [KERNEL + 8, 0, 0x9999]);
    assert_eq!(other.frames().nth(1).unwrap().name(), "SELECT");
    assert_eq!((first.thread_name(), first.cpu()), (SHOP.name, Some(3)));
    assert!(first.labels().any(|label| label == Label::number("shard", 7, "")));
    assert_eq!((span.time().as_nanos(), span.duration().as_nanos()), (20, 30));
    assert_eq!((span.values(), span.payload()), (&[1, -5][..], &b"order 7"[..]));
    assert_eq!(first.label("process_name"), Some("shop".into()));
    assert_eq!(other.label("process_name"), Some("database".into()));
    assert_eq!((other.label("process_id"), other.thread_name()), (Some(20.into()), "db"));
    assert_eq!((sum.thread_name(), sum.values(), level.kind()), ("", &[4, 0][..], "open"));
}

#[test]
fn tables_that_reach_their_limit_are_defined_again() {
    let mut writer = writer(vec![kind("io", &[("calls", "count")], Timeline::default())], 2000);
    let mut words = Words::default();
    for time in 0..200 {
        let stack = [0x5000 + time % 100];
        writer.add_sample(&Sample { stack: &stack, ..event(0, &[1], time, 0) }, &mut words);
    }
    assert_eq!(words.stacks_resolved, 200);
    let profile = read(&finish(writer));
    assert_eq!(Vec::from_iter(profile.samples().map(|sample| sample.values()[0])), [2; 100]);
}

#[test]
fn the_addresses_are_symbolized_program_first() {
    let mut writer = writer(vec![kind("io", &[("calls", "count")], Timeline::default())], 1 << 20);
    let sample = Sample { stack: &[KERNEL + 8, 0x5020], ..event(0, &[1], 0, 0) };
    writer.add_sample(&sample, &mut Words::default());
    let mut asked = Vec::new();
    let symbolize = |profile: &mut Profile| {
        assert_eq!(profile.mappings(), [program(), kernel()]);
        asked.extend(profile.locations().map(|location| location.address()));
    };
    writer.take_addresses().write_symbols(symbolize, writer.output_mut());
    asked.sort();
    assert_eq!(asked, [0x5020, KERNEL + 8]);
}

/// A trace with a kind for each property of a timeline, under these names.
fn trace_of(names: [&str; 4], timelines: [Timeline; 4]) -> Vec<u8> {
    let mut kinds = Vec::new();
    for (name, timeline) in names.into_iter().zip(timelines) {
        let first = format!("{name}_first");
        kinds.push(kind(name, &[(&first, "count"), (name, "nanoseconds")], timeline));
    }
    let (mut writer, mut words) = (writer(kinds, 1 << 20), Words::default());
    let payload = &4000_i64.to_le_bytes();
    let origin = Origin::Event { duration: 0, is_open: false, cpu: None, payload };
    for sample in [
        // Two adjoining spans, and a sample that ran for 5 ms.
        event(0, &[1, 10], 0, 10),
        event(0, &[1, 10], 10, 10),
        event(0, &[1, 5_000_000], 30, 0),
        // An instant.
        event(1, &[1, 0], 40, 0),
        // A span, and its withdrawal.
        event(2, &[0, 10], 50, 10),
        event(2, &[0, -10], 50, 10),
        // The exact value of the label `bytes`.
        Sample { origin, ..event(3, &[1, 1], 70, 0) },
    ] {
        writer.add_sample(&sample, &mut words);
    }
    finish(writer)
}

const OWN_NAMES: [&str; 4] = ["sleep", "phases", "select", "buffers"];
const BUILT_IN_NAMES: [&str; 4] = ["wall", "markers", "await", "allocations"];

fn declared(first_name: &str) -> [Timeline; 4] {
    [
        Timeline::default().join_spans().state_label("state").running_time(first_name),
        Timeline::default().markers().title_label("marker"),
        Timeline::default().provisional_spans(),
        Timeline::default().payload_label("bytes"),
    ]
}

/// How many slices and instants in Perfetto have this title, which is field 23 of a `TrackEvent`.
fn slices_titled(trace: &[u8], title: &str) -> usize {
    let field = [&[0xba, 0x01, title.len() as u8], title.as_bytes()].concat();
    trace.windows(field.len()).filter(|window| *window == field).count()
}

/// How many raw samples the third kind has, and the label `bytes` of the fourth kind's.
fn raw_samples_of(profile: &Profile, names: [&str; 4]) -> (usize, String) {
    let of_kind = |at: usize| profile.raw_samples().filter(move |raw| raw.kind() == names[at]);
    (of_kind(2).count(), of_kind(3).next().unwrap().label("bytes").unwrap().to_string())
}

/// The same trace as version 1 wrote it, as far as a reader can tell.
fn as_version_1(mut trace: Vec<u8>) -> Vec<u8> {
    // Field 1 of the header is `version`, and field 2 is `oldest_reader`.
    let at = trace.windows(5).position(|window| window == [0x08, 2, 0x10, 1, 0x18]).unwrap();
    trace[at + 1] = 1;
    trace
}

#[test]
fn a_kind_of_any_name_appears_as_it_declares() {
    let trace = trace_of(OWN_NAMES, declared("sleep"));
    assert_eq!(
        ["sleep: idle", "tick", "select"].map(|title| slices_titled(&trace, title)),
        [1, 1, 0]
    );
    assert_eq!(raw_samples_of(&read(&trace), OWN_NAMES), (0, "4000".into()));
}

#[test]
fn the_name_of_a_built_in_kind_means_nothing_after_version_1() {
    let trace = trace_of(BUILT_IN_NAMES, Default::default());
    let titles = ["wall", "tick", "markers", "await"];
    assert_eq!(titles.map(|title| slices_titled(&trace, title)), [2, 0, 0, 2]);
    assert_eq!(raw_samples_of(&read(&trace), BUILT_IN_NAMES), (2, "4096".into()));
    assert_eq!(raw_samples_of(&read(&as_version_1(trace)), BUILT_IN_NAMES), (0, "4000".into()));
}

#[cfg(feature = "firefox")]
mod in_firefox {
    use serde_json::{Value, json};
    use stack_recorder_profile::format::FirefoxProfile;

    use super::*;

    fn tracks(profile: &Profile) -> Vec<Value> {
        let mut gzipped = Vec::new();
        FirefoxProfile::new(profile).write_to(&mut gzipped).unwrap();
        let json: Value =
            serde_json::from_reader(flate2::read::GzDecoder::new(&gzipped[..])).unwrap();
        json["threads"].as_array().unwrap().clone()
    }

    /// The titles of all markers, the sample types that have tracks, and the microseconds for which
    /// the first kind's last sample ran.
    fn summary(profile: &Profile, first_kind: &str) -> Value {
        let tracks = tracks(&profile.keep_sample_types(&second_types(profile)).unwrap());
        let mut titles = Vec::new();
        for track in &tracks {
            let names = track["markers"]["name"].as_array().unwrap().iter();
            titles.extend(names.map(|name| &track["stringArray"][name.as_u64().unwrap() as usize]));
        }
        let suffix = format!("({first_kind})");
        let first = tracks.iter().find(|track| track["name"].as_str().unwrap().ends_with(&suffix));
        let ran = &first.unwrap()["samples"]["threadCPUDelta"][2];
        json!({ "titles": titles, "tracks": tracks.len(), "ran": ran })
    }

    fn second_types(profile: &Profile) -> Vec<&str> {
        profile.sample_types().iter().skip(1).step_by(2).map(|of| of.name()).collect()
    }

    #[test]
    fn a_kind_appears_as_it_declares_whatever_its_name() {
        let own = read(&trace_of(OWN_NAMES, declared("sleep")));
        let expected = json!({ "titles": ["sleep: idle", "tick"], "tracks": 2, "ran": 5000 });
        assert_eq!(summary(&own, "sleep"), expected);
        let mut merged = Profile::default();
        merged.merge(&own).unwrap();
        assert_eq!(summary(&merged, "sleep"), expected);

        let plain = read(&trace_of(BUILT_IN_NAMES, Default::default()));
        let expected = json!({ "titles": ["wall", "await", "await"], "tracks": 4, "ran": 1000 });
        assert_eq!(summary(&plain, "wall"), expected);
    }

    #[test]
    fn version_1_looks_as_the_declared_kinds_do() {
        let old = as_version_1(trace_of(BUILT_IN_NAMES, Default::default()));
        let new = trace_of(BUILT_IN_NAMES, declared("wall"));
        assert_eq!(tracks(&read(&old)), tracks(&read(&new)));
    }
}

/// Round `number` of a recording: the same 300 sums each time, with other values and warnings.
fn add_round(writer: &mut Writer, number: i64) {
    let mut words = Words::default();
    for at in 0..300 {
        let name = if at % 2 == 0 { "before" } else { "renamed" };
        let (stack, labels) = ([0x5010 + at / 12, 0x5800], [at / 4 % 3]);
        let thread = Some(Thread { id: 11 + at as u32 / 2 % 2, name, ..SHOP });
        let values = [1, (number - 7) << (at % 40)];
        let sample = Sample { thread, stack: &stack, labels: &labels, ..event(0, &values, 5, 10) };
        writer.add_sample(&sample, &mut words);
        let (origin, values) = (Origin::LevelChange, &[if number % 2 == 0 { 9 } else { -8 }]);
        writer.add_sample(&Sample { kind: 1, origin, values, ..sample }, &mut words);
    }
    let warnings = Vec::from_iter((number % 2 == 1).then(|| format!("{} were lost", 100 + number)));
    writer.checkpoint(START + 100 + number as u64, warnings, false);
}

fn writer_of_rounds(table_limit: usize) -> Writer {
    let io = kind("io", &[("calls", "count"), ("moved", "bytes")], Timeline::default());
    writer(vec![io, kind("open", &[("open", "files")], Timeline::default())], table_limit)
}

/// Each sample's addresses and labels, with its values.
fn sums_in(trace: &[u8]) -> (Vec<(String, Vec<i64>)>, Profile) {
    let profile = Reader::new().thread_labels(true).read_from("the trace", trace).unwrap();
    let mut sums = Vec::from_iter(profile.samples().map(|sample| {
        let addresses = Vec::from_iter(sample.locations().map(|at| at.address()));
        (format!("{addresses:?} {:?}", Vec::from_iter(sample.labels())), sample.values().to_vec())
    }));
    sums.sort();
    (sums, profile)
}

#[test]
fn sums_in_place_read_as_the_timeline_does_and_do_not_grow() {
    // With small limits the writer forgets what it has written, and only the values must hold.
    for (table_limit, index_limit) in [(1 << 20, 1 << 20), (1000, 1 << 20), (1000, 5000)] {
        let (mut timeline, mut summing) =
            (writer_of_rounds(1 << 20), writer_of_rounds(table_limit));
        summing.sum_in_place(index_limit);
        let (mut file, mut sizes) = (Cursor::new(Vec::new()), Vec::new());
        for number in 0..30 {
            add_round(&mut timeline, number);
            add_round(&mut summing, number);
            // Some sums are added to before they have left the writer.
            if number % 3 == 2 {
                let mut packets = Vec::new();
                let edits = summing.take_output(&mut packets);
                file.write_all(&packets).unwrap();
                edits.apply(&mut file).unwrap();
                sizes.push(file.get_ref().len());
            }
        }
        let ((ours, summed), (theirs, whole)) =
            (sums_in(file.get_ref()), sums_in(timeline.output()));
        assert_eq!(ours, theirs);
        assert_eq!((summed.warnings(), summed.duration()), (whole.warnings(), whole.duration()));
        assert!(index_limit < 1 << 20 || sizes[1] == sizes[9], "{sizes:?}");
    }
}

/// A file whose writer is killed when a write reaches the offset `end`.
struct Killed {
    file: Cursor<Vec<u8>>,
    end: u64,
}

impl Write for Killed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.end.saturating_sub(self.file.position()) as usize;
        self.file.write(&bytes[..room.min(bytes.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Killed {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.read(bytes)
    }
}

impl Seek for Killed {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

#[test]
fn a_kill_between_two_pages_leaves_each_sum_either_old_or_new() {
    // Every byte of the value changes, so half of a write would show.
    let (old, new) = (0x0123_4567_89ab_cdef, -0x0fed_cba9_8765_4321);
    for end in (4096..40_000).step_by(4096) {
        let mut writer = writer_of_rounds(1 << 20);
        writer.sum_in_place(1 << 20);
        let mut file = Vec::new();
        let mut edits = [old, new - old].map(|value| {
            for id in 0..1000 {
                let (values, thread) = ([value; 2], Some(Thread { id, ..SHOP }));
                writer.add_sample(
                    &Sample { thread, ..event(0, &values, 0, 0) },
                    &mut Words::default(),
                );
            }
            let mut packets = Vec::new();
            let edits = writer.take_output(&mut packets);
            file.append(&mut packets);
            edits
        });
        let mut killed = Killed { file: Cursor::new(file), end };
        assert!(std::mem::take(&mut edits[1]).apply(&mut killed).is_err());
        for (_, values) in sums_in(killed.file.get_ref()).0 {
            assert!(values[..2].iter().all(|value| [old, new].contains(value)), "{values:x?}");
        }
    }
}

#[test]
fn sums_are_not_called_whole_before_their_last_additions_are_in_the_file() {
    let (mut writer, mut file) = (writer_of_rounds(1 << 20), Cursor::new(Vec::new()));
    writer.sum_in_place(1 << 20);
    for _ in 0..2 {
        writer.add_sample(&event(0, &[1, 1], 0, 0), &mut Words::default());
    }
    writer.checkpoint(START + 1, vec!["a warning".into()], true);
    let edits = writer.take_output(file.get_mut());
    let state = |file: &[u8]| {
        let (sums, profile) = sums_in(file);
        assert!(profile.warnings().iter().any(|warning| warning == "a warning"));
        (sums[0].1[0], profile.warnings().iter().any(|warning| warning.contains("killed")))
    };
    assert_eq!(state(file.get_ref()), (1, true));
    edits.apply(&mut file).unwrap();
    assert_eq!(state(file.get_ref()), (2, false));
}

/// Gives every address of the mapping with this path the same function.
struct OneName(String, &'static str, SymbolDetail);

impl SymbolSource for OneName {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let mut symbols = Symbols::new(self.2);
        addresses.iter().for_each(|&address| symbols.insert(address, &[Line::new(self.1)]));
        Ok(mapping.filter(|mapping| mapping.path == self.0).map(|_| symbols))
    }
}

#[test]
fn the_kernel_keeps_its_names_and_a_stripped_function_gets_its_name_later() {
    let mut writer = writer(vec![kind("k", &[("calls", "count")], Timeline::default())], 1 << 20);
    let sample = Sample { stack: &[KERNEL + 8, 0x5010], ..event(0, &[1], 10, 0) };
    writer.add_sample(&sample, &mut Words::default());
    let (addresses, start) = (writer.take_addresses(), "caf\u{FFFD}E9+0x1000");
    let mut trace = finish(writer);
    let symbolize = |profile: &mut Profile| {
        profile.symbolize_with(&mut OneName(kernel().path, "vfs_read", SymbolDetail::Functions));
        profile.symbolize_with(&mut OneName(program().path, start, SymbolDetail::Partial));
    };
    addresses.write_symbols(symbolize, &mut trace);
    let frames = |trace: &[u8]| {
        let profile = read(trace);
        let describe = |frame: stack_recorder_profile::Frame<'_>| {
            let at = frame.location();
            (frame.name().into_owned(), at.mapping().unwrap().path.clone(), at.address())
        };
        Vec::from_iter(profile.samples().flat_map(|sample| sample.frames()).map(describe))
    };
    let leaf = ("vfs_read".into(), "[kernel.kallsyms]".into(), KERNEL + 8);
    assert_eq!(frames(&trace), [leaf.clone(), (start.into(), program().path, 0x5010)]);

    // The program's file is not here, and is not missed either, since it has been read.
    let mut copy = Vec::new();
    let warnings = Reader::new().copy_trace("it", &trace[..], &mut copy, Profile::symbolize);
    assert_eq!((warnings.unwrap(), copy.len()), (vec![], trace.len()));

    let mut source = OneName(program().path, "main", SymbolDetail::Functions);
    copy.clear();
    Reader::new()
        .copy_trace("it", &trace[..], &mut copy, |it| it.symbolize_with(&mut source))
        .unwrap();
    assert_eq!(frames(&copy), [leaf, ("main".into(), program().path, 0x5010)]);
}
