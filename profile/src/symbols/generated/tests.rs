use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::Profile;
use crate::format::Reader;
use crate::format::perfetto::{self, Frames, Header, Origin, Resolver, Writer};

/// A process that has just started, and the folder of its files.
struct Fixture {
    folder: tempfile::TempDir,
    code: GeneratedCode,
}

const MAP: &str = "perf-7.map";
const DUMP: &str = "jit-7.dump";

impl Fixture {
    fn new() -> Self {
        let started = SystemTime::now() - Duration::from_secs(1);
        let mut new =
            Self { folder: tempfile::tempdir().unwrap(), code: GeneratedCode::new(7, started) };
        new.code.add_perf_map(new.place(MAP));
        new.code.add_jitdump(new.place(DUMP));
        new
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn place(&self, name: &str) -> FilePlace {
        FilePlace::new(self.path(name), self.folder.path().metadata().unwrap().uid())
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) -> File {
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file
    }

    /// A profile with a sample of one frame for each of these.
    fn profile(&mut self, frames: &[(u64, CodeVersion)]) -> Profile {
        let mut builder = Profile::builder();
        let kind = builder.add_kind("cpu", [("samples", "count")]).unwrap();
        for (order, &(address, version)) in frames.iter().enumerate() {
            let mapping = builder.add_mapping(self.code.mapping(version));
            let stack = [builder.add_location(Some(mapping), address, &[])];
            builder.add_sample(kind, &[order as i64 + 1], &stack, &[]).unwrap();
        }
        let mut profile = builder.build();
        profile.symbolize_with(&mut self.code);
        profile
    }

    fn name_at(&mut self, address: u64, time: u64) -> String {
        let version = self.code.version_at(address, time);
        leaves(&self.profile(&[(address, version)])).remove(0)
    }
}

/// The leaves as `function`, `function file:line` or `?`, in the order of their values.
fn leaves(profile: &Profile) -> Vec<String> {
    let mut samples = Vec::from_iter(profile.samples());
    samples.sort_by_key(|sample| sample.values()[0]);
    let leaf = |sample: &crate::Sample<'_>| match sample.frames().next().unwrap().source() {
        crate::Line { function: "", .. } => "?".into(),
        crate::Line { function, file: "", .. } => function.into(),
        crate::Line { function, file, line, .. } => format!("{function} {file}:{line}"),
    };
    samples.iter().map(leaf).collect()
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn halves(halves: &[u32]) -> Vec<u8> {
    halves.iter().flat_map(|half| half.to_ne_bytes()).collect()
}

fn header(padding: u32, flags: u64) -> Vec<u8> {
    [halves(&[0x4a69_5444, 1, 40, 62, padding, 7]), words(&[0, flags])].concat()
}

fn record(kind: u32, time: u64, body: &[u8]) -> Vec<u8> {
    [&halves(&[kind, 16 + body.len() as u32]), &words(&[time]), body].concat()
}

fn load(time: u64, start: u64, size: u64, name: &str) -> Vec<u8> {
    let code = vec![0; 1 + size as usize];
    record(0, time, &[halves(&[7, 8]), words(&[start, start, size, 0]), name.into(), code].concat())
}

fn lines(start: u64, rows: &[(u64, u32, &[u8])]) -> Vec<u8> {
    let mut body = words(&[start, rows.len() as u64]);
    for &(address, line, file) in rows {
        body.extend([&words(&[address]), &halves(&[line, 0]), file, &[0]].concat());
    }
    record(2, 0, &body)
}

fn sound_jitdump() -> Vec<u8> {
    [
        header(0, 0),
        lines(0x1000, &[(0x1004, 3, b"a.js"), (0x1010, 4, b"\xff"), (0x1020, 9, b"b.js")]),
        load(10, 0x1000, 0x40, "first"),
        record(4, 15, &[1; 64]),
        record(1, 20, &[halves(&[7, 8]), words(&[0x2000, 0x1000, 0x2000, 0x40, 0])].concat()),
        load(30, 0x1010, 0x10, "second"),
    ]
    .concat()
}

#[test]
fn a_perf_map_names_a_reused_address_by_the_time_of_each_sample() {
    let mut fixture = Fixture::new();
    fixture.code.refresh(10);
    let before_any = fixture.code.version_at(0x1010, 5);
    fixture.append(
        MAP,
        "1000 40 JS:*old a.js:1\nno line\n0x0000000000002000 0x10 _ZN1a1bEv\n1008 10 ne",
    );
    fixture.code.refresh(20);
    fixture.append(MAP, "w\n");
    fixture.code.refresh(30);

    let frames = [(0x1010, 19), (0x1010, 20), (0x1018, 25), (0x2000, 25), (0x2010, 25)];
    let frames = frames.map(|(at, time)| (at, fixture.code.version_at(at, time)));
    assert_eq!(frames[0].1, before_any);
    let profile = fixture.profile(&frames);
    let old = "JS:*old a.js:1";
    assert_eq!(leaves(&profile), [old, "new", old, "a::b", "?"]);
    assert_eq!(profile.warnings(), [""; 0]);
    assert_eq!(Vec::from_iter(fixture.code.take_loads().map(|it| it.time)), [10, 10, 20]);
    assert_eq!(fixture.code.take_loads().count(), 0);
}

#[test]
fn a_jitdump_gives_lines_and_follows_moves_however_it_is_cut() {
    let mut fixture = Fixture::new();
    fixture.append(MAP, "1000 40 the same without lines\n");
    for piece in sound_jitdump().chunks(7) {
        fixture.append(DUMP, piece);
        fixture.code.refresh(100);
    }
    let frames = [(0x1000, 10), (0x1014, 29), (0x1014, 30), (0x1020, 30), (0x2014, 5)];
    assert_eq!(
        frames.map(|(address, time)| fixture.name_at(address, time)),
        ["first a.js:3", "first a.js:4", "second", "first b.js:9", "first a.js:4"]
    );
    let loads =
        Vec::from_iter(fixture.code.take_loads().map(|it| (it.time, it.thread_id, it.name)));
    assert_eq!(loads, [(10, Some(8), "first"), (20, Some(8), "first"), (30, Some(8), "second")]);
}

#[test]
fn a_jitdump_may_have_v8s_line_addresses_another_clock_and_very_long_code() {
    let mut fixture = Fixture::new();
    fixture.code.refresh(50);
    fixture.append(DUMP, header(0xdead_beef, 1));
    fixture.append(DUMP, load(1, 1 << 30, 3 * CHUNK as u64, "long"));
    fixture.append(DUMP, lines(0x1000, &[(0x1040, 1, b"a.js"), (0x1050, 2, b"a.js")]));
    fixture.append(DUMP, load(2, 0x1000, 0x40, "short"));
    fixture.code.refresh(60);
    assert_eq!([1 << 30, 0x1010].map(|it| fixture.name_at(it, 55)), ["long", "short a.js:2"]);
    assert!(fixture.code.take_loads().all(|load| load.time == 50));
}

#[test]
fn a_file_name_that_v8_has_overwritten_is_taken_from_the_functions_name() {
    let mut fixture = Fixture::new();
    fixture.append(DUMP, header(0xdead_beef, 0));
    for (start, name) in [(0x1000, "JS:*get f /a.js:1:2"), (0x2000, "JS:*g /other.js:1:2")] {
        let rows = [(start + 0x40, 1, &b"\x03\0\0js"[..]), (start + 0x50, 2, b"\x03\0\0js")];
        fixture.append(DUMP, [lines(start, &rows), load(1, start, 0x40, name)].concat());
    }
    fixture.code.refresh(10);
    let names = [0x1010, 0x2010].map(|address| fixture.name_at(address, 5));
    assert_eq!(names, ["JS:*get f /a.js:1:2 /a.js:2", "JS:*g /other.js:1:2"]);
}

#[test]
fn overlapping_definitions_agree_with_a_plain_list() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut history, mut list, mut asked) = (History::default(), Vec::new(), Vec::new());
    for time in 0..300u64 {
        let (start, size) = (random.u64(..200), random.u64(1..30));
        let function = history.function(time.to_string().as_bytes(), std::iter::empty());
        history.define((start, size), function, time, None);
        list.push(start..start + size);
        let (address, then) = (random.u64(..230), random.u64(..=time));
        asked.push((address, then, history.at(address, then).map_or(0, |it| it.generation)));
    }
    for (address, then, generation) in asked {
        let mut times = (0..300).filter(|&time| list[time as usize].contains(&address));
        let expected = times.clone().rfind(|&time| time <= then).or(times.next());
        assert_eq!(history.of_generation(address, generation).map(|it| it.time), expected);
    }
}

