//! An axum service in which one request in 200 is slow, for one of three reasons.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Mutex, mpsc};

use axum::extract::Path;
use stack_recorder::format::SlowReport;
use stack_recorder::{Await, Contention, Cpu, OperationLayer};

use crate::support::{example, isolated, run};
use crate::*;

const REQUESTS: u32 = 3000;
const STALL: Duration = Duration::from_millis(80);

static PRICES: Mutex<()> = Mutex::new(());

#[inline(never)]
fn render() {
    spin(Duration::from_micros(1500));
    std::hint::black_box(1);
}

#[inline(never)]
fn rebuild_index() {
    spin(STALL);
    std::hint::black_box(2);
}

#[inline(never)]
fn reload_prices(locked: mpsc::Sender<()>) {
    let guard = PRICES.lock().unwrap();
    locked.send(()).unwrap();
    std::thread::sleep(STALL);
    drop(guard);
    std::hint::black_box(3);
}

async fn ask_supplier() {
    tokio::time::sleep(STALL).await;
}

async fn item(Path(id): Path<u32>) {
    match id % 600 {
        100 => rebuild_index(),
        300 => {
            let (locked, is_locked) = mpsc::channel();
            std::thread::spawn(|| reload_prices(locked));
            is_locked.recv().unwrap();
            drop(PRICES.lock());
        }
        500 => ask_supplier().await,
        _ => {}
    }
    render();
}

/// The latency of each request, one after another on one connection.
fn client(address: SocketAddr) -> Vec<Duration> {
    let mut stream = BufReader::new(TcpStream::connect(address).unwrap());
    let get = |id| {
        let request = format!("GET /items/{id} HTTP/1.1\r\nhost: shop\r\n\r\n");
        timed(|| {
            stream.get_mut().write_all(request.as_bytes()).unwrap();
            assert!((&mut stream).lines().any(|line| line.unwrap().is_empty()));
        })
    };
    (0..REQUESTS).map(get).collect()
}

/// The milliseconds that follow this word in the report.
fn figure(report: &str, word: &str) -> f64 {
    let mut words = report.split_whitespace().skip_while(|it| *it != word).skip(1);
    let (number, unit): (f64, _) = (words.next().unwrap().parse().unwrap(), words.next().unwrap());
    number * if unit == "s" { 1000.0 } else { 1.0 }
}

#[test]
fn each_planted_reason_is_named_and_the_percentiles_are_the_clients() {
    static AROUND: Mutex<Vec<Duration>> = Mutex::new(Vec::new());
    isolated(|| {
        let sources = builder().register(Cpu::default()).register(Contention::default());
        let (runtime, recorder) =
            (runtime(), sources.register(Await::default()).symbolize(true).start().unwrap());
        let handler = async |id| {
            let began = Instant::now();
            item(id).await;
            AROUND.lock().unwrap().push(began.elapsed());
        };
        let app = axum::Router::new()
            .route("/items/{id}", axum::routing::get(handler))
            .layer(OperationLayer::new());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, app).into_future());
        let mut clients = client(address);
        let profile = recorder.stop().unwrap();
        let report = SlowReport::new(&profile).unwrap().to_string();
        println!("{report}");

        assert!(report.starts_with("GET /items/{id}: 3,000 operations\n"));
        // The truth lies between the handler's own time and the client's, which includes the network.
        let mut handlers = AROUND.lock().unwrap().clone();
        clients.sort();
        handlers.sort();
        for (word, rank) in [("p50", 1500), ("p90", 2700), ("p99", 2970), ("max", 3000)] {
            let [least, most] =
                [&handlers, &clients].map(|times| times[rank - 1].as_secs_f64() * 1e3);
            let found = figure(&report, word);
            assert!(
                (0.9 * least..=1.1 * most).contains(&found),
                "{word} is {found}, not {least} to {most}"
            );
        }
        for (sample_type, function) in
            [("cpu", "rebuild_index"), ("blocked_by", "reload_prices"), ("await", "ask_supplier")]
        {
            let below = report.split_once(&format!("\n  {sample_type}: ")).expect(sample_type).1;
            let mut rows =
                below.lines().skip(1).take_while(|line| line.trim_start().starts_with('+'));
            assert!(
                rows.any(|row| row.contains(function)),
                "{function} is not under {sample_type}"
            );
        }
        let [planted, usual] =
            ["rebuild_index", "render"].map(|it| total_under(&profile, "cpu", it));
        assert!(planted < usual / 4, "the average shows it too: {planted} beside {usual}");
    });
}

#[test]
fn the_example_names_its_three_problems() {
    let folder = tempfile::tempdir().unwrap();
    let printed = run(std::process::Command::new(example("slow_requests")).current_dir(&folder));
    for function in ["rebuild_index", "reload_prices", "ask_supplier"] {
        assert!(printed.contains(&format!("slow_requests::{function}")), "{printed}");
    }
}
