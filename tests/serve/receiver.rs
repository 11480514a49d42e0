//! A server that enforces the rules in Pyroscope's source, with its default limits. It panics at a
//! push that Pyroscope would refuse, or would accept and then drop.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Instant, SystemTime};

use prost::Message;

use crate::wire::Pprof;

const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
const BURST_BYTES: f64 = (2 << 20) as f64;

#[derive(Message)]
struct Push {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    profiles: Vec<RawProfile>,
}

#[derive(Message)]
struct Pair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawProfile {
    #[prost(bytes = "vec", tag = "1")]
    pprof: Vec<u8>,
}

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub enum Answer {
    Accept,
    HangUp,
    /// A status, with any headers after it.
    Refuse(&'static str),
    /// Refuses, and quotes the request, as some proxies do.
    Quote,
}

#[derive(Default)]
pub struct State {
    /// The next answers. After them, everything is accepted.
    pub script: Vec<Answer>,
    /// Pushes of the series with this name are always refused, with this status and text.
    pub refused: Option<(&'static str, &'static str, &'static str)>,
    /// When each request came, and its head in lower case.
    pub requests: Vec<(Instant, String)>,
    /// The sum of each series, by its profile type and labels.
    pub sums: BTreeMap<(String, Labels), i64>,
    /// The string table of each accepted profile.
    pub strings: Vec<Vec<String>>,
    stored: HashSet<(String, Labels, i64)>,
    /// The bytes that count against the rate limit, as of the latest push.
    debt: Option<(f64, Instant)>,
}

pub struct Receiver {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub fn start(script: &[Answer], tls: Option<rustls::ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { script: script.into(), ..State::default() }));
        let receiver = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        let tls = tls.map(Arc::new);
        std::thread::spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                let _ = match tls.clone().map(rustls::ServerConnection::new) {
                    Some(tls) => serve(rustls::StreamOwned::new(tls.unwrap(), stream), &state),
                    None => serve(stream, &state),
                };
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    #[track_caller]
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a push broke one of Pyroscope's rules")
    }

    #[track_caller]
    pub fn total(&self, profile_type: &str) -> i64 {
        let state = self.state();
        state.sums.iter().filter(|((of, _), _)| of == profile_type).map(|(_, sum)| sum).sum()
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> std::io::Result<()> {
    let (mut input, mut head) = (BufReader::new(stream), String::new());
    while input.read_line(&mut head)? > 2 {}
    let lower = head.to_lowercase();
    let length = lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.ok_or(std::io::ErrorKind::UnexpectedEof)?];
    input.read_exact(&mut body)?;

    let mut state = state.lock().unwrap();
    assert!(head.starts_with("POST /push.v1.PusherService/Push HTTP/1.1\r\n"), "{head}");
    assert!(lower.contains("\r\ncontent-type: application/proto\r\n"), "{head}");
    state.requests.push((Instant::now(), lower));
    let answer = if state.script.is_empty() { Answer::Accept } else { state.script.remove(0) };
    let labels = Push::decode(&*body).unwrap().series.remove(0).labels;
    let refused = state.refused.filter(|(name, ..)| labels.iter().any(|own| own.value == *name));
    let (status, said) = match answer {
        _ if refused.is_some() => refused.map(|(_, status, said)| (status, said)).unwrap(),
        Answer::Accept if state.ingest(&body) => ("200 OK", ""),
        Answer::Accept => ("429 Too Many Requests", ""),
        Answer::HangUp => return Ok(()),
        Answer::Refuse(status) => (status, "not now"),
        Answer::Quote => ("400 Bad Request", &*head),
    };
    drop(state);
    let fields = format!("Connection: close\r\nContent-Length: {}", said.len());
    input.get_mut().write_all(format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n{said}").as_bytes())
}

impl State {
    /// False if it is over the rate limit.
    fn ingest(&mut self, body: &[u8]) -> bool {
        let [series] = &Push::decode(body).unwrap().series[..] else { panic!("not one series") };
        let [RawProfile { pprof }] = &series.profiles[..] else { panic!("not one profile") };
        let (pprof, size) = Pprof::validated(pprof);
        assert!(size as f64 <= BURST_BYTES, "{size} bytes never pass the rate limit");
        let left =
            |(debt, at): (f64, Instant)| debt - at.elapsed().as_secs_f64() * BYTES_PER_SECOND;
        let debt = self.debt.map_or(0.0, left).max(0.0) + size as f64;
        if debt > BURST_BYTES {
            return false;
        }
        self.debt = Some((debt, Instant::now()));

        assert!(pprof.samples.len() <= 16_000, "{} samples", pprof.samples.len());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        assert!((now - 3600..now + 600).contains(&(pprof.time_nanos / 1_000_000_000)));
        let types = pprof.types();
        assert!(
            types.iter().all(|of| !of.contains('-') && of.split(':').count() == 4),
            "{types:?}"
        );

        let mut stored = HashSet::new();
        for sample in pprof.samples.iter().filter(|one| one.values.iter().all(|&value| value >= 0))
        {
            let own = sample.labels.iter().filter(|label| label.text != 0);
            let own = own.map(|label| (pprof.text(label.key), pprof.text(label.text)));
            let mut labels =
                checked(series.labels.iter().map(|l| (&*l.name, &*l.value)).chain(own));
            assert_eq!(labels.remove("__delta__").as_deref(), Some("false"));
            let name = labels.remove("__name__").unwrap();
            for (of, value) in types.iter().map(|of| format!("{name}:{of}")).zip(&sample.values) {
                stored.insert((of.clone(), labels.clone(), pprof.time_nanos / 1_000_000));
                *self.sums.entry((of, labels.clone())).or_default() += value;
            }
        }
        assert!(self.stored.is_disjoint(&stored), "a series has two profiles of one millisecond");
        self.stored.extend(stored);
        self.strings.push(pprof.strings.clone());
        true
    }
}

fn checked<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Labels {
    let mut labels = Labels::new();
    for (name, value) in pairs {
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        assert!(is_word && name.starts_with(|c: char| !c.is_ascii_digit()), "{name:?}");
        assert!(name.len() <= 1024 && value.len() <= 2048, "{name} is too long");
        assert!(labels.insert(name.into(), value.into()).is_none(), "{name} comes twice");
    }
    assert!(labels.len() <= 30 && !labels["service_name"].is_empty(), "{labels:?}");
    labels
}
