//! Choosing a part of a trace, and traces that are cut, damaged, newer or not ours.

use std::io::Write;
use std::time::{Duration, Instant};

use stack_recorder::Profile;
use stack_recorder::format::Reader;

use crate::support::isolated;
use crate::wire::{bytes, message, number, packet_ends};
use crate::*;

fn read(trace: &[u8]) -> Result<Profile, String> {
    Reader::new().read_from("it", trace).map_err(|error| error.to_string())
}

#[test]
fn a_time_range_picks_out_one_phase_and_clips_waits() {
    isolated(|| {
        let before = Instant::now();
        let (recorder, trace) = start(builder().flush_interval(Duration::from_millis(7)));
        // The recording started somewhere in this time.
        let slack = before.elapsed();
        let edge = || {
            pause(10);
            let edge = before.elapsed();
            std::thread::sleep(slack + Duration::from_millis(10));
            edge
        };
        let (_wait, _always) = (WAITS.time(), OPEN.hold([1]));
        (0..100).for_each(|_| save(1));
        let from = edge();
        let during = OPEN.hold([10]);
        (0..200).for_each(|_| save(1000));
        recorder.flush().unwrap();
        let to = edge();
        drop(during);
        (0..400).for_each(|_| save(1_000_000));
        let own = recorder.stop().unwrap();

        let phase = trace.read(Reader::new().time_range(from..to));
        assert_eq!(phase.totals(), [200, 200_000, 0, (to - from).as_nanos() as i64, 11]);
        assert_eq!(phase.duration(), to - from);
        assert_eq!(phase.start_time(), own.start_time().map(|start| start + from));

        let first = trace.read(Reader::new().time_range(..from)).totals();
        let last = trace.read(Reader::new().time_range(to..)).totals();
        let parts = Vec::from_iter((0..4).map(|at| first[at] + phase.totals()[at] + last[at]));
        assert_eq!((parts, last[4]), (own.totals()[..4].to_vec(), 1));

        let beyond =
            trace.read(Reader::new().time_range(Duration::from_secs(3600)..).raw_samples(true));
        assert!(beyond.total("writes") == Some(0) && warns(&beyond, "before the time range"));
        assert_eq!(beyond.raw_samples().map(|raw| raw.time()).max(), Some(Duration::ZERO));
    });
}

#[test]
fn only_a_trace_has_times_and_a_main_thread() {
    for reader in [Reader::new().time_range(..Duration::MAX), Reader::new().main_thread_only(true)]
    {
        let error = reader.read_from("it", &b"main;work 3\n"[..]).unwrap_err();
        assert!(error.to_string().contains("it is not a trace"), "{error}");
    }
    let error = Reader::new().copy_trace("it", &b"main 3\n"[..], Vec::new(), |_| ()).unwrap_err();
    assert!(error.to_string().contains("it is not a trace"), "{error}");
}

fn small_trace() -> Vec<u8> {
    let (recorder, trace) = start(builder().max_depth(3));
    for size in 0..6 {
        under("size", size % 2, || save(size));
        drop(WAITS.time());
    }
    drop(recorder);
    trace.bytes()
}

#[test]
fn a_trace_cut_at_any_byte_reads_up_to_its_last_whole_packet() {
    isolated(|| {
        let trace = small_trace();
        let (ends, mut so_far, mut counts) = (packet_ends(&trace), Vec::new(), Vec::new());
        for length in 3..trace.len() {
            let cut = read(&trace[..length]).unwrap_or_else(|error| panic!("{length}: {error}"));
            if ends.contains(&length) {
                assert!(warns(&cut, "ends at its last flush"), "{length}: {cut:?}");
                so_far = cut.totals();
                counts.extend(cut.total("writes"));
            } else {
                assert!(warns(&cut, "cut short"), "{length}: {cut:?}");
                assert_eq!(cut.totals(), so_far, "{length}");
            }
        }
        counts.dedup();
        assert_eq!(counts, [0, 1, 2, 3, 4, 5, 6]);
        assert_eq!(read(&trace).unwrap().warnings(), [""; 0]);
    });
}

#[test]
fn damage_never_panics_and_costs_only_what_follows() {
    isolated(|| {
        let trace = small_trace();
        let zeroed = read(&[&trace[..], &[0; 4096]].concat()).unwrap();
        assert!(
            zeroed.total("writes") == Some(6) && warns(&zeroed, "damaged at byte"),
            "{zeroed:?}"
        );
        let huge = read(&[&trace[..], b"\x0a\xff\xff\xff\x7f"].concat()).unwrap();
        assert!(huge.total("writes") == Some(6) && warns(&huge, "limit of 16 MiB"), "{huge:?}");

        let mut random = fastrand::Rng::with_seed(7);
        let reader = Reader::new().raw_samples(true).time_range(Duration::from_nanos(1)..);
        let readable = (0..1500).filter(|_| {
            let mut damaged = trace.clone();
            (0..3).for_each(|_| damaged[random.usize(..trace.len())] = random.u8(..));
            reader.read_from("it", &damaged[..]).is_ok()
        });
        assert!(readable.count() > 1000);
    });
}

