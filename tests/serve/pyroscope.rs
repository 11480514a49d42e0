//! What reaches Pyroscope, and what the log says meanwhile.

use std::process::Command;
use std::time::{Duration, SystemTime};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use stack_recorder::profile::{Label, Line};
use stack_recorder::serve::{Continuous, Pyroscope, Sink};
use stack_recorder::{Contention, Cpu, Heap, Kind, Profile, StackRecorder, Unit, Wall};

use crate::descriptors::open_descriptors;
use crate::receiver::Answer::{Accept, HangUp, Quote, Refuse};
use crate::receiver::Receiver;
use crate::support::{isolated, run};
use crate::{
    INTERVAL, ORDERS, TIMEOUT, capture_log, orders_recorder, take_orders, wait_until, work,
};

const ORDERS_TYPE: &str = "orders:orders:count:sold:bytes";

fn sink(receiver: &Receiver) -> Pyroscope {
    Pyroscope::new(&receiver.url(), "shop").unwrap()
}

/// A sample of 1 in each of this many functions, with names of this length.
fn wide_profile(samples: usize, name_bytes: usize) -> Profile {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("orders", [("orders", "count"), ("sold", "bytes")]).unwrap();
    for number in 0..samples {
        let leaf = builder.add_named_location(&format!("{number:0name_bytes$}"));
        builder.add_sample(kind, &[1, 1], &[leaf], &[]).unwrap();
    }
    builder.set_start_time(SystemTime::now());
    builder.build()
}

#[test]
fn each_kind_is_sent_with_its_own_stacks_and_without_mangled_names() {
    let mut builder = Profile::builder();
    let orders = builder.add_kind("orders", [("orders", "count"), ("sold", "bytes")]).unwrap();
    let returns = builder.add_kind("returns", [("returns", "count")]).unwrap();
    let [sell, refund] = [("sell", "_Z4sellv"), ("refund", "_Z6refundv")].map(|(name, mangled)| {
        let mut line = Line::new(name);
        line.system_name = mangled;
        builder.add_location(None, 0, &[line])
    });
    builder.add_sample(orders, &[0, 20], &[sell], &[]).unwrap();
    builder.add_sample(returns, &[3], &[refund], &[]).unwrap();
    let receiver = Receiver::start(&[], None);
    sink(&receiver).send(&builder.build()).unwrap();
    let totals = ["orders:sold:bytes:sold:bytes", "returns:returns:count:returns:count"];
    assert_eq!(totals.map(|of| receiver.total(of)), [20, 3]);
    let strings = &receiver.state().strings;
    let names = |at: usize| {
        let is_name = |text: &&String| text.contains("sell") || text.contains("refund");
        Vec::from_iter(strings[at].iter().filter(is_name))
    };
    assert_eq!([names(0), names(1)], [["sell"], ["refund"]]);
}

#[test]
fn totals_are_conserved_through_an_outage() {
    isolated(|| {
        let log = capture_log();
        let script = [
            Accept,
            Refuse("503 Service Unavailable"),
            HangUp,
            Refuse("408 Request Timeout"),
            Refuse("429 Too Many Requests\r\nRetry-After: 2"),
        ];
        let receiver = Receiver::start(&script, None);
        let sink = sink(&receiver).basic_auth("me", "open sesame").unwrap();
        let profiling = Continuous::start(orders_recorder(), INTERVAL, sink).unwrap();
        let mut taken = 0;
        wait_until("the outage is over", || {
            take_orders(1);
            taken += 1;
            receiver.state().requests.len() > 7
        });
        take_orders(1000);
        profiling.stop(TIMEOUT).unwrap();
        assert_eq!(receiver.total(ORDERS_TYPE), taken + 1000);

        let requests = &receiver.state().requests;
        let waits = Vec::from_iter(requests.windows(2).map(|two| two[1].0 - two[0].0));
        assert!(waits[3] >= INTERVAL * 2 && waits[4] >= Duration::from_secs(2), "{waits:?}");
        assert!(requests[0].1.contains("authorization: basic bwu6b3blbibzzxnhbwu=\r\n"));
        let log = log.lock().unwrap();
        assert_eq!(log.matches("trying again").count(), 4, "{log}");
        assert!(log.contains("503 Service Unavailable: not now"), "{log}");
        assert!(log.contains("authorization:.***") && !log.contains("sesame"), "{log}");
        assert!(!log.contains("bWU6"), "{log}");
    });
}

