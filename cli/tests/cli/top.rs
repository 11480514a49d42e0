use crate::Folder;

#[test]
fn each_sample_type_gets_a_table_in_human_units() {
    let expected = "\
cpu: 4.00 ms
       flat  flat%        cum   cum%  function
    3.00 ms  75.0%    3.00 ms  75.0%  parse
    1.00 ms  25.0%    1.00 ms  25.0%  save
  and 1 more: -n 0 shows all

written: 2.00 KiB
       flat  flat%        cum   cum%  function
   2.00 KiB 100.0%   2.00 KiB 100.0%  save
          0   0.0%   2.00 KiB 100.0%  main
";
    assert_eq!(Folder::new().ok("top app.pb.gz -n 2"), expected);
}

#[test]
fn options_group_and_select() {
    let folder = Folder::new();
    for (options, first_row) in [
        ("--by line", "parse a.rs:2 3000000 3000000"),
        ("--by label", "acme 3000000 3000000"),
        ("--by label=thread_name", "worker 4000000 4000000"),
        ("--sort cum", "main 0 4000000"),
        ("-t written", "save 2048 2048"),
        ("--kind io", "save 2048 2048"),
        ("--focus ^sa", "save 1000000 1000000"),
        ("--ignore parse", "save 1000000 1000000"),
        ("--hide parse", "main 3000000 4000000"),
        ("--label tenant=zeta --thread worker", "save 1000000 1000000"),
        ("app.pb.gz", "parse 6000000 6000000"),
    ] {
        assert_eq!(folder.rows(&format!("app.pb.gz {options}"))[0], first_row, "{options}");
    }
    assert!(folder.run("top app.pb.gz --thread other").err.contains("no sample in app.pb.gz"));
}

#[test]
fn a_base_gives_the_change() {
    let folder = Folder::new();
    folder.write("old.folded", "main;parse 1\nmain;save 1\nmain;gone 8\n");
    assert_eq!(folder.rows("a.folded --base old.folded"), ["gone -8 -8", "parse 2 2", "main 0 -6"]);
    let text = folder.ok("top a.folded --base old.folded");
    assert!(text.starts_with("samples: -6 since a base of 10\n"), "{text}");
    assert!(text.contains("+2 +20.0%"), "{text}");
}

#[test]
fn a_repeated_sample_type_name_gets_one_table_and_a_warning() {
    let folder = Folder::new();
    // Two sample types named x, and a sample with the values 1 and 2.
    folder.write(
        "twice.pb",
        b"\x0a\x02\x08\x01\x0a\x02\x08\x01\x12\x04\x10\x01\x10\x02\x32\0\x32\x01x",
    );
    let run = folder.run("top twice.pb");
    assert!(run.out.starts_with("x: 1\n") && !run.out.contains("x: 2"), "{}", run.out);
    assert!(run.err.contains("the first is shown"), "{}", run.err);
}

#[test]
fn an_unknown_name_gets_the_file_and_the_names_that_exist() {
    let folder = Folder::new();
    for (options, known) in [
        ("-t heap", r#""cpu", "written""#),
        ("--kind heap", r#""cpu", "io""#),
        ("--by label=heap", r#""tenant", "thread_name""#),
        ("--base a.folded", r#"["samples"]"#),
    ] {
        let line = folder.fails(1, &format!("top app.pb.gz {options}"));
        assert!(line.contains("app.pb.gz") && line.contains(known), "{line}");
    }
}
