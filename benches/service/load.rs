//! Runs the service as a child, offers it requests at a fixed rate, and receives its pushes.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::ops::Sub;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::measure::thread_cpu;

/// A *burst* is one request on each connection.
const CONNECTIONS: usize = 32;

/// The requests that the receiver has had, and the bytes in them.
pub static PUSHES: AtomicUsize = AtomicUsize::new(0);
pub static PUSHED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// CPU seconds.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub workers: f64,
    /// The service's main thread, which starts and stops the profilers.
    pub main: f64,
    /// The profiler's threads.
    pub others: f64,
    /// The thread of this process that sends the requests.
    pub client: f64,
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            workers: self.workers - earlier.workers,
            main: self.main - earlier.main,
            others: self.others - earlier.others,
            client: self.client - earlier.client,
        }
    }
}

/// What some load took.
pub struct Period {
    pub usage: Usage,
    pub requests: usize,
    pub seconds: f64,
    /// For each burst, the seconds from its first request to its last answer.
    pub latencies: Vec<f64>,
}

pub struct Service {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
    connections: Vec<TcpStream>,
    burst_interval: Duration,
}

impl Service {
    pub fn start(requests_a_second: f64) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["serve", &start_receiver()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let mut answers = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = answers.next().expect("the service starts").unwrap();
        let connections = (0..CONNECTIONS).map(|_| TcpStream::connect(&address).unwrap()).collect();
        let burst_interval = Duration::from_secs_f64(CONNECTIONS as f64 / requests_a_second);
        Self { process, answers, connections, burst_interval }
    }

    /// Gives a command of `profilers::obey`, and returns the usage so far.
    pub fn tell(&mut self, command: &str) -> Usage {
        let line = format!("{command}\n");
        self.process.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
        let answer = self.answers.next().expect("the service runs").unwrap();
        let seconds = Vec::from_iter(answer.split(' ').map(|word| word.parse().unwrap()));
        Usage { workers: seconds[0], main: seconds[1], others: seconds[2], client: thread_cpu() }
    }

    /// Sends requests for this long. If the machine is too slow, they are fewer than the rate asks.
    pub fn load(&mut self, time: Duration) -> Period {
        let (before, began, mut latencies) = (self.tell("read"), Instant::now(), Vec::new());
        while latencies.is_empty() || began.elapsed() < time {
            latencies.push(self.burst());
            let next = self.burst_interval * latencies.len() as u32;
            std::thread::sleep(next.saturating_sub(began.elapsed()));
        }
        let (seconds, usage) = (began.elapsed().as_secs_f64(), self.tell("read") - before);
        Period { usage, requests: latencies.len() * CONNECTIONS, seconds, latencies }
    }

    fn burst(&mut self) -> f64 {
        let (began, mut answer) = (Instant::now(), [0; 1024]);
        for connection in &mut self.connections {
            connection.write_all(b"GET /orders/7 HTTP/1.1\r\nhost: shop\r\n\r\n").unwrap();
        }
        for connection in &mut self.connections {
            // On loopback, one small write arrives whole.
            let length = connection.read(&mut answer).unwrap();
            assert!(answer.starts_with(b"HTTP/1.1 200") && answer[..length].ends_with(b"}"));
        }
        began.elapsed().as_secs_f64()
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
    let app = axum::Router::new().fallback(async |body: axum::body::Bytes| {
        PUSHES.fetch_add(1, Relaxed);
        PUSHED_BYTES.fetch_add(body.len(), Relaxed);
    });
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, app).await }));
    url
}
