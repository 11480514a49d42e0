//! What a trace gives away, and to whom.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use crate::support::{isolated, program, run};
use crate::*;

fn text_of_trace(builder: Builder) -> String {
    let (recorder, trace) = start(builder);
    drop(recorder);
    String::from_utf8_lossy(&trace.bytes()).into_owned()
}

#[test]
fn arguments_are_in_a_trace_only_on_request() {
    isolated(|| {
        let [program, argument] = [0, 3].map(|at| std::env::args().nth(at).unwrap());
        let by_default = text_of_trace(builder());
        assert!(by_default.contains(&program) && !by_default.contains(&argument));
        assert!(text_of_trace(builder().include_args(true)).contains(&argument));
    });
}

#[test]
fn arguments_in_a_process_title_stay_out_too() {
    const TITLE: &str = "server --password=swordfish";
    if std::env::args().next().unwrap() == TITLE {
        return assert!(!text_of_trace(builder()).contains("swordfish"));
    }
    // An emulator would take the title for itself.
    if std::env::var_os("TEST_EMULATOR").is_none() {
        let name = std::thread::current().name().unwrap().to_owned();
        let mut command = program(&std::env::current_exe().unwrap());
        assert!(run(command.arg0(TITLE).args(["--exact", &name])).contains("1 passed"));
    }
}

#[test]
fn only_its_owner_can_read_a_trace() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        for (name, older) in [("new", None), ("empty", Some("")), ("replaced", Some("older"))] {
            let path = folder.path().join(name);
            older.inspect(|older| std::fs::write(&path, older).unwrap());
            drop(builder().trace_file(&path).start().unwrap());
            assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600, "{name}");
        }
    });
}
