//! The runtimes that generate code, and what makes each one write a perf map or a jitdump.

/// For a runtime that is not in [`RUNTIMES`].
pub const GENERAL_HINT: &str = "Make the runtime write /tmp/perf-PID.map or a jitdump file";

/// The name of each runtime's program or library, without `lib` and without a version or an extension.
/// The first that a process has mapped gives the hint, so those that may be embedded in others come
/// before them.
const RUNTIMES: &[(&[&str], &str)] = &[
    (
        &["jvm"],
        "Run Java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions \
         -XX:+DumpPerfMapAtExit, or run `jcmd PID Compiler.perfmap` while it is recorded",
    ),
    (&["coreclr"], "Run .NET with DOTNET_PerfMapEnabled=1"),
    (&["wasmtime"], "Run wasmtime with --profile=perfmap, or with --profile=jitdump"),
    (&["luajit"], "Build LuaJIT with -DLUAJIT_USE_PERFTOOLS"),
    (&["node", "nodejs"], "Run node with --perf-basic-prof, or with --perf-prof for lines too"),
    (&["deno"], "Run deno with --v8-flags=--perf-basic-prof"),
    (&["beam"], "Run Erlang with +JPperf true"),
    (&["julia"], "Run Julia with ENABLE_JITPROFILING=1"),
    (&["ruby"], "Run Ruby with --yjit-perf"),
    (&["python"], "Run Python 3.12 or later with -X perf"),
];

/// A position in [`RUNTIMES`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Runtime(usize);

impl Runtime {
    pub fn of_file(name: &str) -> Option<Self> {
        let name = name.strip_prefix("lib").unwrap_or(name);
        let stem = name.split(|it: char| !it.is_ascii_alphabetic()).next()?;
        RUNTIMES.iter().position(|(stems, _)| stems.contains(&stem)).map(Self)
    }

    pub fn hint(self) -> &'static str {
        RUNTIMES[self.0].1
    }
}