#[test]
fn a_refusal_is_not_retried_and_retry_after_holds_at_stop() {
    isolated(|| {
        let log = capture_log();
        let until = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(600));
        let later = format!("503 Service Unavailable\r\nRetry-After: {until}").leak();
        let receiver = Receiver::start(&[Refuse("401 Unauthorized"), Accept, Refuse(later)], None);
        let sink = sink(&receiver).bearer_token("sesame").unwrap().tenant("Acme").unwrap();
        assert!(!format!("{sink:?}").contains("sesame"));
        let profiling = Continuous::start(orders_recorder(), INTERVAL, sink).unwrap();
        for (count, orders) in [(1, 1), (2, 20), (3, 300)] {
            ORDERS.record([orders, 0]);
            wait_until("that is pushed", || receiver.state().requests.len() == count);
        }
        take_orders(4000);
        let error = profiling.stop(TIMEOUT).unwrap_err().to_string();
        assert!(error.contains("503") && !error.contains("sesame"), "{error}");
        assert_eq!((receiver.total(ORDERS_TYPE), receiver.state().requests.len()), (20, 3));
        let head = &receiver.state().requests[0].1;
        assert!(
            head.contains("authorization: bearer sesame") && head.contains("x-scope-orgid: acme")
        );
        let log = log.lock().unwrap();
        assert!(log.contains("ERROR a profile was not sent") && log.contains("401"), "{log}");
        assert!(!log.contains("sesame"), "{log}");
    });
}

#[test]
fn a_part_that_is_always_refused_holds_up_nothing() {
    static FLOOD: Kind<1> = Kind::new("flood", [("flood", Unit::Count)]);
    const SERIES_LIMIT: &str = "Maximum active series limit exceeded (5000/5000)";
    isolated(|| {
        let log = capture_log();
        for (status, said) in [
            ("429 Too Many Requests", SERIES_LIMIT),
            ("429 Too Many Requests", "over the quota"),
            ("504 Gateway Timeout", ""),
        ] {
            log.lock().unwrap().clear();
            let receiver = Receiver::start(&[], None);
            receiver.state().refused = Some(("flood", status, said));
            let recorder = StackRecorder::builder().register(&FLOOD).register(&ORDERS);
            let recorder = recorder.symbolize(false).start().unwrap();
            let profiling = Continuous::start(recorder, INTERVAL, sink(&receiver)).unwrap();
            // The refused part is first alone in its profile, and then ahead of another part.
            FLOOD.record([1]);
            wait_until("it is refused", || !receiver.state().requests.is_empty());
            FLOOD.record([1]);
            let mut taken = 0;
            wait_until("both are given up", || {
                take_orders(1);
                taken += 1;
                wait_until("the order arrives", || receiver.total(ORDERS_TYPE) == taken);
                log.lock().unwrap().matches("was not sent").count() >= 2
            });
            profiling.stop(TIMEOUT).unwrap();
            let retried = log.lock().unwrap().contains("trying again");
            assert_eq!(retried, said != SERIES_LIMIT, "{said}");
        }
    });
}

#[test]
fn a_long_outage_loses_no_queued_part() {
    let receiver = Receiver::start(&[Refuse("503 Service Unavailable"); 40], None);
    let mut sink = sink(&receiver);
    for samples in 1..=40 {
        assert!(sink.send(&wide_profile(samples, 2)).is_err());
    }
    sink.send(&wide_profile(0, 2)).unwrap();
    assert_eq!(receiver.total(ORDERS_TYPE), (1..=40).sum::<i64>());
}

