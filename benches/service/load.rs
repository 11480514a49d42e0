//! Starts the services, loads each in turn, and prints the table.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::measure::{heading, median, process_cpu_of};
use crate::shop::PROFILERS;

const ROUNDS: usize = 20;

static PUSHES: AtomicUsize = AtomicUsize::new(0);

struct Service {
    process: Child,
    address: String,
    /// Of each turn.
    requests: Vec<f64>,
    rates: Vec<f64>,
    p99_milliseconds: Vec<f64>,
}

impl Service {
    fn start(profiler: &str, pyroscope: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["serve", profiler, pyroscope]).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let address = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let (requests, rates, p99_milliseconds) = Default::default();
        let address = address.expect("the service starts").unwrap();
        let service = Self { process, address, requests, rates, p99_milliseconds };
        service.signal(libc::SIGSTOP);
        service
    }

    fn signal(&self, number: i32) {
        // SAFETY: no memory is involved, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.process.id() as i32, number) }, 0);
    }

    fn take_turn(&mut self) {
        self.signal(libc::SIGCONT);
        let mut wrk = Command::new("wrk");
        wrk.args([
            "-t1",
            "-c32",
            "-d1s",
            "--latency",
            &format!("http://{}/orders/7", self.address),
        ]);
        let report = String::from_utf8(wrk.output().expect("wrk is installed").stdout).unwrap();
        self.signal(libc::SIGSTOP);

        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
        let word = |marker: &str, at: usize| {
            let line = report.lines().find(|line| line.contains(marker));
            line.and_then(|line| line.split_whitespace().nth(at)).expect(&report)
        };
        self.requests.push(word(" requests in ", 0).parse().unwrap());
        self.rates.push(word("Requests/sec", 1).parse().unwrap());
        let p99 = humantime::parse_duration(word("  99%", 1)).unwrap();
        self.p99_milliseconds.push(p99.as_secs_f64() * 1e3);
    }

    fn rate(&self) -> f64 {
        self.rates.iter().sum::<f64>() / ROUNDS as f64
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Accepts every push.
fn start_receiver() -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let count = async |_: axum::body::Bytes| _ = PUSHES.fetch_add(1, Relaxed);
    let app = axum::Router::new().fallback(count);
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, app).await }));
    url
}

pub fn compare() {
    let pyroscope = start_receiver();
    let mut services = PROFILERS.map(|profiler| Service::start(profiler, &pyroscope));
    for _ in 0..ROUNDS {
        services.iter_mut().for_each(Service::take_turn);
    }
    assert!(PUSHES.load(Relaxed) > 0, "nothing was pushed");

    let columns = ["Requests/s", "Kept", "CPU µs a request", "p99 ms, median turn", "Worst turn"];
    heading(&[&["Profiler"][..], &columns].concat());
    let kept = |service: &Service| 100.0 * service.rate() / services[0].rate();
    for (profiler, service) in PROFILERS.iter().zip(&services) {
        let cpu = 1e6 * process_cpu_of(service.process.id()) / service.requests.iter().sum::<f64>();
        let p99 = median(service.p99_milliseconds.clone());
        let worst = service.p99_milliseconds.iter().copied().fold(0.0, f64::max);
        let (rate, kept) = (service.rate(), kept(service));
        println!("| {profiler} | {rate:.0} | {kept:.1}% | {cpu:.2} | {p99:.2} | {worst:.2} |");
    }
    let turns = services[1].rates.iter().zip(&services[0].rates);
    let squares = turns.map(|(ours, none)| (100.0 * ours / none - kept(&services[1])).powi(2));
    let error = (squares.sum::<f64>() / (ROUNDS * (ROUNDS - 1)) as f64).sqrt();
    println!("\nStandard error: {error:.1} points.");
    println!("The receiver got {} requests, one for each kind of a push.", PUSHES.load(Relaxed));
}
