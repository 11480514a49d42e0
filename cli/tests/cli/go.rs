//! `top` beside `go tool pprof -top`.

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
