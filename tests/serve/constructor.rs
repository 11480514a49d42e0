//! A plugin may start and stop services in its constructor, where the loader's lock is held. Any of
//! our threads that needs that lock, as to register a thread-local destructor, would hang there.

use std::ffi::CString;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use stack_recorder::serve::{Continuous, PprofService, Sources, control};
use stack_recorder::{Profile, StackRecorder};

use crate::support::{isolated, run};
use crate::{ORDERS, TIMEOUT, take_orders};

/// Loads a library whose constructor calls `body`.
fn in_a_constructor(body: extern "C" fn()) {
    let folder = tempfile::tempdir().unwrap();
    let call = format!("((void (*)(void)){body:p})();");
    let source = format!("__attribute__((constructor)) static void run(void) {{ {call} }}");
    std::fs::write(folder.path().join("plugin.c"), source).unwrap();
    run(Command::new("cc").args(["-shared", "-fPIC", "plugin.c"]).current_dir(&folder));
    let path = CString::new(folder.path().join("a.out").to_str().unwrap()).unwrap();
    // SAFETY: the path ends in a null byte, and the library only calls `body`.
    assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
}

#[test]
fn continuous_profiling_starts_and_sends_its_last_profile() {
    static SENT: AtomicI64 = AtomicI64::new(0);
    extern "C" fn body() {
        let sink = |profile: &Profile| {
            SENT.fetch_add(profile.total("orders").unwrap(), SeqCst);
            Ok(())
        };
        let recorder = StackRecorder::builder().register(&ORDERS).start().unwrap();
        let profiling = Continuous::start(recorder, Duration::from_secs(3600), sink).unwrap();
        take_orders(3);
        profiling.stop(TIMEOUT).unwrap();
    }
    isolated(|| {
        in_a_constructor(body);
        assert_eq!(SENT.load(SeqCst), 3);
    });
}

#[test]
fn the_http_server_answers_and_stops() {
    static HAS_ANSWERED: AtomicBool = AtomicBool::new(false);
    extern "C" fn body() {
        let service = PprofService::new(Sources::none().register(&ORDERS)).unwrap();
        let server = service.serve(0).unwrap();
        let (mut client, mut response) = (TcpStream::connect(server.address()).unwrap(), vec![]);
        client.write_all(b"GET /debug/pprof/orders HTTP/1.1\r\n\r\n").unwrap();
        client.read_to_end(&mut response).unwrap();
        HAS_ANSWERED.store(response.starts_with(b"HTTP/1.1 200"), SeqCst);
    }
    isolated(|| {
        in_a_constructor(body);
        assert!(HAS_ANSWERED.load(SeqCst));
    });
}

#[test]
fn the_control_socket_answers_and_closes() {
    static HAS_ANSWERED: AtomicBool = AtomicBool::new(false);
    extern "C" fn body() {
        let _listener = control::listen(Sources::none().register(&ORDERS)).unwrap();
        let mut client = UnixStream::connect(crate::control::socket()).unwrap();
        writeln!(client, r#"{{"jsonrpc": "2.0", "id": 1, "method": "describe"}}"#).unwrap();
        let response = BufReader::new(client).lines().next().unwrap().unwrap();
        HAS_ANSWERED.store(response.contains("orders"), SeqCst);
    }
    crate::control::with_folder(|_| {
        in_a_constructor(body);
        assert!(HAS_ANSWERED.load(SeqCst));
    });
}
