//! Debug files from servers on loopback: Debian's `debuginfod`, and a mock for what can go wrong.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use stack_recorder::Profile;
use stack_recorder::profile::{Line, Mapping};

use crate::support::run;
use crate::{Folder, STACKREC, rows_of};

const PROGRAM: &str = r#"
#include <stdio.h>
#include <stdlib.h>
void *kept;
static inline __attribute__((always_inline)) void inlined_into_planted(void) { kept = malloc(1 << 24); }
static void planted(void) { inlined_into_planted(); }
int main(void) { planted(); printf("%lu\n", (unsigned long)planted); }"#;

const ID: &str = "abababababababababababababababababababab";
const OTHER_ID: &str = "cdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcd";

fn compile(folder: &Folder, name: &str, build_id: &str) {
    folder.write("app.c", PROGRAM);
    let id = format!("-Wl,--build-id=0x{build_id}");
    run(Command::new("cc")
        .current_dir(&folder.0)
        .args(["-g", "-no-pie", "app.c", &id, "-o", name]));
}

/// Builds `app`, and writes `bare.pb.gz`, which has a sample in each of these builds of it. A further
/// build has only a named sample, and another has none.
fn folder_with_profile(build_ids: &[&str]) -> (Folder, Vec<u8>) {
    let folder = Folder::new();
    compile(&folder, "app", ID);
    let address: u64 = run(&mut Command::new(folder.path("app"))).trim().parse().unwrap();
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("samples", "count")]).unwrap();
    let mapping = |id: &str| Mapping::new("/elsewhere/app", address..address + 1, 0, id);
    for id in build_ids {
        let mapping = builder.add_mapping(mapping(id));
        let stack = [builder.add_location(Some(mapping), address, &[])];
        builder.add_sample(kind, &[1], &stack, &[]).unwrap();
    }
    let [named, unused] = ["01", "02"].map(|id| builder.add_mapping(mapping(id)));
    let stack = [builder.add_location(Some(named), address, &[Line::new("named")])];
    builder.add_sample(kind, &[0], &stack, &[]).unwrap();
    builder.add_location(Some(unused), address, &[]);
    builder.build().write_pprof(folder.path("bare.pb.gz")).unwrap();
    let app = fs::read(folder.path("app")).unwrap();
    (folder, app)
}

/// Runs stackrec, which must succeed. Gives its output, and its warnings about fetching.
fn stackrec(folder: &Folder, arguments: &str, variables: &[(&str, &str)]) -> (String, Vec<String>) {
    let mut command = Command::new(STACKREC);
    folder.prepare(command.args(arguments.split(' '))).env("XDG_CACHE_HOME", folder.path("cache"));
    let output = command.env("HOME", folder.0.path()).envs(variables.iter().copied()).output();
    let output = output.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{err}");
    (out, err.lines().filter(|line| line.contains("DEBUGINFOD")).map(String::from).collect())
}

fn top(folder: &Folder, variables: &[(&str, &str)]) -> (String, Vec<String>) {
    let (json, warnings) = stackrec(folder, "top --json bare.pb.gz", variables);
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    (rows_of(&json["tables"][0]).join(", "), warnings)
}

/// Gives every request the same bytes, and tells each request's head.
struct Mock {
    url: String,
    requests: mpsc::Receiver<String>,
}