#[test]
#[cfg(target_os = "linux")]
fn each_process_has_series_of_its_own() {
    isolated(|| {
        let receiver = Receiver::start(&[Accept, Refuse("503 Service Unavailable")], None);
        let (mut shared, profile) = (sink(&receiver), wide_profile(1, 1));
        shared.send(&profile).unwrap();
        assert!(shared.send(&wide_profile(10, 1)).is_err());
        for _ in 0..2 {
            let mut status = -1;
            // SAFETY: the child uses no lock that the receiver's thread takes, and never returns.
            unsafe {
                match libc::fork() {
                    0 => libc::_exit(shared.send(&profile).is_err().into()),
                    child => libc::waitpid(child, &mut status, 0),
                }
            };
            assert_eq!(status, 0);
        }
        sink(&receiver).tag("process_instance", "mine").unwrap().send(&profile).unwrap();

        // The children have not sent what their parent had left.
        assert_eq!(receiver.total(ORDERS_TYPE), 4);
        let state = receiver.state();
        let tags = state.sums.keys().map(|(_, labels)| &*labels["process_instance"]);
        // The tags differ in more than the process IDs, which repeat across containers.
        let tags =
            std::collections::BTreeSet::from_iter(tags.map(|tag| tag.rsplit('-').next().unwrap()));
        assert!(tags.len() == 4 && tags.contains("mine"), "{tags:?}");
    });
}

#[test]
fn an_unseen_heap_is_not_pushed_and_fails_nothing() {
    isolated(|| {
        let receiver = Receiver::start(&[], None);
        let builder = StackRecorder::builder().register(Heap::exact().rebind(false));
        let profiling = Continuous::start(builder.start().unwrap(), INTERVAL, sink(&receiver));
        std::thread::sleep(2 * INTERVAL);
        profiling.unwrap().stop(TIMEOUT).unwrap();
        assert!(receiver.state().sums.is_empty());
    });
}

#[test]
fn each_kind_goes_by_the_name_that_grafana_knows() {
    isolated(|| {
        let receiver = Receiver::start(&[], None);
        let builder = StackRecorder::builder().register(Wall::default()).register(Cpu::default());
        let builder = builder.register(Contention::default()).register(Heap::exact());
        let recorder = builder.register(&ORDERS).symbolize(false).start().unwrap();
        work();
        wait_until("it has used the processor", || {
            (0..100_000).for_each(|number| _ = std::hint::black_box(number));
            recorder.snapshot().unwrap().total("cpu") > Some(0)
        });
        let profile = recorder.stop().unwrap();
        sink(&receiver).tag("region", "eu west").unwrap().send(&profile).unwrap();
        for (sample_type, profile_type) in [
            ("wall", "wall:wall:nanoseconds:wall:nanoseconds"),
            ("cpu", "process_cpu:cpu:nanoseconds:cpu:nanoseconds"),
            ("delay", "mutex:delay:nanoseconds:contentions:count"),
            ("wait", "block:delay:nanoseconds:contentions:count"),
            ("alloc_objects", "memory:alloc_objects:count:space:bytes"),
            ("inuse_space", "memory:inuse_space:bytes:space:bytes"),
            ("orders", ORDERS_TYPE),
        ] {
            let total = profile.total(sample_type).filter(|&total| total > 0);
            assert_eq!(Some(receiver.total(profile_type)), total, "{profile_type}");
        }
        let is_tagged = |labels: &crate::receiver::Labels| labels["region"] == "eu west";
        assert!(receiver.state().sums.keys().all(|(_, labels)| is_tagged(labels)));
    });
}

#[test]
fn a_large_profile_is_split_and_no_part_is_sent_twice() {
    for (samples, name_bytes) in [(33_000, 5), (500, 10_000)] {
        let receiver = Receiver::start(&[Accept, Refuse("500 Internal Server Error")], None);
        let (mut sink, profile) = (sink(&receiver), wide_profile(samples, name_bytes));
        assert!(sink.send(&profile).is_err());
        sink.send(&profile).unwrap();
        assert_eq!(receiver.total(ORDERS_TYPE), samples as i64);
    }
}

