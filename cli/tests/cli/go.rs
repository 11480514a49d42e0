//! The commands beside `go tool pprof`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::go_pprof;
use crate::{Folder, rows_of};

fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus")
}

/// Compares every row of every sample type, and gives how many there were.
fn compare(folder: &Folder, file: &Path, options: &[&str]) -> usize {
    let mut command = std::process::Command::new(crate::STACKREC);
    let run = folder
        .output(command.args(["top", "--json", "--no-local-symbols"]).args(options).arg(file));
    let json: serde_json::Value = serde_json::from_str(&run.out).expect(&run.err);
    let mut count = 0;
    for (index, table) in json["tables"].as_array().unwrap().iter().enumerate() {
        let mut ours = BTreeSet::from_iter(rows_of(table));
        ours.retain(|row| !row.starts_with("[no stack]"));

        let unit = match table["unit"].as_str().unwrap() {
            unit @ ("nanoseconds" | "bytes") => format!("-unit={unit}"),
            _ => "-unit=count".to_owned(),
        };
        let index = format!("-sample_index={index}");
        let fixed = ["-top", "-symbolize=none", "-nodefraction=0", "-nodecount=0", &unit, &index];
        let text = go_pprof(&[&fixed, options].concat(), file);
        let lines = text.lines().skip_while(|line| !line.contains("flat%")).skip(1);
        let theirs: BTreeSet<String> = lines.map(go_row).collect();
        let difference: Vec<_> = ours.symmetric_difference(&theirs).take(6).collect();
        assert!(difference.is_empty(), "{file:?} {index} {options:?}: {difference:#?}");
        count += ours.len();
    }
    count
}

/// Parses a row such as `10ns 1% 5% 30ns 3%  name (inline)`.
fn go_row(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    let [flat, cumulative] = [words[0], words[3]].map(|w| w.trim_end_matches(char::is_alphabetic));
    let name = line.splitn(4, '%').last().unwrap().strip_prefix("  ").unwrap();
    let name = name.trim_end_matches(" (inline)").trim_end_matches(" (partial-inline)");
    format!(
        "{} {flat} {cumulative}",
        name.replace("<unknown>", "[unknown]").replace("[[vdso]]", "[vdso]")
    )
}

#[test]
#[ignore = "needs go and ../shared/corpus"]
fn top_agrees_on_every_file() {
    let folder = Folder::new();
    let mut files: Vec<_> =
        corpus().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.file_name().unwrap().to_str().unwrap().contains(".pb"));
    let rows: usize = files.iter().map(|file| compare(&folder, file, &[])).sum();
    assert!(rows > 5000, "only {rows} rows were compared");
}

#[test]
#[ignore = "needs go and ../shared/corpus"]
fn top_agrees_under_focus_ignore_and_base() {
    let folder = Folder::new();
    let base = format!("--base={}", corpus().join("go-heap-zero-samples.pb").display());
    for options in [&["--focus=gzip|flate"][..], &["--focus=pprof", "--ignore=merge.go"], &[&base]]
    {
        assert!(compare(&folder, &corpus().join("go-heap.pb"), options) > 0);
    }
}

#[test]
#[ignore = "needs go"]
fn top_prunes_the_frames_that_the_producer_names() {
    let folder = Folder::new();
    folder.write("heap.folded", "new_main;load;new(int);mmap 5\nnew_main;new_kept;x 2\n");
    folder.ok("convert heap.folded -o heap.pb.gz");
    let mut bytes = Vec::new();
    let file = std::fs::File::open(folder.path("heap.pb.gz")).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(file), &mut bytes).unwrap();
    // The table has two empty strings, the sample type and its unit, and six functions.
    bytes.extend(b"\x32\x0bnew(_.*)?|y\x32\x08new_kept\x38\x0a\x40\x0b");
    folder.write("heap.pb", bytes);
    assert_eq!(folder.rows("heap.pb"), ["load 5 5", "x 2 2", "new_main 0 7", "new_kept 0 2"]);
    compare(&folder, &folder.path("heap.pb"), &[]);
}

mod corpus {
    use super::*;

    /// Every node and edge of the first sample type. In these files it is a count, which is printed in full.
    const COUNTS: [&str; 4] =
        ["-symbolize=none", "-nodefraction=0", "-edgefraction=0", "-sample_index=0"];

    #[test]
    #[ignore = "needs go and ../shared/corpus"]
    fn labels_select_what_tagfocus_selects() {
        let folder = Folder::new();
        for (file, label) in [
            ("go-heap.pb", "bytes=1kb:"),
            ("go-heap.pb", "bytes=64b"),
            ("go-heap.pb", "bytes=1kb:1mb"),
            ("go-goroutine-labels.pb.gz", "function=fa,^slow$"),
            ("go-goroutine-labels.pb.gz", "foo=ba"),
        ] {
            let (file, focus) = (corpus().join(file), format!("-tagfocus={label}"));
            let text = go_pprof(&[&COUNTS[..], &["-top", "-nodecount=0", &focus]].concat(), &file);
            let lines = text.lines().skip_while(|line| !line.contains("flat%")).skip(1);
            let theirs = BTreeSet::from_iter(lines.map(go_row));
            let ours =
                BTreeSet::from_iter(folder.rows(&format!("{} --label {label}", file.display())));
            assert!(!ours.is_empty() && ours == theirs, "{label}: {ours:?} {theirs:?}");
        }
    }

    #[test]
    #[ignore = "needs go and ../shared/corpus"]
    fn calls_agree_with_peek() {
        let folder = Folder::new();
        for (file, sample_type, function) in [
            ("go-heap.pb", "alloc_objects", "runtime.main"),
            ("go-fgprof-wall.pb.gz", "samples", "runtime.selectgo"),
            ("node-wall.pb", "sample", "unevalObjectLike"),
        ] {
            let (file, peek) = (corpus().join(file), format!("-peek=^{function}$"));
            let text = go_pprof(&[&COUNTS[..], &[&peek]].concat(), &file);
            // A caller's or a callee's line is `12 50.00% |   name`.
            let calls = text.lines().filter_map(|line| line.split_once("% |   "));
            let theirs = BTreeSet::from_iter(calls.map(|(values, name)| {
                let value = values.split_whitespace().next().unwrap();
                format!("{value} {}", name.trim_end_matches(" (inline)"))
            }));
            let lines = folder
                .lines(&format!("calls {function} {} -t {sample_type} --raw -n 0", file.display()));
            let calls = lines[3..].iter().filter(|line| !line.starts_with("cum"));
            let ours = BTreeSet::from_iter(calls.map(|line| {
                let [value, _, name] = Vec::from_iter(line.splitn(3, ' '))[..] else {
                    panic!("{line}")
                };
                format!("{} {name}", value.replace(',', ""))
            }));
            assert!(!ours.is_empty() && ours == theirs, "{function}: {ours:#?} {theirs:#?}");
        }
    }
}
