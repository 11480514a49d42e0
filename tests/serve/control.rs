//! The control socket's protocol, and who may speak it.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stack_recorder::Profile;
use stack_recorder::serve::Sources;
use stack_recorder::serve::control::internal::sockets;
use stack_recorder::serve::control::{self, Listener};

use crate::descriptors::{assert_untouched, open_descriptors, take_every_number};
use crate::support::isolated;
use crate::{ORDERS, own_threads, parse, take_orders, total_under, wait_until};

const NOBODY: u32 = 65534;

/// Runs a test in a process of its own, with a folder for sockets that does not exist yet.
pub fn with_folder(test: impl FnOnce(&Path)) {
    isolated(|| {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("sockets");
        // SAFETY: the only other thread of this process waits for this one.
        unsafe { std::env::set_var("STACK_RECORDER_SOCKET_DIR", &folder) };
        test(&folder);
    });
}

fn listen() -> Listener {
    control::listen(Sources::default().register(&ORDERS)).unwrap()
}

/// Whether the listener's is our only thread, apart from those that hold its socket.
fn only_the_listener_runs() -> bool {
    own_threads().iter().filter(|&name| name != "stackrec-files").eq(["stackrec-listen"])
}

pub fn socket() -> PathBuf {
    sockets().unwrap().pop().unwrap().path
}

struct Client(BufReader<UnixStream>);

impl Client {
    fn new() -> Self {
        Self(BufReader::new(UnixStream::connect(socket()).unwrap()))
    }

    /// The next message, or null once the process has hung up.
    fn receive(&mut self) -> Value {
        let mut line = String::new();
        let _ = self.0.read_line(&mut line);
        serde_json::from_str(&line).unwrap_or_default()
    }

    fn send(&mut self, line: &str) -> Value {
        let _ = self.0.get_mut().write_all(format!("{line}\n").as_bytes());
        self.receive()
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let request = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        self.send(&request.to_string())
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.ask(method, params);
        assert_eq!((&response["id"], &response["error"]), (&json!(7), &Value::Null));
        response["result"].take()
    }
}

fn profile_in(result: &Value) -> Profile {
    parse(&BASE64_STANDARD.decode(result["pprof"].as_str().unwrap()).unwrap())
}

#[test]
fn nothing_records_until_a_client_asks_and_nothing_remains_after_drop() {
    with_folder(|folder| {
        let listener = listen();
        assert!(only_the_listener_runs(), "{:?}", own_threads());
        assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);

        let mut client = Client::new();
        let about = client.call("describe", json!({}));
        assert_eq!(about["pid"], std::process::id());
        assert_eq!(
            about["kinds"][8],
            json!({"name": "orders", "sample_types": ["orders", "sold"]})
        );
        assert!(!ORDERS.is_enabled());

        client.call("start", json!({"kinds": ["orders"]}));
        take_orders(3);
        assert_eq!(profile_in(&client.call("snapshot", json!({}))).totals(), [3, 30]);
        take_orders(4);
        let last = profile_in(&client.call("stop", json!({})));
        assert_eq!(total_under(&last, "orders", "take_orders"), 7);
        assert!(!ORDERS.is_enabled());

        drop(listener);
        assert_eq!(own_threads(), [""; 0]);
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    });
}

#[test]
fn an_unseen_heap_comes_without_totals_and_with_the_cure() {
    with_folder(|_| {
        let heap = stack_recorder::Heap::default().rebind(false);
        let _listener = control::listen(Sources::none().register(heap)).unwrap();
        let mut client = Client::new();
        client.call("start", json!({"kinds": ["heap"]}));
        let profile = profile_in(&client.call("stop", json!({})));
        assert_eq!(profile.total("alloc_space"), None);
        assert!(profile.warnings().concat().contains("`stack_recorder::Allocator`"), "{profile}");
    });
}

#[test]
fn a_client_that_hangs_up_ends_its_recording() {
    with_folder(|_| {
        let (_listener, mut client) = (listen(), Client::new());
        client.call("start", json!({"kinds": ["orders", "wall"], "interval_nanos": 5_000_000}));
        assert!(ORDERS.is_enabled());
        drop(client);
        wait_until("only the listener is left", only_the_listener_runs);
        assert!(!ORDERS.is_enabled());
    });
}

#[test]
fn a_listener_that_is_dropped_sends_what_was_recorded() {
    with_folder(|_| {
        let (listener, mut client) = (listen(), Client::new());
        client.call("start", json!({"kinds": ["orders"]}));
        take_orders(5);
        drop(listener);
        let parting = client.receive();
        assert_eq!(parting["method"], "stopped");
        assert_eq!(profile_in(&parting["params"]).totals(), [5, 50]);
        assert_eq!(client.receive(), Value::Null);
    });
}

#[test]
fn bad_requests_get_json_rpc_error_codes() {
    with_folder(|_| {
        let (_listener, mut client) = (listen(), Client::new());
        for (method, params, code, words) in [
            ("dance", json!({}), -32601, "call describe"),
            ("stop", json!({}), -32000, "call start first"),
            ("start", json!({"kinds": "wall"}), -32602, "a list of names"),
            ("start", json!({"kinds": ["walls"]}), -32602, "\"orders\""),
            ("start", json!({"kinds": ["wall"], "interval_nanos": -1}), -32602, "whole number"),
            ("start", json!({"kinds": ["wall"], "interval_nanos": 0}), -32000, "interval"),
            ("start", json!({"kinds": ["wall"], "interval_nanos": u64::MAX}), -32000, "interval"),
            ("start", json!({}), -32602, "kinds"),
        ] {
            let error = client.ask(method, params.clone())["error"].take();
            assert_eq!(error["code"], code, "{method} {params}: {error}");
            assert!(error["message"].as_str().unwrap().contains(words), "{error}");
        }
        let deep = "[".repeat(10_000);
        for (line, code) in [("{", -32700), (&deep, -32700), ("[]", -32600), ("7", -32600)] {
            assert_eq!(client.send(line)["error"]["code"], code);
        }
        // The first is a notification, which is not answered.
        let batch = json!([
            {"jsonrpc": "2.0", "method": "start", "params": {"kinds": ["orders"]}},
            {"jsonrpc": "2.0", "method": "stop", "id": "last"},
        ]);
        let answers = client.send(&batch.to_string());
        assert_eq!((&answers[0]["id"], &answers[1]), (&json!("last"), &Value::Null));
        assert_eq!(profile_in(&answers[0]["result"]).totals(), [0, 0]);

        assert_eq!(client.send(&" ".repeat(70_000))["error"]["code"], -32600);
        assert_eq!(client.receive(), Value::Null);
    });
}

