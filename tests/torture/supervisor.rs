//! Watches the worker from outside for a crash, a hang or growth, and reads its trace as it comes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde_json::Value;
use stack_recorder::format::Reader;

use crate::settings::{Role, Settings};

/// A load that ends no round for this long has hung. A round takes milliseconds.
const PATIENCE: Duration = Duration::from_secs(60);

/// What the worker reports at each beat, and by how much it may grow. Those without a limit say where
/// the resident memory is.
const GAUGES: [(&str, Option<u64>); 7] = [
    ("resident KiB of files", None),
    ("KiB in use from malloc", None),
    ("KiB free in malloc's arenas", None),
    ("resident KiB", Some(16 << 10)),
    ("mappings", Some(100)),
    ("descriptors", Some(8)),
    ("threads", Some(8)),
];

pub fn run(settings: &Settings) {
    let (trace, trace_end) = std::io::pipe().unwrap();
    let mut command = settings.command(std::thread::current().name().unwrap(), Role::Worker);
    let mut worker = command.stdin(trace_end).stdout(Stdio::piped()).spawn().unwrap();
    drop(command);
    let trace = std::thread::spawn(|| Reader::new().size_limit(16 << 30).read_from("trace", trace));
    let (output, (send, reports)) =
        (BufReader::new(worker.stdout.take().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        let parse = |line: String| serde_json::from_str::<Value>(&line[line.find('{')?..]).ok();
        output.lines().map_while(Result::ok).filter_map(parse).try_for_each(|line| send.send(line))
    });

    let began = Instant::now();
    let reports = follow(&reports).unwrap_or_else(|(what, since)| {
        worker.kill().and_then(|()| worker.wait()).unwrap();
        panic!("HANG after {:.0?}: no progress in {what}", since - began)
    });
    let status = worker.wait().unwrap();
    assert!(status.success(), "FAILURE after {:.0?}: {status}", began.elapsed());

    let (result, beats) = reports.split_last().expect("the worker reports");
    println!("{result:#}");
    check_growth(beats);
    if let Some(totals) = result["totals"].as_object() {
        let trace = trace.join().unwrap().unwrap();
        for (name, total) in totals {
            assert_eq!(
                trace.total(name),
                total.as_i64(),
                "{name} in the trace and in the profiles"
            );
        }
    }
}

/// All reports up to the worker's end, or what has hung and since when.
fn follow(reports: &Receiver<Value>) -> Result<Vec<Value>, (String, Instant)> {
    let (mut all, mut moved) = (Vec::<Value>::new(), std::collections::BTreeMap::new());
    loop {
        let report = match reports.recv_timeout(PATIENCE) {
            Ok(report) => report,
            Err(RecvTimeoutError::Disconnected) => return Ok(all),
            Err(RecvTimeoutError::Timeout) => {
                return Err(("the whole process".into(), Instant::now() - PATIENCE));
            }
        };
        for (name, rounds) in report["rounds"].as_object().unwrap() {
            if all.last().is_none_or(|last| last["rounds"][name] != *rounds) {
                moved.insert(name.clone(), Instant::now());
            } else if moved[name].elapsed() > PATIENCE {
                return Err((name.clone(), moved[name]));
            }
        }
        all.push(report);
    }
}

/// Compares the second quarter of the run with the last. The first is for warming up.
fn check_growth(beats: &[Value]) {
    for (name, allowance) in GAUGES {
        let levels = Vec::from_iter(beats.iter().filter_map(|beat| beat["gauges"][name].as_u64()));
        let medians = [0, 1, 2, 3].map(|quarter| {
            let (from, to) =
                (quarter * levels.len() / 4, ((quarter + 1) * levels.len()).div_ceil(4));
            let mut levels = levels[from..to].to_vec();
            levels.sort();
            levels[levels.len() / 2]
        });
        println!("{name}, by quarter of the run: {medians:?}");
        let is_level = allowance.is_none_or(|allowance| medians[3] <= medians[1] + allowance);
        assert!(is_level, "GROWTH in {name}: {medians:?}");
    }
}
