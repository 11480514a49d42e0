//! Compiles `program.rs` with each panic strategy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::support::{library, run, rustc};

pub static UNWINDING: LazyLock<PathBuf> = LazyLock::new(|| program("unwind", &library()));
pub static ABORTING: LazyLock<PathBuf> = LazyLock::new(|| program("abort", &aborting_library()));

fn folder(panic: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("from-env-{panic}"));
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Without debug information, which would take most of each run to read.
fn program(panic: &str, library: &Path) -> PathBuf {
    let mut rustc = rustc();
    rustc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/from_env/program.rs"));
    rustc.arg(format!("--extern=stack_recorder={}", library.display()));
    rustc.args([&format!("-Cpanic={panic}"), "-Cstrip=debuginfo", "--out-dir"]).arg(folder(panic));
    run(&mut rustc);
    folder(panic).join("program")
}

/// The library with `panic = "abort"`. Cargo would build all its dependencies again too, which takes
/// a minute. They suit either strategy, so this asks the compiler which ones the usual library has.
fn aborting_library() -> PathBuf {
    let usual = library();
    let listing = run(rustc().env("RUSTC_BOOTSTRAP", "1").arg("-Zls=root").arg(&usual));
    let mut dependencies = BTreeMap::new();
    // A dependency's line is `NUMBER NAME-HASH …`.
    for stem in listing.lines().filter_map(|line| line.split(' ').nth(1)) {
        let file = usual.with_file_name(format!("lib{stem}.rlib"));
        if let Some((name, _)) = stem.split_once('-').filter(|_| file.exists() && file != usual) {
            dependencies.entry(name).or_insert(file);
        }
    }
    let mut rustc = rustc();
    rustc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs"));
    rustc.args(["--crate-name=stack_recorder", "--crate-type=rlib", "-Cpanic=abort"]);
    // What build.rs would say.
    rustc.args(["--cfg=tuned", "--cfg=unoptimized", "--out-dir"]).arg(folder("abort"));
    rustc.args(
        dependencies.iter().map(|(name, file)| format!("--extern={name}={}", file.display())),
    );
    run(&mut rustc);
    folder("abort").join("libstack_recorder.rlib")
}
