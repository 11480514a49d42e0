//! The files of perf, gperftools and jemalloc, typed by hand. `stackrec`'s tests read real ones.

use std::time::Duration;

use stack_recorder::format::Reader;
use stack_recorder::profile::{Line, Mapping, SymbolDetail, SymbolSource, Symbols};
use stack_recorder::{Error, ErrorKind, Profile};

use crate::{describe, gzip, read, support, to_folded, to_pprof};

const MAPS: &str = "\
1000-2000 r-xp 00001000 fe:00 7    /no/such/app
2000-3000 rw-p 00002000 fe:00 7    /no/such/app
5000-6000 r-xp 00000000 fe:00 8    /no/such/libjemalloc.so.2
9000-a000 rw-p 00000000 00:00 0    [stack]
";

const SCRIPT: &str = "\
# ========
# cmdline : /usr/bin/perf record -g ./app
#
app    10/10    [001]    50.000000: PERF_RECORD_COMM exec: app:10/10
app    10/10    [001]    50.000000:       1000 cpu-clock:u: 
\tffffffff81000010 do_fault+0x10 ([kernel.kallsyms])
\t            11b5 next+0xc (inlined)
\t            11b5 app::parse::h0123456789abcdef+0xc (/bin/app)
\t            12fa main+0x27 (/bin/app)

my worker 1    10/11    [000]    51.500000:       3000 cpu-clock:u: 
\t           2724a [unknown] (/lib/libz.so.1)
\t            1300 work.isra.0+0x1 (/bin/app)

my worker 1    10/11    [000]    52.000000: PERF_RECORD_LOST lost 4
my worker 1    10/11    [000]    52.000000:          7 page-faults:u: 
\t            1300 work+0x1 (/bin/app)

";

fn heap(variant: &str) -> String {
    format!(
        "heap profile:  3:  2560 [  5:  4608] @ {variant}\n  \
         2:  2048 [  4:  4096] @ 0x5010 0x1101 0x1201\n  \
         1:   512 [  1:   512] @ 0x1301 0x1201\n\nMAPPED_LIBRARIES:\n{MAPS}"
    )
}

fn jemalloc() -> String {
    format!(
        "heap_v2/1024\n  t*: 3: 2560 [0: 0]\n  t0: 3: 2560 [0: 0] main thread\n\
         @ 0x5010 0x5020 0x1101 0x1201\n  t*: 2: 2048 [0: 0]\n  t0: 2: 2048 [0: 0]\n\
         @ 0x5010 0x1301 0x1201\n  t*: 1: 512 [0: 0]\n  t0: 1: 512 [0: 0]\n\n\
         MAPPED_LIBRARIES:\n{MAPS}"
    )
}

fn cpu(bytes_of: fn(u64) -> Vec<u8>) -> Vec<u8> {
    let words = [0, 3, 0, 10_000, 0, 5, 2, 0x1100, 0x1201, 2, 3, 0x1300, 0x1300, 0x1201, 0, 1, 0];
    words.into_iter().flat_map(bytes_of).chain(MAPS.bytes()).collect()
}

/// Names exactly these addresses, so that one which is off by a byte gets no name.
struct Names(&'static [(u64, &'static str)]);

impl SymbolSource for Names {
    fn look_up(&mut self, _: Option<&Mapping>, _: &[u64]) -> Result<Option<Symbols>, Error> {
        let mut symbols = Symbols::new(SymbolDetail::Functions);
        for &(address, name) in self.0 {
            symbols.insert(address, &[Line::new(name)]);
        }
        Ok(Some(symbols))
    }
}

fn named(input: impl AsRef<[u8]>) -> Profile {
    let mut profile = read(input).unwrap();
    profile.symbolize_with(&mut Names(&[(0x1100, "parse"), (0x1200, "main"), (0x1300, "save")]));
    profile
}

/// The folded stacks of one sample type, sorted.
fn stacks(profile: &Profile, sample_type: &str) -> Vec<String> {
    let folded = to_folded(&profile.keep_sample_types(&[sample_type]).unwrap());
    let mut lines = Vec::from_iter(folded.lines().map(String::from));
    lines.sort();
    lines
}

fn types(profile: &Profile) -> Vec<&str> {
    profile.sample_types().iter().map(|it| it.name()).collect()
}

#[test]
fn a_cpu_profile_is_read_in_any_word_size_and_byte_order() {
    for bytes_of in [
        |word: u64| word.to_le_bytes().into(),
        |word: u64| word.to_be_bytes().into(),
        |word| (word as u32).to_le_bytes().into(),
        |word| (word as u32).to_be_bytes().into(),
    ] {
        let profile = named(cpu(bytes_of));
        assert_eq!(stacks(&profile, "samples"), ["main;parse 5", "main;save 2"]);
        assert_eq!(profile.total("cpu"), Some(70_000_000));
        let program = &profile.mappings()[0];
        assert_eq!((&*program.path, program.file_offset), ("/no/such/app", 0x1000));
    }
}

