//! An output that is full, slow, stuck or broken costs the trace at most.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stack_recorder::Profile;
use stack_recorder::format::Reader;

use crate::support::isolated;
use crate::*;

/// Takes nothing while somebody holds its lock.
struct Gated(Arc<Mutex<()>>, Memory);

impl Write for Gated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        drop(self.0.lock());
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_leaves_the_sums_intact_with_a_warning() {
    isolated(|| {
        let threads = thread_count();
        let recorder = builder().trace_file("/dev/full").start().unwrap();
        (0..1000).for_each(|_| save(2));
        assert!(recorder.flush().unwrap_err().to_string().contains("No space left"));
        assert!(warns(&recorder.snapshot().unwrap(), "No space left"));
        (0..1000).for_each(|_| save(2));
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.total("written"), Some(4000));
        assert!(warns(&profile, "the trace /dev/full is incomplete"), "{profile:?}");
        assert_eq!(thread_count(), threads);
    });
}

#[test]
fn a_file_that_reaches_its_limit_midway_is_readable_and_kills_nobody() {
    isolated(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let limit = libc::rlimit { rlim_cur: 20_001, rlim_max: 20_001 };
        // SAFETY: the limit is readable.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        let recorder = builder().trace_file(file.path()).start().unwrap();
        (0..5000).for_each(|_| save(1));
        let own = recorder.stop().unwrap();
        assert!(own.total("writes") == Some(5000) && warns(&own, "File too large"), "{own:?}");
        let read = Profile::read(file.path()).unwrap();
        assert!((400..700).contains(&read.total("writes").unwrap()), "{read:?}");
        assert!(warns(&read, "ends at its last flush"), "{read:?}");
    });
}

#[test]
fn a_slow_output_costs_moments_and_never_values() {
    isolated(|| {
        let (gate, trace) = (Arc::new(Mutex::new(())), Memory::default());
        let shut = gate.lock().unwrap();
        let output = Gated(gate.clone(), trace.clone());
        let recorder = builder().memory_limit(2 << 20).trace_writer(output).start().unwrap();
        let _open = OPEN.hold([3]);
        for _ in 0..40 {
            (0..500).for_each(|size| [save, log_line][size as usize % 2](size));
            recorder.snapshot().unwrap();
        }
        drop(shut);
        let (own, read) = (recorder.stop().unwrap(), trace.read(Reader::new()));
        assert_eq!(own.total("writes"), Some(20_000));
        assert_eq!(sums(&read), sums(&own));
        assert!(warns(&own, "only as sums") && warns(&read, "only as sums"), "{own:?} {read:?}");
        // All that was ever queued is here: a sixteenth of the limit, and the sums.
        assert!(trace.bytes().len() < 140 << 10, "{} bytes", trace.bytes().len());
    });
}

#[test]
fn stop_gives_up_on_a_stuck_output() {
    isolated(|| {
        let (threads, gate) = (thread_count(), Arc::new(Mutex::new(())));
        let shut = gate.lock().unwrap();
        let recorder =
            builder().trace_writer(Gated(gate.clone(), Memory::default())).start().unwrap();
        save(5);
        assert!(recorder.flush().unwrap_err().to_string().contains("stuck"));
        let own = recorder.stop().unwrap();
        assert!(own.total("written") == Some(5) && warns(&own, "stuck"), "{own:?}");

        let (next, trace) = start(builder());
        save(6);
        drop(next);
        assert_eq!(trace.read(Reader::new()).total("written"), Some(6));
        drop(shut);
        wait_until("the writer has ended", || thread_count() == threads);
    });
}

#[test]
fn a_socket_gets_the_whole_trace_and_its_closing_raises_no_signal() {
    isolated(|| {
        // SAFETY: the default action needs no handler. It is what a C program has.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (ours, theirs) = UnixStream::pair().unwrap();
        let client = std::thread::spawn(|| Reader::new().read_from("the socket", theirs).unwrap());
        let recorder = builder().trace_writer(ours).start().unwrap();
        (0..20_000).for_each(|_| save(1));
        let own = recorder.stop().unwrap();
        assert_eq!(sums(&client.join().unwrap()), sums(&own));

        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let own = builder().trace_writer(writer).start().unwrap().stop().unwrap();
        assert!(warns(&own, "Broken pipe"), "{own:?}");
    });
}

#[test]
fn an_output_that_panics_becomes_a_warning() {
    struct Panics;
    impl Write for Panics {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            panic!("as planned")
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    isolated(|| {
        let recorder = builder().trace_writer(Panics).start().unwrap();
        save(5);
        let own = recorder.stop().unwrap();
        assert!(own.total("written") == Some(5) && warns(&own, "panicked"), "{own:?}");
    });
}

#[test]
fn a_start_that_fails_says_why_and_leaves_nothing() {
    isolated(|| {
        let (threads, folder) = (thread_count(), tempfile::tempdir().unwrap());
        let error = builder().trace_file(folder.path().join("no/such")).start().unwrap_err();
        assert!(error.to_string().contains("create its folder first"), "{error}");
        assert_eq!(error.kind(), stack_recorder::ErrorKind::Io);
        assert!(!WRITES.is_enabled() && thread_count() == threads);

        let older = folder.path().join("older");
        std::fs::write(&older, "older").unwrap();
        let error =
            builder().trace_file(&older).flush_interval(Duration::ZERO).start().unwrap_err();
        assert!(error.to_string().contains("at least 1 ms"), "{error}");
        assert_eq!(error.kind(), stack_recorder::ErrorKind::InvalidInput);
        assert_eq!(std::fs::read(&older).unwrap(), b"older");

        let (recorder, trace) = start(builder().flush_interval(Duration::MAX));
        save(1);
        drop(recorder);
        assert_eq!(trace.read(Reader::new()).total("writes"), Some(1));
    });
}
