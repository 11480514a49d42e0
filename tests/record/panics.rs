//! The application's closures may panic with any payload, even one that panics when it is dropped.

use std::io::{self, Write};
use std::panic::resume_unwind;

use stack_recorder::expert::{Draft, OwnThread};
use stack_recorder::{Source, Subscription};

use super::*;
use crate::support::isolated;

/// Dropping it panics with another of its kind.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        explode();
    }
}

fn explode() -> ! {
    resume_unwind(Box::new(Bomb))
}

#[test]
fn a_filter_s_payload_costs_no_sample() {
    isolated(|| {
        let filtered = Subscription::new(&EVENTS).filter(|_, _| explode());
        let builder = StackRecorder::builder().register(filtered).symbolize(false);
        // Raw samples fill several chunks of the log.
        let recorder = builder.raw_samples(10).start().unwrap();
        (0..2_000).for_each(|_| EVENTS.record([1, 2]));
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [2_000, 4_000]);
        assert_warns(&profile, "2000 samples were kept because the filter panicked");
    });
}

#[test]
fn an_interpreter_outlives_its_payload() {
    isolated(|| {
        let interpreted = Subscription::new(&EVENTS).interpreter(|record| match record.values() {
            [1, 1] => explode(),
            _ => record.set_value(1, 100),
        });
        let recorder =
            StackRecorder::builder().register(interpreted).symbolize(false).start().unwrap();
        EVENTS.record([1, 1]);
        EVENTS.record([1, 2]);
        assert_eq!(recorder.stop().unwrap().totals(), [2, 101]);
    });
}

struct Hook;

impl Source for Hook {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn before_profile(&mut self, _: &mut Draft<'_>) {
        explode();
    }
}

struct Output;

impl Write for Output {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        explode()
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_payloads_of_a_source_and_an_output_become_warnings() {
    isolated(|| {
        let recorder = unnamed().register(Hook).trace_writer(Output).start().unwrap();
        EVENTS.record([1, 1]);
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [1, 1]);
        assert_warns(&profile, "a source panicked");
        assert_warns(&profile, "its output panicked");
    });
}

#[test]
fn the_payload_of_an_own_thread_does_not_abort_the_process() {
    isolated(|| assert!(OwnThread::spawn("bomb", || explode()).unwrap().join().is_err()));
}
