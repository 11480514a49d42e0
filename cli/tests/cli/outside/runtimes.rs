//! Programs that we did not write, beside perf on the same command.

use super::*;

/// The shares of the CPU samples whose stacks reach a root, and whose leaves in user code have names.
#[derive(Debug)]
struct Quality {
    whole: f64,
    named: f64,
}

/// Where stacks begin: in the C library, the loader, Go, and for a stripped program the C library's caller.
fn is_root(names: &[String]) -> bool {
    let roots = [
        "_start",
        "__libc_start",
        "clone",
        "start_thread",
        "__clone",
        "_dl_start",
        "runtime.goexit",
        "runtime.m",
        "runtime.rt0",
    ];
    names.iter().rev().take(2).any(|name| roots.iter().any(|root| name.starts_with(root)))
}

fn our_quality(profile: &Profile) -> Quality {
    let is_in_user_code = |frame: &stack_recorder::profile::Frame<'_>| {
        frame.location().mapping().is_some_and(|it| it.path != "[kernel.kallsyms]")
    };
    // perf leaves out the time that has no sample.
    let sampled = profile.filter(|sample| sample.frames().any(|frame| is_in_user_code(&frame)));
    let share = |counts: &dyn Fn(&Sample<'_>) -> bool| {
        seconds_where(&sampled, "cpu", counts) / seconds(&sampled, "cpu", &[])
    };
    Quality {
        whole: share(&|sample| {
            is_root(&Vec::from_iter(sample.frames().map(|it| it.name().into_owned())))
        }),
        named: share(&|sample| {
            sample.frames().find(is_in_user_code).is_some_and(|it| it.location().lines().len() > 0)
        }),
    }
}

/// `call_graph` is whichever of perf's ways suits the program best.
fn perfs_quality(site: &Site, call_graph: &str, command: &[&str]) -> Quality {
    let record =
        ["perf", "record", "-qN", "-e", "cpu-clock", "-F", "100", "--call-graph", call_graph, "--"];
    let (code, printed) = site.run(&[&record, command].concat());
    assert_eq!(code, Some(0), "{printed}");
    let script = site
        .command(&["perf", "script", "--no-inline", "--max-stack=512", "-F", "ip,sym"])
        .output()
        .unwrap()
        .stdout;
    let (mut count, mut whole, mut named) = (0.0, 0.0, 0.0);
    for sample in String::from_utf8_lossy(&script).split("\n\n") {
        let frames = sample.lines().filter_map(|line| line.trim().split_once(' '));
        let frames =
            frames.filter(|(address, _)| !(address.len() == 16 && address.starts_with("ffff")));
        let names = Vec::from_iter(frames.map(|(_, name)| name.to_owned()));
        if let Some(leaf) = names.first() {
            count += 1.0;
            whole += f64::from(is_root(&names));
            named += f64::from(leaf != "[unknown]");
        }
    }
    assert!(count >= 20.0, "perf has only {count} samples");
    Quality { whole: whole / count, named: named / count }
}

/// `hot` is a part of the name of a function that must have a third of the CPU time.
fn check(site: &Site, call_graph: &str, command: &[&str], hot: &str) {
    let (profile, _) = site.record(&["--sampler=perf", "--unlink-aux-files"], command);
    let (ours, perfs) = (our_quality(&profile), perfs_quality(site, call_graph, command));
    println!("{}: {ours:.3?}, and perf {perfs:.3?}", command[0]);
    // Each run has about 100 samples, so a share that is not near 1 differs between two by chance.
    let is_as_good =
        |ours: f64, perfs: f64| ours >= perfs - 0.06 - (perfs * (1.0 - perfs)).sqrt() / 2.0;
    assert!(
        is_as_good(ours.whole, perfs.whole) && is_as_good(ours.named, perfs.named),
        "{ours:?}, {perfs:?}"
    );
    let is_hot = |sample: &Sample<'_>| {
        sample.frames().any(|it| it.name().contains(hot)) && !has(sample, "[truncated]")
    };
    assert!(
        seconds_where(&profile, "cpu", is_hot) > seconds(&profile, "cpu", &[]) / 3.0,
        "{profile}"
    );
}

#[test]
#[ignore = "needs perf events, perf and node"]
fn node() {
    let script = "function hot(n) { let sum = 0; for (let i = 0; i < n; i++) sum = (sum * 31 + i) % 1000003; return sum; }
        while (process.cpuUsage().user < 1e6) hot(1e6);";
    let site = Site::new();
    check(&site, "fp", &["node", "--perf-basic-prof", "-e", script], "hot");
    let (_, printed) =
        site.record(&["--sampler=perf"], &["node", "-e", &script.replace("< 1e6", "< 3e5")]);
    assert!(printed.contains("--perf-basic-prof"), "{printed}");
}