#[test]
fn the_seventeenth_client_is_told_to_wait() {
    with_folder(|_| {
        let _listener = listen();
        let path = socket();
        // Listing the sockets makes a connection to our own, so wait for that to end.
        let connect = || Client(BufReader::new(UnixStream::connect(&path).unwrap()));
        let mut clients = Vec::new();
        wait_until("sixteen clients are served", || {
            let mut client = connect();
            if client.ask("describe", json!({}))["error"].is_null() {
                clients.push(client);
            }
            clients.len() == 16
        });
        let refusal = connect().receive();
        assert!(refusal["error"]["message"].to_string().contains("try again"), "{refusal}");
    });
}

#[test]
fn stale_sockets_are_removed_and_other_files_are_not() {
    with_folder(|folder| {
        let _listener = listen();
        // No process has such an ID.
        let (stale, other) = (folder.join("2000000000-1.sock"), folder.join("2000000000-2.sock"));
        drop(UnixListener::bind(&stale).unwrap());
        fs::write(&other, "notes").unwrap();
        let live = sockets().unwrap();
        assert_eq!(Vec::from_iter(live.iter().map(|one| one.process)), [std::process::id()]);
        assert_eq!((stale.exists(), other.exists()), (false, true));
    });
}

#[track_caller]
fn assert_folder_is_refused(words: &str) {
    let errors = [control::listen(Sources::default()).err(), sockets().err()];
    for error in errors.map(|error| error.unwrap().to_string()) {
        assert!(error.contains(words) && error.contains("STACK_RECORDER_SOCKET_DIR"), "{error}");
    }
}

#[test]
fn a_folder_that_is_open_or_a_link_is_refused() {
    with_folder(|folder| {
        fs::create_dir(folder).unwrap();
        fs::set_permissions(folder, Permissions::from_mode(0o755)).unwrap();
        assert_folder_is_refused("chmod 700");

        fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
        fs::rename(folder, folder.with_extension("real")).unwrap();
        symlink(folder.with_extension("real"), folder).unwrap();
        assert_folder_is_refused("link");
    });
}

#[test]
#[ignore = "needs root, to act as a second user"]
fn a_folder_of_another_user_is_refused() {
    with_folder(|folder| {
        drop(listen());
        chown(folder, Some(NOBODY), None).unwrap();
        assert_folder_is_refused("belongs to user 65534");
    });
}

#[test]
#[ignore = "needs root, to act as a second user"]
fn another_user_is_refused_by_the_folder_and_by_the_socket() {
    with_folder(|folder| {
        let (_listener, path) = (listen(), socket());
        let connect_as_nobody = || {
            let connect = || {
                // SAFETY: no memory is involved. The raw call changes this thread alone.
                let status = unsafe { libc::syscall(libc::SYS_setresuid, -1, NOBODY, -1) };
                assert_eq!(status, 0);
                UnixStream::connect(&path)
            };
            std::thread::scope(|scope| scope.spawn(connect).join().unwrap())
        };
        let open = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        [folder.parent().unwrap(), &path].into_iter().for_each(open);
        assert_eq!(connect_as_nobody().unwrap_err().kind(), ErrorKind::PermissionDenied);

        open(folder);
        let mut client = Client(BufReader::new(connect_as_nobody().unwrap()));
        let refusal = client.ask("start", json!({"kinds": ["orders"]}));
        assert!(refusal["error"]["message"].to_string().contains("only the user"), "{refusal}");
        assert_eq!(client.receive(), Value::Null);
        assert!(!ORDERS.is_enabled());
    });
}

#[test]
fn a_trace_holds_the_arguments_only_if_the_client_asks() {
    with_folder(|_| {
        let _listener = listen();
        for (include_args, expected) in [(Value::Null, false), (json!(true), true)] {
            let mut client = Client::new();
            let params = json!({"kinds": ["orders"], "trace": true, "include_args": include_args});
            // The header is the first piece of the trace, and may come before the answer.
            let messages = [client.ask("start", params), client.receive()];
            let header = messages.iter().find_map(|message| message["params"]["data"].as_str());
            let header = BASE64_STANDARD.decode(header.unwrap()).unwrap();
            assert_eq!(String::from_utf8_lossy(&header).contains("--nocapture"), expected);
        }
    });
}

#[test]
fn the_socket_and_its_clients_take_none_of_the_programs_descriptors() {
    with_folder(|_| {
        let before = open_descriptors();
        let listener = listen();
        assert_eq!(open_descriptors(), before);
        let (path, data) = (socket(), take_every_number());
        let (before, mut client) = (open_descriptors().len(), Client::new());
        client.call("start", json!({"kinds": ["orders"]}));
        assert_eq!((socket(), open_descriptors().len()), (path, before + 1));
        drop(listener);
        assert_untouched(&data);
    });
}
