//! The `stackrec` commands that the README and the manual show.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::{Folder, STACKREC};

/// Commands with these words name a process, a server or a program that is not here.
const ONLY_PARSED: [&str; 6] = ["1234", "--all", "--system", "--cgroup", "http://", "--symbols"];

/// Each line of a shell block that calls `stackrec`, without its comment.
fn commands(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines = blocks.flat_map(str::lines).filter(|line| line.starts_with("stackrec "));
    lines.map(|line| line.split(" #").next().unwrap().trim().to_owned()).collect()
}

/// Has the files and programs that the commands name.
fn furnished(root: &Path) -> Folder {
    let folder = Folder::new();
    crate::slow::write_requests(&folder, "requests.pb.gz");
    for name in ["before.pb.gz", "after.pb.gz", "hour-1.pb.gz", "hour-2.pb.gz", "server.pb.gz"] {
        std::fs::copy(folder.path("app.pb.gz"), folder.path(name)).unwrap();
    }
    for name in ["app", "killed", "parent", "child"] {
        let trace = root.join("tests/trace/released/0.1.0.pftrace");
        std::fs::copy(trace, folder.path(&format!("{name}.pftrace"))).unwrap();
    }
    for name in ["app", "make", "node", "xz", "browser"] {
        folder.write(name, "#!/bin/sh\nsleep 0.1\n");
        std::fs::set_permissions(folder.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    folder.write("README.md", "b\na\n");
    std::os::unix::fs::symlink(STACKREC, folder.path("stackrec")).unwrap();
    std::fs::create_dir_all(folder.path(".local/share/bash-completion/completions")).unwrap();
    folder
}

#[test]
fn every_command_in_the_manual_runs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    let mut count = 0;
    for page in pages.chain([root.join("README.md")]) {
        let folder = furnished(root);
        for command in commands(&page) {
            let is_run = !ONLY_PARSED.iter().any(|word| command.contains(word));
            let help = if is_run { "" } else { "--help" };
            let script =
                format!("export HOME=$PWD PATH=$PWD:$PATH BROWSER=browser; {command} {help}");
            let run = folder.output(Command::new("sh").args(["-c", &script]));
            assert_eq!(run.code, Some(0), "{}: {command}: {}", page.display(), run.err);
            count += 1;
        }
    }
    assert!(count >= 20, "only {count} commands were found");
}
