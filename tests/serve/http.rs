//! `/debug/pprof/`, from the standalone server and from within axum.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use stack_recorder::serve::{PprofServer, PprofService, Sources};
use stack_recorder::{Cpu, Heap, Kind, Profile, StackRecorder, Unit, Wall};

use crate::browser::Browser;
use crate::descriptors::{assert_untouched, open_descriptors, take_every_number};
use crate::support::{example, go_pprof, isolated};
use crate::wire::Pprof;
use crate::{ORDERS, own_threads, parse, take_orders, total_under, wait_until, work};

const HOSTILE_NAME: &str = "</a><img src=x onerror=\"document.title='owned'\">&amp; ../?#\r\nX: é";

static HOSTILE: Kind<1> = Kind::new(HOSTILE_NAME, [("<b id=bold>", Unit::Count)]);

fn service() -> PprofService {
    PprofService::new(Sources::default().register(&ORDERS).register(Heap::exact())).unwrap()
}

fn server() -> PprofServer {
    service().serve(0).unwrap()
}

/// An application with one thread, which also answers `/ping`.
fn in_axum(service: PprofService) -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    listener.set_nonblocking(true).unwrap();
    let app = axum::Router::new().route("/ping", axum::routing::get(async || "pong"));
    let app = app.nest_service("/debug/pprof", service);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let serve = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await };
    std::thread::spawn(move || runtime.block_on(serve));
    address
}

/// Serves one connection with hyper alone.
fn in_hyper(service: PprofService) -> SocketAddr {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let serve = async move {
        let stream = hyper_util::rt::TokioIo::new(listener.accept().await.unwrap().0);
        let service = hyper_util::service::TowerToHyperService::new(service);
        hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await
    };
    std::thread::spawn(move || runtime.block_on(serve));
    address
}

struct Reply {
    status: u16,
    /// The status line and the headers, in lower case.
    head: String,
    body: Vec<u8>,
}

impl Reply {
    fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
        let head = String::from_utf8(bytes[..end + 2].into()).unwrap().to_lowercase();
        Self { status: head[9..12].parse().unwrap(), head, body: bytes[end + 4..].into() }
    }

    fn has(&self, header: &str) -> bool {
        self.head.contains(&format!("\r\n{header}\r\n"))
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    fn profile(&self) -> Profile {
        assert_eq!(self.status, 200, "{}", self.text());
        parse(&self.body)
    }
}

