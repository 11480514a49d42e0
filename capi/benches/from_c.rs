//! A record from C, through each library, beside one from Rust at the end of the same stacks.
//!
//! The C code is preloaded, so that like a program's own it can never be unloaded.

#[path = "../../benches/record/chain.rs"]
mod chain;
#[path = "../../benches/measure/mod.rs"]
mod measure;

use std::ffi::CString;
use std::hint::black_box;
use std::process::Command;

use measure::{heading, interleaved, median, nanoseconds_each};
use stack_recorder::{Kind, StackRecorder, Unit};

static PLAIN: Kind<2> = Kind::new("plain", [("events", Unit::Count), ("size", Unit::Bytes)]);

const CAPI: &str = env!("CARGO_MANIFEST_DIR");
const PRELOADED: &str = "STACK_RECORDER_BENCH_PRELOADED";
const ROUNDS: usize = 101;
const RECORDS: usize = 50_000;

fn main() {
    if std::env::var_os(PRELOADED).is_some() {
        return compare();
    }
    let run = |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}");
    let (prefix, this) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let mut install = Command::new(format!("{CAPI}/install"));
    run(install.arg("--prefix").arg(prefix.path()).arg("--from").arg(this.with_file_name("")));
    for (name, library) in [("shared", "so"), ("static", "a")] {
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-shared", "-fPIC", "-Iinclude", "-Wl,--exclude-libs,ALL"]);
        cc.args([
            format!("-DNAME={name}"),
            format!("-o{name}.so"),
            format!("{CAPI}/benches/leaf.c"),
        ]);
        run(cc.arg(format!("lib/libstack_recorder.{library}")).current_dir(&prefix));
    }
    let mut again = Command::new(this);
    again.env(PRELOADED, "1").env("LD_PRELOAD", "./shared.so:./static.so");
    run(again.env("LD_LIBRARY_PATH", "lib").current_dir(&prefix));
}

/// The functions of one build of `leaf.c`.
struct Leaf {
    start: extern "C" fn(),
    record: extern "C" fn(),
    record_while_off: extern "C" fn(usize),
    stop: extern "C" fn() -> i64,
}

impl Leaf {
    fn named(prefix: &str) -> Self {
        macro_rules! find {
            ($($name:ident),*) => { Self { $($name: {
                let name = CString::new(format!("{prefix}_{}", stringify!($name))).unwrap();
                // SAFETY: `leaf.c` defines it with the field's signature.
                let found: Option<_> = unsafe {
                    std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()))
                };
                found.expect("the C code is preloaded")
            }),* } };
        }
        find!(start, record, record_while_off, stop)
    }
}

extern "C" fn from_rust() {
    PLAIN.record([1, 64]);
}

extern "C" fn nothing() {}

#[inline(never)]
fn gross(paths: &[chain::Path], leaf: extern "C" fn()) -> f64 {
    let (mut next, leaf) = (paths.iter().cycle(), black_box(leaf));
    nanoseconds_each(RECORDS, |_| chain::descend::<false>(next.next().unwrap(), &mut || leaf()))
}

fn compare() {
    let leaves = ["shared", "static"].map(Leaf::named);
    heading(&["Stacks", "Library", "From C, ns", "From Rust, ns", "C / Rust"]);
    for stacks in [1024, 1] {
        let paths = chain::paths(stacks);
        let recorder = StackRecorder::builder().register(&PLAIN).symbolize(false).start().unwrap();
        leaves.iter().for_each(|leaf| (leaf.start)());
        let mut cases = [nothing, from_rust, leaves[0].record, leaves[1].record]
            .map(|leaf| (&paths, leaf))
            .map(|(paths, leaf)| move || gross(paths, leaf));
        let [bare, rust, shared, archive] =
            interleaved(ROUNDS, cases.each_mut().map(|case| case as &mut dyn FnMut() -> f64));
        let events = recorder.stop().unwrap().total("events").unwrap();
        let events = [events, (leaves[0].stop)(), (leaves[1].stop)()];
        assert_eq!(events, [(ROUNDS * RECORDS) as i64; 3]);
        for (library, c) in [("shared", shared - bare), ("static", archive - bare)] {
            let rust = rust - bare;
            println!("| {stacks} | {library} | {c:.1} | {rust:.1} | {:.2} |", c / rust);
        }
    }
    let off = |_| nanoseconds_each(1, |_| (leaves[0].record_while_off)(1_000_000)) / 1e6;
    let off = median((0..ROUNDS).map(off).collect());
    println!(
        "\nWhile a kind is off, a call from C takes {off:.2} ns, loop and arguments included."
    );
}