#[test]
fn the_size_limit_is_for_what_is_kept_and_gzip_is_read_too() {
    isolated(|| {
        let (recorder, trace) = start(builder());
        (0..5000).for_each(|_| save(1));
        drop(recorder);
        let small = Reader::new().size_limit(20_000);
        assert_eq!(trace.read(small.clone()).total("writes"), Some(5000));
        let error =
            small.clone().raw_samples(true).read_from("it", &trace.bytes()[..]).unwrap_err();
        assert!(error.to_string().contains("size limit"), "{error}");

        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&trace.bytes()).unwrap();
        let gzipped = gzip.finish().unwrap();
        assert_eq!(read(&gzipped).unwrap().total("writes"), Some(5000));
        assert_eq!(small.read_from("it", &gzipped[..]).unwrap().total("writes"), Some(5000));
        let cut = small.read_from("it", &gzipped[..gzipped.len() / 2]).unwrap();
        assert!(cut.total("writes") > Some(100) && warns(&cut, "cut short"), "{cut:?}");
    });
}

#[test]
fn joined_traces_whose_kinds_clash_open_whole() {
    static SAME_NAME: Kind<1> = Kind::new("writes", [("pages", Unit::Count)]);
    static SAME_TYPE: Kind<1> = Kind::new("logs", [("written", Unit::Bytes)]);
    isolated(|| {
        let mut joined = small_trace();
        for kind in [&SAME_NAME, &SAME_TYPE] {
            let (recorder, trace) = start(StackRecorder::builder().register(kind).symbolize(false));
            kind.record([7]);
            drop(recorder);
            joined.extend(trace.bytes());
        }
        let profile = read(&joined).unwrap();
        let totals = ["written", "pages_4", "written_5"].map(|name| profile.total(name));
        assert_eq!(totals, [Some(15), Some(7), Some(7)], "{profile}");
        assert!(warns(&profile, "\"logs\" end in _5"), "{profile}");
    });
}

#[test]
fn a_newer_version_is_read_if_it_allows_that_and_else_refused_by_name() {
    isolated(|| {
        let trace = small_trace();
        let version = [number(1, 2), number(2, 1)].concat();
        let at = trace.windows(4).position(|window| window == version).unwrap();
        let with = |version: u8, oldest_reader: u8| {
            let mut newer = trace.clone();
            (newer[at + 1], newer[at + 3]) = (version, oldest_reader);
            read(&[newer, message(1, &[message(2040, &[bytes(99, "news")])])].concat())
        };
        let compatible = with(3, 1).unwrap();
        assert!(compatible.total("writes") == Some(6) && warns(&compatible, "format version 3"));
        let error = with(4, 3).unwrap_err();
        assert!(error.contains("format version 4") && error.contains("upgrade"), "{error}");
    });
}

#[test]
fn another_producers_trace_is_read_if_it_has_stack_samples_and_else_refused_by_name() {
    let named = |field, id, text: &str| message(field, &[number(1, id), bytes(2, text)]);
    let config = message(1, &[message(33, &[number(3, 1000)]), number(10, 1)]);
    let interned = [
        named(17, 1, "system"),
        named(17, 2, "libapp.so"),
        named(16, 1, "\x12\x34"),
        named(5, 1, "main"),
        message(
            19,
            &[
                number(1, 1),
                number(2, 1),
                number(4, 0x7000),
                number(5, 0x9000),
                number(6, 0x100),
                number(7, 1),
                number(7, 2),
            ],
        ),
        message(6, &[number(1, 1), number(2, 1), number(3, 1), number(4, 0x110)]),
        message(6, &[number(1, 2), number(3, 1), number(4, 0x120)]),
        message(7, &[number(1, 1), number(2, 1), number(2, 2)]),
    ];
    let sample = |time, callstack| {
        let sample =
            message(66, &[number(2, 40), number(3, 41), number(4, callstack), number(6, time)]);
        message(1, &[number(8, time), number(10, 2), sample])
    };
    let address = message(3, &[number(1, 0x120), message(2, &[bytes(1, "draw")])]);
    let symbols = message(61, &[bytes(1, "/system/libapp.so"), bytes(2, "\x12\x34"), address]);
    let trace = [
        config.clone(),
        message(1, &[number(10, 2), number(13, 1), message(12, &interned)]),
        sample(5000, 1),
        sample(6000, 1),
        sample(7000, 9),
        message(1, &[symbols]),
    ];
    let profile = read(&trace.concat()).unwrap();
    let mut folded = Vec::new();
    profile.write_folded_to(&mut folded).unwrap();
    assert_eq!(String::from_utf8(folded).unwrap(), "main;draw 2\n");
    assert_eq!(Vec::from_iter(profile.locations().map(|at| at.address())), [0x7020, 0x7010]);
    assert!(warns(&profile, "1 samples are left out"), "{profile:?}");

    let error = read(&[config.clone(), message(1, &[message(11, &[number(9, 3)])])].concat());
    assert!(error.unwrap_err().contains("another producer's Perfetto trace, and has no stack"));
    let error = read(&[config, message(1, &[bytes(50, "x")])].concat());
    assert!(error.unwrap_err().contains("compressed packets"));
}
