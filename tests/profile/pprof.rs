use stack_recorder::Profile;
use stack_recorder::profile::{Label, Line, Mapping};

use crate::support::go_pprof;
use crate::{describe, read, to_pprof};

const ODD: &str = "é\0\x1b[2J😀";

fn labelled() -> Profile {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("a: kind", [("a: b%", "count"), ("n", "count")]).unwrap();
    let mapping = builder.add_mapping(Mapping::new("/bin/app", 0x1000..0x2000, 0x400, "c0de"));
    let lines = [Line::new("inner").at("a.rs", 3), Line::new("outer").at("b.rs", 9)];
    let stack = [builder.add_location(Some(mapping), 0x1234, &lines)];
    for (value, text, number) in [(1, "", 0), (2, ODD, -5)] {
        let labels = [Label::text("text", text), Label::number("number", number, "")];
        builder.add_sample(kind, &[0, value], &stack, &labels).unwrap();
    }
    builder.add_comment("a note").add_warning("a loss").set_doc_url("https://example.com/doc");
    builder.set_period("cpu", "nanoseconds", 10).set_default_sample_type("n");
    builder.build()
}

#[test]
fn kinds_warnings_and_odd_labels_come_back() {
    let profile = labelled();
    let again = read(to_pprof(&profile)).unwrap();
    assert_eq!(describe(&again), describe(&profile));
    assert_eq!(again.sample_types(), profile.sample_types());
    assert_eq!(
        (again.comments(), again.warnings()),
        (&["a note".into()][..], &["a loss".into()][..])
    );
    assert_eq!((again.period(), again.doc_url()), (profile.period(), profile.doc_url()));
}

#[test]
fn a_path_that_cannot_be_written_names_the_cause_and_the_cure() {
    let folder = tempfile::tempdir().unwrap();
    let profile = labelled();
    let error = profile.write_pprof(folder.path().join("missing/a.pb.gz")).unwrap_err().to_string();
    assert!(error.contains("missing/a.pb.gz") && error.contains("create its folder"), "{error}");
    assert!(profile.write_pprof(folder.path()).is_err());
    profile.write_pprof(folder.path().join("a.pb.gz")).unwrap();
    assert_eq!(Profile::read(folder.path().join("a.pb.gz")).unwrap().totals(), [0, 3]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
#[ignore = "needs go"]
fn go_sees_empty_zero_and_odd_labels() {
    let file = tempfile::NamedTempFile::new().unwrap();
    labelled().write_pprof(file.path()).unwrap();
    let tags = go_pprof(&["-symbolize=none", "-tags"], file.path());
    for row in ["1 (33.33%): \n", "1 (33.33%): 0\n", "2 (66.67%): -5\n", &format!("%): {ODD}\n")] {
        assert!(tags.contains(row), "{row:?} is not in\n{tags}");
    }
    let raw = go_pprof(&["-symbolize=none", "-raw"], file.path());
    for part in ["1: 0x1234 M=1 inner a.rs:3", "outer b.rs:9", "0x1000/0x2000/0x400 /bin/app c0de"]
    {
        assert!(raw.contains(part), "{part:?} is not in\n{raw}");
    }
}
