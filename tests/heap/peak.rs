//! `peak_objects` and `peak_space`, against what the program knows that it held.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use stack_recorder::expert::Handover;
use stack_recorder::format::Reader;
use stack_recorder::profile::Sample;
use stack_recorder::{Builder, Heap, LabelValue, Labels, Profile, Source, StackRecorder};

use crate::support::isolated;
use crate::{ALLOCATOR, COUNTED, churn, measured, unnamed};

const MIB: i64 = 1 << 20;

fn exact() -> Builder {
    unnamed(Heap::exact().peak(true))
}

fn sum(profile: &Profile, sample_type: &str, counts: impl Fn(&Sample<'_>) -> bool) -> i64 {
    let column = profile.sample_type_index(sample_type).unwrap();
    profile.samples().filter(counts).map(|sample| sample.values()[column]).sum()
}

/// Allocates under the label `owner`. The pages are never touched.
fn block(owner: &str, mebibytes: i64) -> Vec<u8> {
    let labels = Labels::new().with("owner", owner);
    let _scope = labels.enter();
    black_box(Vec::with_capacity((mebibytes * MIB) as usize))
}

/// The whole mebibytes of each owner at the peak, as in `a 1, b 2`.
fn owners(profile: &Profile) -> String {
    let column = profile.sample_type_index("peak_space").unwrap();
    let mut bytes = BTreeMap::new();
    for sample in profile.samples() {
        if let Some(LabelValue::Text(owner)) = sample.label("owner") {
            *bytes.entry(owner).or_insert(0) += sample.values()[column];
        }
    }
    assert!(profile.total("peak_space") >= profile.total("inuse_space"), "{profile}");
    bytes.retain(|_, bytes| *bytes != 0);
    Vec::from_iter(bytes.iter().map(|(owner, bytes)| format!("{owner} {}", bytes / MIB))).join(", ")
}

#[inline(never)]
fn spike() {
    drop(black_box(Vec::<u8>::with_capacity(300 << 20)));
}

#[inline(never)]
fn keep(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

#[test]
fn the_briefest_peak_is_at_its_stack_with_what_was_live_beside_it() {
    isolated(|| {
        let plain = unnamed(Heap::default()).start().unwrap().stop().unwrap();
        assert_eq!(plain.sample_types().len(), 4);

        let recorder = StackRecorder::builder().register(Heap::default().peak(true)).start();
        let _before = keep(8 << 20);
        spike();
        let _after = keep(16 << 20);
        let profile = recorder.unwrap().stop().unwrap();
        let at = |function: &str, sample_type| {
            let is_there =
                |sample: &Sample<'_>| sample.frames().any(|at| at.name().ends_with(function));
            sum(&profile, sample_type, is_there)
        };
        assert_eq!([at("::spike", "peak_objects"), at("::spike", "peak_space")], [1, 300 * MIB]);
        assert_eq!([at("::keep", "peak_space"), at("::keep", "inuse_space")], [8 * MIB, 24 * MIB]);
    });
}

/// Blocks come and go at random, under several types, while two recorders take profiles at their
/// own times and a third only looks.
#[test]
fn each_recorder_has_the_peak_of_its_own_interval_whoever_else_looks() {
    /// Objects and bytes for each type.
    type State = [[i64; 2]; 4];
    const TYPES: [&str; 4] = ["a", "b", "c", "d"];
    let total = |state: &State| state.iter().map(|of| of[1]).sum::<i64>();
    let state_in = |profile: &Profile| {
        TYPES.map(|name| {
            let is_it = |sample: &Sample<'_>| sample.label("type") == Some(name.into());
            ["peak_objects", "peak_space"].map(|sample_type| sum(profile, sample_type, is_it))
        })
    };
    isolated(|| {
        let (mut random, mut blocks) = (fastrand::Rng::with_seed(7), [None; 40]);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("heap.pftrace");
        let traced = exact().trace_file(&path).flush_interval(Duration::from_millis(5));
        let recorders = [traced.start().unwrap(), exact().start().unwrap()];
        // The last is that of the whole time.
        let (mut state, mut peaks) = (State::default(), [State::default(); 3]);
        for _ in 0..4000 {
            let address = random.usize(..blocks.len());
            let (kind, sign, size) = match blocks[address].take() {
                Some((kind, size)) => {
                    Heap::freed(address);
                    (kind, -1, size)
                }
                None => {
                    // So large that the test's own allocations never decide which moment is the peak.
                    let (kind, size) =
                        (random.usize(..TYPES.len()), random.usize(1..1 << 18) << 24);
                    Heap::allocated(address, size, Some(TYPES[kind]));
                    blocks[address] = Some((kind, size));
                    (kind, 1, size)
                }
            };
            state[kind] = [state[kind][0] + sign, state[kind][1] + sign * size as i64];
            peaks = peaks.map(|peak| if total(&state) > total(&peak) { state } else { peak });
            match random.usize(..150) {
                at @ 0..2 => {
                    assert_eq!(state_in(&recorders[at].take().unwrap()), peaks[at]);
                    peaks[at] = state;
                }
                2 => assert_eq!(state_in(&recorders[1].snapshot().unwrap()), peaks[1]),
                3 => assert_eq!(state_in(&exact().start().unwrap().stop().unwrap()), state),
                _ => {}
            }
        }
        let last = recorders.map(|recorder| state_in(&recorder.stop().unwrap()));
        assert_eq!(last, peaks[..2]);
        assert_eq!(state_in(&Profile::read(&path).unwrap()), peaks[2]);
    });
}

#[test]
fn the_peak_may_be_at_either_end_of_the_interval_or_before_the_recorder_s_start() {
    isolated(|| {
        let without_peak = unnamed(Heap::exact()).start().unwrap();
        drop(block("earlier", 90));
        let first = block("first", 30);
        let recorder = exact().start().unwrap();
        drop((first, without_peak));
        let second = block("second", 20);
        assert_eq!(owners(&recorder.take().unwrap()), "first 30");
        drop(second);
        let _third = block("third", 10);
        assert_eq!(owners(&recorder.take().unwrap()), "second 20");
        assert_eq!(owners(&recorder.take().unwrap()), "third 10");
        let _fourth = block("fourth", 5);
        assert_eq!(owners(&recorder.stop().unwrap()), "fourth 5, third 10");
        assert_eq!(owners(&exact().start().unwrap().stop().unwrap()), "");
    });
}

#[test]
fn a_reallocated_or_moved_block_counts_once() {
    isolated(|| {
        let recorder = exact().start().unwrap();
        let mut grown = block("before", 40);
        let labels = Labels::new().with("owner", "after");
        let scope = labels.enter();
        grown.reserve_exact(60 << 20);
        black_box(&mut grown).shrink_to(10 << 20);
        drop((black_box(grown), scope));
        assert_eq!(owners(&recorder.take().unwrap()), "after 60");

        // The peak is made while the reallocation is failing.
        let scope = labels.enter();
        Heap::allocated(1, 40 << 20, None);
        drop(scope);
        let failure = || usize::from(block("meanwhile", 5).capacity() == 0);
        assert_eq!(Heap::reallocate(1, 900 << 20, None, failure), 0);
        Heap::moved(1, 2);
        Heap::freed(2);
        assert_eq!(owners(&recorder.stop().unwrap()), "after 40, meanwhile 5");
    });
}

#[test]
fn a_block_that_makes_the_peak_has_the_same_size_label_there_as_in_use() {
    isolated(|| {
        let recorder = exact().start().unwrap();
        // The eighth is the first to be rounded, so it is held twice.
        for size in (1..10).map(|odd| (8 << 20) + odd) {
            let layout = Layout::from_size_align(size, 1).unwrap();
            // SAFETY: the size is not zero, and the block is freed with its layout.
            unsafe { ALLOCATOR.dealloc(ALLOCATOR.alloc(layout), layout) };
            let profile = recorder.take().unwrap();
            let labels = ["alloc_space", "peak_space"].map(|sample_type| {
                let column = profile.sample_type_index(sample_type).unwrap();
                let found = profile.samples().find(|sample| sample.values()[column] == size as i64);
                found.unwrap().label("bytes")
            });
            assert_eq!(labels[0], labels[1]);
        }
    });
}

#[test]
fn no_peak_is_lost_to_threads_that_allocate_meanwhile() {
    static DONE: AtomicBool = AtomicBool::new(false);
    isolated(|| {
        let (recorder, other) = (exact().start().unwrap(), exact().start().unwrap());
        thread::scope(|scope| {
            for seed in 0..2 {
                scope.spawn(move || {
                    while !DONE.load(Relaxed) {
                        churn(seed, 200);
                    }
                });
            }
            scope.spawn(|| {
                while !DONE.load(Relaxed) {
                    other.take().unwrap();
                }
            });
            let found = Vec::from_iter((0..20).map(|_| {
                // Each block's thread is gone before the profile is taken.
                let blocks = ["a", "b"].map(|owner| thread::spawn(move || block(owner, 100)));
                drop(blocks.map(|thread| thread.join().unwrap()));
                drop(block("lower", 190));
                recorder.take().unwrap()
            }));
            DONE.store(true, Relaxed);
            found.iter().for_each(|profile| assert_eq!(owners(profile), "a 100, b 100"));
        });
    });
}

#[test]
fn a_sampled_peak_is_within_its_error_of_the_truth() {
    const MEAN: i64 = 16 << 10;
    isolated(|| {
        let recorder = unnamed(Heap::every_bytes(MEAN as u64).peak(true)).start().unwrap();
        let (truth, _) = measured(|| {
            let fill = |count| Vec::from_iter((0..count).map(|at| keep(100 + at % 900)));
            drop(fill(40_000));
            let blocks = fill(100_000);
            let truth = COUNTED.get()[3];
            drop(blocks);
            drop(fill(60_000));
            truth
        });
        let profile = recorder.stop().unwrap();
        let found = sum(&profile, "peak_space", |sample| sample.label("measured").is_some());
        assert!((found - truth).abs() < 5 * (truth * MEAN).isqrt(), "{found} is not {truth}");
    });
}

#[test]
fn a_filter_shows_its_part_of_the_peak_or_what_it_holds_now() {
    isolated(|| {
        let filtered = Heap::exact().peak(true).subscriptions().into_iter().map(|subscription| {
            subscription.filter(|_, labels| labels.get("owner") == Some("mine".into()))
        });
        let builder = filtered.fold(StackRecorder::builder().symbolize(false), Builder::register);
        let recorder = builder.start().unwrap();
        drop((block("mine", 10), block("other", 90)));
        assert_eq!(owners(&recorder.snapshot().unwrap()), "mine 10");
        let more = block("mine", 20);
        assert_eq!(owners(&recorder.snapshot().unwrap()), "mine 20");
        drop(more);
        assert_eq!(owners(&recorder.stop().unwrap()), "mine 10");
    });
}

#[test]
fn at_the_memory_limit_the_peak_has_all_that_was_in_use() {
    isolated(|| {
        let recorder = exact().memory_limit(2 << 20).start().unwrap();
        for address in 0..3000 {
            let labels = Labels::new().with("request", address as i64);
            let _scope = labels.enter();
            Heap::allocated(address, 1 << 30, None);
        }
        let in_use = recorder.snapshot().unwrap().total("inuse_space").unwrap();
        (0..3000).for_each(Heap::freed);
        let profile = recorder.stop().unwrap();
        // A block counts for an instant before it turns out that there is no room to track it.
        let more = (profile.total("peak_space").unwrap() >> 30) - (in_use >> 30);
        assert!(in_use >> 30 > 100 && (0..=1).contains(&more), "{in_use} were in use: {profile}");
        let warns = |warning: &String| warning.contains("at the memory limit");
        assert!(profile.warnings().iter().any(warns), "{profile}");
    });
}

#[test]
fn earlier_peaks_do_not_use_up_the_memory_of_a_recorder_that_never_takes() {
    isolated(|| {
        let recorder = exact().memory_limit(8 << 20).start().unwrap();
        // Each is a new peak, with a tally of its own. Together they would take twice the holds' share.
        for request in 1..=8000 {
            let labels = Labels::new().with("request", request);
            let _scope = labels.enter();
            Heap::allocated(1, (request as usize) << 30, None);
            Heap::freed(1);
            if request % 400 == 0 {
                // Another recorder's `stop` retires this thread's table, but ends no period.
                drop(unnamed(Heap::exact()).memory_limit(1).start().unwrap());
                thread::sleep(Duration::from_millis(60));
            }
        }
        let profile = recorder.stop().unwrap();
        let of_last = |sample: &Sample<'_>| sample.label("request") == Some(8000.into());
        assert_eq!(sum(&profile, "peak_space", of_last) >> 30, 8000, "{profile}");
    });
}

#[test]
fn a_trace_has_the_peak_so_far_at_each_flush() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("heap.pftrace");
        let recorder = exact().trace_file(&path).start().unwrap();
        drop(block("first", 10));
        recorder.flush().unwrap();
        let so_far = Profile::read(&path).unwrap();
        assert_eq!(owners(&so_far), "first 10");
        thread::sleep(Duration::from_millis(5));
        drop(block("second", 20));
        drop(recorder);
        assert_eq!(owners(&Profile::read(&path).unwrap()), "second 20");
        let range = Reader::new().time_range(..so_far.duration() + Duration::from_millis(1));
        assert_eq!(owners(&range.read(&path).unwrap()), "first 10");
    });
}

