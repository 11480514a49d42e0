use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::{Duration, Instant};

use stack_recorder::{Labels, Stack};

use super::*;
use crate::support::isolated;

static RECORDED: AtomicI64 = AtomicI64::new(0);
static IN_HANDLERS: AtomicI64 = AtomicI64::new(0);

extern "C" fn on_signal(signal: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    if signal == libc::SIGUSR1 {
        // SAFETY: this is the handler's own context.
        unsafe { EVENTS.record_interrupted(context, [1, 3]) };
    } else {
        EVENTS.record([1, 3]);
    }
    IN_HANDLERS.fetch_add(1, Relaxed);
}

/// Signals the calling thread every 100 microseconds until it drops.
struct Storm(libc::timer_t);

impl Storm {
    fn start(signal: c_int) -> Self {
        // SAFETY: the structures are complete, and the timer is deleted before the thread ends.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = libc::gettid();
            let mut timer = std::ptr::null_mut();
            assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
            let period = libc::timespec { tv_sec: 0, tv_nsec: 100_000 };
            let setting = libc::itimerspec { it_interval: period, it_value: period };
            assert_eq!(libc::timer_settime(timer, 0, &setting, std::ptr::null_mut()), 0);
            Self(timer)
        }
    }
}

impl Drop for Storm {
    fn drop(&mut self) {
        // SAFETY: the timer exists.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// Short threads record flat out under a signal storm while two others take profiles. Gives the
/// total under `[lost]`, having checked that the grand total is exact.
fn storm(builder: Builder) -> i64 {
    handle(libc::SIGUSR1, on_signal);
    handle(libc::SIGUSR2, on_signal);
    let recorder = builder.start().unwrap();
    let (totals, done) = ([const { AtomicI64::new(0) }; 3], AtomicBool::new(false));
    let count = |profile: Profile| {
        let lost = by_leaf(&profile).get("[lost]").copied().unwrap_or(0);
        for (total, part) in totals.iter().zip(profile.totals().into_iter().chain([lost])) {
            total.fetch_add(part, Relaxed);
        }
    };
    let work = |signal| {
        let _storm = Storm::start(signal);
        let labels = Labels::new().with("signal", signal);
        for round in 0..2_000 {
            let _scope = (round % 3 == 0).then(|| labels.enter());
            along(round, 6, &mut || match round % 7 {
                0 => EVENTS.record_at(&Stack::capture(), [1, 3]),
                _ => EVENTS.record([1, 3]),
            });
        }
        RECORDED.fetch_add(2_000, Relaxed);
    };
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    count(recorder.take().unwrap());
                    std::thread::sleep(Duration::from_millis(2));
                }
            });
        }
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(1500) {
            let signals = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGUSR1, libc::SIGUSR2];
            for worker in signals.map(|signal| scope.spawn(move || work(signal))) {
                worker.join().unwrap();
            }
        }
        done.store(true, Relaxed);
    });
    count(recorder.stop().unwrap());
    assert!(IN_HANDLERS.load(Relaxed) > 0);
    let expected = RECORDED.load(Relaxed) + IN_HANDLERS.load(Relaxed);
    let [events, size, lost] = totals.map(AtomicI64::into_inner);
    assert_eq!([events, size], [expected, 3 * expected]);
    lost
}

#[test]
fn nothing_is_lost_or_repeated_in_a_storm() {
    isolated(|| assert_eq!(storm(unnamed()), 0));
}

#[test]
fn raw_samples_do_not_change_the_totals_in_a_storm() {
    isolated(|| assert_eq!(storm(unnamed().raw_samples(100)), 0));
}

#[test]
fn totals_hold_under_a_tiny_memory_limit() {
    isolated(|| assert!(storm(unnamed().memory_limit(64 << 10)) > 0));
}

#[test]
fn with_no_memory_at_all_everything_is_under_lost() {
    isolated(|| {
        let recorder = unnamed().memory_limit(1).start().unwrap();
        (0..100).for_each(|_| EVENTS.record([1, 3]));
        let profile = recorder.stop().unwrap();
        assert_eq!(by_leaf(&profile), map([("[lost]", 300)]));
        assert_warns(&profile, "events: 100 samples lost their stacks");
    });
}

#[test]
fn labels_go_before_stacks_do() {
    isolated(|| {
        let recorder = unnamed().memory_limit(2 << 20).start().unwrap();
        for request in 0..50_000 {
            EVENTS.sample([1, 1]).unwrap().labels(&[("request", request.into())]).record();
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [50_000; 2]);
        assert!(!by_leaf(&profile).contains_key("[lost]"));
        let requests = by_label(&profile, "request");
        assert!(requests.len() > 1_000 && requests["-"] > 0, "{} requests", requests.len());
        assert_warns(&profile, "lost their labels");
    });
}

#[test]
fn a_thread_that_repeats_itself_loses_nothing_with_room_for_one_table() {
    isolated(|| {
        let recorder = unnamed().memory_limit(48 << 10).start().unwrap();
        let worker = std::thread::spawn(|| (0..300_000).for_each(|_| EVENTS.record([1, 1])));
        let mut total = 0;
        while total < 300_000 {
            let profile = recorder.take().unwrap();
            assert_eq!(profile.warnings(), [""; 0]);
            total += profile.totals()[0];
        }
        worker.join().unwrap();
        assert_eq!((total, recorder.stop().unwrap().totals()[0]), (300_000, 0));
    });
}
