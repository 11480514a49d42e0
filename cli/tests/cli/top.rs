use stack_recorder::Profile;
use stack_recorder::profile::{Label, Line, Mapping};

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

#[test]
fn runtime_frames_count_towards_the_users_function_unless_raw() {
    let folder = Folder::new();
    folder.write(
        "wait.folded",
        "std::rt::start;z::main;stack_recorder::track;y::serve;x::save;std::sync::lock;syscall 6\n\
         std::rt::start;z::main;a::log;syscall 2\n\
         std::rt::start;z::main;w::parse 1\n\
         std::rt::start;z::main;w::parse;a::log 1\n",
    );
    let rows = [
        "6 60.0% 6 60.0% x::save",
        "3 30.0% 3 30.0% a::log",
        "1 10.0% 2 20.0% w::parse",
        "0 0.0% 10 100.0% z::main",
        "0 0.0% 6 60.0% y::serve",
    ];
    assert_eq!(folder.lines("top wait.folded")[2..], rows);
    assert!(folder.run("top wait.folded").err.contains("--raw"));

    let raw = folder.lines("top wait.folded --raw");
    let names = Vec::from_iter(raw[2..].iter().map(|row| row.rsplit(' ').next().unwrap()));
    let callees_first = ["std::sync::lock", "x::save", "y::serve", "stack_recorder::track"];
    assert_eq!(names[..5], ["syscall", "a::log", "w::parse", "z::main", "std::rt::start"]);
    assert_eq!(names[5..], callees_first);

    let json = folder.rows("wait.folded");
    assert_eq!(json[0], "syscall 8 8");
    assert_eq!(json[3..5], ["std::rt::start 0 10", "z::main 0 10"]);
}

/// A wall profile in which one thread works in `libz` and three wait for jobs, and an empty `delay`.
fn write_pool(folder: &Folder) {
    let mut builder = Profile::builder();
    let wall = builder.add_kind("wall", [("wall", "count")]).unwrap();
    builder.add_kind("locks", [("delay", "count")]).unwrap();
    let [app, libz, libc] = ["/bin/app", "/lib/libz.so.1", "/lib/libc.so.6"]
        .map(|path| Some(builder.add_mapping(Mapping::new(path, 0..9, 0, path))));
    let [main, worker, deflate, copy, start, wait] = [
        (app, "main"),
        (app, "worker"),
        (libz, "deflate"),
        (libc, "memcpy"),
        (libc, "start_thread"),
        (libc, "pthread_cond_wait"),
    ]
    .map(|(file, name)| builder.add_location(file, 1, &[Line::new(name)]));
    for (value, stack, state) in [
        (20, &[deflate, main][..], "running"),
        (5, &[copy, deflate, main], "running"),
        (75, &[wait, worker, start], "blocked in futex"),
    ] {
        builder.add_sample(wall, &[value], stack, &[Label::text("state", state)]).unwrap();
    }
    builder.build().write_pprof(folder.path("pool.pb.gz")).unwrap();
}

#[test]
fn idle_threads_are_the_last_row_of_every_table() {
    let folder = Folder::new();
    write_pool(&folder);
    let idle = "75 75.0% 75 75.0% [idle threads]";
    let lines =
        |arguments: &str| folder.lines(&format!("{arguments} pool.pb.gz -t wall")).split_off(2);
    assert_eq!(
        lines("top -n 1"),
        ["25 25.0% 25 25.0% deflate", idle, "and 1 more: -n 0 shows all"]
    );
    assert_eq!(lines("tree"), ["25 25.0% main", "25 25.0% 25 25.0% ↳ deflate", idle]);
    assert_eq!(
        lines("top --by library"),
        ["20 20.0% 25 25.0% libz.so.1", "5 5.0% 5 5.0% libc.so.6", "0 0.0% 25 25.0% app", idle]
    );
    assert_eq!(lines("top --raw")[0], "75 75.0% 75 75.0% pthread_cond_wait");
    assert_eq!(folder.rows("pool.pb.gz --by library")[0], "libc.so.6 80 80");
    assert!(folder.run("calls worker pool.pb.gz").err.contains("idle threads, which --raw"));
}

#[test]
fn an_empty_table_says_why() {
    let folder = Folder::new();
    write_pool(&folder);
    for (arguments, why) in [
        ("top pool.pb.gz -t delay", "no thread waited for a lock"),
        ("tree pool.pb.gz -t delay", "no thread waited for a lock"),
        ("top app.pb.gz -t written --focus parse", "none of it is in the selection"),
        ("top a.folded --base a.folded", "nothing has changed"),
    ] {
        assert!(folder.lines(arguments)[1].starts_with(why), "{arguments}");
    }
}
