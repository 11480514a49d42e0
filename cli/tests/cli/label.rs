use std::process::Command;

use stack_recorder::Profile;
use stack_recorder::profile::Label;

use crate::{Folder, STACKREC, rows_of};

#[test]
fn a_label_matches_as_in_pprof_and_a_real_value_is_never_a_pattern() {
    let folder = Folder::new();
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("samples", "count")]).unwrap();
    let texts = [
        "blocked",
        "blocked in futex",
        "running",
        "a+b",
        "aab",
        "[x]",
        "a,b",
        "1",
        "10",
        "f(",
        "w-1",
        "w-10",
    ];
    let numbers = [(512, "bytes"), (4096, "bytes"), (2_000_000, "nanoseconds"), (7, "rows")];
    let labels = texts.map(|text| Label::text("k", text)).into_iter();
    for label in labels.chain(numbers.map(|(number, unit)| Label::number("k", number, unit))) {
        let stack = [builder.add_named_location(&label.value_with_unit())];
        builder.add_sample(kind, &[1], &stack, &[label]).unwrap();
    }
    builder.build().write_pprof(folder.path("l.pb.gz")).unwrap();

    for (value, expected) in [
        ("blocked", &["blocked", "blocked in futex"][..]),
        ("^blocked$", &["blocked"]),
        ("fut.x,^run", &["blocked in futex", "running"]),
        ("a+b", &["a+b"]),
        ("[x]", &["[x]"]),
        ("a,b", &["a,b"]),
        ("[x],a+b", &["[x]", "a+b"]),
        ("(", &["f("]),
        ("1", &["1"]),
        ("w-1", &["w-1"]),
        ("w-", &["w-1", "w-10"]),
        ("512", &["512 bytes"]),
        ("512 bytes", &["512 bytes"]),
        ("7 rows", &["7 rows"]),
        ("4kb", &["4096 bytes"]),
        ("1KiB:", &["4096 bytes"]),
        (":4kb", &["4096 bytes", "512 bytes"]),
        ("1ms:2ms", &["2000000 nanoseconds"]),
        ("5:600", &["512 bytes", "7 rows"]),
    ] {
        let label = format!("k={value}");
        let run = folder
            .output(Command::new(STACKREC).args(["top", "--json", "l.pb.gz", "--label", &label]));
        let json: serde_json::Value = serde_json::from_str(&run.out).expect(&run.err);
        let expected = Vec::from_iter(expected.iter().map(|name| format!("{name} 1 1")));
        assert_eq!(rows_of(&json["tables"][0]), expected, "{value}");
        assert_eq!(run.err.contains("also matches \"blocked in futex\""), value == "blocked");
        assert_eq!(run.err.contains("not a valid pattern"), value == "(");
    }
}
