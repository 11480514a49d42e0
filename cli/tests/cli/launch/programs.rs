//! Real programs, with all four kinds on.

use stack_recorder::profile::Label;

use super::*;

/// The part of a sample type whose stacks reach an entry point. The rest is cut short, or has none.
fn rooted(profile: &Profile, sample_type: &str) -> f64 {
    let is_rooted = |sample: &Sample<'_>| {
        sample.frames().last().is_some_and(|root| root.location().mapping().is_some())
    };
    sum(profile, sample_type, is_rooted) as f64 / profile.total(sample_type).unwrap() as f64
}

/// Time without a stack is that of processes and threads too brief to be sampled.
fn assert_rooted(profile: &Profile) {
    for sample_type in ["wall", "cpu", "alloc_space"] {
        let (whole, cut) =
            (profile.total(sample_type).unwrap(), under(profile, sample_type, "[truncated]"));
        let rooted = rooted(profile, sample_type);
        assert!(
            cut <= whole / 20 && rooted > 0.7,
            "{sample_type}: {cut} of {whole} cut, {rooted} rooted\n{profile}"
        );
    }
}

/// Records a command on enough `numbers` to keep it busy for half a second, however fast the machine.
fn record_on_numbers(command: &[&str]) -> Profile {
    let (folder, mut random, mut numbers) = (folder(), fastrand::Rng::with_seed(9), String::new());
    let timed =
        [&["bash", "-c", r#"TIMEFORMAT=%U; time "$@" >/dev/null"#, "bash"], command].concat();
    for count in (0..).map(|doublings| 200_000 << doublings) {
        numbers.extend((0..count).map(|_| format!("{}\n", random.u32(..))));
        folder.write("numbers", &numbers);
        folder.outcome(&timed);
        if folder.read("errors").trim().replace(',', ".").parse::<f64>().unwrap() >= 0.5 {
            break;
        }
    }
    folder.record_unchanged(command)
}

#[test]
#[ignore = "needs python3"]
fn python_with_threads_and_subprocesses() {
    let script = "
import json, multiprocessing, os, subprocess, threading, time
def work(n):
    end = time.thread_time() + 0.2
    while time.thread_time() < end: rows = json.loads(json.dumps([{'k': str(i)} for i in range(n)]))
    return len(rows)
results = []
threads = [threading.Thread(target=lambda: results.append(work(10_000))) for _ in range(4)]
for thread in threads: thread.start()
print(subprocess.run(['echo', 'from a child'], capture_output=True).stdout)
for thread in threads: thread.join()
pool = multiprocessing.Pool(2)
print(results, pool.map(work, [5_000, 6_000]))
# Left to itself, a pool kills its workers, perhaps before their first flush.
pool.close()
pool.join()
print(sorted(os.listdir('/proc/self/fd')))
raise SystemExit(3)";
    let profile = folder().record_unchanged(&["/usr/bin/python3", "-c", script]);
    assert_rooted(&profile);
    assert!(under(&profile, "cpu", "_PyEval_EvalFrameDefault") > profile.total("cpu").unwrap() / 2);
    assert_eq!(label_values(&profile, "process_id").len(), 4);
    assert!(label_values(&profile, "thread_id").len() >= 8);
}

#[test]
#[ignore = "needs GNU sort"]
fn sort_in_parallel() {
    let profile = record_on_numbers(&["sort", "--parallel=2", "-g", "numbers"]);
    assert_rooted(&profile);
    assert!(label_values(&profile, "thread_id").len() >= 2);
}

#[test]
#[ignore = "needs xz"]
fn xz_with_two_threads() {
    // A thread takes a whole block, and the least input is less than one of the default size.
    let profile = record_on_numbers(&["xz", "-T2", "-1", "--block-size=512KiB", "-c", "numbers"]);
    assert_rooted(&profile);
    assert!(label_values(&profile, "thread_id").len() >= 3);
}

#[test]
#[ignore = "needs bash and gzip"]
fn a_shell_pipeline() {
    let script = "set -o pipefail; sort -g numbers | gzip | gzip -d | uniq | head -3; exit $?";
    let profile = record_on_numbers(&["bash", "-c", script]);
    assert_rooted(&profile);
    let names = label_values(&profile, "process_name");
    assert_eq!(Vec::from_iter(names), ["bash", "gzip", "head", "sort", "uniq"]);
}

#[test]
#[ignore = "needs node"]
fn node() {
    let script = "
const rows = Array.from({length: 200000}, (_, i) => ({i, text: String(i)}));
const text = JSON.stringify(rows), start = process.cpuUsage();
const pack = () => require('zlib').gzip(text, (_, bytes) => {
  if (process.cpuUsage(start).user < 500000) return pack();
  console.log(bytes.length, require('child_process').execSync('echo child').toString());
  process.exitCode = 3;
});
pack();";
    let profile = folder().record_unchanged(&["node", "-e", script]);
    // From inside, a stack ends at generated code until the collector has seen that code's memory.
    let ends_in_javascript = |sample: &Sample<'_>| {
        let frames: Vec<_> = sample.frames().map(|frame| frame.name()).collect();
        matches!(&frames[..], [.., last, root] if root == "[truncated]"
            && (last.starts_with("[jit ") || last.starts_with("Builtins_")))
    };
    assert!(sum(&profile, "cpu", ends_in_javascript) < profile.total("cpu").unwrap() / 4);
    assert_rooted(&profile.filter(|sample| !ends_in_javascript(&sample)));
    assert!(under(&profile, "wall", "node::Start") > 0 && under(&profile, "cpu", "deflate") > 0);
}

#[test]
#[ignore = "needs redis-server and redis-benchmark"]
fn redis_under_its_benchmark() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // The server would not write its log if the port were another's, and then nothing is sent.
    let script = format!(
        "rm -f log dump.rdb
        redis-server --bind 127.0.0.1 --port {port} --logfile log & server=$!
        until grep -qs 'Ready to accept' log; do kill -0 $server || exit; sleep 0.1; done
        redis-benchmark -h 127.0.0.1 -p {port} -q -n 20000 -d 1000 -t lpush,incr >/dev/null
        # Those requests are mostly system calls. These are not, and take 0.3 s on any machine.
        end=$(($(cut -d' ' -f14 /proc/$server/stat) + 30))
        while (($(cut -d' ' -f14 /proc/$server/stat) < end)); do
            redis-cli -h 127.0.0.1 -p {port} eval 'for i = 1, 1e7 do end' 0 >/dev/null || exit
        done
        for request in 'llen mylist' bgsave; do redis-cli -h 127.0.0.1 -p {port} $request; done
        until grep -qs 'saving terminated with success' log; do sleep 0.1; done
        kill $server; wait $server"
    );
    let profile = folder().record_unchanged(&["bash", "-c", &script]);
    let server = profile.filter_by_label(Label::text("process_name", "redis-server"));
    let server =
        server.filter_by_frame(|frame| frame.name() == "aeMain" || frame.name() == "[truncated]");
    assert_rooted(&server);
    assert!(under(&server, "cpu", "processCommand") > 0, "{server}");
    // The list's 20 MB, which jemalloc holds for it.
    assert!(
        under(&server, "alloc_space", "lpushCommand")
            + under(&server, "alloc_space", "pushGenericCommand")
            > 10 * MEBIBYTE,
        "{server}"
    );
}

