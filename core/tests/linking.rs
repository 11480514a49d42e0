//! A library that declares a kind must not break the link of any program that uses it. Each test
//! builds this crate again with `rustc`, which takes about a second.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs");

fn new_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Gives what the command printed.
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn rustc(folder: &Path, source: &str, options: &str) -> String {
    let mut command = Command::new("rustc");
    run(command.current_dir(folder).args(["--edition=2024", source]).args(options.split(' ')))
}

#[test]
fn two_copies_of_one_version_link_and_keep_their_own_labels() {
    const PROGRAM: &str = r#"fn main() {
        let _scope = first::Labels::new().with("copy", 1).enter();
        print!("{:?} {:?}", first::Labels::current(), second::Labels::current());
    }"#;
    let folder = new_folder("two-copies");
    for copy in ["first", "second"] {
        let names = format!("--crate-name=stack_recorder_core -Cmetadata={copy} -olib{copy}.rlib");
        rustc(&folder, SOURCE, &format!("--crate-type=rlib {names}"));
    }
    std::fs::write(folder.join("main.rs"), PROGRAM).unwrap();
    rustc(&folder, "main.rs", "--extern=first=libfirst.rlib --extern=second=libsecond.rlib");
    assert_eq!(run(&mut Command::new(folder.join("main"))), r#"{"copy": Number(1)} {}"#);
}

#[test]
fn inlined_code_links_to_this_crate_inside_a_dylib() {
    const PROGRAM: &str = r#"fn main() {
        let _scope = shared::Labels::new().with("thread", 1).enter();
        let other = std::thread::spawn(shared::Labels::current).join().unwrap();
        print!("{:?} {other:?}", shared::Labels::current());
    }"#;
    let folder = new_folder("dylib");
    rustc(&folder, SOURCE, "--crate-type=dylib --crate-name=shared -Cprefer-dynamic");
    std::fs::write(folder.join("main.rs"), PROGRAM).unwrap();
    rustc(&folder, "main.rs", "--extern=shared=libshared.so -Cprefer-dynamic");
    let std_folder = rustc(&folder, "main.rs", "--print=target-libdir");
    let path = std::env::join_paths([&folder, Path::new(std_folder.trim())]).unwrap();
    let printed = run(Command::new(folder.join("main")).env("LD_LIBRARY_PATH", path));
    assert_eq!(printed, r#"{"thread": Number(1)} {}"#);
}