#[test]
fn the_map_of_an_earlier_process_gives_no_names() {
    let new_line = "2000 10 new, and longer than what was there\n";
    for is_appended in [true, false] {
        let mut fixture = Fixture::new();
        let stale = fixture.append(MAP, "1000 10 stale\n");
        stale.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        fixture.code.refresh(10);
        fixture.code.remove_files().unwrap();
        assert!(fixture.path(MAP).exists());
        if !is_appended {
            stale.set_len(0).unwrap();
        }
        fixture.append(MAP, new_line);
        fixture.code.refresh(20);
        assert_eq!([0x1000, 0x2000].map(|it| fixture.name_at(it, 15)), ["?", new_line[8..].trim()]);
    }
}

#[test]
fn a_link_a_fifo_and_another_users_file_are_refused_with_the_reason() {
    let fixture = &mut Fixture::new();
    fixture.append("real", "1000 10 secret\n");
    std::os::unix::fs::symlink("real", fixture.path("link")).unwrap();
    nix::unistd::mkfifo(&fixture.path("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let owner = fixture.path("real").metadata().unwrap().uid();
    for (place, reason) in [
        (fixture.place("link"), "not a regular file"),
        (fixture.place("fifo"), "not a regular file"),
        (FilePlace::new(fixture.path("real"), owner + 1), "belongs to user"),
    ] {
        fixture.code = GeneratedCode::new(7, SystemTime::UNIX_EPOCH);
        fixture.code.add_perf_map(place);
        fixture.code.refresh(10);
        fixture.code.remove_files().unwrap();
        let profile = fixture.profile(&[(0x1000, CodeVersion::default())]);
        assert_eq!(leaves(&profile), ["?"]);
        assert!(profile.warnings()[0].contains(reason), "{:?}", profile.warnings());
    }
    assert_eq!(fs::read_dir(&fixture.folder).unwrap().count(), 3);
}

#[test]
fn an_open_folder_serves_when_the_path_is_gone() {
    let mut fixture = Fixture::new();
    let folder = Arc::new(File::open(&fixture.folder).unwrap());
    fixture.code.add_perf_map(fixture.place("gone/late.map").in_folder(folder));
    fixture.append("late.map", "1000 10 late\n");
    fixture.code.refresh(10);
    assert_eq!(fixture.name_at(0x1000, 5), "late");
    assert_eq!(Vec::from_iter(fixture.code.paths()), [fixture.path("gone/late.map")]);
    fixture.code.remove_files().unwrap();
    assert!(!fixture.path("late.map").exists());
}

#[test]
fn unnamed_code_gets_one_hint_for_its_runtime() {
    for (files, flag) in [
        (&["/usr/bin/node", "/lib/libc.so.6"][..], "--perf-basic-prof"),
        (&["/usr/bin/python3.12", "/jdk/libjvm.so"], "-XX:+DumpPerfMapAtExit"),
        (&["/lib/libluajit-5.1.so.2"], "LUAJIT_USE_PERFTOOLS"),
        (&["/bin/nodemon"], "/tmp/perf-PID.map"),
    ] {
        let mut fixture = Fixture::new();
        files.iter().for_each(|file| fixture.code.note_mapped_file(file.as_ref()));
        let profile = fixture.profile(&[(1, CodeVersion(0)), (1, CodeVersion(2))]);
        assert!(
            matches!(profile.warnings(), [it] if it.contains(flag)),
            "{:?}",
            profile.warnings()
        );
    }
}

#[test]
fn corrupt_and_huge_files_are_survived() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let mut bytes = sound_jitdump();
        for _ in 0..3 {
            let at = random.usize(..bytes.len());
            bytes[at] = random.choice([0, 1, 0x10, 0xff]).unwrap();
        }
        let (mut parser, mut history) = (jitdump::Parser::default(), History::default());
        let (mut rest, times) = (&bytes[..], ReadTimes { previous: 0, now: 100 });
        while let Some(used @ 1..) = parser.parse(rest, rest.len() as u64, times, &mut history) {
            rest = &rest[used as usize..];
        }
        history.definitions().iter().for_each(|it| _ = history.line(it, it.addresses.end - 1));
    }
    for (name, start) in
        [(MAP, "ffffffffffffffff 2 wraps\n1000 40 first\n".into()), (DUMP, sound_jitdump())]
    {
        let mut fixture = Fixture::new();
        fixture.append(name, start).set_len(1 << 32).unwrap();
        fixture.code.refresh(100);
        assert!(fixture.name_at(0x1000, 50).starts_with("first"));
        assert!(fixture.code.hint().unwrap().contains("corrupt"));
    }
}