/// Without cgo, Go's threads have none of the C library's thread-local storage, so the library must leave
/// them alone.
#[test]
#[ignore = "needs go"]
fn go_with_and_without_cgo() {
    let folder = folder();
    let source = r#"package main
IMPORT
import ("fmt"; "os"; "os/exec"; "time")
func main() {
    done := make(chan int)
    for worker := 0; worker < 2; worker++ {
        go func() {
            for start := time.Now(); len(os.Args) > 1 && time.Since(start) < time.Second/2; {}
            done <- 1
        }()
    }
    said, failure := exec.Command("echo", "child").Output()
    fmt.Println(<-done+<-done, string(said), failure)
}"#;
    for (cgo, import) in [("CGO_ENABLED=0", ""), ("CGO_ENABLED=1", r#"import "C""#)] {
        folder.write("main.go", source.replace("IMPORT", import));
        let build = [cgo, "CC=cc", "go", "build", "-buildmode=pie", "-o", "go-pie", "main.go"];
        support::run(Command::new("env").args(build).current_dir(&folder.0));
        let profile = folder.record_unchanged(&["sh", "-c", "./go-pie && ./go-pie busy"]);
        let (names, errors) = (label_values(&profile, "process_name"), folder.read("errors"));
        assert_eq!(names.contains("go-pie"), !import.is_empty(), "{cgo}: {profile}");
        assert_eq!(errors.contains("does not use the C library"), import.is_empty(), "{errors}");
    }
}
