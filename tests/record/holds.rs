use std::time::{Duration, Instant};

use stack_recorder::Hold;

use super::*;
use crate::support::isolated;

#[inline(never)]
fn open_small() -> Hold {
    EVENTS.hold([1, 1])
}

#[inline(never)]
fn open_large(key: u64) {
    EVENTS.hold_keyed(key, [1, 100]);
}

#[test]
fn a_profile_shows_what_is_held_now_by_the_stack_that_acquired_it() {
    isolated(|| {
        let before_start = open_small();
        let recorder = unnamed().symbolize(true).start().unwrap();
        let mut guards: Vec<_> =
            std::thread::spawn(|| (0..5).map(|_| open_small()).collect()).join().unwrap();
        [0, 1, u64::MAX, 1].into_iter().for_each(open_large);
        assert_eq!(
            by_leaf(&recorder.take().unwrap()),
            map([("open_small", 5), ("open_large", 300)])
        );
        drop(before_start);
        guards.truncate(2);
        std::thread::spawn(|| [0, 0, 77].map(|key| EVENTS.release(key))).join().unwrap();
        assert_eq!(
            by_leaf(&recorder.stop().unwrap()),
            map([("open_small", 2), ("open_large", 200)])
        );
        assert_eq!(unnamed().start().unwrap().stop().unwrap().totals(), [0, 0]);
    });
}

#[test]
fn kinds_do_not_share_keys() {
    static OTHER: Kind<1> = Kind::new("other", [("other", Unit::Count)]);
    isolated(|| {
        let recorder = unnamed().register(&OTHER).start().unwrap();
        EVENTS.hold_keyed(3, [1, 1]);
        OTHER.hold_keyed(3, [1]);
        EVENTS.release(3);
        assert_eq!(recorder.stop().unwrap().totals(), [0, 0, 1]);
    });
}

#[test]
fn levels_are_exact_after_threads_race_with_profiles() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        std::thread::scope(|scope| {
            let work = |thread: u64| {
                for key in thread << 32..(thread << 32) + 20_000 {
                    let _guard = open_small();
                    open_large(key);
                    if key % 2 == 1 {
                        EVENTS.release(key - 1);
                    }
                }
            };
            let workers = [1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
            while !workers.iter().all(|worker| worker.is_finished()) {
                // A profile is no single instant, but it has each hold whole or not at all.
                let [holds, size] = recorder.take().unwrap().totals().try_into().unwrap();
                assert!(size >= holds && (size - holds) % 99 == 0, "{holds} holds of {size}");
            }
        });
        assert_eq!(recorder.stop().unwrap().totals(), [30_000, 3_000_000]);
    });
}

#[test]
fn an_open_scope_is_split_exactly_between_takes() {
    isolated(|| {
        let recorder = unnamed().raw_samples(10).start().unwrap();
        let whole = unnamed().start().unwrap();
        let outer = Instant::now();
        let timer = EVENTS.time();
        let inner = Instant::now();
        std::thread::sleep(Duration::from_millis(30));
        let first = recorder.take().unwrap().totals();
        let until_first = outer.elapsed().as_nanos() as i64;
        std::thread::sleep(Duration::from_millis(20));
        let at_least = inner.elapsed().as_nanos() as i64;
        drop(timer);
        let at_most = outer.elapsed().as_nanos() as i64;
        let second = recorder.stop().unwrap();

        let rest = second.totals();
        assert_eq!((first[0], rest[0]), (1, 0));
        assert!((30_000_000..=until_first).contains(&first[1]), "{first:?} against {until_first}");
        assert!((at_least..=at_most).contains(&(first[1] + rest[1])), "{first:?} and {rest:?}");
        assert_eq!(whole.stop().unwrap().totals(), [1, first[1] + rest[1]]);
        let span = second.raw_samples().next().unwrap();
        assert!(
            span.duration().as_nanos().abs_diff(rest[1] as u128) < span.duration().as_nanos() / 2
        );
    });
}

#[test]
fn scopes_that_race_with_takes_are_each_counted_once() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let worker = std::thread::spawn(|| {
            let began = Instant::now();
            (0..100_000).for_each(|_| drop(EVENTS.time()));
            began.elapsed().as_nanos() as i64
        });
        let mut totals = [0, 0];
        let mut add = |profile: Profile| {
            totals.iter_mut().zip(profile.totals()).for_each(|(sum, part)| *sum += part)
        };
        while !worker.is_finished() {
            add(recorder.take().unwrap());
        }
        add(recorder.stop().unwrap());
        assert_eq!(totals[0], 100_000);
        assert!((1..worker.join().unwrap()).contains(&totals[1]), "{totals:?}");
    });
}

#[test]
fn stacks_that_nobody_holds_any_more_make_room_without_a_take() {
    isolated(|| {
        let recorder = unnamed().memory_limit(8 << 20).start().unwrap();
        let hold = |request: i32| {
            EVENTS.sample([1, 1]).unwrap().labels(&[("request", request.into())]).hold()
        };
        // These fill the holds' share. They go on until the collector has had its turn.
        let (mut request, deadline) = (0, Instant::now() + Duration::from_secs(30));
        loop {
            request += 1;
            let _held = hold(request);
            if request >= 8_000 {
                if by_label(&recorder.snapshot().unwrap(), "request")
                    == map([(&request.to_string(), 1)])
                {
                    break;
                }
                assert!(Instant::now() < deadline, "new holds still lose their labels");
                std::thread::sleep(Duration::from_millis(20));
            }
        }
    });
}

#[test]
fn many_keyed_holds_leave_no_debt_to_a_later_recorder() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        (0..60_000).for_each(open_large);
        drop(recorder);
        let recorder = unnamed().memory_limit(1 << 20).start().unwrap();
        open_large(1);
        assert_eq!(recorder.stop().unwrap().totals(), [1, 100]);
    });
}
