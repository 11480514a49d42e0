//! Perfetto's own trace processor on our files.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use stack_recorder::format::Reader;
use stack_recorder::{Markers, Profile, Stack};

use crate::recovery::{kill_in_a_wait, two_processes};
use crate::support::{isolated, run};
use crate::*;

const ERRORS: &str = "select name, value from stats where value > 0 and severity != 'info'";
/// The innermost function of each sample, and how many samples it has.
const LEAVES: &str = "
    select symbol.name, count(*) from perf_sample
    join stack_profile_callsite site on site.id = callsite_id
    join stack_profile_frame frame on frame.id = site.frame_id
    join stack_profile_symbol symbol on symbol.id = frame.symbol_set_id
    where symbol.name in ('trace::save', 'trace::log_line') group by 1 order by 1";

/// Each query's rows, with `|` between values. Asserts that the trace loads without an error.
pub fn query<const N: usize>(trace: &Path, queries: [&str; N]) -> [Vec<String>; N] {
    let mut command =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/perfetto-sql/run"));
    command.arg(trace);
    for query in [ERRORS].iter().chain(&queries) {
        command.args(["select '' as next_query where 0", query]);
    }
    let output = run(&mut command);
    let mut answers = output.split("next_query\n").skip(1).map(|answer| {
        let rows = answer.lines().filter(|line| !line.is_empty()).skip(1);
        Vec::from_iter(rows.map(|row| row.replace('\t', "|")))
    });
    assert_eq!(answers.next(), Some(Vec::new()), "{output}");
    queries.map(|_| answers.next().unwrap())
}

#[test]
#[ignore = "needs ../shared/perfetto-sql, with node and pip"]
fn perfetto_shows_names_counts_values_and_spans() {
    isolated(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let builder = builder().register(Markers::default()).symbolize(true);
        let builder = builder.flush_interval(Duration::from_millis(10));
        let recorder = builder.trace_file(file.path()).start().unwrap();
        on_thread("worker", || {
            under("tenant", "acme", || (0..30).for_each(|_| save(100)));
            (0..12).for_each(|_| log_line(5));
            WRITES.record_at(&Stack::default(), [1, -60]);
            let (first, _open) = (Markers::span("first"), OPEN.hold([4]));
            pause(40);
            let second = Markers::span("second");
            for _ in 0..3 {
                let _wait = WAITS.time();
                pause(25);
            }
            Markers::instant("now");
            drop(first);
            pause(40);
            drop(second);
        });
        let own = recorder.stop().unwrap();

        let slices = "from slice join track on track.id = track_id";
        let [leaves, threads, process, values, totals, spans, time, labels, lost] = query(
            file.path(),
            [
                LEAVES,
                "select distinct name from perf_sample join thread using (utid) where not is_main_thread",
                "select pid, name from process where pid > 0",
                "select cast(sum(value) as int) from counter join counter_track on counter_track.id = track_id where name = 'written'",
                "select name, cast(max(value) as int) from counter join counter_track on counter_track.id = track_id where name in ('total open', 'total writes') group by 1 order by 1",
                "select slice.name, thread.name, count(*), min(dur) > 0 from slice join thread_track on thread_track.id = track_id join thread using (utid) group by 1 order by 1",
                &format!("select sum(dur) {slices} group by track.name order by track.name"),
                "select extract_arg(arg_set_id, 'debug.marker') from slice where name = 'now'",
                "select name from stack_profile_frame where name like '[%'",
            ],
        );
        assert_eq!(leaves, ["trace::log_line|12", "trace::save|30"]);
        assert_eq!(threads, ["worker"]);
        let program = std::env::current_exe().unwrap();
        let name = program.file_name().unwrap().display();
        assert_eq!(process, [format!("{}|{name}", std::process::id())]);
        assert_eq!(values, ["3060"]);
        assert_eq!(totals, ["total open|4", "total writes|43"]);
        assert_eq!(
            spans,
            ["first|worker|1|1", "now|worker|1|0", "second|worker|1|1", "stalls|worker|3|1"]
        );
        assert_eq!(time, ["marked", "stalled"].map(|name| own.total(name).unwrap().to_string()));
        assert_eq!(labels, ["now"]);
        assert_eq!(lost, ["[lost]"]);
    });
}

#[test]
#[ignore = "needs ../shared/perfetto-sql, with node and pip"]
fn perfetto_reads_killed_processes_joined_and_named_afterwards() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("all.pftrace");
        kill_in_a_wait(&path);
        let [(_, one), (_, two)] = two_processes(folder.path());
        let mut joined = Vec::new();
        for trace in [std::fs::read(&path).unwrap(), one, two] {
            Reader::new().copy_trace("it", &trace[..], &mut joined, Profile::symbolize).unwrap();
        }
        std::fs::write(&path, joined).unwrap();
        let [leaves, processes, unended] = query(
            &path,
            [
                LEAVES,
                "select count(distinct upid) from perf_sample join thread using (utid)",
                "select name from slice where dur = -1 order by 1",
            ],
        );
        assert_eq!(leaves, ["trace::log_line|2", "trace::save|1002"]);
        assert_eq!(processes, ["3"]);
        assert_eq!(unended, ["for ever", "stalls"]);
    });
}
