use stack_recorder::Profile;
use stack_recorder::format::FlameGraph;

use crate::{gzip, read, to_folded, to_pprof};

const PLAIN: &str = "<html> as T;read file 30\nmain;café 😀 12\n";

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(order));
    let marked = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    let variants: Vec<Vec<u8>> = vec![
        PLAIN.into(),
        PLAIN.trim_end().into(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.replace('\n', " \t \n\n").into(),
        PLAIN.replace(" 30", "\t30").replace(" 12", "   12.0").into(),
        PLAIN.replace('\n', "\n\u{feff}").into(),
        format!("\n# made by hand\n{PLAIN}").into(),
        marked.clone().into(),
        gzip(marked.as_bytes()),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        gzip(&utf16(&marked, u16::to_le_bytes)),
    ];
    for (index, bytes) in variants.iter().enumerate() {
        let profile = read(bytes).unwrap();
        assert_eq!(to_folded(&profile), PLAIN, "variant {index}");
        assert!(profile.warnings().is_empty(), "variant {index}: {profile:?}");
    }
}

#[test]
fn what_may_be_misread_comes_with_a_warning() {
    for (bytes, folded, warning) in [
        (&b"a 1\ncaf\xe9 2"[..], "a 1\ncaf\u{fffd} 2\n", "line 2 is not UTF-8"),
        (b"a 1e14\nb 1e-9", "a 100000000000000\nb 1\n", "rounded"),
        (b"a 1 2\nb 3 4", "a 2\nb 4\n", "differential"),
    ] {
        let profile = read(bytes).unwrap();
        assert_eq!(to_folded(&profile), folded);
        assert!(profile.warnings()[0].contains(warning), "{profile:?}");
    }
}

#[test]
fn a_name_cannot_forge_frames_lines_or_escapes() {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("x", "count")]).unwrap();
    let stack =
        ["f<[u8; 4]> 9\nforged \x1b[2J", "# root"].map(|name| builder.add_named_location(name));
    builder.add_sample(kind, &[-3], &stack, &[]).unwrap();
    let text = to_folded(&builder.build());
    assert_eq!(text, "\\# root;f<[u8: 4]> 9\\nforged \\u{1b}[2J -3\n");
    assert_eq!(to_folded(&read(&text).unwrap()), text);
}

#[test]
fn fractions_exponents_and_extremes_keep_their_values() {
    let tiny = format!("0.{}", "0".repeat(299));
    for (text, folded, unit) in [
        ("a 0.4\n".repeat(100) + "b 0.6", "a 40\nb 0.6\n".to_owned(), "1e-1 count"),
        ("a 0.5\na 0.5\nb 2e3".into(), "a 1\nb 2000\n".into(), "count"),
        ("a 1.5E-7\nb -.25\nc +3".into(), "a 0.00000015\nb -0.25\nc 3\n".into(), "1e-8 count"),
        ("a 1e-300\nb 3e-300".into(), format!("a {tiny}1\nb {tiny}3\n"), "1e-300 count"),
        ("a 9e18\nb 3e19".into(), format!("a 9{0}\nb 30{0}\n", "0".repeat(18)), "1e18 count"),
        (format!("a {}", i64::MAX), format!("a {}\n", i64::MAX), "count"),
        ("a 0.30000000000000004\nb 1".into(), "a 0.3\nb 1\n".into(), "1e-14 count"),
    ] {
        let profile = read(&text).unwrap();
        assert_eq!((to_folded(&profile), profile.sample_types()[0].unit()), (folded.clone(), unit));
        assert!(profile.warnings().is_empty(), "{profile:?}");
        assert_eq!(to_folded(&read(to_pprof(&profile)).unwrap()), folded);
    }
}

#[test]
fn files_of_different_scale_merge_and_subtract() {
    for (one, other, sum, difference) in [
        ("a 3\nb 1", "a 0.25\nb 1.0", "a 3.25\nb 2\n", "a 2.75\n"),
        ("a 0.001", "a 0.5\nb 2", "a 0.501\nb 2\n", "a -0.499\nb -2\n"),
        ("a 1e17", "b 1e-30", "a 100000000000000000\nb 1\n", "a 100000000000000000\nb -1\n"),
    ] {
        let (one, other) = (read(one).unwrap(), read(other).unwrap());
        for (mut merged, added) in [(one.clone(), &other), (other.clone(), &one)] {
            merged.merge(added).unwrap();
            assert_eq!(to_folded(&merged), sum);
        }
        assert_eq!(to_folded(&one.subtract(&other).unwrap()), difference);
    }
    let (after, before) = (read("a 3").unwrap(), read("a 0.25").unwrap());
    assert!(FlameGraph::new(&after).base(&before).unwrap().to_svg().contains("0.25 → 3"));
}

#[test]
fn a_differential_file_keeps_its_names_and_both_counts() {
    let profile = read("main;a;top 10 1 3\nmain;a\t0.5\t0\n 4 5\nmain;a;new 0 7").unwrap();
    assert_eq!(to_folded(&profile), "[no stack] 5\nmain;a;new 7\nmain;a;top 10 3\n");
    let before = profile.keep_sample_types(&["samples_before"]).unwrap();
    assert_eq!(to_folded(&before), "[no stack] 4\nmain;a 0.5\nmain;a;top 10 1\n");
}

#[test]
fn names_that_end_in_a_number_stay_whole() {
    for text in [
        "main;line 12 5\nmain;other 3\n",
        "pool;worker 1 30\npool;worker 2 40\n",
        "thread 1 30\nthread 1;step 2 40\n",
        "main;line 12; 5\n",
    ] {
        let profile = read(text).unwrap();
        assert!(profile.warnings().is_empty(), "{text}: {profile:?}");
        let written = to_folded(&profile);
        assert_eq!(written.replace("; ", " "), text.replace("; ", " "));
        assert_eq!(to_folded(&read(&written).unwrap()), written);
    }
}
