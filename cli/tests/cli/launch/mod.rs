//! `stackrec record -- COMMAND`, with the preload library.

mod daemon;
mod disk;
mod itimer;
mod lives;
mod loader;
mod locks;
mod names;
mod peak;
mod programs;
mod restarts;
mod rust_locks;
pub mod shell;

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use stack_recorder::Profile;
use stack_recorder::profile::{GroupBy, Sample};

use crate::{Folder, SOCKETS, STACKREC, support};

/// Whether or not perf events are allowed.
const INSIDE: &str = "--sampler=inside";

const MEBIBYTE: i64 = 1 << 20;

/// What a command did, as its caller sees it.
#[derive(Debug, PartialEq)]
struct Outcome {
    status: ExitStatus,
    out: String,
}

/// A folder that a process can still enter when it has dropped its privileges.
fn folder() -> Folder {
    let folder = Folder::new();
    fs::set_permissions(&folder.0, Permissions::from_mode(0o755)).unwrap();
    folder
}

impl Folder {
    /// Unoptimized, so that every call in the source is made, and is a frame.
    fn compile(&self, source: &str, output: &str, flags: &[&str]) {
        let mut compiler = Command::new(if source.ends_with(".c") { "cc" } else { "c++" });
        compiler.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/launch").join(source));
        compiler.args(["-g", "-fno-builtin", "-pthread", "-o", output]).args(flags);
        support::run(compiler.current_dir(&self.0));
    }

    /// Its standard error goes to the file `errors`.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 2>errors"#, "sh"]).args(words).current_dir(&self.0);
        command.env("TMPDIR", self.0.path()).env(SOCKETS, self.path("sockets"));
        crate::without_debuginfod(&mut command);
        command
    }

    fn outcome(&self, words: &[&str]) -> Outcome {
        let (status, out) = support::run_within(&mut self.command(words), Duration::from_secs(120));
        Outcome { status, out }
    }

    fn record(&self, options: &[&str], command: &[&str]) -> Outcome {
        let _ = fs::remove_file(self.path("stackrec.pb.gz"));
        self.outcome(&[&[STACKREC, "record", INSIDE], options, &["--"], command].concat())
    }

    fn profile(&self) -> Profile {
        let profile = Profile::read(self.path("stackrec.pb.gz"));
        profile.unwrap_or_else(|error| panic!("{error}\n{}", self.read("errors")))
    }

    /// Records all kinds of a command, which must behave as it does without us.
    fn record_unchanged(&self, command: &[&str]) -> Profile {
        let (plain, plain_errors) = (self.outcome(command), self.read("errors"));
        let recorded = self.record(&["--kinds", "wall,cpu,heap,contention"], command);
        let errors = self.read("errors");
        assert_eq!(recorded, plain, "{command:?}\n{errors}");
        let ours = errors.strip_prefix(&plain_errors).unwrap_or_default();
        assert!(ours.starts_with("\nTop functions"), "{command:?}\n{errors}");
        self.profile()
    }
}

/// The leaf functions, with the largest value first.
fn leaves(profile: &Profile, sample_type: &str) -> Vec<(String, i64)> {
    let rows = profile.top(sample_type, GroupBy::Function).unwrap().into_iter();
    rows.filter(|row| row.flat != 0).map(|row| (row.name, row.flat)).collect()
}