#[test]
#[ignore = "needs perf events, perf and a JDK"]
fn java() {
    let site = Site::new();
    site.folder.write("Main.java", "public class Main {
        static int hot(int n) { int sum = 0; for (int i = 0; i < n; i++) sum = (sum * 31 + i) % 1000003; return sum; }
        public static void main(String[] words) {
            int sum = 0;
            for (int i = 0; i < 2000; i++) sum += hot(100000 + i);
            System.out.println(sum);
        }}");
    assert_eq!(site.run(&["javac", "Main.java"]).0, Some(0));
    let flags =
        ["-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"];
    check(&site, "fp", &[&["java"], &flags[..], &["Main"]].concat(), "Main.hot");
}

#[test]
#[ignore = "needs perf events, perf and python3.12"]
fn python() {
    let script = "import time\ndef hot(): return sum(i * i for i in range(10000))\nwhile time.process_time() < 1: hot()";
    check(&Site::new(), "dwarf", &["python3.12", "-X", "perf", "-c", script], "py::hot");
}

#[test]
#[ignore = "needs root, perf and go"]
fn go_static_and_position_independent_and_stripped() {
    let source = "package main
        //go:noinline
        func hot(n int) (sum int) { for i := 0; i < n; i++ { sum = (sum*31 + i) % 1000003 }; return }
        func main() { for i := 0; i < 150; i++ { hot(1000000) } }";
    let (site, unprivileged) = (Site::new(), Site::unprivileged());
    for (site, flags) in [(&site, "-buildmode=exe"), (&unprivileged, "-buildmode=pie")] {
        let strip = if site.user.is_some() { "-ldflags=-s -w" } else { "-ldflags=" };
        site.folder.write("main.go", source);
        let build = ["build", flags, strip, "-o", "main", "main.go"];
        support::run(
            Command::new("go").args(build).env("CGO_ENABLED", "0").current_dir(&site.folder.0),
        );
    }
    check(&site, "fp", &["./main"], "main.hot");
    let (profile, _) = unprivileged.record(&[], &["sh", "-c", "./main; true"]);
    let hot = seconds(&profile, "cpu", &["main.hot", "main.main", "runtime.goexit"]);
    assert_near(hot, seconds(&profile, "cpu", &[]), 0.25, &profile);
}

#[test]
#[ignore = "needs perf events, perf and redis-server"]
fn redis() {
    let script = "redis-server --port 0 --unixsocket socket --save '' >/dev/null & server=$!
        until redis-cli -s socket ping >/dev/null 2>&1; do kill -0 $server || exit; sleep 0.05; done
        redis-cli -s socket eval 'for i = 1, 1e6 do redis.call(\"incr\", i % 1000) end' 0
        kill $server; wait $server";
    check(&Site::new(), "dwarf", &["sh", "-c", script], "processCommand");
}

#[test]
#[ignore = "needs root, perf and PostgreSQL"]
fn postgresql() {
    let (site, theirs) = (Site::new(), Site::unprivileged());
    let versions = fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path());
    let programs = versions.max().unwrap().join("bin").display().to_string();
    let data = theirs.folder.path("data").display().to_string();
    let (code, printed) =
        theirs.run(&[&format!("{programs}/initdb"), "--no-sync", "--no-locale", &data]);
    assert_eq!(code, Some(0), "{printed}");
    // Alone, the server opens no socket.
    let script = format!(
        "echo 'select count(distinct md5(i::text)) from generate_series(1, 600000) i' |
        setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups {programs}/postgres --single -D {data} postgres"
    );
    check(&site, "dwarf", &["sh", "-c", &script], "PortalRun");
}

#[test]
#[ignore = "needs perf events, perf and the .NET 8 SDK"]
fn dotnet() {
    let site = Site::new();
    site.folder.write("app.cs", "using System.Runtime.CompilerServices;
        class App {
            [MethodImpl(MethodImplOptions.NoInlining)]
            static int Hot(int n) { int sum = 0; for (int i = 0; i < n; i++) sum = (sum * 31 + i) % 1000003; return sum; }
            static void Main() { for (int i = 0; i < 200; i++) Hot(1000000); }
        }");
    site.folder.write("app.runtimeconfig.json", r#"{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}}"#);
    // The compiler alone, since `dotnet build` would ask a registry for packages.
    let compile = r#"home=$(dirname "$(realpath "$(command -v dotnet)")")
        dotnet "$home"/sdk/8.*/Roslyn/bincore/csc.dll -optimize app.cs -out:app.dll \
            -r:"$(echo "$home"/shared/Microsoft.NETCore.App/8.*/System.Private.CoreLib.dll)""#;
    let (code, printed) = site.run(&["sh", "-c", compile]);
    assert_eq!(code, Some(0), "{printed}");
    check(&site, "fp", &["env", "DOTNET_PerfMapEnabled=1", "dotnet", "app.dll"], "App::Hot");
}
