use std::sync::Barrier;

use stack_recorder::expert::{StackFrame, stack_from_frames};
use stack_recorder::{Labels, Stack, Thread};

use super::*;
use crate::support::{go_pprof, isolated};

fn tenant(name: &str) -> Labels {
    Labels::new().with("tenant", name)
}

#[test]
fn scopes_nest_and_are_restored_after_a_panic() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let record = |size| EVENTS.record([1, size]);
        let outer = tenant("a").with("shard", 7).enter();
        record(1);
        std::panic::catch_unwind(|| {
            let _inner = tenant("b").enter();
            record(10);
            EVENTS.sample([1, 100]).unwrap().labels(&[("tenant", "c".into())]).record();
            std::panic::resume_unwind(Box::new(()));
        })
        .unwrap_err();
        record(1000);
        drop(outer);
        record(10_000);
        let profile = recorder.stop().unwrap();
        assert_eq!(
            by_label(&profile, "tenant"),
            map([("a", 1001), ("b", 10), ("c", 100), ("-", 10_000)])
        );
        assert_eq!(by_label(&profile, "shard"), map([("7", 1111), ("-", 10_000)]));
    });
}

#[test]
fn a_label_that_is_replaced_takes_no_room() {
    let first = Labels::new().with("attempt", "none").with("attempts", 9);
    let labels = (0..=1000).fold(first, |labels, number| labels.with("attempt", number));
    let _scope = labels.enter();
    let current = Labels::current();
    assert_eq!(Vec::from_iter(current.iter()), [("attempt", 1000.into()), ("attempts", 9.into())]);
}

#[test]
fn a_guard_that_was_overtaken_leaves_later_scopes_alone() {
    let (outer, inner) = (tenant("a").enter(), tenant("b").enter());
    drop(outer);
    assert_eq!(Labels::current().get("tenant"), None);
    let _later = tenant("a much longer name than the two before").enter();
    drop(inner);
    assert_eq!(
        Labels::current().get("tenant"),
        Some("a much longer name than the two before".into())
    );
}

#[test]
fn stacks_holds_and_timers_keep_the_labels_and_thread_that_they_began_with() {
    isolated(|| {
        let recorder = unnamed().thread_labels(true).start().unwrap();
        let begin = || {
            let _scope = tenant("a").enter();
            (Stack::capture(), EVENTS.hold([1, 0]), EVENTS.time())
        };
        let origin = std::thread::Builder::new().name("origin".into()).spawn(begin);
        let (stack, _hold, timer) = origin.unwrap().join().unwrap();
        let _scope = tenant("b").enter();
        EVENTS.record_at(&stack, [1, 0]);
        drop(timer);
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.total("events"), Some(3));
        let id = stack.thread().unwrap().id().to_string();
        for (key, value) in [("tenant", "a"), ("thread_name", "origin"), ("thread_id", &id)] {
            assert_eq!(by_label(&profile, key).into_keys().collect::<Vec<_>>(), [value]);
        }
    });
}

#[test]
fn a_sampler_sees_whole_label_sets_that_were_entered_before_start() {
    isolated(|| {
        let (barrier, thread) = (Barrier::new(2), std::sync::OnceLock::new());
        let sets = ["x", "y"].map(|name| tenant(&name.repeat(50)));
        let done = std::sync::atomic::AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _scope = Labels::new().with("region", "eu").enter();
                thread.get_or_init(Thread::current);
                barrier.wait();
                barrier.wait();
                while !done.load(std::sync::atomic::Ordering::Relaxed) {
                    sets.iter().for_each(|set| drop(set.enter()));
                }
            });
            barrier.wait();
            let recorder = unnamed().start().unwrap();
            let sample = || {
                EVENTS.record_at(
                    &stack_from_frames(*thread.get().unwrap(), [StackFrame::Name("[asleep]")]),
                    [1, 1],
                )
            };
            sample();
            let asleep = recorder.take().unwrap();
            barrier.wait();
            let seen = || by_label(&recorder.snapshot().unwrap(), "tenant").len();
            while seen() < 3 {
                (0..20_000).for_each(|_| sample());
            }
            done.store(true, std::sync::atomic::Ordering::Relaxed);

            assert_eq!(by_label(&asleep, "region"), map([("eu", 1)]));
            assert_eq!(by_leaf(&asleep), map([("[asleep]", 1)]));
            for name in by_label(&recorder.stop().unwrap(), "tenant").keys() {
                assert!(["-", &"x".repeat(50), &"y".repeat(50)].contains(&name.as_str()), "{name}");
            }
        });
    });
}

#[test]
fn interleaved_tasks_never_see_one_anothers_labels() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
        let spawn = |task: i64| {
            runtime.spawn(Labels::new().with("task", task).attach(async move {
                for _ in 0..20 {
                    EVENTS.record([1, task]);
                    tokio::task::yield_now().await;
                }
            }))
        };
        for task in (1..=1000).map(spawn).collect::<Vec<_>>() {
            runtime.block_on(task).unwrap();
        }
        runtime.block_on(runtime.spawn(async { EVENTS.record([1, -1]) })).unwrap();
        let expected =
            (1..=1000).map(|task| (task.to_string(), task * 20)).chain([("-".into(), -1)]);
        assert_eq!(by_label(&recorder.stop().unwrap(), "task"), expected.collect());
    });
}

#[test]
fn oversized_labels_are_cut_or_refused_and_counted() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let long = format!("x{}", "é".repeat(600));
        let cut = Labels::new().with(&"k".repeat(200), &long).enter();
        EVENTS.record([1, 1]);
        let too_many =
            (0..4).fold(Labels::new(), |set, key| set.with(&key.to_string(), &long[..1001]));
        let refused = too_many.enter();
        EVENTS.record([1, 10]);
        drop((refused, cut));
        let profile = recorder.stop().unwrap();
        assert_eq!(by_label(&profile, &"k".repeat(128)), map([(&long[..1023], 11)]));
        assert_eq!(by_label(&profile, "0"), map([("-", 11)]));
        assert_warns(&profile, "labels were cut or left out 2 times");
    });
}

const ODD_TEXTS: [&str; 5] =
    ["", "naïve 日本語 🦀", "tab\tnew\nline\u{1b}[31m", "nul\0byte", "12345678"];

fn odd_labels() -> Profile {
    let recorder = unnamed().start().unwrap();
    for (text, number) in ODD_TEXTS.into_iter().zip([0, -1, i64::MIN, i64::MAX, 8]) {
        let _scope = Labels::new().with("text", text).with("number", number).enter();
        EVENTS.record([1, 1]);
    }
    recorder.stop().unwrap()
}

#[test]
fn any_text_and_number_survives() {
    isolated(|| {
        let profile = odd_labels();
        assert_eq!(by_label(&profile, "text"), map(ODD_TEXTS.map(|text| (text, 1))));
        let numbers = [0, -1, i64::MIN, i64::MAX, 8].map(|number| (number.to_string(), 1));
        assert_eq!(by_label(&profile, "number"), numbers.into());
    });
}

#[test]
#[ignore = "needs Go"]
fn pprof_keeps_every_odd_label() {
    isolated(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        odd_labels().write_pprof(file.path()).unwrap();
        let tags = go_pprof(&["-symbolize=none", "-sample_index=events", "-tags"], file.path());
        assert!(
            tags.contains("number: Total 5 of 5") && tags.contains("text: Total 5 of 5"),
            "{tags}"
        );
        assert!(
            ODD_TEXTS[1..].iter().all(|text| tags.contains(text.rsplit('\t').next().unwrap())),
            "{tags}"
        );
    });
}
