//! Heap stacks start at the user's code, and other kinds' stacks are left as they are.

use std::collections::{BTreeSet, HashMap};
use std::hint::black_box;
use std::process::Command;

use stack_recorder::{Heap, Kind, Unit};

use crate::support::{example, go_pprof, isolated, run};
use crate::{measured, unnamed};

#[inline(never)]
fn boxes() -> Box<u64> {
    black_box(Box::new(7))
}

#[inline(never)]
fn grows() -> Vec<u64> {
    black_box((0..100).filter(|number| black_box(number) % 2 == 0).collect())
}

#[inline(never)]
fn zeroes() -> Vec<u8> {
    black_box(vec![0; black_box(100)])
}

#[inline(never)]
fn formats() -> String {
    black_box(format!("{:>50}", black_box(1.5)))
}

#[inline(never)]
fn hashes() -> HashMap<u8, u8> {
    black_box((0..100).map(|key| (key, key)).collect())
}

#[inline(never)]
fn reports() {
    Heap::allocated(1, 1, None);
    black_box(());
}

#[test]
fn stacks_start_at_the_users_code() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).symbolize(true).start().unwrap();
        let _kept = measured(|| (boxes(), grows(), zeroes(), formats(), hashes(), reports()));
        let profile = recorder.stop().unwrap();
        let samples = profile.samples().filter(|sample| sample.label("measured").is_some());
        let leaves: BTreeSet<_> =
            samples.map(|sample| sample.frames().next().unwrap().name().into_owned()).collect();
        let expected = ["boxes", "formats", "grows", "hashes", "reports", "zeroes"];
        assert_eq!(leaves, expected.map(|name| format!("heap::stacks::{name}")).into());
    });
}

#[test]
fn a_named_stack_keeps_its_leaf_when_one_without_names_is_merged_in_and_named() {
    isolated(|| {
        let recorders = [true, false].map(|names| unnamed(Heap::exact()).symbolize(names).start());
        let _kept = measured(|| (boxes(), grows(), zeroes()));
        let [mut merged, other] = recorders.map(|recorder| recorder.unwrap().stop().unwrap());
        merged.merge(&other).unwrap();
        merged.symbolize();
        for sample in merged.samples().filter(|sample| sample.label("measured").is_some()) {
            let leaf = sample.frames().next().unwrap().name();
            assert!(leaf.starts_with("heap::stacks::"), "{leaf}");
        }
    });
}

#[test]
fn a_users_own_allocator_keeps_its_frames_in_its_own_kind() {
    use std::alloc::{GlobalAlloc, Layout};

    static CALLS: Kind<1> = Kind::new("calls", [("calls", Unit::Count)]);
    struct Empty;
    // SAFETY: it never hands anything out.
    unsafe impl GlobalAlloc for Empty {
        #[inline(never)]
        unsafe fn alloc(&self, _: Layout) -> *mut u8 {
            CALLS.record([1]);
            std::ptr::null_mut()
        }
        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }

    isolated(|| {
        let recorder = unnamed(Heap::exact()).register(&CALLS).symbolize(true).start().unwrap();
        // SAFETY: the layout is not empty.
        assert!(unsafe { Empty.alloc(Layout::new::<u8>()) }.is_null());
        let profile = recorder.stop().unwrap();
        let call = profile.samples().find(|sample| sample.values()[4] == 1).unwrap();
        assert!(call.frames().next().unwrap().name().ends_with("GlobalAlloc>::alloc"), "{call:?}");
    });
}

#[test]
#[ignore = "needs Go"]
fn go_finds_the_examples_planted_problems() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new(example("heap")).current_dir(folder.path()));
    let file = folder.path().join("heap.pb.gz");
    for (index, culprit) in [("inuse_space", "heap::remember"), ("alloc_space", "heap::render")] {
        let top = go_pprof(&["-top", "-nodecount=1", "-sample_index", index], &file);
        assert!(top.trim_end().ends_with(culprit), "{top}");
    }
    let sizes = go_pprof(&["-tags", "-sample_index=inuse_space"], &file);
    assert!(sizes.contains("bytes:") && sizes.contains("2kB"), "{sizes}");
}
