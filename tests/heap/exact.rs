//! With every allocation recorded, the profile is what the allocator counted.

use std::hint::black_box;
use std::process::Command;
use std::thread;

use stack_recorder::format::FlameGraph;
use stack_recorder::{Heap, StackRecorder, Thread};

use crate::support::{isolated, run};
use crate::{churn, measured, measured_totals, sum, unnamed};

#[test]
fn totals_equal_the_allocators_and_in_use_returns_to_zero() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let workers =
            [1, 2, 3, 4].map(|seed| thread::spawn(move || measured(|| churn(seed, 4000))));
        let (blocks, counts): (Vec<_>, Vec<_>) =
            workers.into_iter().map(|worker| worker.join().unwrap()).unzip();
        let counted = sum(counts);
        assert!(counted[0] > 5000 && counted[2] > 100, "{counted:?}");

        let profile = recorder.take().unwrap();
        let names: Vec<_> =
            profile.sample_types().iter().map(|of| (of.name(), of.unit())).collect();
        let go = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"];
        assert_eq!(names, Vec::from_iter(go.into_iter().zip(["count", "bytes", "count", "bytes"])));
        assert_eq!(measured_totals(&profile), counted);
        assert_eq!(measured_totals(&recorder.take().unwrap()), [0, 0, counted[2], counted[3]]);

        // On another thread than allocated them, which is gone by now.
        drop(blocks);
        assert_eq!(measured_totals(&recorder.stop().unwrap()), [0; 4]);
    });
}

#[test]
fn a_failure_counts_nothing_and_leaves_the_old_block_in_use() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let (mut block, _) = measured(|| Vec::<u8>::with_capacity(100));
        measured(|| assert!(black_box(&mut Vec::<u8>::new()).try_reserve(1 << 62).is_err()));
        // This is outside `measured`, so the block would lose its label if it were recorded anew.
        assert!(black_box(&mut block).try_reserve(1 << 62).is_err());
        assert_eq!(measured_totals(&recorder.take().unwrap()), [1, 100, 1, 100]);
        drop(block);
        assert_eq!(measured_totals(&recorder.stop().unwrap()), [0; 4]);
    });
}

#[test]
fn blocks_from_before_the_start_count_only_once_they_are_reallocated() {
    isolated(|| {
        let block = || black_box(Vec::<u8>::with_capacity(100));
        let (before_any, _) = measured(block);
        let first = unnamed(Heap::exact()).start().unwrap();
        let ((freed, mut grown, _kept), _) = measured(|| (block(), block(), block()));
        drop(first);

        let second = unnamed(Heap::exact()).start().unwrap();
        measured(|| {
            drop((before_any, freed));
            grown.reserve_exact(300);
        });
        assert_eq!(measured_totals(&second.stop().unwrap()), [1, 300, 1, 300]);
    });
}

#[test]
fn recorders_at_once_share_the_finest_rate_and_the_live_blocks() {
    isolated(|| {
        let coarse = unnamed(Heap::default()).start().unwrap();
        let refusal = unnamed(Heap::with_probability(0.5)).start().unwrap_err().to_string();
        assert!(refusal.contains("allocations"), "{refusal}");
        let (_early, _) = measured(|| black_box(vec![0_u8; 1 << 20]));

        let exact = unnamed(Heap::exact()).start().unwrap();
        let (_late, counted) = measured(|| churn(1, 500));
        let early = |allocated| [allocated, allocated << 20, 1, 1 << 20];
        assert_eq!(measured_totals(&exact.stop().unwrap()), sum([counted, early(0)]));
        assert_eq!(measured_totals(&coarse.stop().unwrap()), sum([counted, early(1)]));
    });
}

#[test]
fn the_profilers_own_allocations_stay_out() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["heap.pb.gz", "heap.txt"].map(|name| folder.path().join(name));
        let (recorder, _) = measured(|| {
            unnamed(Heap::exact()).symbolize(true).thread_labels(true).start().unwrap()
        });
        let _blocks = churn(1, 100);
        let (_kept, counted) = measured(|| {
            let profile = recorder.snapshot().unwrap();
            profile.write_pprof(&paths[0]).unwrap();
            profile.write_folded(&paths[1]).unwrap();
            (profile.to_string(), FlameGraph::new(&profile).to_html(), profile)
        });
        assert!(counted[0] > 1000, "{counted:?}");

        let profile = recorder.stop().unwrap();
        assert_eq!(measured_totals(&profile), [0; 4]);
        let hosts = [std::process::id(), Thread::current().id()].map(|id| id.to_string());
        for sample in profile.samples() {
            assert!(hosts.contains(&sample.label("thread_id").unwrap().to_string()), "{sample:?}");
        }
    });
}

#[test]
fn bad_rates_are_refused() {
    for heap in
        [Heap::every_bytes(0), Heap::with_probability(0.0), Heap::with_probability(f64::NAN)]
    {
        let refusal = StackRecorder::builder().register(heap).start().unwrap_err().to_string();
        assert!(refusal.contains("give a probability"), "{refusal}");
    }
}

#[test]
#[ignore = "needs jemalloc and mimalloc"]
fn the_same_holds_over_jemalloc_and_mimalloc() {
    for (library, verbose, greeting) in [
        ("libjemalloc.so.2", ("MALLOC_CONF", "stats_print:true"), "jemalloc statistics"),
        ("libmimalloc.so.2", ("MIMALLOC_VERBOSE", "1"), "mimalloc: process init"),
    ] {
        let mut tests = Command::new(std::env::current_exe().unwrap());
        tests.args(["exact::totals", "exact::a_failure", "exact::blocks", "hosts::profiles"]);
        let output = run(tests.env("LD_PRELOAD", library).envs([verbose]));
        assert!(output.contains(greeting) && output.contains("4 passed"), "{library}: {output}");
    }
}
