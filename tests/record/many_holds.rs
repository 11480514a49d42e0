//! Holds by the million, and at the memory limit.

use std::time::Duration;

use stack_recorder::{Hold, Labels};

use super::*;
use crate::support::isolated;

static OTHER: Kind<1> = Kind::new("other", [("other", Unit::Count)]);

/// Unoptimized, a million holds take ten seconds. Then the tests use a part of them, and the same
/// part of the default memory limit.
const PART: usize = if cfg!(unoptimized) { 8 } else { 1 };
const MILLION: i64 = 1_000_000 / PART as i64;
/// Has room for about ten thousand keyed holds.
const SMALL_LIMIT: usize = 1 << 20;

fn assert_no_warnings(profile: &Profile) {
    assert!(profile.warnings().is_empty(), "{:?}", profile.warnings());
}

#[test]
fn a_million_guards_of_any_size_fit_in_a_small_limit() {
    isolated(|| {
        let recorder = unnamed().memory_limit(SMALL_LIMIT).start().unwrap();
        let mut guards: Vec<_> = (1..=MILLION).map(|size| EVENTS.hold([1, size])).collect();
        let profile = recorder.take().unwrap();
        assert_eq!(profile.totals(), [MILLION, MILLION * (MILLION + 1) / 2]);
        assert_no_warnings(&profile);

        let rest = guards.split_off(100);
        std::thread::spawn(|| drop(rest)).join().unwrap();
        assert_eq!(recorder.stop().unwrap().totals(), [100, 5050]);
    });
}

#[test]
fn a_million_keyed_holds_of_any_size_are_exact_by_default() {
    isolated(|| {
        let builder =
            if PART == 1 { unnamed() } else { unnamed().memory_limit((256 << 20) / PART) };
        let recorder = builder.start().unwrap();
        (1..=MILLION).for_each(|size| EVENTS.hold_keyed(size as u64 * 48, [1, size]));
        let profile = recorder.take().unwrap();
        assert_eq!(profile.totals(), [MILLION, MILLION * (MILLION + 1) / 2]);
        assert_no_warnings(&profile);

        (101..=MILLION).for_each(|size| EVENTS.release(size as u64 * 48));
        assert_eq!(recorder.stop().unwrap().totals(), [100, 5050]);
    });
}

#[test]
fn any_number_of_values_may_vary_and_be_of_any_size() {
    static WIDE: Kind<8> = {
        const C: Unit = Unit::Count;
        let types =
            [("a", C), ("b", C), ("c", C), ("d", C), ("e", C), ("f", C), ("g", C), ("h", C)];
        Kind::new("wide", types)
    };
    isolated(|| {
        let recorder = StackRecorder::builder().register(&WIDE).symbolize(false).start().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut live: BTreeMap<u64, ([i64; 8], Hold)> = BTreeMap::new();
        for round in 0..=8 {
            for _ in 0..500 {
                let (key, bits) = (random.u64(..200), random.u32(..56));
                let vary = |at| if at < round { random.i64(-1 << bits..1 << bits) } else { 7 };
                let values = std::array::from_fn(vary);
                WIDE.hold_keyed(key, values);
                let guard = WIDE.take_hold(key);
                live.insert(key, (values, Hold::default()));
                match random.bool() {
                    true => guard.leave_under(key),
                    false => live.get_mut(&key).unwrap().1 = guard,
                }
            }
            let total = |at: usize| live.values().map(|(values, _)| values[at]).sum::<i64>();
            assert_eq!(recorder.snapshot().unwrap().totals(), Vec::from_iter((0..8).map(total)));
        }
    });
}

#[test]
fn held_totals_saturate_and_come_back() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let sizes = [5, i64::MAX, i64::MAX - 1, i64::MAX - 1, 3];
        let mut guards = Vec::from_iter(sizes.into_iter().map(|size| EVENTS.hold([1, size])));
        assert_eq!(recorder.snapshot().unwrap().totals(), [5, i64::MAX]);
        guards.drain(1..4);
        assert_eq!(recorder.stop().unwrap().totals(), [2, 8]);
    });
}

