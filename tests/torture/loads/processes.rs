//! Loads on the process as a whole: children, limits, other recorders, and its end.

use std::process::{Command, Stdio};
use std::sync::{Barrier, RwLock, RwLockReadGuard};
use std::time::Duration;

use stack_recorder::{Builder, Kind, Unit};

use super::{Context, HELD, Round, named, work};
use crate::profilers::{every_source, restart_pprof_rs};
use crate::settings::{Profiler, Role, Settings};

static ROOM: RwLock<()> = RwLock::new(());

/// Keeps [`exhaustion`] away from what needs descriptors or address space. The profiler gets no
/// such favour.
pub fn room() -> RwLockReadGuard<'static, ()> {
    ROOM.read().unwrap()
}

/// So that nothing outlives a run that is killed for hanging.
pub fn die_with_parent() {
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
}

/// Runs a recorder for a moment, and checks its count of a kind that only this thread records.
fn record_briefly(kind: &'static Kind<1>, builder: Builder) -> Result<(), stack_recorder::Error> {
    let recorder = builder.register(kind).start()?;
    kind.record([1]);
    let first = recorder.take()?;
    std::thread::sleep(Duration::from_micros(fastrand::u64(..3000)));
    kind.record([10]);
    assert_eq!([first, recorder.stop()?].map(|of| of.total("own")), [Some(1), Some(10)]);
    Ok(())
}

const fn own_kind() -> Kind<1> {
    Kind::new("own", [("own", Unit::Count)])
}

pub fn fork_and_spawn(context: &Context) -> Round {
    static OWN: Kind<1> = own_kind();
    let is_ours = context.settings.profiler == Profiler::Ours;
    Box::new(move || {
        let room = room();
        let child = unsafe { libc::fork() };
        if child == 0 {
            die_with_parent();
            work();
            if is_ours {
                record_briefly(&OWN, every_source()).unwrap();
            }
            unsafe { libc::_exit(0) };
        }
        // This is `posix_spawn`.
        let mut spawned = Command::new("true").stdin(Stdio::null()).spawn().unwrap();
        drop(room);
        let mut status = -1;
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        assert!(spawned.wait().unwrap().success());
    })
}

pub fn recorders(context: &Context) -> Round {
    static OWN: Kind<1> = own_kind();
    let profiler = context.settings.profiler;
    Box::new(move || {
        let _room = room();
        if profiler != Profiler::Ours {
            return restart_pprof_rs(profiler);
        }
        let builder = every_source().max_depth(fastrand::usize(1..=300));
        let builder = match fastrand::u8(..3) {
            0 => builder.trace_writer(std::io::sink()),
            1 => builder.raw_samples(100),
            _ => builder,
        };
        record_briefly(&OWN, builder).unwrap();
    })
}

/// For some milliseconds no descriptor can be opened, or nothing mapped. Meanwhile a thread makes its
/// first record, and a recorder starts or says why it cannot.
pub fn exhaustion(context: &Context) -> Round {
    static OWN: Kind<1> = own_kind();
    let is_ours = context.settings.profiler == Profiler::Ours;
    Box::new(move || {
        let (_no_room, step) = (ROOM.write().unwrap(), Barrier::new(2));
        std::thread::scope(|scope| {
            let newcomer = || {
                step.wait();
                step.wait();
                let _held = HELD.hold([1]);
                work();
            };
            std::thread::Builder::new()
                .name("newcomer".into())
                .spawn_scoped(scope, newcomer)
                .unwrap();
            step.wait();
            let resources = [libc::RLIMIT_NOFILE, libc::RLIMIT_AS];
            let resources = &resources[[0..1, 1..2, 0..2][fastrand::usize(..3)].clone()];
            let limits = Vec::from_iter(resources.iter().map(|&of| (of, set_limit(of, 0))));
            step.wait();
            (0..20).for_each(|_| work());
            if is_ours
                && let Err(error) =
                    record_briefly(&OWN, every_source().trace_writer(std::io::sink()))
            {
                assert!(error.to_string().contains(": raise "), "{error}");
            }
            std::thread::sleep(Duration::from_millis(10));
            limits.into_iter().for_each(|(resource, before)| _ = set_limit(resource, before));
        });
    })
}

/// Gives the earlier limit.
fn set_limit(resource: libc::__rlimit_resource_t, rlim_cur: u64) -> u64 {
    let mut before = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut before), 0);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur, ..before }), 0);
    }
    before.rlim_cur
}

/// Runs copies of this test that call `exit` while they record.
pub fn exit_while_recording(context: &Context) -> Round {
    let (test, settings) = (context.test.clone(), context.settings.clone());
    let loads = match settings.profiler {
        Profiler::Ours => named("threads,locks,tasks,signals,recorders"),
        // So that it does not fail here for what other loads have shown.
        _ => named("tasks"),
    };
    Box::new(move || {
        let settings =
            Settings { seconds: fastrand::f64() / 10.0, loads: loads.clone(), ..settings };
        let (mut command, room) = (settings.command(&test, Role::Quitter), room());
        let mut quitter = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        drop(room);
        let status = quitter.wait().unwrap();
        assert!(status.success(), "a process that called exit(0) ended with {status}");
    })
}
