//! The flight recorder: what a dump has, and what triggers one.

use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread::sleep;

use stack_recorder::format::Reader;
use stack_recorder::sync::Mutex;
use stack_recorder::{Contention, FlightRecorder, Operation};

use crate::support::{isolated, program, run_within};
use crate::*;

static SYNCS: Kind<2> =
    Kind::new("syncs", [("syncs", Unit::Count), ("syncing", Unit::Nanoseconds)]);

fn flight(folder: &Path) -> FlightRecorder {
    FlightRecorder::new(Duration::from_secs(60)).folder(folder)
}

/// Oldest first.
fn dumps(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths =
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "pftrace")));
    paths.sort();
    paths
}

#[inline(never)]
fn compact(lock: &Mutex<()>, held: &Barrier) {
    let guard = lock.lock();
    held.wait();
    sleep(ms(500));
    drop(guard);
    std::hint::black_box(());
}

#[test]
fn a_dump_holds_the_stall_that_triggered_it_and_the_waits_that_are_still_open() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let sources = builder().register(Contention::default()).register(&SYNCS).symbolize(true);
        let recorder =
            sources.flight_recorder(flight(folder.path()).slower_than(ms(300))).start().unwrap();
        let (_open, lock, held) = (SYNCS.time(), Mutex::new(()), Barrier::new(2));
        (0..100).for_each(|_| drop(Operation::begin("get")));
        let stall = std::thread::scope(|scope| {
            scope.spawn(|| compact(&lock, &held));
            held.wait();
            timed(|| drop((Operation::begin("put"), lock.lock())))
        });
        wait_until("there is a dump", || !dumps(folder.path()).is_empty());
        let dump = Reader::new().raw_samples(true).read(&dumps(folder.path())[0]).unwrap();
        assert!(
            dump.warnings()[0].starts_with("dumped because the operation \"put\" took "),
            "{:?}",
            dump.warnings()
        );
        assert_eq!(dump.total("operations"), Some(101));
        let slow = dump.slower_than("300ms".parse().unwrap()).unwrap();
        assert_between(
            "the holder",
            total_under(&slow, "blocked_by", "::compact"),
            stall.mul_f64(0.7),
            stall,
        );
        let wait = slow.raw_samples().find(|raw| raw.kind() == "lock_wait").unwrap();
        assert_between("the wait", wait.duration().as_nanos() as i64, stall.mul_f64(0.7), stall);
        assert!(dump.total("syncing") > Some(500_000_000));

        // The next is too soon, and the recorder's own profile is whole.
        drop((Operation::begin("put"), sleep(ms(310))));
        assert_eq!(recorder.stop().unwrap().total("operations"), Some(102));
        assert_eq!(dumps(folder.path()).len(), 1);
    });
}

#[test]
fn a_dump_has_only_the_window_and_does_not_disturb_a_trace() {
    static HELD: Kind<1> = Kind::new("held", [("held", Unit::Bytes)]);
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let [path, trace] = ["dump.pftrace", "all.pftrace"].map(|name| folder.path().join(name));
        let sources = builder().register(&SYNCS).register(&HELD).trace_file(&trace);
        let recorder = sources.flight_recorder(FlightRecorder::new(ms(700))).start().unwrap();
        let (_open, _held) = (SYNCS.time(), HELD.hold([64]));
        ROWS.record([1]);
        sleep(ms(1000));
        let _running = Operation::begin("import");
        ROWS.record([20]);
        recorder.dump(&path).unwrap();
        let dump = Profile::read(&path).unwrap();
        assert_eq!((dump.total("held"), dump.warnings()), (Some(64), &[][..]));
        let running = dump.filter(|sample| text(&sample, "outcome") == Some("running"));
        assert_eq!(
            [dump.total("rows"), running.total("rows"), running.total("operations")],
            [20, 20, 1].map(Some)
        );
        assert_between("the open scope", dump.total("syncing").unwrap(), ms(690), ms(900));
        assert_eq!(recorder.stop().unwrap().total("rows"), Some(21));
        assert_eq!(Profile::read(&trace).unwrap().total("rows"), Some(21));
    });
}