#[test]
fn names_labels_and_times_are_adjusted_to_pyroscopes_limits() {
    let receiver = Receiver::start(&[], None);
    let mut builder = Profile::builder();
    let kind = builder.add_kind("9 lives", [("cache-hits", "a:b")]).unwrap();
    let leaf = builder.add_named_location("leaf");
    let (long, many) = ("é".repeat(2000), Vec::from_iter((0..150).map(|n| format!("z{n}"))));
    let keys = ["http.route", "http-route", "service_name", "__name__", &long];
    let keys = keys.into_iter().chain(many.iter().map(String::as_str));
    let labels = Vec::from_iter(keys.map(|key| Label::text(key, &long)));
    builder.add_sample(kind, &[5], &[leaf], &labels).unwrap();
    builder.set_start_time(SystemTime::now() - Duration::from_secs(7200));
    sink(&receiver).send(&builder.build()).unwrap();

    assert_eq!(receiver.total("x9_lives:cache_hits:a_b:cache_hits:a_b"), 5);
    let ((_, labels), _) = receiver.state().sums.pop_first().unwrap();
    assert_eq!((&*labels["service_name"], labels["http_route"].len()), ("shop", 2048));
}

#[test]
fn errors_quote_no_secret() {
    let receiver = Receiver::start(&[Quote], None);
    let mut guarded = sink(&receiver).bearer_token("sesame").unwrap();
    let error = guarded.send(&wide_profile(1, 1)).unwrap_err().to_string();
    assert!(error.contains("Bearer [secret]"), "{error}");

    let sink = || Pyroscope::new("http://127.0.0.1:1", "shop").unwrap();
    for (outcome, words) in [
        (Pyroscope::new("localhost:4040", "shop"), "https://host:4040"),
        (Pyroscope::new("http://me:sesame@localhost", "shop"), "basic_auth"),
        (Pyroscope::new("http://localhost", ""), "service_name"),
        (sink().tag("a.b", "c"), "use \"a_b\""),
        ((0..21).try_fold(sink(), |sink, n| sink.tag(&format!("t{n}"), "v")), "limit of 20"),
        (sink().basic_auth("me:sesame", ""), "colon"),
        (sink().bearer_token("sesame\r\nX: y"), "control character"),
        (sink().root_certificates("sesame"), "PEM"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("sesame"), "{error}");
    }
}

#[test]
#[ignore = "needs openssl"]
fn https_trusts_only_the_given_certificates() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key -out pem";
    run(Command::new("openssl").args(arguments.split(' ')).current_dir(&folder));
    let [key, pem] = ["key", "pem"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    let chain = vec![CertificateDer::from_pem_slice(&pem).unwrap()];
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(chain, PrivateKeyDer::from_pem_slice(&key).unwrap()).unwrap();
    let receiver = Receiver::start(&[], Some(tls));

    let mut sink = Pyroscope::new(&format!("https://{}", receiver.address), "shop").unwrap();
    let profile = wide_profile(3, 1);
    let distrust = sink.send(&profile).unwrap_err().to_string();
    assert!(distrust.contains("certificate"), "{distrust}");
    sink.root_certificates(pem).unwrap().send(&profile).unwrap();
    assert_eq!(receiver.total(ORDERS_TYPE), 3);
}

#[test]
fn a_push_takes_none_of_the_programs_descriptors() {
    isolated(|| {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", server.local_addr().unwrap());
        let (mut sink, before) = (Pyroscope::new(&url, "shop").unwrap(), open_descriptors().len());
        let push = std::thread::spawn(move || sink.send(&wide_profile(1, 1)));
        let connection = server.accept().unwrap();
        assert_eq!(open_descriptors().len(), before + 1);
        drop(connection);
        assert!(push.join().unwrap().is_err());
    });
}
