//! Other producers' files, from `../shared/corpus`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stack_recorder::Profile;

use crate::support::go_pprof;
use crate::{describe, read, to_pprof};

/// Each file with its rows of `expected.tsv`: sample type, unit, total and number of samples.
fn corpus() -> BTreeMap<PathBuf, Vec<String>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus");
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for line in std::fs::read_to_string(folder.join("expected.tsv")).unwrap().lines().skip(1) {
        let (file, row) = line.split_once('\t').unwrap();
        files.entry(folder.join(file)).or_default().push(row.to_owned());
    }
    assert!(!files.is_empty());
    files
}

fn rows(profile: &Profile) -> Vec<String> {
    let (columns, samples) = (profile.sample_types().iter(), profile.samples().len());
    let rows = columns.zip(profile.totals());
    rows.map(|(t, total)| format!("{}\t{}\t{total}\t{samples}", t.name(), t.unit())).collect()
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn totals_are_right_before_and_after_a_round_trip() {
    for (path, expected) in corpus() {
        let profile = Profile::read(&path).unwrap();
        let again = read(to_pprof(&profile)).unwrap();
        assert_eq!((rows(&profile), rows(&again)), (expected.clone(), expected), "{path:?}");
        assert!(describe(&again) == describe(&profile), "{path:?}");
        assert_eq!(profile.subtract(&again).unwrap().samples().len(), 0, "{path:?}");
    }
}

#[test]
#[ignore = "needs go and ../shared/corpus"]
fn go_shows_the_same_after_a_round_trip() {
    let copy = tempfile::NamedTempFile::new().unwrap();
    for path in corpus().keys() {
        Profile::read(path).unwrap().write_pprof(copy.path()).unwrap();
        let [before, after] =
            [path, copy.path()].map(|p| go_pprof(&["-symbolize=none", "-raw"], p));
        let difference = before.lines().zip(after.lines()).find(|(a, b)| a != b);
        assert!(before == after, "{path:?}: {difference:?}");
    }
}