#[test]
fn no_flood_of_one_kind_starves_another() {
    let floods: [fn(u32) -> Box<dyn Send>; 4] = [
        |number| {
            EVENTS.hold_keyed(number.into(), [1, 1]);
            Box::new(())
        },
        |number| (Labels::new().with("id", number).enter(), Box::new(EVENTS.hold([1, 1]))).1,
        |number| {
            let mut hold = None;
            along(number, 12, &mut || hold = Some(EVENTS.hold([1, 1])));
            Box::new(hold)
        },
        |_| Box::new(EVENTS.time()),
    ];
    isolated(|| {
        for flood in floods {
            let recorder = unnamed().register(&OTHER).memory_limit(2 << 20).start().unwrap();
            let _flood: Vec<_> = (0..30_000).map(flood).collect();
            assert_warns(&recorder.take().unwrap(), "events: ");

            let _scope = Labels::new().with("tenant", "quiet").enter();
            (0..2_000).for_each(|key| OTHER.hold_keyed(key, [1]));
            let profile = recorder.stop().unwrap();
            assert_eq!(by_label(&profile, "tenant")["quiet"], 2_000);
            assert!(profile.warnings().iter().all(|warning| !warning.starts_with("other")));
        }
    });
}

#[test]
fn every_profile_that_lacks_holds_says_so() {
    isolated(|| {
        let small = || unnamed().memory_limit(SMALL_LIMIT);
        let recorder = small().start().unwrap();
        (0..30_000).for_each(|key| EVENTS.hold_keyed(key, [1, 1]));
        let tracked = recorder.take().unwrap().totals()[0];
        assert!((10_000..30_000).contains(&tracked), "{tracked}");

        let (later, trace) = with_trace(small());
        let profiles = [recorder.take(), recorder.snapshot(), later.stop(), recorder.stop()];
        for profile in profiles.map(Result::unwrap).iter().chain(&Profile::read(trace.path())) {
            assert_eq!(profile.totals()[0], tracked);
            assert_warns(profile, &format!("events: {} holds were not tracked", 30_000 - tracked));
        }
        assert!(Profile::read(trace.path()).is_ok());
        assert_no_warnings(&small().start().unwrap().stop().unwrap());
    });
}

#[test]
fn guards_past_the_limit_keep_their_totals_and_warn_for_as_long_as_they_last() {
    isolated(|| {
        let recorder = unnamed().memory_limit(SMALL_LIMIT).start().unwrap();
        let mut guards = Vec::new();
        for path in 0..4_000 {
            let _scope = Labels::new().with("id", path).enter();
            along(path, 12, &mut || guards.push(EVENTS.hold([1, path.into()])));
        }
        for _ in 0..2 {
            let profile = recorder.take().unwrap();
            assert_eq!(profile.totals(), [4_000, 4_000 * 3_999 / 2]);
            assert_warns(&profile, "holds lost their stacks");
        }
        let stale = guards.pop();
        guards.truncate(10);
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals()[0], 11);
        assert_warns(&profile, "events: 1 holds lost their stacks");

        let recorder = unnamed().start().unwrap();
        assert_eq!(recorder.take().unwrap().totals(), [0, 0]);
        drop((stale, guards));
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [0, 0]);
        assert_no_warnings(&profile);
    });
}

#[test]
fn holds_that_lost_their_labels_share_one_stack_and_say_so() {
    isolated(|| {
        let recorder = unnamed().memory_limit(4 * SMALL_LIMIT).start().unwrap();
        let hold = |id: i32| EVENTS.sample([1, 1]).unwrap().labels(&[("id", id.into())]).hold();
        let _guards: Vec<_> = (0..20_000).map(hold).collect();
        recorder.take().unwrap();
        let profile = recorder.stop().unwrap();
        let unlabeled = by_label(&profile, "id")["-"];
        assert_eq!(profile.totals(), [20_000, 20_000]);
        assert_warns(&profile, &format!("events: {unlabeled} holds lost their labels"));
    });
}

#[test]
fn scopes_past_the_limit_are_owned_up_to_and_still_add_up() {
    isolated(|| {
        let recorder = unnamed().memory_limit(SMALL_LIMIT).start().unwrap();
        let timers: Vec<_> = (0..5_000).map(|_| EVENTS.time()).collect();
        std::thread::sleep(Duration::from_millis(5));
        let [seen, early] = recorder.take().unwrap().totals().try_into().unwrap();
        assert_warns(&recorder.snapshot().unwrap(), &format!("{} open scopes", 5_000 - seen));
        drop(timers);
        let profile = recorder.stop().unwrap();
        assert_eq!(seen + profile.totals()[0], 5_000);
        assert!(early + profile.totals()[1] >= 5_000 * 5_000_000);
        assert_no_warnings(&profile);
    });
}
