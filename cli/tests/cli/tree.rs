use crate::Folder;

const STACKS: &str =
    "main;run;parse;lex;next 50\nmain;run;parse 10\nmain;run;save;next 39\nmain;rare 1\n";

#[test]
fn only_a_branch_indents_and_small_calls_are_left_out() {
    let folder = Folder::new();
    folder.write("t.folded", STACKS);
    let expected = "\
samples: 100
       flat  flat%        cum   cum%  function, and what it calls
                          100 100.0%  main
                           99  99.0%  ↳ run
         10  10.0%         60  60.0%  ├─ parse
                           50  50.0%  │  ↳ lex
         50  50.0%         50  50.0%  │  ↳ next
                           39  39.0%  └─ save
         39  39.0%         39  39.0%     ↳ next
  calls under 2% are left out: --min-share 0 shows all
";
    assert_eq!(folder.ok("tree t.folded --min-share 2%"), expected);
    assert_eq!(folder.lines("tree t.folded").last().unwrap(), "1 1.0% 1 1.0% └─ rare");
    assert_eq!(folder.run("tree t.folded --min-share 5ms").code, Some(2));
}

#[test]
fn the_inverted_tree_splits_a_leaf_among_its_callers() {
    let folder = Folder::new();
    folder.write("t.folded", STACKS);
    let lines = folder.lines("tree t.folded --inverted --min-share 20%");
    assert_eq!(lines[2..4], ["89 89.0% next", "50 50.0% ├─ lex"]);
    assert_eq!(lines[7], "39 39.0% └─ save");
}

#[test]
fn changes_that_cancel_beneath_a_caller_are_shown() {
    let folder = Folder::new();
    folder.write("old.folded", "main;parse 1\nmain;save 3\n");
    assert_eq!(
        folder.lines("tree a.folded --base old.folded")[2..],
        ["0 0.0% main", "+2 +50.0% +2 +50.0% ├─ parse", "-2 -50.0% -2 -50.0% └─ save"]
    );
}

#[test]
fn a_very_deep_stack_gets_a_short_line_for_each_frame() {
    let folder = Folder::new();
    folder.write("deep.folded", "f;g;".repeat(10_000) + "leaf 1\n");
    let text = folder.ok("tree deep.folded");
    assert_eq!(text.lines().count(), 2 + 20_001);
    assert!(text.ends_with("1 100.0%  ↳ leaf\n"));
}