impl Mock {
    /// With `hangs`, connections stay open afterwards.
    fn start(response: Vec<u8>, hangs: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (tell, requests) = mpsc::channel();
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let _ = tell.send(head.join("\n"));
                let _ = stream.write_all(&response);
                open.extend(hangs.then_some(stream));
            }
        });
        Self { url, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

fn response(status: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

#[test]
fn only_missing_names_are_fetched_and_only_once() {
    let (folder, app) = folder_with_profile(&[ID, "../../escape"]);
    let [empty, full] = [response("404 Not Found", b""), response("200 OK", &app)]
        .map(|response| Mock::start(response, false));
    let urls = format!("{} {}/", empty.url, full.url);
    let variables = [("DEBUGINFOD_URLS", &*urls), ("STACKREC_TOKEN", "sesame")];
    stackrec(&folder, "top --no-local-symbols bare.pb.gz", &variables);
    assert_eq!(empty.requests(), [""; 0]);

    let cached = folder.path(&format!("cache/debuginfod_client/{ID}/debuginfo"));
    for (is_damaged, count) in [(false, 1), (false, 0), (true, 1)] {
        if is_damaged {
            fs::write(&cached, &app[..1000]).unwrap();
        }
        assert_eq!(top(&folder, &variables), ("[app] 1 1, planted 1 1".into(), vec![]));
        assert!(fs::read(&cached).unwrap() == app);
        for requests in [empty.requests(), full.requests()] {
            assert_eq!(requests.len(), count, "{requests:?}");
            let wanted = format!("GET /buildid/{ID}/debuginfo ");
            assert!(requests.iter().all(|it| it.starts_with(&wanted) && !it.contains("sesame")));
        }
    }
    assert_eq!(top(&folder, &[]).0, "[app] 2 2");

    let (rows, warnings) = top(&folder, &[variables[0], ("DEBUGINFOD_CACHE_PATH", "app.c/cache")]);
    assert_eq!((&*rows, warnings.len()), ("[app] 1 1, planted 1 1", 1), "{warnings:?}");
}

#[test]
fn a_build_that_no_server_has_is_not_asked_for_again_soon() {
    let (folder, _) = folder_with_profile(&[ID]);
    let server = Mock::start(response("404 Not Found", b""), false);
    let variables = [("DEBUGINFOD_URLS", &*server.url), ("DEBUGINFOD_CACHE_PATH", "own")];
    for (seconds, count) in [("600", 1), ("0", 0), ("0", 1)] {
        assert_eq!(top(&folder, &variables), ("[app] 1 1".into(), vec![]));
        assert_eq!(server.requests().len(), count);
        assert_eq!(folder.read(&format!("own/{ID}/debuginfo")), "");
        folder.write("own/cache_miss_s", seconds);
    }
}

#[test]
fn a_server_that_fails_costs_one_warning_and_leaves_nothing_in_the_cache() {
    let (folder, app) = folder_with_profile(&[OTHER_ID, "efef"]);
    let whole = response("200 OK", &app);
    let half = &whole[..whole.len() / 2];
    for (response, hangs, words) in [
        (&b""[..], true, "stalled for 1 s"),
        (half, true, "stalled for 1 s"),
        (half, false, "cannot fetch"),
        (&whole, false, "something else"),
        (&response("500 Oops", b""), false, "500"),
    ] {
        let server = Mock::start(response.into(), hangs);
        let url = server.url.replace("//", "//me:sesame@");
        let timeout = ("DEBUGINFOD_TIMEOUT", if hangs { "1" } else { "90" });
        let (rows, warnings) = top(&folder, &[("DEBUGINFOD_URLS", &url), timeout]);
        assert_eq!((&*rows, warnings.len()), ("[app] 2 2", 1), "{warnings:?}");
        assert!(warnings[0].contains(words) && !warnings[0].contains("sesame"), "{warnings:?}");
        assert!(server.requests().len() <= 1);
        assert_eq!(folder.path("cache/debuginfod_client").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn the_limit_on_size_and_the_demand_for_signatures_are_kept() {
    let (folder, app) = folder_with_profile(&[ID]);
    let without_length = [b"HTTP/1.0 200 OK\r\n\r\n", &app[..]].concat();
    for response in [response("200 OK", &app), without_length] {
        let server = Mock::start(response, false);
        let (rows, warnings) =
            top(&folder, &[("DEBUGINFOD_URLS", &server.url), ("DEBUGINFOD_MAXSIZE", "1000")]);
        assert!(rows == "[app] 1 1" && warnings[0].contains("raise DEBUGINFOD_MAXSIZE"), "{rows}");
        assert_eq!(server.requests().len(), 1);

        let urls = format!("ima:enforcing {} ima:ignore", server.url);
        assert!(top(&folder, &[("DEBUGINFOD_URLS", &urls)]).1[0].contains("signatures"));
        assert_eq!(server.requests(), [""; 0]);
    }
}

/// Debian's server, for the files in `served`.
struct Debuginfod(Child);

impl Debuginfod {
    fn start(folder: &Folder) -> (Self, String) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("debuginfod");
        command.args(["-d", ":memory:", "-F", "served", "-p", &address.port().to_string()]);
        let server = Self(
            folder
                .prepare(&mut command)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        (server, address.to_string())
    }
}

impl Drop for Debuginfod {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs debuginfod, dwz, objcopy and strip"]
fn a_recording_gets_its_names_from_debuginfod() {
    let folder = Folder::new();
    compile(&folder, "app", ID);
    compile(&folder, "twin", OTHER_ID);
    fs::create_dir(folder.path("served")).unwrap();
    for command in [
        "dwz -m served/common -M /nowhere/common app twin",
        "objcopy --only-keep-debug app served/app.debug",
        "strip app",
    ] {
        let (tool, arguments) = command.split_once(' ').unwrap();
        run(Command::new(tool).current_dir(&folder.0).args(arguments.split(' ')));
    }
    let common = fs::File::open(folder.path("served/common")).unwrap();
    let common = stack_recorder_profile::internal::symbols::build_id_of(&common).unwrap();
    let (_server, address) = Debuginfod::start(&folder);
    let is_served = |id: &str| {
        let (mut stream, mut status) = (TcpStream::connect(&address).ok()?, String::new());
        write!(stream, "GET /buildid/{id}/debuginfo HTTP/1.0\r\n\r\n").ok()?;
        BufReader::new(stream).read_line(&mut status).ok()?;
        status.contains(" 200 ").then_some(())
    };
    let deadline = Instant::now() + Duration::from_secs(60);
    while is_served(ID).and(is_served(&common)).is_none() {
        assert!(Instant::now() < deadline, "debuginfod has not found its files");
        std::thread::sleep(Duration::from_millis(20));
    }

    let url = format!("http://{address}");
    for output in ["app.pb.gz", "app.pftrace"] {
        let record = format!("record --kinds heap -o {output} -- ./app");
        assert_eq!(stackrec(&folder, &record, &[("DEBUGINFOD_URLS", &url)]).1, [""; 0]);
        let profile = Profile::read(folder.path(output)).unwrap();
        // The inlined function's name is in the file that dwz made.
        let allocation = profile.filter_by_frame(|frame| frame.name() == "inlined_into_planted");
        assert!(allocation.total("alloc_space").unwrap() >= 1 << 24, "{output}: {profile}");
        assert!(
            !profile.warnings().iter().any(|it| it.contains("stripped")),
            "{output}: {profile}"
        );
    }
    for id in [ID, &common] {
        assert!(folder.path(&format!("cache/debuginfod_client/{id}/debuginfo")).exists());
    }
}

#[test]
fn ctrl_c_ends_a_download_and_not_the_command() {
    let ((folder, _), server) = (folder_with_profile(&[ID]), Mock::start(Vec::new(), true));
    let mut command = Command::new(STACKREC);
    folder.prepare(command.args(["top", "bare.pb.gz"])).env("XDG_CACHE_HOME", folder.path("cache"));
    command.env("HOME", folder.0.path()).env("DEBUGINFOD_URLS", &server.url);
    let stackrec = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    server.requests.recv_timeout(Duration::from_secs(60)).unwrap();
    // SAFETY: no memory is involved, and the child has not been waited for.
    assert_eq!(unsafe { libc::kill(stackrec.id() as i32, libc::SIGINT) }, 0);
    let output = stackrec.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && out.contains("samples: 1"), "{out}{err}");
    assert!(err.contains("no more debug files"), "{err}");
}
