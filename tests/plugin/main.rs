//! A `cdylib` that links the library, loaded with `dlopen` by a C program or by Python.
//!
//! The plugin is `plugin.rs`, which Cargo builds as an example. The C program is `host.c`.
#![cfg(tuned)]

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use object::{Object, ObjectSegment};
use stack_recorder::Profile;
use stack_recorder::profile::Sample;
use tempfile::tempdir;

fn plugin() -> PathBuf {
    support::example("libplugin.so")
}

/// Runs one of the scenarios of `host.c` in `folder`.
fn run_host(folder: &Path, scenario: &str, plugins: &[PathBuf]) {
    // A cross compiler, perhaps with flags.
    let compiler = std::env::var("TEST_CC").unwrap_or("cc".into());
    let mut words = compiler.split_whitespace();
    let (mut cc, host) = (Command::new(words.next().unwrap()), folder.join("host"));
    cc.args(words).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plugin/host.c"));
    support::run(cc.args(["-pthread", "-ldl", "-o"]).arg(&host));
    let mut host = support::program(&host);
    host.current_dir(folder).arg(scenario).args(plugins);
    let (status, output) = support::run_within(&mut host, Duration::from_secs(120));
    assert!(status.success(), "{scenario} ended with {status}:\n{output}");
}

fn read(folder: &Path, number: usize) -> Profile {
    Profile::read(folder.join(format!("{number}.pb.gz"))).unwrap()
}

fn profile_of(scenario: &str) -> Profile {
    let folder = tempdir().unwrap();
    run_host(folder.path(), scenario, &[plugin()]);
    let mut profile = read(folder.path(), 0);
    profile.symbolize();
    profile
}

/// The totals of the first sample type, grouped.
fn totals_by(profile: &Profile, group: impl Fn(&Sample<'_>) -> String) -> Vec<(String, i64)> {
    let mut totals = BTreeMap::new();
    for sample in profile.samples() {
        *totals.entry(group(&sample)).or_default() += sample.values()[0];
    }
    totals.into_iter().collect()
}

fn label(sample: &Sample<'_>, key: &str) -> String {
    sample.label(key).map_or("none".into(), |value| value.to_string())
}

/// The names of the `depth` innermost frames, leaf first.
fn leaf(sample: &Sample<'_>, depth: usize) -> String {
    sample.frames().take(depth).map(|frame| frame.name().into_owned()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_plugin_with_64_kib_of_thread_locals_loads_and_records_at_its_callers_stack() {
    let stacks = totals_by(&profile_of("calls"), |sample| leaf(sample, 2));
    assert_eq!(stacks, [("plugin_record call_each".into(), 2)]);
}

#[test]
fn forty_plugins_at_once_each_keep_their_own_samples_and_labels() {
    // The loader would take links to one file for one library. It reads nothing past the last
    // segment, so the copies leave out the debug information.
    let cache = object::ReadCache::new(File::open(plugin()).unwrap());
    let elf = object::File::parse(&cache).unwrap();
    let end = elf.segments().map(|it| it.file_range()).map(|(start, size)| start + size).max();
    let mut loaded = Vec::new();
    File::open(plugin()).unwrap().take(end.unwrap()).read_to_end(&mut loaded).unwrap();

    let folder = tempdir().unwrap();
    let copies: Vec<_> = (0..40).map(|n| folder.path().join(format!("{n}.so"))).collect();
    copies.iter().for_each(|copy| std::fs::write(copy, &loaded).unwrap());
    run_host(folder.path(), "calls", &copies);
    for n in 0..copies.len() {
        let totals = totals_by(&read(folder.path(), n), |sample| label(sample, "number"));
        assert_eq!(totals, [(n.to_string(), 2 * (n as i64 + 1))]);
    }
}

/// The host counts the calls of `malloc`, on a thread older than the plugin and on a newer one.
#[test]
fn a_first_record_in_a_signal_handler_allocates_nothing_and_keeps_errno() {
    let stacks = totals_by(&profile_of("signals"), |sample| leaf(sample, 2));
    assert_eq!(stacks, [("plugin_record on_signal".into(), 2)]);
}

#[test]
fn a_first_record_inside_malloc_does_not_call_it_again() {
    let stacks = totals_by(&profile_of("in_malloc"), |sample| leaf(sample, 3));
    assert_eq!(stacks, [("plugin_record malloc allocating".into(), 1)]);
}

#[test]
fn cpu_samples_allocate_nothing_and_the_plugins_heap_is_sampled_without_bias() {
    let profile = profile_of("sources");
    let under = |sample_type: &str, function: &str| -> i64 {
        let index = profile.sample_type_index(sample_type).unwrap();
        let is_under = |sample: &Sample<'_>| sample.frames().any(|frame| frame.name() == function);
        profile.samples().filter(is_under).map(|sample| sample.values()[index]).sum()
    };
    let (cpu, bytes) = (under("cpu", "spin"), under("alloc_space", "plugin_allocate"));
    assert!(cpu > 100_000_000, "{cpu} ns of 300 ms are in `spin`");
    // About 2,000 blocks are sampled, so this is more than six standard deviations.
    assert!((0.85..1.15).contains(&(bytes as f64 / f64::from(1 << 30))), "{bytes} bytes of 1 GiB");
}

#[test]
fn threads_that_reuse_a_stack_inherit_no_name_or_label() {
    let describe =
        |sample: &Sample<'_>| [label(sample, "thread_name"), label(sample, "number")].join(" ");
    let expected = |n| (if n % 2 == 1 { format!("{n} {n}") } else { format!("{n} none") }, n);
    let expected: BTreeMap<_, _> = (1..=600).map(expected).collect();
    assert_eq!(totals_by(&profile_of("churn"), describe), Vec::from_iter(expected));
}

#[test]
fn a_forked_child_keeps_the_labels_of_the_thread_that_forked_and_no_others() {
    let totals = totals_by(&profile_of("forks"), |sample| label(sample, "number"));
    assert_eq!(totals, [("7".into(), 1), ("none".into(), 10)]);
}

#[test]
#[ignore = "needs python3"]
fn python_loads_a_plugin_through_ctypes() {
    const SCRIPT: &str = "
import ctypes, sys, threading
plugin = ctypes.CDLL(sys.argv[1])
plugin.plugin_start(False)
thread = threading.Thread(target=plugin.plugin_record, args=[ctypes.c_int64(5)])
thread.start()
thread.join()
plugin.plugin_stop(b'0.pb.gz')
";
    let folder = tempdir().unwrap();
    support::run(Command::new("python3").current_dir(&folder).args(["-c", SCRIPT]).arg(plugin()));
    let mut profile = read(folder.path(), 0);
    profile.symbolize();
    assert_eq!(totals_by(&profile, |sample| leaf(sample, 1)), [("plugin_record".into(), 5)]);
}
