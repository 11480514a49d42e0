//! `stackrec` as a shell runs it.

#[path = "../../../tests/support/mod.rs"]
mod support;

mod calls;
mod check;
mod convert;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod debuginfod;
mod go;
mod label;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod launch;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod manual;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod outside;
#[cfg(target_os = "linux")]
mod running;
#[cfg(unix)]
mod shell;
mod slow;
mod source;
#[cfg(target_os = "linux")]
mod symbols;
mod top;
#[cfg(target_os = "linux")]
mod trace;
mod tree;
mod url;

use std::path::PathBuf;
use std::process::Command;

use stack_recorder::Profile;
use stack_recorder::profile::{Label, Line};

const SOCKETS: &str = "STACK_RECORDER_SOCKET_DIR";
const STACKREC: &str = env!("CARGO_BIN_EXE_stackrec");

/// A folder with `app.pb.gz` and `a.folded` in it.
struct Folder(tempfile::TempDir);

struct Run {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let mut builder = Profile::builder();
        let cpu = builder.add_kind("cpu", [("cpu", "nanoseconds")]).unwrap();
        let io = builder.add_kind("io", [("written", "bytes")]).unwrap();
        let [main, parse, save] = [("main", 1), ("parse", 2), ("save", 3)]
            .map(|(name, line)| builder.add_location(None, 0, &[Line::new(name).at("a.rs", line)]));
        for (kind, value, leaf, tenant) in [
            (cpu, 3_000_000, parse, "acme"),
            (cpu, 1_000_000, save, "zeta"),
            (io, 2048, save, "acme"),
        ] {
            let labels = [Label::text("tenant", tenant), Label::text("thread_name", "worker")];
            builder.add_sample(kind, &[value], &[leaf, main], &labels).unwrap();
        }
        builder.build().write_pprof(folder.path("app.pb.gz")).unwrap();
        folder.write("a.folded", "main;parse 3\nmain;save 1\n");
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for name in
            ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "NO_COLOR", "CLICOLOR", "CLICOLOR_FORCE"]
        {
            command.env_remove(name);
        }
        without_debuginfod(command);
        command.current_dir(&self.0).env("TMPDIR", self.0.path()).env(SOCKETS, self.path("sockets"))
    }

    fn output(&self, command: &mut Command) -> Run {
        let output = self.prepare(command).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    fn run(&self, arguments: &str) -> Run {
        self.output(Command::new(STACKREC).args(arguments.split(' ')))
    }

    fn ok(&self, arguments: &str) -> String {
        let run = self.run(arguments);
        assert_eq!(run.code, Some(0), "{arguments}: {}", run.err);
        run.out
    }

    /// The one line of a command that must end with this code and print nothing else.
    fn fails(&self, code: i32, arguments: &str) -> String {
        let run = self.run(arguments);
        let ending = (run.code, &*run.out, run.err.lines().count());
        assert_eq!(ending, (Some(code), "", 1), "{arguments}: {}", run.err);
        run.err
    }

    /// The lines that a command prints, with each run of spaces as one.
    fn lines(&self, arguments: &str) -> Vec<String> {
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        self.ok(arguments).lines().map(words).collect()
    }

    /// The first table of `top`, as `name flat cumulative` for each row.
    fn rows(&self, arguments: &str) -> Vec<String> {
        let json = self.ok(&format!("top --json {arguments}"));
        rows_of(&serde_json::from_str::<serde_json::Value>(&json).unwrap()["tables"][0])
    }
}

/// Some distributions set `DEBUGINFOD_URLS` for every user, and no test may reach their servers.
fn without_debuginfod(command: &mut Command) {
    for name in ["URLS", "CACHE_PATH", "TIMEOUT", "MAXTIME", "MAXSIZE"] {
        command.env_remove(format!("DEBUGINFOD_{name}"));
    }
}

fn rows_of(table: &serde_json::Value) -> Vec<String> {
    let rows = table["rows"].as_array().unwrap().iter();
    rows.map(|r| format!("{} {} {}", r["name"].as_str().unwrap(), r["flat"], r["cumulative"]))
        .collect()
}