#[test]
fn a_heap_profile_is_exact_and_a_sample_of_the_heap_is_scaled() {
    let exact = named(heap("heapprofile"));
    assert_eq!(stacks(&exact, "inuse_space"), ["main;parse 2048", "main;save 512"]);
    assert_eq!(stacks(&exact, "alloc_objects"), ["main;parse 4", "main;save 1"]);
    let growth = named(heap("growth"));
    assert_eq!(stacks(&growth, "space"), ["main;parse 2048", "main;save 512"]);

    // 2048 / (1 - exp(-1)), and 512 / (1 - exp(-1/2)).
    for profile in [named(heap("heap_v2/1024")), named(jemalloc())] {
        assert_eq!(stacks(&profile, "inuse_space"), ["main;parse 3240", "main;save 1301"]);
        assert_eq!(stacks(&profile, "inuse_objects"), ["main;parse 3", "main;save 3"]);
    }
    assert_eq!(types(&named(jemalloc())), ["inuse_objects", "inuse_space"]);
}

#[test]
fn an_allocator_that_is_linked_in_is_dropped_once_it_has_names() {
    let dump = jemalloc().replace("0x5010 0x5020", "0x1401 0x1501").replace("0x5010", "0x1401");
    let mut profile = read(to_pprof(&read(dump).unwrap())).unwrap();
    profile.symbolize_with(&mut Names(&[
        (0x1400, "_rjem_je_prof_backtrace"),
        (0x1500, "malloc"),
        (0x1100, "parse"),
        (0x1200, "main"),
        (0x1300, "prof_save"),
    ]));
    assert_eq!(stacks(&profile, "inuse_space"), ["main;parse 3240", "main;prof_save 1301"]);
}

#[test]
fn perf_script_gives_each_event_its_stacks_threads_and_files() {
    let profile = read(SCRIPT).unwrap();
    assert_eq!(types(&profile), ["cpu_samples", "cpu", "page-faults_samples", "page-faults"]);
    assert_eq!(profile.default_sample_type_index(), Some(1));
    let expected = ["main;app::parse;next;do_fault 1000", "work;[unknown in libz.so.1] 3000"];
    assert_eq!(stacks(&profile, "cpu"), expected);
    assert_eq!(stacks(&profile, "page-faults"), ["work 7"]);
    assert_eq!(profile.filter_by_thread("my worker 1").totals(), [1, 3000, 1, 7]);
    assert!(profile.samples().all(|it| it.label("process_name").unwrap().to_string() == "app"));
    assert_eq!(profile.mappings()[0].path, "/bin/app");
    assert!(profile.warnings()[0].starts_with("perf lost 4 "), "{:?}", profile.warnings());
}

#[test]
fn perf_script_can_be_cut_to_a_time_range_or_to_main_threads() {
    let with = |reader: Reader, text: &str| reader.read_from("input", text.as_bytes());
    let second = Reader::new().time_range(Duration::from_secs(1)..Duration::from_secs(2));
    let part = with(second.clone().raw_samples(true), SCRIPT).unwrap();
    assert_eq!((part.totals(), part.duration()), (vec![1, 3000, 0, 0], Duration::from_secs(1)));
    let times = Vec::from_iter(part.raw_samples().map(|it| (it.time(), it.thread_id())));
    assert_eq!(times, [(Duration::from_millis(500), 11)]);
    let main_only = Reader::new().main_thread_only(true);
    assert_eq!(with(main_only.clone(), SCRIPT).unwrap().totals(), [1, 1000, 0, 0]);

    let bare = "app    10 \n\t            11b5 parse\n\t            12fa main\n\n";
    assert_eq!(to_folded(&read(bare).unwrap()), "main;parse 1\n");
    for (reader, cure) in [(second, "-F +time"), (main_only, "-F +pid")] {
        assert!(with(reader, bare).unwrap_err().to_string().contains(cure));
    }
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    for text in [SCRIPT.into(), heap("heapprofile"), jemalloc()] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        let spaced = text.replace('\t', "        ");
        for saved in [
            windows.as_bytes(),
            &utf16,
            &gzip(&utf16),
            text.trim_end().as_bytes(),
            spaced.as_bytes(),
        ] {
            assert_eq!(describe(&read(saved).unwrap()), describe(&read(&text).unwrap()));
        }
    }
}

#[test]
fn folded_stacks_that_resemble_these_formats_stay_folded_stacks() {
    for text in [
        "app 10 50.000000: cycles: 5\n",
        "heap profile: 1: 2 [3: 4] @ heapprofile 5\n",
        "heap_v2/1024 5\n",
        "# ========\napp 10\n\t            11b5 5\n",
        "cmd: a 2\nevents: b 3\n",
    ] {
        let profile = read(text).unwrap();
        assert_eq!((types(&profile), profile.mappings().len()), (vec!["samples"], 0), "{text}");
        assert_eq!(profile.sample_types()[0].kind(), "", "{text}");
    }
}