#[test]
fn a_ring_that_is_full_keeps_the_newest_and_says_so() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("dump.pftrace");
        let recorder =
            builder().memory_limit(4 << 20).flight_recorder(flight(folder.path())).start().unwrap();
        for _ in 0..60 {
            (0..1000).for_each(|_| ROWS.record([1]));
            recorder.take().unwrap();
        }
        ROWS.record([1_000_000]);
        recorder.dump(&path).unwrap();
        let dump = Profile::read(&path).unwrap();
        assert!(
            matches!(dump.total("rows"), Some(1_005_000..1_040_000)),
            "{:?}",
            dump.total("rows")
        );
        assert!(dump.warnings()[0].contains("had room for only the last"), "{:?}", dump.warnings());
    });
}

#[test]
fn an_operation_that_hangs_triggers_once_and_the_folder_keeps_the_newest() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("flight-notes.txt"), "mine").unwrap();
        let settings = flight(folder.path()).slower_than(ms(20)).min_interval(ms(0)).max_files(2);
        let recorder = builder().flight_recorder(settings).start().unwrap();
        let hung = Operation::track("import", async {});
        wait_until("there is a dump", || !dumps(folder.path()).is_empty());
        sleep(ms(1200));
        let [first] = &dumps(folder.path())[..] else { panic!("{:?}", dumps(folder.path())) };
        assert_eq!(
            total_with(&Profile::read(first).unwrap(), "operations", "outcome", Some("running")),
            1
        );
        for _ in 0..3 {
            let before = dumps(folder.path()).pop();
            drop((Operation::begin("put"), sleep(ms(25))));
            wait_until("there is another dump", || dumps(folder.path()).pop() != before);
        }
        assert_eq!(recorder.stop().unwrap().warnings(), &[] as &[String]);
        drop(hung);
        assert!(!first.exists() && dumps(folder.path()).len() == 2, "{:?}", dumps(folder.path()));
        assert!(folder.path().join("flight-notes.txt").exists());
    });
}

#[test]
fn a_panic_is_dumped_even_if_the_process_exits_at_once() {
    const FOLDER: &str = "FLIGHT_TEST_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let _recorder =
            builder().flight_recorder(flight(folder.as_ref()).on_panic(true)).start().unwrap();
        ROWS.record([9]);
        std::panic::catch_unwind(|| panic!("the password is hunter2")).unwrap_err();
        std::process::exit(7);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = program(&std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    let (status, output) = run_within(command.env(FOLDER, folder.path()), Duration::from_secs(60));
    assert!(status.code() == Some(7) && output.contains("hunter2"), "{status}: {output}");
    let dump = Profile::read(&dumps(folder.path())[0]).unwrap();
    assert_eq!(dump.total("rows"), Some(9));
    assert!(
        dump.warnings()[0].contains("a panic at tests/latency/flight.rs")
            && !dump.warnings()[0].contains("hunter2")
    );
}

#[test]
fn bad_settings_and_a_failed_dump_say_what_is_wrong() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let (file, dumps) = (folder.path().join("file"), folder.path().join("dumps"));
        std::fs::write(&file, "").unwrap();
        for (settings, cure) in [
            (FlightRecorder::new(ms(0)), "give it a window"),
            (FlightRecorder::new(ms(9)).on_panic(true), "give it a folder"),
            (flight(&dumps).slower_than(ms(1)), "register Latency"),
            (flight(&dumps).max_files(0), "1 or more"),
            (flight(&file).on_panic(true), "cannot write dumps to"),
        ] {
            let error = StackRecorder::builder()
                .register(&ROWS)
                .flight_recorder(settings)
                .start()
                .unwrap_err();
            assert!(error.to_string().contains(cure) && !ROWS.is_enabled(), "{error}");
        }
        assert!(
            builder()
                .start()
                .unwrap()
                .dump(&file)
                .unwrap_err()
                .to_string()
                .contains("flight_recorder")
        );

        let recorder =
            builder().flight_recorder(flight(&dumps).slower_than(ms(0))).start().unwrap();
        std::fs::remove_dir(&dumps).unwrap();
        std::fs::write(&dumps, "").unwrap();
        drop(Operation::begin("get"));
        assert!(
            recorder.stop().unwrap().warnings()[0]
                .starts_with("a dump of the flight recorder failed")
        );
    });
}
