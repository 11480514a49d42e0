use stack_recorder::Profile;
use stack_recorder::profile::{Line, Mapping};

#[test]
fn the_table_names_the_users_functions_and_keeps_text_as_text() {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("wall", "nanoseconds"), ("rows", "rows")]).unwrap();
    let libc = builder.add_mapping(Mapping::new("/lib/libc.so.6", 0..99, 0, ""));
    let leaf = builder.add_location(Some(libc), 1, &[Line::new("select")]);
    for (wall, callers) in [
        (1_500_000_000, &["parking_lot::Mutex::lock", "app::save\x1b[2J", "app::main"][..]),
        (500_000_000, &["std::thread::park", "tokio::runtime::park", "[truncated]"]),
    ] {
        let callers = callers.iter().map(|name| builder.add_named_location(name));
        let stack: Vec<_> = [leaf].into_iter().chain(callers).collect();
        builder.add_sample(kind, &[wall, 0], &stack, &[]).unwrap();
    }
    builder.add_warning("one\ntwo");
    let expected = r"Top functions (std, libc, lock and executor frames count towards their caller)

wall: 2.00 s
     1.50 s   75.0%  app::save\u{1b}[2J
     500 ms   25.0%  tokio::runtime::park

rows: 0 rows
  nothing of this kind happened while recording, or too little to be sampled

warning: one\ntwo";
    assert_eq!(builder.build().to_string(), expected);
}

#[test]
fn a_long_table_sums_its_tail() {
    let lines: String = (1..=9).map(|value| format!("f{value} {value}\n")).collect();
    let table = crate::read(lines).unwrap().to_string();
    assert!(table.ends_with("5   11.1%  f5\n         10   22.2%  (4 others)"), "{table}");
}
