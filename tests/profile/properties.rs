//! Laws that hold for random profiles. A failure names its seed.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use stack_recorder::Profile;
use stack_recorder::profile::{GroupBy, Label, Line, Mapping};

use crate::{describe, gunzip, read, to_folded, to_pprof};

const SEEDS: std::ops::Range<u64> = 0..150;
const WORDS: [&str; 8] = ["a", "b", "c", "", "é😀", "</script><b>", "x;y 1", "\x1b[2J\n\0"];

/// Small alphabets, so that two profiles have much in common.
fn random(rng: &mut Rng) -> Profile {
    let word = |rng: &mut Rng| WORDS[rng.usize(..WORDS.len())];
    let mut builder = Profile::builder();
    builder.set_start_time(UNIX_EPOCH + Duration::from_nanos(rng.u64(..1 << 62)));
    builder.set_duration(Duration::from_nanos(rng.u64(..1 << 40)));
    builder.add_comment(word(rng)).add_warning(word(rng)).set_period(word(rng), word(rng), 5);
    let mut names = vec!["shared"];
    names.extend(["x", "y", "z"].into_iter().filter(|_| rng.bool()));
    rng.shuffle(&mut names);
    let kinds: Vec<_> =
        names.iter().map(|n| builder.add_kind(n, [(*n, "count")]).unwrap()).collect();
    let mappings = ["/a", "/b"].map(|path| builder.add_mapping(Mapping::new(path, 8..16, 4, "")));
    let mut locations = Vec::new();
    for _ in 0..8 {
        // An address always has the same lines.
        let (which, address) = (rng.usize(..3), rng.u64(8..12));
        let rng = &mut Rng::with_seed(address + 16 * which as u64);
        let line = |rng: &mut Rng| {
            let mut line = Line::new(word(rng)).at(word(rng), rng.i64(..));
            (line.system_name, line.column, line.start_line) =
                (word(rng), rng.i64(..), rng.i64(..));
            line
        };
        let lines: Vec<_> = (0..rng.usize(..4)).map(|_| line(rng)).collect();
        locations.push(builder.add_location(mappings.get(which).copied(), address, &lines));
    }
    for _ in 0..rng.usize(..40) {
        let depth = if rng.bool() { rng.usize(..3) } else { rng.usize(..12) };
        let stack: Vec<_> = (0..depth).map(|_| locations[rng.usize(..8)]).collect();
        let label = |rng: &mut Rng| match rng.bool() {
            true => Label::text(word(rng), word(rng)),
            false => Label::number(word(rng), rng.i64(-1..2), word(rng)),
        };
        let labels: Vec<_> = (0..rng.usize(..5) / 2).map(|_| label(rng)).collect();
        let kind = kinds[rng.usize(..kinds.len())];
        builder.add_sample(kind, &[rng.i64(-3..4) << rng.u32(..40)], &stack, &labels).unwrap();
    }
    builder.build()
}

/// The model that the real thing is checked against: values by sample type, stack and labels.
fn sums(terms: &[(i64, &Profile)]) -> BTreeMap<(String, String), i64> {
    let mut sums = BTreeMap::new();
    for (sign, profile) in terms {
        for (sample, text) in profile.samples().zip(describe(profile)) {
            let (_values, identity) = text.split_once(']').unwrap();
            for (sample_type, value) in profile.sample_types().iter().zip(sample.values()) {
                *sums.entry((sample_type.name().into(), identity.into())).or_insert(0) +=
                    sign * value;
            }
        }
    }
    sums.retain(|_, sum| *sum != 0);
    sums
}

#[test]
fn pprof_keeps_everything() {
    for seed in SEEDS {
        let profile = random(&mut Rng::with_seed(seed));
        let header = |p: &Profile| {
            let notes = (p.comments(), p.warnings(), p.period());
            format!("{:?}", (p.sample_types(), p.mappings(), p.start_time(), p.duration(), notes))
        };
        let bytes = to_pprof(&profile);
        for again in [read(&bytes).unwrap(), read(gunzip(&bytes)).unwrap()] {
            assert_eq!(describe(&again), describe(&profile), "seed {seed}");
            assert_eq!(header(&again), header(&profile), "seed {seed}");
            assert_eq!(to_pprof(&again), bytes, "seed {seed}");
        }
    }
}

#[test]
fn folded_stacks_keep_the_total_and_read_back_as_written() {
    for seed in SEEDS {
        let profile = random(&mut Rng::with_seed(seed)).keep_kind("shared").unwrap();
        let text = to_folded(&profile);
        if !text.is_empty() {
            let again = read(&text).unwrap();
            assert_eq!(
                (again.totals(), to_folded(&again)),
                (profile.totals(), text),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn merge_adds_and_subtract_takes_it_back() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (a, b) = (random(rng), random(rng));
        let mut merged = read(to_pprof(&a)).unwrap();
        merged.merge(&b).unwrap();
        assert_eq!(sums(&[(1, &merged)]), sums(&[(1, &a), (1, &b)]), "seed {seed}");
        assert_eq!(sums(&[(1, &merged.subtract(&b).unwrap())]), sums(&[(1, &a)]), "seed {seed}");
        assert_eq!(a.subtract(&a).unwrap().samples().len(), 0, "seed {seed}");

        let mut expected = sums(&[(1, &a), (-1, &b)]);
        expected.retain(|(sample_type, _), _| a.total(sample_type).is_some());
        assert_eq!(sums(&[(1, &a.subtract(&b).unwrap())]), expected, "seed {seed}");

        let size = (merged.samples().len(), merged.locations().len(), merged.mappings().len());
        merged.merge(&b).unwrap();
        let after = (merged.samples().len(), merged.locations().len(), merged.mappings().len());
        assert_eq!(after, size, "seed {seed}: nothing was new");
    }
}

#[test]
fn folding_recursion_changes_no_functions_values() {
    for seed in SEEDS {
        let profile = random(&mut Rng::with_seed(seed));
        let top = |profile: &Profile| profile.top("shared", GroupBy::Function).unwrap();
        assert_eq!(top(&profile.fold_recursion()), top(&profile), "seed {seed}");
    }
}

#[test]
fn a_damaged_file_never_panics() {
    let mut refused = 0;
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let bytes = gunzip(&to_pprof(&random(rng)));
        for _ in 0..10 {
            let mut damaged = bytes.clone();
            damaged[rng.usize(..bytes.len())] = rng.u8(..);
            match read(damaged) {
                Ok(profile) => assert!(profile.fold_recursion().to_string().starts_with("Top")),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 500, "only {refused} of 1,500 were refused");
}
