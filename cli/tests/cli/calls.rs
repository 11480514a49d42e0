use crate::Folder;

/// The rows of the function, its callers and its callees, without shares.
fn calls(folder: &Folder, arguments: &str) -> Vec<String> {
    let lines = folder.lines(&format!("calls {arguments}")).split_off(2);
    let words =
        |line: &String| Vec::from_iter(line.split(' ').filter(|it| !it.ends_with('%'))).join(" ");
    lines.iter().map(words).collect()
}

#[test]
fn a_recursion_counts_once_in_each_row() {
    let folder = Folder::new();
    folder.write(
        "r.folded",
        "main;walk;walk;visit;walk;visit;walk 5\nmain;walk;leaf 2\nother;walk 1\n",
    );
    assert_eq!(
        calls(&folder, "walk r.folded"),
        [
            "6 8 walk",
            "cum called by",
            "7 main",
            "5 visit",
            "1 other",
            "cum calls",
            "5 visit",
            "2 leaf"
        ]
    );
}

#[test]
fn calls_through_a_runtime_join_the_users_functions() {
    let folder = Folder::new();
    folder.write(
        "r.folded",
        "load;core::iter::map;parse;alloc::grow;malloc;_int_malloc 3\nsave;malloc 1\n",
    );
    assert_eq!(calls(&folder, "parse r.folded"), ["3 3 parse", "cum called by", "3 load"]);
    assert_eq!(
        calls(&folder, "malloc r.folded"),
        ["4 4 malloc", "cum called by", "3 parse", "1 save"]
    );
    assert_eq!(
        calls(&folder, "parse r.folded --raw"),
        ["0 3 parse", "cum called by", "3 core::iter::map", "cum calls", "3 alloc::grow"]
    );
}

#[test]
fn a_base_shows_a_value_that_moved_between_callers() {
    let folder = Folder::new();
    folder.write("old.folded", "main;parse 1\nretry;parse 2\n");
    assert_eq!(
        calls(&folder, "parse a.folded --base old.folded"),
        ["0 0 parse", "cum called by", "+2 main", "-2 retry"]
    );
    assert!(folder.run("calls parse a.folded --base a.folded").err.contains("has not changed"));
}

#[test]
fn a_function_is_text_and_an_exact_name_wins() {
    let folder = Folder::new();
    folder.write(
        "n.folded",
        "parse 1\nparse_header 2\na|b 3\na 4\n[not sampled] 5\nx\x1b[2Jparse 6\n",
    );
    for (text, row) in [
        ("parse", "1 1 parse"),
        ("_head", "2 2 parse_header"),
        ("a|b", "3 3 a|b"),
        ("[not", "5 5 [not sampled]"),
    ] {
        assert_eq!(calls(&folder, &format!("{text} n.folded")), [row]);
    }
    for (text, problem, names) in [
        ("pars", "3 functions", &["  parse", r"  x\u{1b}[2Jparse", "  parse_header"][..]),
        ("Parse_haeder", "nearest", &["  parse_header"]),
        ("^q.*$", "stackrec top", &[]),
    ] {
        let run = folder.run(&format!("calls {text} n.folded"));
        let lines = Vec::from_iter(run.err.lines());
        assert!(run.code == Some(1) && lines[0].contains(problem), "{}", run.err);
        assert_eq!(lines[1..], *names);
    }
}