#[test]
fn traces_that_continue_each_other_add_up_to_one_peak() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let handover = Handover::new(Heap::default().subscriptions()[1].kind());
        let mut all = Vec::new();
        let mut trace = |owner, mebibytes| {
            let path = folder.path().join(owner);
            let recorder = exact().handover(&handover).trace_file(&path).start().unwrap();
            drop((block(owner, mebibytes), recorder));
            all.extend(std::fs::read(path).unwrap());
            owners(&Reader::new().read_from("all", &all[..]).unwrap())
        };
        assert_eq!(trace("first", 20), "first 20");
        assert_eq!(trace("lower", 10), "first 20");
        assert_eq!(trace("higher", 30), "higher 30");
    });
}

#[test]
fn a_forked_child_has_a_peak_of_its_own() {
    isolated(|| {
        let recorder = exact().start().unwrap();
        let inherited = block("parent", 50);
        // SAFETY: the child has only this thread, and ends with `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let own = exact().start().unwrap();
            drop(inherited);
            drop(block("child", 10));
            // SAFETY: it only ends the process.
            unsafe { libc::_exit((owners(&own.stop().unwrap()) != "child 10").into()) };
        }
        let mut status = -1;
        // SAFETY: `status` is writable.
        unsafe { libc::waitpid(child, &raw mut status, 0) };
        drop(inherited);
        assert_eq!((status, &*owners(&recorder.stop().unwrap())), (0, "parent 50"));
    });
}
