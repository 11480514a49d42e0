//! Names the files that get mistaken for profiles that we read, and says what to do with each.
//!
//! Only an input that no reader accepts is looked up here, so a guess can spoil nothing but a message.

/// By their first bytes.
const BINARY: &[(&[u8], &str)] = &[
    (b"\x1f\x8b", "it was gzipped twice; run gunzip on it once"),
    (b"PK\x03\x04", "it is a zip archive; unpack it first"),
    (
        b"\x28\xb5\x2f\xfd",
        "it is compressed with zstd; decompress it first, or if it is heaptrack's, \
         convert it with `heaptrack_print FILE -F out.folded`",
    ),
    (b"\xfd7zXZ\0", "it is compressed with xz; decompress it first"),
    (b"BZh", "it is compressed with bzip2; decompress it first"),
    (
        b"PERFILE2",
        "it is perf.data, which only `stackrec` on Linux reads; convert it with `perf script`",
    ),
    (b"2ELIFREP", "it is perf.data from a big-endian machine; convert it with `perf script`"),
    (
        b"FLR\0",
        "it is a Java Flight Recorder file; convert it with async-profiler's \
         `jfrconv -o pprof FILE out.pprof`",
    ),
    (
        b"JAVA PROFILE 1.0",
        "it is a Java heap dump, not a profile; open it in VisualVM or Eclipse MAT",
    ),
    (
        b"gmon",
        "it is gprof's gmon.out, which has no whole stacks; read it with `gprof PROGRAM FILE`",
    ),
    (
        b"Nettrace",
        "it is a .NET trace; convert it with `dotnet-trace convert --format speedscope FILE`, \
         and open that in speedscope",
    ),
    (
        b"DTiJ",
        "it is a jitdump, which has only names; give the perf.data that was recorded with it",
    ),
    (
        b"\x81rforpl\xff",
        "it is LLVM's raw profile for optimizing; read it with `llvm-profdata show`",
    ),
    (b"\x89PNG", "it is a picture; give the profile that it was made from"),
];

const PSTATS: &str =
    "it is Python's pstats; convert it with `flameprof --format=log FILE > out.folded`";
const ETL: &str = "it is a Windows event trace (ETL); convert it with UIforETW's \
                   xperf_to_collapsedstacks.py, or open it in Windows Performance Analyzer";

/// By texts that are all near their start.
const JSON: &[(&[&str], &str)] = &[
    (
        &["speedscope.app/file-format-schema"],
        "it is speedscope's JSON; open it in speedscope, or have its profiler write folded stacks or pprof",
    ),
    (
        &["\"dhatFileVersion\""],
        "it is DHAT's output; open it in Valgrind's dh_view.html, or use `stackrec record --kinds heap`",
    ),
    (
        &["\"snapshot\"", "\"node_fields\""],
        "it is a V8 heap snapshot, a graph of objects; open it in Chrome's DevTools",
    ),
    (
        &["\"head\"", "\"selfSize\""],
        "it is a V8 .heapprofile; open it in Chrome's DevTools or speedscope",
    ),
    (
        &["\"nodes\"", "\"callFrame\""],
        "it is a V8 .cpuprofile; open it in Chrome's DevTools or speedscope, or use `stackrec record -- node --perf-basic-prof`",
    ),
    (&["\"traceEvents\""], CHROME_TRACE),
    (&["\"ph\"", "\"pid\""], CHROME_TRACE),
    (&["\"meta\"", "\"categories\""], FIREFOX),
    (&["\"meta\"", "\"interval\""], FIREFOX),
];

const CHROME_TRACE: &str = "it is Chrome's trace JSON; convert it with FlameGraph's \
                            stackcollapse-chrome-tracing.py, or open it in ui.perfetto.dev";
const FIREFOX: &str = "it is a profile for the Firefox Profiler, as samply and `stackrec convert` \
                       write; open it in profiler.firefox.com, or give what it was made from";
const CALLGRIND: &str = "it is callgrind's or cachegrind's output, which has no whole stacks; \
                         read it with `callgrind_annotate` or KCachegrind";
const GO_TEXT: &str = "it is the text form of one of Go's profiles; fetch it without `debug=`";

