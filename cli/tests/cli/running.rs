//! `ps`, `threads`, `tasks`, `dump`, `record --pid` and `record --all`, on processes that the tests start.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::task::{Context, Waker};
use std::time::Duration;

use stack_recorder::format::Reader;
use stack_recorder::serve::{Sources, control};
use stack_recorder::{Await, FlightRecorder, Kind, Profile, StackRecorder, Unit};

use crate::{Folder, SOCKETS, STACKREC};

const ROLE: &str = "STACKREC_TEST_SERVICE";

static ORDERS: Kind<1> = Kind::new("orders", [("orders", Unit::Count)]);

/// Makes the test's folder. In a child that the test has started as a service, this runs the
/// service instead.
fn folder_or_service() -> Folder {
    if std::env::var_os(ROLE).is_some() {
        serve();
        std::process::exit(0);
    }
    Folder::new()
}

/// Obeys each line of its input, and then prints `done`.
#[inline(never)]
fn serve() {
    let _reachable = control::listen(Sources::default().register(&ORDERS)).unwrap();
    let mut child = None;
    for line in std::io::stdin().lines() {
        match line.unwrap().split_once(' ').unwrap() {
            ("take", count) => take_orders(count.parse().unwrap()),
            ("child", line) => child.get_or_insert_with(|| Service::new(None)).tell(line),
            ("track", _) => {
                let task = Box::leak(Box::new(Box::pin(Await::track(never_ends()))));
                assert!(task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
            ("keep", seconds) => {
                let flight = FlightRecorder::new(Duration::from_secs(seconds.parse().unwrap()));
                let builder = StackRecorder::builder().register(&ORDERS).flight_recorder(flight);
                std::mem::forget(builder.start().unwrap());
            }
            _ => {}
        }
        println!("done");
    }
}

async fn never_ends() {
    std::future::pending().await
}

/// Waits for a recording to begin.
#[inline(never)]
fn take_orders(count: i64) {
    while !ORDERS.is_enabled() {
        std::thread::sleep(Duration::from_millis(2));
    }
    ORDERS.record([count]);
}

/// A service to record: the calling test, run again in a process of its own.
struct Service(Child);

impl Service {
    fn new(folder: Option<&Folder>) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        command.env(ROLE, "1").envs(folder.map(|folder| (SOCKETS, folder.path("sockets"))));
        let mut service =
            Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        service.tell("wake up");
        service
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("done")), "the service has ended");
    }

    fn id(&self) -> u32 {
        self.0.id()
    }

    fn end(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `stackrec record`, while it runs.
struct Recording(Child);

impl Recording {
    fn start(folder: &Folder, arguments: &str) -> Self {
        let mut command = Command::new(STACKREC);
        command.arg("record").args(arguments.split(' ')).stderr(Stdio::piped());
        Self(folder.prepare(&mut command).spawn().unwrap())
    }

    fn interrupt(self) -> String {
        // SAFETY: no memory is involved, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.0.id() as i32, libc::SIGINT) }, 0);
        self.messages()
    }

    fn messages(self) -> String {
        let output = self.0.wait_with_output().unwrap();
        let messages = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{}: {messages}", output.status);
        messages
    }
}

/// The orders under `take_orders`, by the label `process_id`.
fn orders(folder: &Folder, file: &str) -> BTreeSet<(u32, i64)> {
    let profile = Reader::new().process_labels(0).read(folder.path(file)).unwrap();
    let profile = profile.keep_sample_types(&["orders"]).unwrap();
    let profile = profile.filter_by_frame(|frame| frame.name().ends_with("take_orders"));
    let samples = profile.samples();
    samples
        .map(|one| (one.label("process_id").unwrap().to_string().parse().unwrap(), one.values()[0]))
        .collect()
}

#[test]
fn ps_lists_live_processes_only() {
    let folder = folder_or_service();
    assert!(folder.run("ps").err.contains("control::listen"));
    let (first, second) = (Service::new(Some(&folder)), Service::new(Some(&folder)));
    let table = folder.ok("ps");
    for id in [first.id(), second.id()] {
        let row = format!("{id}  wall,cpu,threads,await,contention,heap,latency,tasks,orders  /");
        assert!(table.contains(&row), "{table}");
    }
    drop(first);
    let list: serde_json::Value = serde_json::from_str(&folder.ok("ps --json")).unwrap();
    assert_eq!((list.as_array().unwrap().len(), &list[0]["pid"]), (1, &second.id().into()));
    assert_eq!(std::fs::read_dir(folder.path("sockets")).unwrap().count(), 1);
}

#[test]
fn threads_prints_stacks() {
    let folder = folder_or_service();
    let service = Service::new(Some(&folder));
    let text = folder.ok(&format!("threads {}", service.id()));
    assert!(text.contains("running::serve\n") && !text.contains("stackrec-"), "{text}");
}

#[test]
fn tasks_and_dump_show_what_happened_before_they_were_run() {
    let folder = folder_or_service();
    let mut service = Service::new(Some(&folder));
    let id = service.id();
    assert!(folder.fails(1, &format!("dump {id}")).contains("flight_recorder"));
    ["track it", "keep 60", "take 5"].into_iter().for_each(|line| service.tell(line));
    let text = folder.ok(&format!("tasks {id}"));
    assert!(text.starts_with("1 task\n") && text.contains("running::never_ends\n"), "{text}");
    folder.ok(&format!("dump {id} -o now.pftrace"));
    assert_eq!(orders(&folder, "now.pftrace"), BTreeSet::from([(id, 5)]));
}

#[test]
fn all_merges_three_processes_and_ctrl_c_saves() {
    let folder = folder_or_service();
    let mut services = [(); 3].map(|()| Service::new(Some(&folder)));
    for file in ["all.pb.gz", "all.pftrace"] {
        let recording = Recording::start(&folder, &format!("--all --kinds orders -o {file}"));
        let mut expected = BTreeSet::new();
        for (count, service) in (1..).zip(&mut services) {
            service.tell(&format!("take {count}"));
            expected.insert((service.id(), count));
        }
        let messages = recording.interrupt();
        assert!(messages.contains(&format!("stackrec view {file}")), "{messages}");
        assert_eq!(orders(&folder, file), expected, "{file}");
    }
}

#[test]
fn pid_records_a_later_child_but_no_unrelated_process_and_ends_when_they_exit() {
    let folder = folder_or_service();
    let (mut parent, stranger) = (Service::new(Some(&folder)), Service::new(Some(&folder)));
    let recording = Recording::start(&folder, &format!("--pid {} -k orders,threads", parent.id()));
    parent.tell("take 5");
    parent.tell("child take 7");
    recording.interrupt();
    let counts = orders(&folder, "stackrec.pb.gz").into_iter().map(|(_, count)| count);
    assert_eq!(BTreeSet::from_iter(counts), [5, 7].into());
    let processes = folder.rows("stackrec.pb.gz -t threads --by label=process_id");
    assert_eq!(processes.len(), 2, "{processes:?}");

    let mut last = stranger;
    let recording = Recording::start(&folder, &format!("--pid {} -k orders", last.id()));
    last.tell("take 9");
    let expected = (last.id(), 9);
    last.end();
    let messages = recording.messages();
    assert_eq!(orders(&folder, "stackrec.pb.gz"), [expected].into(), "{messages}");
    assert!(!messages.contains("missing"), "{messages}");
}

#[test]
fn a_time_limit_ends_a_recording_of_wall_time() {
    let folder = folder_or_service();
    let service = Service::new(Some(&folder));
    folder.ok(&format!("record --pid {} --interval 5ms --time-limit 1s", service.id()));
    let profile = Profile::read(folder.path("stackrec.pb.gz")).unwrap();
    assert_eq!(Vec::from_iter(profile.sample_types().iter().map(|of| of.name())), ["wall", "cpu"]);
    let waited = profile.filter_by_frame(|frame| frame.name().ends_with("running::serve"));
    let (waited, lasted) = (waited.total("wall").unwrap() as f64 / 1e9, profile.duration());
    let lasted = lasted.as_secs_f64();
    assert!((0.5..10.0).contains(&lasted), "{lasted} s");
    assert!((0.5..1.05).contains(&(waited / lasted)), "{waited} s of {lasted} s");

    folder.ok("record --all --time-limit 500ms -o wall.json.gz");
    let json =
        flate2::read::GzDecoder::new(std::fs::File::open(folder.path("wall.json.gz")).unwrap());
    let timeline: serde_json::Value = serde_json::from_reader(BufReader::new(json)).unwrap();
    assert_eq!(timeline["threads"][0]["pid"], service.id().to_string());
    assert!(timeline.to_string().contains("running::serve"));
}

#[test]
fn a_process_that_is_killed_leaves_its_latest_snapshot() {
    let folder = folder_or_service();
    let mut service = Service::new(Some(&folder));
    let recording = Recording::start(&folder, "--all -k orders");
    service.tell("take 4");
    std::thread::sleep(Duration::from_secs(3));
    drop(service);
    let messages = recording.messages();
    assert!(messages.contains("last moments are missing"), "{messages}");
    assert_eq!(Profile::read(folder.path("stackrec.pb.gz")).unwrap().totals(), [4]);
}

#[test]
fn errors_say_how_to_fix_them() {
    let folder = folder_or_service();
    let ours = std::process::id();
    for arguments in
        [format!("record --pid {ours} -k heap"), format!("tasks {ours}"), "record -a".into()]
    {
        assert!(folder.fails(1, &arguments).contains("control::listen"), "{arguments}");
    }
    assert!(folder.fails(1, "record --pid 2000000000").contains("there is no process"));
    let _service = Service::new(Some(&folder));
    assert!(folder.fails(1, "record --all -k order").contains("orders,tasks,threads,wall"));
    assert!(folder.fails(1, "record --all -o no/a.pb.gz").contains("choose another -o"));
    assert!(folder.fails(2, "record --all -o a.txt").contains(".pb.gz"));
    for arguments in ["record", "record -a -p 1", "record -a --time-limit 5", "record -a -i 1ns"] {
        assert_eq!(folder.run(arguments).code, Some(2), "{arguments}");
    }
    assert!(!folder.path("stackrec.pb.gz").exists());
}
