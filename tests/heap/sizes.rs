//! The label `bytes`, where one stack allocates blocks of many sizes.

use std::collections::BTreeMap;

use stack_recorder::format::Reader;
use stack_recorder::{Heap, LabelValue, Profile};

use crate::support::isolated;
use crate::unnamed;

/// Reports a block of each size from one stack, which the type's name tells from others.
#[inline(never)]
fn allocate(name: &str, sizes: impl Iterator<Item = usize>) {
    sizes.for_each(|size| Heap::allocated(size, size, Some(name)));
}

fn number(label: Option<LabelValue<'_>>) -> i64 {
    label.unwrap().to_string().parse().unwrap()
}

/// The four values under each `bytes` of one type.
fn by_label(profile: &Profile, name: &str) -> BTreeMap<i64, [i64; 4]> {
    let mut sums = BTreeMap::<_, [i64; 4]>::new();
    for sample in profile.samples().filter(|of| of.label("type") == Some(name.into())) {
        let sums = sums.entry(number(sample.label("bytes"))).or_default();
        sums.iter_mut().zip(sample.values()).for_each(|(sum, value)| *sum += value);
    }
    sums
}

#[test]
fn many_sizes_become_few_classes_with_exact_totals() {
    const SIZES: usize = 20_000;
    isolated(|| {
        let standing = unnamed(Heap::exact()).start().unwrap();
        // Neither new threads nor another recorder's takes let a stack begin again.
        let other = unnamed(Heap::exact()).start().unwrap();
        for first in 1..=20 {
            let sizes = (first..=SIZES).step_by(20);
            std::thread::spawn(|| allocate("text", sizes)).join().unwrap();
            other.take().unwrap();
        }
        (1..=SIZES / 2).for_each(Heap::freed);

        let sums = by_label(&standing.stop().unwrap(), "text");
        assert!(sums.len() <= 70, "{} values of the label", sums.len());
        let totals: [usize; 4] =
            [0, 1, 2, 3].map(|at| sums.values().map(|sums| sums[at] as usize).sum());
        let live = SIZES / 2 + 1..=SIZES;
        assert_eq!(totals, [SIZES, (1..=SIZES).sum(), SIZES / 2, live.sum::<usize>()]);
        for (label, [objects, space, ..]) in sums {
            let mean = space as f64 / objects as f64;
            assert!((mean..mean * 1.25).contains(&(label as f64)), "{label} for a mean of {mean}");
        }
    });
}

#[test]
fn a_stack_with_few_sizes_keeps_them_beside_one_with_many() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let few = [5001, 5002, 5003, 5004, 5005, 5006, 5007];
        allocate("many", 5000..6000);
        allocate("few", 5001..5008);
        allocate("few", 5001..5008);
        assert_eq!(Vec::from_iter(by_label(&recorder.stop().unwrap(), "few").into_keys()), few);
    });
}

#[test]
fn raw_samples_and_traces_keep_every_true_size() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("heap.pftrace");
        let recorder = unnamed(Heap::exact()).raw_samples(10_000).trace_file(&path);
        let recorder = recorder.start().unwrap();
        allocate("text", 1001..1101);
        let recorded = recorder.stop().unwrap();

        for profile in [recorded, Reader::new().raw_samples(true).read(&path).unwrap()] {
            let blocks = profile.raw_samples().filter(|raw| raw.kind() == "allocations");
            let blocks = blocks.filter(|raw| raw.label("type").is_some());
            let mut sizes = Vec::from_iter(blocks.map(|raw| number(raw.label("bytes"))));
            sizes.sort_unstable();
            assert_eq!(sizes, Vec::from_iter(1001..1101));
            assert_eq!(by_label(&profile, "text").len(), 9);
        }
    });
}
