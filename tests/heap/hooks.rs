//! The hooks for arenas, pools and garbage collectors.

use stack_recorder::Heap;

use crate::support::{isolated, resident_bytes};
use crate::{measured, measured_totals, totals_with, unnamed};

#[test]
fn raw_samples_give_each_blocks_true_size_and_type() {
    isolated(|| {
        let recorder = unnamed(Heap::every_bytes(1000)).raw_samples(1000).start().unwrap();
        Heap::allocated(1, 5000, Some("Table"));
        Heap::allocated(2, 7000, None);
        (10..310).for_each(|address| Heap::allocated(address, 100, Some("Node")));

        let profile = recorder.stop().unwrap();
        let listed = profile.raw_samples().filter_map(|raw| {
            let (name, size) = (raw.label("type")?, raw.label("bytes").unwrap());
            Some(format!("{} {name} {size} {:?}", raw.kind(), raw.values()))
        });
        let mut listed: Vec<_> = listed.collect();
        listed.dedup();
        let expected = ["Table 5000 [1, 5000]", "unknown 7000 [1, 7000]", "Node 100 [10, 1000]"];
        assert_eq!(listed, expected.map(|line| format!("allocations {line}")));
    });
}

#[test]
fn a_name_is_asked_for_once_for_each_sampled_block_and_may_allocate() {
    isolated(|| {
        let recorder = unnamed(Heap::with_probability(0.01)).start().unwrap();
        let mut asked = 0;
        for address in 0..200_000 {
            Heap::allocated_with(address, 200, || {
                asked += 1;
                Some(String::from("Node").leak())
            });
        }
        let [objects, ..] = totals_with(&recorder.stop().unwrap(), "type");
        assert_eq!(objects, asked * 100);
        // Six standard errors.
        assert!((objects - 200_000).abs() < 27_000, "{objects}");
    });
}

#[test]
fn an_arenas_first_object_is_not_mistaken_for_its_chunk() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let (chunk, _) = measured(|| vec![0_u8; 4096]);
        Heap::allocated(chunk.as_ptr().addr(), 16, None);
        Heap::freed(chunk.as_ptr().addr());
        let profile = recorder.stop().unwrap();
        assert_eq!(measured_totals(&profile), [1, 4096, 1, 4096]);
        assert_eq!(totals_with(&profile, "type"), [1, 16, 0, 0]);
    });
}

#[test]
fn a_block_is_followed_through_moves_and_reallocations() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let take = || totals_with(&recorder.take().unwrap(), "type");
        Heap::allocated(0x100, 10, None);
        Heap::moved(0x100, 0x200);
        Heap::moved(0x300, 0x400);
        Heap::freed(0x100);
        assert_eq!(Heap::reallocate(0x200, 30, None, || 0), 0);
        assert_eq!(take(), [1, 10, 1, 10]);

        // Another thread is given the old address before `realloc` returns.
        let realloc = || {
            Heap::allocated(0x200, 5, None);
            0x500
        };
        assert_eq!(Heap::reallocate(0x200, 30, None, realloc), 0x500);
        assert_eq!(take(), [2, 35, 2, 35]);
        [0x200, 0x500].into_iter().for_each(Heap::freed);
        assert_eq!(take(), [0; 4]);
    });
}

/// The blocks are only reported, so all of the growth is the profiler's. Gives the totals and the
/// warnings while they are live.
fn ten_million_blocks(heap: Heap, limit: usize) -> ([i64; 4], Vec<String>) {
    let addresses = || (0..10_000_000).map(|number| number * 64);
    let recorder = unnamed(heap).memory_limit(limit).start().unwrap();
    recorder.take().unwrap();
    let before = resident_bytes();
    addresses().for_each(|address| Heap::allocated(address, 64, None));
    let profile = recorder.take().unwrap();
    let growth = resident_bytes().saturating_sub(before);
    assert!(growth < limit, "{growth} bytes, with a limit of {limit}");

    addresses().for_each(Heap::freed);
    assert_eq!(totals_with(&recorder.stop().unwrap(), "type"), [0; 4]);
    (totals_with(&profile, "type"), profile.warnings().to_vec())
}

#[test]
fn ten_million_live_blocks_are_all_accounted_for_by_default() {
    isolated(|| {
        let (totals, warnings) = ten_million_blocks(Heap::default(), 4 << 20);
        // Four standard errors of 1,221 samples.
        assert!((totals[2] - 10_000_000).abs() < 1_145_000, "{totals:?}");
        assert_eq!(warnings, [""; 0]);
    });
}

#[test]
fn more_sampled_blocks_than_fit_stay_within_the_limit_and_give_a_warning() {
    isolated(|| {
        let (totals, warnings) = ten_million_blocks(Heap::with_probability(0.01), 4 << 20);
        assert!((totals[0] - 10_000_000).abs() < 126_000, "{totals:?}");
        assert!(warnings.iter().any(|line| line.contains("not tracked")), "{warnings:?}");
    });
}