#[test]
fn a_cut_or_damaged_file_gets_one_line() {
    let up_to = |text: &str, end: &str| text[..text.rfind(end).unwrap()].into();
    let cpu = cpu(|word| word.to_le_bytes().into());
    let mut deep = cpu.clone();
    deep[53] = 1;
    for (bytes, expected) in [
        (cpu[..70].to_vec(), "cut short"),
        (cpu[..17 * 8].to_vec(), "before its list of libraries"),
        (deep, "damaged CPU profile"),
        (up_to(&jemalloc(), "MAPPED"), "before its list of libraries"),
        (up_to(&heap("heapprofile"), "512]"), "line 3 is not a stack or its counts"),
        (jemalloc().replace("0x1301", "0x13z1").into(), "line 7 is not"),
        (up_to(SCRIPT, "app)"), "in the middle of a frame"),
        (up_to(SCRIPT, ".000000:          7"), "line 16 is not a sample"),
        (heap("heap/1048576").into(), "without `debug=1`"),
        (
            format!("%warn\n%warn no data\n{}", heap("heap_v2/0")).into(),
            "TCMALLOC_SAMPLE_PARAMETER",
        ),
    ] {
        let error = read(bytes).expect_err(expected);
        let is_told = error.to_string().contains(expected) && !error.to_string().contains('\n');
        assert!(is_told && error.kind() == ErrorKind::InvalidData, "{expected}: {error}");
    }
    let cut_in_mappings: Vec<u8> = up_to(&jemalloc(), "2000-3000");
    assert!(read(cut_in_mappings).unwrap().warnings()[0].contains("cut short"));
}

#[test]
fn other_formats_are_refused_by_their_names() {
    let core = [&b"\x7fELF\x02\x01\x01"[..], &[0; 9], &[4, 0]].concat();
    for (bytes, name) in [
        (&b"FLR\0\0\x02"[..], "jfrconv"),
        (b"PERFILE2h\0\0\0", "perf script"),
        (&core, "core dump"),
        (b"gmon\x01\0\0\0", "gprof"),
        (b"Nettrace\x14\0\0\0", "dotnet-trace"),
        (b"\0\0\x01\0\x08\x02\0\0a\0.\0e\0t\0l\0", "ETL"),
        (b"\xfb\xa9\x03\xfa\x01~\xe9\0\0\0\0", "pstats"),
        (br#"{"nodes":[{"id":1,"callFrame":{"#, ".cpuprofile"),
        (br#"{"snapshot":{"meta":{"node_fields":["#, "heap snapshot"),
        (br#"{"traceEvents":[]}"#, "Chrome's trace"),
        (b"[\n{\"ph\":\"X\",\"pid\":1}]", "Chrome's trace"),
        (br#"{"$schema":"https://www.speedscope.app/file-format-schema.json"}"#, "speedscope's"),
        (&gzip(br#"{"meta":{"categories":[]}}"#), "Firefox"),
        (b"{\"dhatFileVersion\":2\n,\"mode\":\"heap\"", "DHAT"),
        (b"# callgrind format\nversion: 1\ncreator: callgrind\n", "callgrind_annotate"),
        (b"desc: (none)\ncmd: ./app\ntime_unit: i\n", "ms_print"),
        (&gzip(b"v 10400 3\nX ./app\n"), "heaptrack_print"),
        (b"goroutine profile: total 4\n1 @ 0x43 0x44\n", "Go's"),
    ] {
        let message = read(bytes).expect_err(name).to_string();
        assert!(message.contains(name), "{message}");
    }
}

/// `MUTATIONS` in the environment makes a longer run of it.
#[test]
fn no_mutation_makes_a_reader_panic() {
    support::isolated(|| {
        let sources = SCRIPT.replace(" (/bin/app)\n", "\n  a.c:3 (inlined)\n");
        let texts =
            [SCRIPT.into(), sources, heap("heap_v2/1024"), jemalloc()].map(String::into_bytes);
        let seeds = [&texts[..], &[cpu(|word| word.to_le_bytes().into())]].concat();
        let count = std::env::var("MUTATIONS").map_or(3000, |it| it.parse().unwrap());
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(19), 0);
        let pieces = ["\n", "\t", " ", ":", "(", ")", "/", "@", "é", "-1", "18446744073709551615"];
        for round in 0..count {
            let mut bytes = seeds[round % seeds.len()].clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                match random.u8(..4) {
                    0 => bytes[at] = random.u8(..),
                    1 => drop(bytes.drain(at..bytes.len().min(at + random.usize(..20)).max(at))),
                    2 => drop(bytes.splice(at..at, random.choice(pieces).unwrap().bytes())),
                    _ => bytes.truncate(at + 1),
                }
                bytes.push(b'\n');
            }
            match Reader::new().raw_samples(true).read_from("input", &bytes[..]) {
                Ok(profile) => {
                    accepted += 1;
                    assert!(profile.samples().all(|it| it.values().len() == types(&profile).len()));
                }
                Err(error) => assert!(!error.to_string().contains('\n'), "{error}"),
            }
        }
        assert!(accepted > count / 10, "only {accepted} of {count} reached a reader's end");
    });
}