fn sum(profile: &Profile, sample_type: &str, counts: impl Fn(&Sample<'_>) -> bool) -> i64 {
    let column = profile.sample_type_index(sample_type).unwrap();
    profile.samples().filter(counts).map(|sample| sample.values()[column]).sum()
}

fn has_stack(sample: &Sample<'_>) -> bool {
    sample.locations().len() > 1
}

fn under(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    sum(profile, sample_type, |sample| sample.frames().any(|frame| frame.name() == function))
}

fn label_values(profile: &Profile, key: &str) -> BTreeSet<String> {
    let rows = profile.top("wall", GroupBy::Label(key)).unwrap();
    rows.into_iter().map(|row| row.name).collect()
}

/// Each function whose name begins with `by_` has left one block, and `freed…` none.
fn assert_blocks(profile: &Profile, functions: usize) {
    let mut live = leaves(profile, "inuse_space");
    live.retain(|(name, _)| name.starts_with("by_") || name.starts_with("freed"));
    assert_eq!(live.len(), functions, "{live:?}");
    assert!(
        live.iter().all(|(name, size)| name.starts_with("by_") && *size == MEBIBYTE),
        "{live:?}"
    );
    assert!(under(profile, "alloc_space", "freed") >= 2 * MEBIBYTE);
}

fn assert_near(value: i64, truth: f64, tolerance: f64) {
    assert!((value as f64 / truth - 1.0).abs() <= tolerance, "{value} should be {truth}");
}

#[test]
fn a_planted_leak_lock_holder_and_sleep_each_come_first() {
    let folder = folder();
    folder.compile("planted.c", "planted", &[]);
    let outcome = folder.record(&["--kinds", "all"], &["./planted"]);
    assert_eq!((outcome.status.code(), &*outcome.out), (Some(0), "done\n"));
    let (profile, summary) = (folder.profile(), folder.read("errors"));

    for (sample_type, first, truth, tolerance) in [
        // 512 samples have a standard error of 4%.
        ("inuse_space", "leak", 256.0 * MEBIBYTE as f64, 0.25),
        ("alloc_space", "churn", 1024.0 * MEBIBYTE as f64, 0.15),
        ("delay", "hold_mutex", 0.9e9, 0.4),
        ("wall", "nap", 2e9, 0.2),
    ] {
        assert_near(under(&profile, sample_type, first), truth, tolerance);
        let mut table = summary.lines().skip_while(|line| !line.starts_with(sample_type));
        assert!(table.nth(1).unwrap().ends_with(first), "{summary}");
    }
    let heap = folder.run("top stackrec.pb.gz --kind heap").out;
    assert!(
        heap.contains("inuse_space") && heap.contains("alloc_space") && !heap.contains("wall"),
        "{heap}"
    );
    assert_eq!(under(&profile, "inuse_space", "churn"), 0);
    let holders: BTreeSet<_> = leaves(&profile, "delay")
        .into_iter()
        .filter(|row| row.1 > 100_000_000)
        .map(|row| row.0)
        .collect();
    assert_eq!(Vec::from_iter(holders), ["hold_mutex", "hold_rwlock", "hold_until_condition"]);
    assert_eq!(leaves(&profile, "wait")[0].0, "wait_for_mutex");
    assert_near(profile.total("delay").unwrap(), profile.total("wait").unwrap() as f64, 0.01);

    assert!(summary.ends_with("see `stackrec view stackrec.pb.gz`\n"), "{summary}");
    assert!(profile.warnings().is_empty(), "{:?}", profile.warnings());
    let names = profile.samples().flat_map(|sample| sample.frames()).map(|frame| frame.name());
    assert_eq!(
        names.filter(|name| name.contains("stackrec") || name.contains("stack_rec")).count(),
        0
    );
}

fn compile_malloc(folder: &Folder, flags: &[&str]) {
    folder.compile("malloc.c", "libearly.so", &["-DEARLY", "-shared", "-fPIC"]);
    folder.compile("malloc.c", "malloc", &[&["./libearly.so"], flags].concat());
}

#[test]
fn every_entry_point_of_malloc_works_and_is_counted_once() {
    let folder = folder();
    compile_malloc(&folder, &[]);
    assert_blocks(&folder.record_unchanged(&["./malloc"]), 10);
}

#[test]
#[ignore = "needs g++, jemalloc and tcmalloc"]
fn malloc_and_new_are_counted_once_in_front_of_any_allocator() {
    let folder = folder();
    for allocator in ["-lc", "-l:libjemalloc.so.2", "-l:libtcmalloc_minimal.so.4"] {
        compile_malloc(&folder, &["-Wl,--no-as-needed", allocator]);
        assert_blocks(&folder.record_unchanged(&["./malloc"]), 10);

        folder.compile("new.cpp", "new", &["-std=c++17", "-Wl,--no-as-needed", allocator]);
        assert_eq!(folder.record(&["--kinds", "all"], &["./new"]).out, "caught\n", "{allocator}");
        assert_blocks(&folder.profile(), 5);
        assert_eq!(leaves(&folder.profile(), "delay")[0].0, "hold_mutex");
    }
    compile_malloc(&folder, &[]);
    let preloaded = ["--kinds", "heap", "--env", "LD_PRELOAD=libjemalloc.so.2"];
    assert_eq!(folder.record(&preloaded, &["./malloc"]).out, "early 8\n");
    assert_blocks(&folder.profile(), 10);
}

#[test]
#[ignore = "needs g++"]
fn a_c_program_can_open_a_library_that_uses_new() {
    let folder = folder();
    folder.compile("lives.c", "lives", &[]);
    for runtime in ["-shared-libgcc", "-static-libstdc++"] {
        folder.compile("new.cpp", "new.so", &["-std=c++17", "-shared", "-fPIC", runtime]);
        assert_blocks(&folder.record_unchanged(&["./lives", "dlopen", "./new.so"]), 5);
    }
}

#[test]
fn a_stack_in_a_constructor_is_whole() {
    let folder = folder();
    let source = "void *malloc(unsigned long), *block;
        __attribute__((constructor)) void in_constructor(void) { block = malloc(1 << 20); }";
    folder.write("late.c", source);
    support::run(
        Command::new("cc")
            .args(["-shared", "-fPIC", "late.c", "-o", "late.so"])
            .current_dir(&folder.0),
    );
    folder.compile("lives.c", "lives", &[]);
    // Constructors run from the last library to the first, so this one comes after ours.
    let script = "LD_PRELOAD=./late.so:$LD_PRELOAD exec ./lives plain";
    folder.record(&["--kinds", "heap"], &["sh", "-c", script]);
    let sizes =
        ["in_constructor", "[truncated]"].map(|at| under(&folder.profile(), "alloc_space", at));
    assert_eq!(sizes, [MEBIBYTE, 0]);
}

#[test]
fn a_program_that_defines_malloc_gets_a_warning() {
    let folder = folder();
    folder.write("own.c", "void *__libc_malloc(unsigned long);\nvoid *malloc(unsigned long size) { return __libc_malloc(size); }");
    folder.compile("lives.c", "own", &["own.c"]);
    let profile = folder.record_unchanged(&["./own", "plain"]);
    let warnings = profile.warnings().join("\n");
    assert!(warnings.contains("own has `malloc` inside the executable"), "{warnings}");
    assert_eq!(profile.total("alloc_space"), None);

    // An executable at a fixed address has a stub for each function whose address it takes.
    folder.write("stub.c", "#include <stdlib.h>\nvoid *address(void) { return malloc; }");
    folder.compile("lives.c", "stub", &["stub.c", "-no-pie", "-fno-pie"]);
    assert_eq!(folder.record_unchanged(&["./stub", "plain"]).warnings(), [""; 0]);
}

#[test]
fn a_rust_program_whose_allocator_bypasses_malloc_has_no_heap_totals() {
    let folder = folder();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/launch/rust/leaks.rs");
    for (options, is_seen) in [(&[][..], true), (&["--cfg", "bump"], false)] {
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "-Cstrip=symbols"]).args(options).arg(&source);
        support::run(rustc.current_dir(&folder.0));
        assert!(folder.record(&["--kinds", "heap"], &["./leaks"]).status.success());
        let (total, errors) = (folder.profile().total("inuse_space"), folder.read("errors"));
        assert_eq!(total.map(|bytes| bytes >= 8 * MEBIBYTE), is_seen.then_some(true), "{errors}");
        assert_eq!(errors.contains("leaks has a Rust global allocator"), !is_seen, "{errors}");
        let top = folder.outcome(&[STACKREC, "top", "stackrec.pb.gz", "--kind", "heap"]);
        assert_eq!(top.status.success(), is_seen);
        assert_eq!(folder.read("errors").contains("was not measured"), !is_seen);
    }
}