#[test]
fn at_the_memory_limit_later_samples_get_no_old_names() {
    let mut fixture = Fixture::new();
    fixture.append(MAP, "1000 10 early\n");
    fixture.code.refresh(10);
    let long = vec![b'x'; MEMORY_LIMIT];
    fixture.code.histories[PERF_MAP].function(&long, std::iter::empty());
    fixture.append(MAP, "1000 10 late\n");
    fixture.code.refresh(20);
    assert_eq!([5, 15].map(|time| fixture.name_at(0x1000, time)), ["early", "?"]);
    assert!(fixture.code.hint().unwrap().contains("64 MiB"));
}

/// A stack is an address and a version.
impl Resolver for Fixture {
    fn frames(&mut self, stack: &[u64], add: &mut dyn FnMut(Frames<'_>)) {
        let mapping = self.code.mapping(CodeVersion(stack[1] as u32));
        add(Frames::Addresses { addresses: &stack[..1], mapping: Some(&mapping) });
    }

    fn labels(&mut self, _: &[u64], _: &mut dyn FnMut(crate::Label<'_>)) {}
}

#[test]
fn names_survive_pprof_and_a_trace() {
    let mut fixture = Fixture::new();
    fixture.append(DUMP, sound_jitdump());
    fixture.code.refresh(100);
    let frames = [29, 30].map(|time| (0x1014, fixture.code.version_at(0x1014, time)));

    let mut pprof = Vec::new();
    fixture.profile(&frames).write_pprof_to(&mut pprof).unwrap();
    let sample_types = vec![("samples".into(), "count".into())];
    let header = Header {
        start: 0,
        start_date: SystemTime::now(),
        process: Default::default(),
        program: None,
        kinds: vec![perfetto::Kind { name: "cpu".into(), sample_types, ..Default::default() }],
        default_sample_type: String::new(),
        frame_rules: Vec::new(),
        thread_labels: false,
    };
    let mut writer = Writer::new(header, 1 << 20);
    for ((address, version), value) in frames.into_iter().zip(1..) {
        let (stack, values) = (&[address, version.0.into()], &[value]);
        let sample = perfetto::Sample {
            kind: 0,
            thread: None,
            stack,
            labels: &[],
            values,
            end: 1,
            origin: Origin::Sum,
        };
        writer.add_sample(&sample, &mut fixture);
    }
    writer.checkpoint(2, Vec::new(), true);
    let mut trace = writer.output().to_vec();
    writer.take_addresses().write_symbols(|it| it.symbolize_with(&mut fixture.code), &mut trace);

    for bytes in [pprof, trace] {
        let profile = Reader::new().read_from("file", &bytes[..]).unwrap();
        assert_eq!(leaves(&profile), ["first a.js:4", "second"]);
        assert_eq!(GeneratedCode::process_of(&profile.mappings()[0]).unwrap().0, 7);
    }
}

#[test]
fn this_process_started_a_moment_ago() {
    let age = process_start_time(std::process::id()).unwrap().elapsed().unwrap();
    assert!(age < Duration::from_secs(3600), "{age:?}");
}
