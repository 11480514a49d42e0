//! A Rust program's own locks and its dependencies', in each way that it may be built.

#[path = "../../../../tests/locks/check.rs"]
mod check;

use std::path::PathBuf;

use check::assert_as_played;

use super::*;

/// Builds `tests/locks`. The options after `--` are for the last step alone, which links.
fn build(profile: &str, options: &[&str]) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("locks");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["rustc", "--locked", "--bin", "locks", "--profile", profile, "--target-dir"]);
    cargo.arg(&target).args(options);
    support::run(cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/locks")));
    target.join(if profile == "dev" { "debug" } else { profile }).join("locks")
}

/// Records the program, and gives its profile and what it says that the profile must show.
fn record(program: &Path, output: &str) -> (Profile, String) {
    let folder = folder();
    let outcome =
        folder.record(&["--kinds", "contention", "-o", output], &[program.to_str().unwrap()]);
    assert!(outcome.status.success(), "{program:?}\n{}", folder.read("errors"));
    (Profile::read(folder.path(output)).unwrap(), outcome.out)
}

#[test]
#[ignore = "needs GNU ld, gold, lld and strip, and crates from the registry"]
fn planted_holders_are_found_in_every_build_with_every_linker_and_after_stripping() {
    let builds: [(&str, &[&str]); 6] = [
        ("dev", &["--features", "sled"]),
        ("release", &[]),
        ("release", &["--", "-Clink-arg=-fuse-ld=bfd"]),
        ("release", &["--", "-Clink-arg=-fuse-ld=gold", "-Crelro-level=partial"]),
        ("lto", &[]),
        ("small", &[]),
    ];
    for (cargo_profile, options) in builds {
        println!("{cargo_profile} {options:?}");
        let program = build(cargo_profile, options);
        let (profile, lines) =
            record(&program, if options.is_empty() { "p.pb.gz" } else { "p.pftrace" });
        assert_as_played(&profile, &lines);

        let folder = folder();
        let stripped = folder.path("locks");
        support::run(Command::new("strip").arg(&program).arg("-o").arg(&stripped));
        let (mut profile, lines) = record(&stripped, "p.pb.gz");
        let is_unconfirmed = |warning: &String| warning.contains("[lock or condition variable]");
        assert!(profile.warnings().iter().any(is_unconfirmed), "{profile}");
        profile.symbolize_from(&program).unwrap();
        assert_as_played(&profile, &lines);
        assert_eq!(profile.warnings(), [""; 0]);
    }
}