fn send(address: SocketAddr, request: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("{request} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn ask(address: SocketAddr, path: &str) -> TcpStream {
    send(address, &format!("GET /debug/pprof/{path}"), &format!("Host: {address}"))
}

fn get(address: SocketAddr, path: &str) -> Reply {
    Reply::read(ask(address, path))
}

fn requests_under_way() -> usize {
    own_threads().iter().filter(|&name| name == "stackrec-reply").count()
}

#[test]
fn an_unseen_heap_is_served_under_gos_names_without_totals() {
    isolated(|| {
        let sources = Sources::default().register(Heap::exact().rebind(false));
        let server = PprofService::new(sources).unwrap().serve(0).unwrap();
        for path in ["heap", "allocs", "heap?seconds=1", "all?seconds=1"] {
            let profile = get(server.address(), path).profile();
            assert_eq!([profile.total("alloc_space"), profile.total("inuse_space")], [None; 2]);
            assert!(profile.warnings().concat().contains("the heap has no totals"), "{profile}");
        }
        for path in ["heap?debug=1", "heap?flame=1"] {
            assert!(
                get(server.address(), path).text().contains("the heap has no totals"),
                "{path}"
            );
        }
    });
}

#[test]
fn an_interval_has_its_own_peak_and_not_a_difference() {
    isolated(|| {
        let sources = Sources::none().register(Heap::exact().peak(true));
        let server = PprofService::new(sources).unwrap().serve(0).unwrap();
        Heap::allocated(0x1000, 1 << 30, None);
        let profile = get(server.address(), "heap?seconds=1").profile();
        assert_eq!(profile.total("peak_space").unwrap() >> 30, 1, "{profile}");
        assert!(profile.total("inuse_space").unwrap() < 1 << 20, "{profile}");
    });
}

#[test]
fn totals_come_from_the_always_on_recorder() {
    isolated(|| {
        let server = server();
        work();
        for (path, shown, sample_type, function, total) in [
            ("heap", "inuse_space", "inuse_space", "fill_the_heap", 4000),
            ("allocs?gc=1", "alloc_space", "alloc_space", "fill_the_heap", 4096),
            ("mutex", "delay", "contentions", "hog_the_lock", 1),
            ("block", "delay", "contentions", "wait_for_the_lock", 1),
            ("orders", "sold", "orders", "take_orders", 3),
            ("orders", "sold", "orders", "take_orders", 3),
            ("threads", "threads", "threads", "Reply::read", 1),
        ] {
            let profile = get(server.address(), path).profile();
            assert_eq!(total_under(&profile, sample_type, function), total, "{path}");
            let default = profile.default_sample_type_index().unwrap();
            assert_eq!(profile.sample_types()[default].name(), shown);
        }
        let text = |path| get(server.address(), path).text();
        assert!(text("orders?debug=1").contains("take_orders 30\n"), "{}", text("orders?debug=1"));
        assert!(text("goroutine?debug=2").contains("Reply::read\n"));
        assert!(text("mutex?flame=1").contains("hog_the_lock"));
        assert_eq!(text("cmdline"), Vec::from_iter(std::env::args()).join("\0"));

        drop(server);
        assert_eq!(own_threads(), [""; 0]);
        assert!(!ORDERS.is_enabled());
    });
}

#[test]
fn slow_operations_stuck_tasks_and_the_flight_recorder_are_served() {
    use stack_recorder::{Await, FlightRecorder, Operation};

    async fn wait_for_ever(reply: tokio::sync::oneshot::Receiver<()>) {
        _ = reply.await;
    }
    isolated(|| {
        let (server, runtime) = (server(), tokio::runtime::Runtime::new().unwrap());
        let (address, (_never_sent, reply)) = (server.address(), tokio::sync::oneshot::channel());
        runtime.spawn(Await::track(wait_for_ever(reply)));
        let order = |count, milliseconds| {
            let _operation = Operation::begin("order");
            take_orders(count);
            sleep(Duration::from_millis(milliseconds));
        };
        (0..99).for_each(|_| order(1, 0));
        order(1000, 400);
        for (query, orders) in
            [("", 1099), ("?slower_than=400ms", 1000), ("?slower_than=p99", 1000)]
        {
            let profile = get(address, &format!("orders{query}")).profile();
            assert_eq!((profile.total("orders"), profile.sample_types().len()), (Some(orders), 2));
        }
        let page = get(address, "orders?slower_than=400ms&flame=1").text();
        assert!(
            page.contains(r#""filter":"slower_than=400ms""#) && page.contains(r#""whole":1099,"#)
        );
        assert_eq!(get(address, "latency").profile().total("operations"), Some(100));
        let refused = get(address, "heap?slower_than=soon");
        assert!(
            refused.status == 400 && refused.text().contains("such as 40ms"),
            "{}",
            refused.text()
        );

        let tasks = get(address, "tasks?debug=1").text();
        assert!(tasks.starts_with("1 task\n") && tasks.contains("wait_for_ever"), "{tasks}");
        assert_eq!(get(address, "tasks").profile().total("tasks"), Some(1));
        let requests = ["slow?seconds=2", "await?seconds=2"].map(|path| ask(address, path));
        let [report, waits] = std::thread::scope(|scope| {
            let replies = scope.spawn(|| requests.map(Reply::read));
            while !replies.is_finished() {
                (0..20).for_each(|_| order(1, 0));
                order(1000, 60);
            }
            replies.join().unwrap()
        });
        assert!(
            report.text().contains("  orders: ") && report.text().contains("take_orders"),
            "{}",
            report.text()
        );
        assert!(total_under(&waits.profile(), "await", "wait_for_ever") > 1_900_000_000);

        assert!(get(address, "flight").text().contains("start a recorder with a flight_recorder"));
        let flight = FlightRecorder::new(Duration::from_secs(60));
        let _recorder =
            StackRecorder::builder().register(&ORDERS).flight_recorder(flight).start().unwrap();
        take_orders(7);
        assert_eq!(total_under(&get(address, "flight").profile(), "orders", "take_orders"), 7);
    });
}

#[test]
fn the_service_also_runs_under_hyper() {
    isolated(|| {
        let address = in_hyper(service());
        take_orders(2);
        assert_eq!(get(address, "orders").profile().totals(), [2, 20]);
    });
}

#[test]
fn each_endpoint_passes_the_checks_of_parca_and_alloy() {
    const HEAP: &str = "alloc_objects:count:space:bytes alloc_space:bytes:space:bytes \
        inuse_objects:count:space:bytes inuse_space:bytes:space:bytes";
    const AWAIT: &str = "await_branches:nanoseconds:await:nanoseconds \
        await:nanoseconds:await:nanoseconds await_delay:nanoseconds:await:nanoseconds \
        blocking_polls:count:await:nanoseconds blocking:nanoseconds:await:nanoseconds";
    const LOCKS: &str = "contentions:count:contentions:count delay:nanoseconds:contentions:count";
    isolated(|| {
        let server = server();
        work();
        let endpoints = [
            ("allocs", "allocs", HEAP),
            ("heap", "heap", HEAP),
            ("mutex", "mutex", LOCKS),
            ("block", "block", LOCKS),
            ("goroutine", "goroutine", "goroutine:count:goroutine:count"),
            ("threads", "threads", "threads:count:threads:count"),
            ("profile?seconds=1", "profile", "cpu:nanoseconds:cpu:nanoseconds"),
            ("wall?seconds=1", "wall", "wall:nanoseconds:wall:nanoseconds"),
            ("await?seconds=1", "await", AWAIT),
            ("orders?seconds=1", "orders-delta", "orders:count:sold:bytes sold:bytes:sold:bytes"),
        ];
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
        let began = now();
        let streams = endpoints.map(|(path, ..)| ask(server.address(), path));
        for ((path, file, types), reply) in endpoints.into_iter().zip(streams.map(Reply::read)) {
            assert_eq!(reply.status, 200, "{path}");
            assert!(reply.has("content-type: application/octet-stream"), "{}", reply.head);
            assert!(reply.has(&format!("content-disposition: attachment; filename=\"{file}\"")));
            assert!(!reply.head.contains("content-encoding"));
            let (pprof, _) = Pprof::validated(&reply.body);
            // Alloy subtracts only types with these names, and has room for four values.
            assert_eq!(pprof.types().join(" "), types, "{path}");
            // Parca knows a delta by its duration. Alloy works that out from the times.
            assert_eq!(pprof.duration_nanos >= 1_000_000_000, path.contains("seconds"), "{path}");
            assert_eq!(pprof.duration_nanos == 0, !path.contains("seconds"), "{path}");
            assert!((began..now()).contains(&pprof.time_nanos), "{path}");
        }
    });
}

#[test]
fn eight_overlapping_requests_are_whole_and_disturb_no_recorder() {
    isolated(|| {
        let address = in_axum(service());
        let builder = StackRecorder::builder().register(&ORDERS).register(Wall::default());
        let continuous = builder.register(Cpu::default()).start().unwrap();
        take_orders(100);
        let paths = ["orders", "all", "wall", "profile"].map(|name| [name; 2]).concat();
        let streams =
            Vec::from_iter(paths.iter().map(|name| ask(address, &format!("{name}?seconds=4"))));
        wait_until("all eight record", || requests_under_way() == 8);
        // The executor has one thread, and still answers.
        assert_eq!(Reply::read(send(address, "GET /ping", "Host: app")).text(), "pong");
        sleep(Duration::from_secs(2));
        take_orders(7);
        let mut whole = continuous.take().unwrap();

        let profiles = Vec::from_iter(streams.into_iter().map(|one| Reply::read(one).profile()));
        whole.merge(&continuous.stop().unwrap()).unwrap();
        assert_eq!(whole.total("orders"), Some(107));
        for (name, profile) in paths.into_iter().zip(&profiles).chain([("wall", &whole)]) {
            assert_eq!(profile.warnings(), [""; 0], "{name}");
            assert!(profile.duration() >= Duration::from_secs(4), "{name}");
            if matches!(name, "orders" | "all") {
                assert_eq!(total_under(profile, "orders", "take_orders"), 7, "{name}");
            }
            if matches!(name, "wall" | "all") {
                let wall = total_under(profile, "wall", "eight_overlapping_requests") as f64;
                let share = wall / profile.duration().as_nanos() as f64;
                assert!((0.8..1.2).contains(&share), "{name}: this thread has {share} of its time");
            }
        }
        let all = Vec::from_iter(profiles[2].sample_types().iter().map(|of| of.kind()));
        for kind in ["wall", "cpu", "threads", "await", "lock_wait", "live_heap", "orders"] {
            assert!(all.contains(&kind), "{kind} is not among {all:?}");
        }
    });
}

#[test]
fn requests_are_limited_and_a_client_that_hangs_up_ends_its_recording() {
    isolated(|| {
        let server = server();
        let addresses = [server.address(), in_axum(service())];
        // Counted before any request, since a connection's thread outlives its answer by a moment.
        let working = || own_threads().iter().filter(|&name| name != "stackrec-files").count();
        let idle = working();
        for address in addresses {
            let clients = [(); 16].map(|()| ask(address, "wall?seconds=600"));
            wait_until("all sixteen record", || requests_under_way() == 16);
            let refusal = get(address, "heap");
            assert!(refusal.status == 429 && refusal.has("retry-after: 5"), "{}", refusal.head);

            drop(clients);
            wait_until("the requests and the sampler have ended", || working() == idle);
            assert_eq!(get(address, "orders").status, 200);
            wait_until("that has ended", || requests_under_way() == 0);
        }
        let mut client = ask(server.address(), "wall?seconds=600");
        wait_until("it records", || requests_under_way() == 1);
        drop(server);
        assert_eq!((requests_under_way(), client.read(&mut [0]).unwrap()), (0, 0));
    });
}

#[test]
fn bad_requests_get_one_line_that_pprof_shows() {
    isolated(|| {
        let server = server();
        let bad_seconds = ["0", "-1", "601", "1.5", "x", "", "99999999999999999999999"];
        let bad_seconds =
            bad_seconds.map(|text| (format!("profile?seconds={text}"), 400, "1 to 600"));
        let others = [
            ("heap?debug=yes", 400, "debug must"),
            ("heap?debug=1&flame=1", 400, "not both"),
            ("trace", 404, "heap, allocs"),
            ("%ff%0a../..", 404, "orders"),
        ];
        let others = others.map(|(path, status, words)| (path.to_owned(), status, words));
        for (path, status, words) in bad_seconds.into_iter().chain(others) {
            let reply = get(server.address(), &path);
            assert_eq!((reply.status, reply.text().lines().count()), (status, 1), "{path}");
            assert!(reply.text().contains(words), "{path}: {}", reply.text());
            assert!(
                reply.has("x-go-pprof: 1") && reply.has("content-type: text/plain; charset=utf-8")
            );
        }
        let delete = send(server.address(), "DELETE /debug/pprof/heap", "Host: localhost");
        assert_eq!(Reply::read(delete).status, 405);

        let taken = service().serve(server.address().port()).unwrap_err().to_string();
        assert!(taken.contains("choose another address"), "{taken}");
        static CLASH: Kind<1> = Kind::new("gpu", [("cpu", Unit::Nanoseconds)]);
        let clash = PprofService::new(Sources::default().register(&CLASH)).unwrap_err();
        assert!(clash.to_string().contains("\"cpu\""), "{clash}");
    });
}

#[test]
fn the_server_requires_a_loopback_host_and_its_token() {
    isolated(|| {
        let server = service().bearer_token("open sesame").serve(0).unwrap();
        assert!(server.address().ip().is_loopback());
        let status = |host: &str, authorization: &str| {
            let headers = format!("Host: {host}\r\nAuthorization: {authorization}");
            Reply::read(send(server.address(), "GET /debug/pprof/cmdline", &headers)).status
        };
        for host in ["localhost", "LocalHost:6060", "127.0.0.1:1", "[::1]:6060"] {
            assert_eq!(status(host, "Bearer open sesame"), 200, "{host}");
        }
        for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com", "a b", ""] {
            assert_eq!(status(host, "Bearer open sesame"), 403, "{host}");
        }
        // The second is `me:open sesame`.
        for (authorization, expected) in [
            ("bearer open sesame", 200),
            ("Basic bWU6b3BlbiBzZXNhbWU=", 200),
            ("Bearer open", 401),
            ("Bearer open sesame!", 401),
            ("Basic open sesame", 401),
            ("", 401),
        ] {
            assert_eq!(status("localhost", authorization), expected, "{authorization}");
        }
        assert!(!format!("{:?}", service().bearer_token("sesame")).contains("sesame"));
    });
}

#[test]
fn off_loopback_the_arguments_need_a_token() {
    isolated(|| {
        let status = |service: PprofService, path: &str| {
            let server = service.serve_on("0.0.0.0:0").unwrap();
            let address = ([127, 0, 0, 1], server.address().port()).into();
            Reply::read(send(
                address,
                &format!("GET /debug/pprof/{path}"),
                "Authorization: Bearer a",
            ))
            .status
        };
        assert_eq!([status(service(), "cmdline"), status(service(), "")], [403, 200]);
        assert_eq!(status(service().bearer_token("a"), "cmdline"), 200);
    });
}

#[test]
fn the_server_takes_none_of_the_programs_descriptors() {
    isolated(|| {
        let (before, server) = (open_descriptors(), server());
        assert_eq!(open_descriptors(), before);
        let data = take_every_number();
        let before = open_descriptors().len();
        let _client = ask(server.address(), "orders?seconds=600");
        wait_until("it records", || requests_under_way() == 1);
        assert_eq!(open_descriptors().len(), before + 1);
        assert_eq!(get(server.address(), "cmdline").status, 200);

        let address = server.address();
        drop(server);
        assert_untouched(&data);
        assert_eq!(own_threads(), [""; 0]);
        assert!(std::net::TcpListener::bind(address).is_ok(), "the port is still taken");
    });
}

#[test]
fn slow_clients_hold_up_nobody_and_are_cut_off() {
    isolated(|| {
        let server = server();
        let _never_reads = ask(server.address(), "heap?flame=1");
        let mut slow = TcpStream::connect(server.address()).unwrap();
        slow.write_all(b"GET /debug/pprof/heap HTTP/1.1\r\nX: ").unwrap();
        assert_eq!(get(server.address(), "orders").status, 200);

        slow.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        wait_until("the client that sends a byte now and then is cut off", || {
            let outcome = slow.write(b"x").and_then(|_| slow.read(&mut [0; 512]));
            !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        });
    });
}

#[test]
fn the_example_shows_its_planted_problem() {
    isolated(|| {
        /// Ends the example also if the test fails.
        struct Shop(std::process::Child);
        impl Drop for Shop {
            fn drop(&mut self) {
                let _ = self.0.kill().and_then(|()| self.0.wait());
            }
        }
        let (folder, mut command) =
            (tempfile::tempdir().unwrap(), Command::new(example("service")));
        command.env("STACK_RECORDER_SOCKET_DIR", folder.path().join("sockets"));
        command.env_remove("PYROSCOPE_URL").arg("0").stdout(Stdio::piped());
        let mut shop = Shop(command.spawn().unwrap());
        let mut lines = BufReader::new(shop.0.stdout.as_mut().unwrap()).lines();
        let address = lines.next().unwrap().unwrap().split('/').nth(2).unwrap().parse().unwrap();

        let mutex = get(address, "mutex?seconds=2").profile();
        let (blamed, all) =
            (total_under(&mutex, "delay", "restock"), mutex.total("delay").unwrap());
        assert!(blamed > all / 2, "{blamed} of {all}");
    });
}

#[test]
#[ignore = "needs go"]
fn go_tool_pprof_reads_both_servers() {
    isolated(|| {
        let saved = tempfile::tempdir().unwrap();
        // SAFETY: the only other thread of this process waits for this one.
        unsafe { std::env::set_var("PPROF_TMPDIR", saved.path()) };
        let (server, nested) = (server(), in_axum(service()));
        let guarded = service().bearer_token("sesame").serve(0).unwrap();
        work();
        let hosts = [server.address().to_string(), nested.to_string()];
        for host in hosts.into_iter().chain([format!("me:sesame@{}", guarded.address())]) {
            for (path, arguments, expected) in [
                ("mutex", &[][..], ["Type: delay", "hog_the_lock"]),
                ("heap", &[], ["Type: inuse_space", "fill_the_heap"]),
                ("wall", &["-seconds", "1"], ["Type: wall", "go_tool_pprof_reads"]),
            ] {
                let url = format!("http://{host}/debug/pprof/{path}");
                let top = go_pprof(&[&["-top"], arguments].concat(), Path::new(&url));
                assert!(expected.iter().all(|words| top.contains(words)), "{url}: {top}");
            }
        }
    });
}

#[test]
#[ignore = "needs chromium"]
fn a_hostile_kind_stays_text_in_the_index_and_its_links_work() {
    isolated(|| {
        let service = PprofService::new(Sources::default().register(&HOSTILE)).unwrap();
        let server = service.clone().serve(0).unwrap();
        HOSTILE.record([42]);
        let mut browser = Browser::start();
        let (alone, nested) = (server.address(), in_axum(service));
        for index in
            [format!("{alone}/"), format!("{alone}/debug/pprof"), format!("{nested}/debug/pprof")]
        {
            browser.open(&format!("http://{index}"));
            browser.screenshot("pprof-index");
            let row =
                "[...document.querySelectorAll('tr')].find(row => /owned/.test(row.textContent))";
            let name = browser.eval(&format!("{row}.cells[0].textContent"));
            assert_eq!(name, HOSTILE_NAME.replace("\r\n", "\\r\\n"));
            assert_eq!(browser.eval("document.querySelectorAll('img, #bold').length"), 0);
            assert_eq!(browser.eval("document.title"), "/debug/pprof/");

            let links = format!("{row}.querySelectorAll('a')");
            let file = browser
                .eval(&format!("fetch({links}[0]).then(r => [r.status, r.headers.get('x')])"));
            assert_eq!(file, serde_json::json!([200, null]));
            let flame = browser.eval(&format!("{links}[1].href"));
            browser.open(flame.as_str().unwrap());
            let page = browser.text("body").unwrap();
            assert!(page.contains("<img src=x") && page.contains("42"), "{page}");
            assert_eq!(browser.eval("document.querySelectorAll('img, #bold').length"), 0);
            assert_eq!(browser.errors(), [""; 0]);
        }
    });
}
