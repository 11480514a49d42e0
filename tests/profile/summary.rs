use stack_recorder::Profile;
use stack_recorder::profile::{Label, Line, Mapping};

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

/// The name of the only row of a profile with this stack, which is given root first.
fn row_of(stack: &str, labels: &[Label<'_>]) -> String {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("wall", [("wall", "nanoseconds")]).unwrap();
    let stack = Vec::from_iter(stack.rsplit(';').map(|name| builder.add_named_location(name)));
    builder.add_sample(kind, &[1], &stack, labels).unwrap();
    builder.build().to_string().rsplit_once("%  ").unwrap().1.to_owned()
}

#[test]
fn a_thread_that_waits_for_work_is_idle_and_one_that_waits_within_it_is_not() {
    const IDLE: &str = "[idle threads]";
    for (stack, call, expected) in [
        ("clone;tokio::worker::park;std::Condvar::wait;syscall", "futex", IDLE),
        ("clone;app::new::{{closure}};app::worker;std::Receiver<T>::recv", "futex", IDLE),
        ("clone;background_jobs;pthread_cond_wait", "futex", IDLE),
        ("clone;listen;__libc_accept", "accept4", IDLE),
        ("clone;run;eval;_queue_SimpleQueue_get;acquire;syscall", "futex", IDLE),
        ("_start;main;run_loop;poll_events;epoll_wait", "epoll_wait", IDLE),
        ("main;app::main;tokio::block_on;std::Condvar::wait", "futex", IDLE),
        ("main;app::fetch;tokio::block_on;epoll_wait", "epoll_wait", "app::fetch"),
        ("clone;app::worker;std::Mutex::lock;syscall", "futex", "app::worker"),
        ("clone;app::worker;read", "read", "app::worker"),
        ("clone;app::worker;std::net::UdpSocket::recv", "recvfrom", "app::worker"),
        ("clone;app::worker;std::thread::sleep", "clock_nanosleep", "app::worker"),
        ("clone;app::worker;std::Barrier::wait;std::Condvar::wait", "futex", "app::worker"),
        (
            "clone;app::worker;app::get_connection;std::Condvar::wait",
            "futex",
            "app::get_connection",
        ),
        ("[truncated];app::worker;std::Condvar::wait", "futex", "app::worker"),
        ("_start;main;pthread_cond_wait", "futex", "main"),
        ("clone;tokio::fs::read;read", "read", "tokio::fs::read"),
    ] {
        let state = format!("blocked in {call}");
        assert_eq!(row_of(stack, &[Label::text("state", &state)]), expected, "{stack}");
    }

    let blocked = Label::text("state", "blocked in futex");
    for labels in
        [&[][..], &[Label::text("state", "running")], &[blocked, Label::text("operation", "get")]]
    {
        assert_eq!(row_of("clone;jobs;pthread_cond_wait", labels), "jobs", "{labels:?}");
    }
}
