//! Programs in C, whose engines are in plugins.

use super::*;

/// Runs a scenario of `host.c` with this many engines, and returns what it printed.
fn run_host(folder: &Folder, scenario: &str, flags: &[&str], engines: usize) -> String {
    folder.library("libtest.so", &[]);
    let link = ["-L.", "-ltest", "-Wl,-rpath,$ORIGIN"];
    let mut host = support::program(&folder.compile("host.c", "host", &[flags, &link].concat()));
    host.current_dir(folder.path()).arg(scenario).arg(support::example("libplugin.so"));
    if engines == 2 {
        let copy = folder.path().join("libcopy.so");
        std::fs::copy(support::example("libplugin.so"), &copy).unwrap();
        host.arg(copy);
    }
    let (status, output) = support::run_within(&mut host, std::time::Duration::from_secs(120));
    assert!(status.success(), "{scenario} ended with {status}:\n{output}");
    output
}

fn profile(folder: &Folder, number: usize) -> Profile {
    Profile::read(folder.path().join(format!("{number}.pb.gz"))).unwrap()
}

#[test]
fn five_waiters_in_a_linked_library_cost_their_holder_what_they_measured() {
    for flags in [["-fPIE", "-pie"], ["-fno-PIE", "-no-pie"]] {
        let folder = Folder::new();
        let output = run_host(&folder, "contend", &flags, 1);
        let measured = Vec::from_iter(output.split(' ').map(|number| number.parse().unwrap()));
        assert_five_waiters(profile(&folder, 0), "hold_mutex", measured[0]);
        assert_five_waiters(profile(&folder, 1), "hold_rwlock", measured[1]);
    }
}

#[test]
fn a_programs_copy_of_a_librarys_function_pointer_is_rebound() {
    let folder = Folder::new();
    run_host(&folder, "copied", &["-fno-PIE", "-no-pie"], 1);
    assert_eq!(probes(&profile(&folder, 0)), 1);
}

#[test]
fn an_interposer_gets_every_call() {
    let folder = Folder::new();
    folder.compile("interposer.c", "libinterposer.so", &["-shared", "-fPIC"]);
    run_host(&folder, "interposed", &["-Wl,--no-as-needed", "-L.", "-linterposer"], 1);
    assert_eq!(probes(&profile(&folder, 0)), 2);
}

#[test]
fn two_engines_start_and_stop_in_any_order() {
    let folder = Folder::new();
    run_host(&folder, "turns", &["-fPIE", "-pie"], 2);
    assert_eq!([0, 1, 2, 3, 4].map(|number| probes(&profile(&folder, number))), [1, 2, 3, 4, 5]);
}

#[test]
fn two_engines_write_to_one_page_at_once() {
    run_host(&Folder::new(), "race", &["-fPIE", "-pie", FULL_RELRO], 2);
}