#[test]
fn a_plugin_opened_with_deepbind_is_seen() {
    let folder = folder();
    folder.compile("deepbind.c", "plugin.so", &["-DPLUGIN", "-shared", "-fPIC"]);
    folder.compile("deepbind.c", "host", &["-ldl"]);
    assert!(folder.record(&["--kinds", "heap"], &["./host"]).status.success());
    assert_blocks(&folder.profile(), 1);
}

#[test]
fn a_program_that_links_the_library_records_beside_us() {
    use stack_recorder::{Cpu, StackRecorder, Wall};

    #[inline(never)]
    fn work() {
        let recorder = StackRecorder::builder().register(Wall::default()).register(Cpu::default());
        let recorder = recorder.symbolize(false).start().unwrap();
        // SAFETY: `clock_gettime` only writes the time, for which zeros will do until then.
        let used = || unsafe {
            let mut time = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time);
            Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
        };
        while used() < Duration::from_millis(400) {
            (0..10_000).for_each(|step| _ = std::hint::black_box(step));
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.warnings(), [""; 0]);
        assert!(sum(&profile, "cpu", has_stack) > profile.total("cpu").unwrap() / 2);
    }

    if std::env::var_os("STACKREC_RECORD").is_some() {
        return work();
    }
    let (folder, this, test) = (folder(), std::env::current_exe().unwrap(), std::thread::current());
    let outcome = folder.record(&[], &[this.to_str().unwrap(), "--exact", test.name().unwrap()]);
    assert!(outcome.status.success() && outcome.out.contains("1 passed"), "{outcome:?}");
    let profile = folder.profile();
    let in_work =
        |sample: &Sample<'_>| sample.frames().any(|frame| frame.name().ends_with("::work"));
    assert!(sum(&profile, "cpu", in_work) > profile.total("cpu").unwrap() / 2, "{profile}");
    assert_eq!(profile.warnings(), [""; 0]);
}