/// By the starts of lines that are all near their start.
const TEXT: &[(&[&str], &str)] = &[
    (&["# callgrind format"], CALLGRIND),
    (&["cmd:", "events:"], CALLGRIND),
    (
        &["cmd:", "time_unit:"],
        "it is massif's output; read it with `ms_print`, or use `stackrec record --kinds heap`",
    ),
    (&["v ", "X "], HEAPTRACK),
    (&["v ", "I "], HEAPTRACK),
    (&["goroutine profile: total "], GO_TEXT),
    (&["threadcreate profile: total "], GO_TEXT),
    (&["--- ", "cycles/second="], GO_TEXT),
    (
        &["--- symbol"],
        "it is the output of `pprof --raw` or `jeprof --raw`; give the profile that it was made from",
    ),
    (
        &["# Samples: ", "# Event count"],
        "it is the output of `perf report`; give the perf.data, or the output of `perf script`",
    ),
    (&["v8-version,"], "it is V8's log; read it with `node --prof-process FILE`"),
    (
        &["Attaching ", "@"],
        "it is bpftrace's output; convert it with FlameGraph's stackcollapse-bpftrace.pl",
    ),
    (
        &["Full thread dump "],
        "it is a Java thread dump; convert it with FlameGraph's stackcollapse-jstack.pl",
    ),
];

const HEAPTRACK: &str =
    "it is heaptrack's data; convert it with `heaptrack_print FILE -F out.folded`";

/// What a binary file is, if `head` is the start of one that is known.
pub(super) fn binary(head: &[u8]) -> Option<&'static str> {
    const ELF_CORE: u8 = 4;
    let has = |part: &[u8]| memchr::memmem::find(head, part).is_some();
    match head {
        // The type is a number of 16 bits, in either byte order.
        [0x7f, b'E', b'L', b'F', ..]
            if head.get(16..18).is_some_and(|it| it.contains(&ELF_CORE)) =>
        {
            Some("it is a core dump, not a profile; open it in a debugger")
        }
        [0x7f, b'E', b'L', b'F', ..] => Some(
            "it is a program or library, not a profile; record it with `stackrec record -- PROGRAM`, \
             or give it to --symbols",
        ),
        // A marshalled dictionary whose first key is a tuple of three: a file, a line and a function.
        [b'{' | 0xfb, b')' | 0xa9, 3, ..] | [b'{' | 0xfb, b'(' | 0xa8, 3, 0, 0, 0, ..] => {
            Some(PSTATS)
        }
        // ETL has no signature, but its header has the file's own name in UTF-16.
        [0, _, _, 0, ..] if has(b".\0e\0t\0l\0") => Some(ETL),
        _ => BINARY.iter().find(|(start, _)| head.starts_with(start)).map(|(_, what)| *what),
    }
}

/// What a text is, if `head` is the start of one that is known.
pub(super) fn text(head: &str) -> Option<&'static str> {
    let head = head.trim_start();
    let starts = |prefixes: &[&str]| {
        let start = |prefix: &str| head.get(..prefix.len()).unwrap_or_default();
        prefixes.iter().any(|prefix| start(prefix).eq_ignore_ascii_case(prefix))
    };
    let find = |table: &[(&[&str], &'static str)], has: &dyn Fn(&str) -> bool| {
        table.iter().find(|(signs, _)| signs.iter().all(|it| has(it))).map(|(_, what)| *what)
    };
    let is_graph = || ["flame", "Flame", "stackrec"].iter().any(|word| head.contains(word));
    let is_html =
        starts(&["<!doctype", "<html", "<head", "<body", "<title", "<h1", "<!--", "<a href"]);
    let is_xml = starts(&["<?xml", "<svg"]);
    if is_html && is_graph() {
        Some(
            "it is an HTML page of a flame graph; open it in a browser, or give the profile that it was made from",
        )
    } else if is_html {
        Some("it is an HTML page, not a profile; open it to see what it says")
    } else if is_xml {
        Some("it is XML or SVG; if it is a flame graph, give the profile that it was made from")
    } else if starts(&["{\"", "{\n", "{\r", "{ ", "[{", "[\n", "[\r", "[ {"]) {
        find(JSON, &|sign| head.contains(sign)).or(Some("it is JSON, not pprof or folded stacks"))
    } else {
        find(TEXT, &|sign| head.lines().any(|line| line.starts_with(sign)))
    }
}
