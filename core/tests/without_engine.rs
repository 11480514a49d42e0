//! This crate in a program that does not link the engine.

use std::future::poll_fn;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use stack_recorder_core::{DynKind, Kind, Labels, Stack, Unit};

#[test]
fn it_has_no_dependencies_and_no_build_script() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges=normal,build", "--target=all", "--all-features"])
        .args(["--package", env!("CARGO_PKG_NAME")])
        .output()
        .unwrap();
    let crates = String::from_utf8(tree.stdout).unwrap();
    assert_eq!(crates.lines().count(), 1, "{crates}{}", String::from_utf8_lossy(&tree.stderr));
    assert!(!std::fs::exists("build.rs").unwrap());
}

#[test]
fn kinds_are_off_and_guards_and_stacks_are_empty() {
    static CALLS: Kind<1> = Kind::new("calls", [("calls", Unit::Count)]);
    CALLS.record([1]);
    CALLS.hold_keyed(7, [1]);
    assert!(!CALLS.is_enabled() && CALLS.sample([1]).is_none());
    assert_eq!(format!("{:?}", CALLS.take_hold(7)), "Hold { holding: false }");
    assert_eq!(CALLS.time().stop(), Duration::ZERO);
    assert_eq!(Stack::capture(), Stack::default());
}

#[test]
fn an_attached_future_has_its_labels_only_while_it_is_polled() {
    let tenant = || Labels::current().get("tenant").map(|value| value.to_string());
    let future = Labels::new().with("tenant", "acme").attach(poll_fn(|_| Poll::Ready(tenant())));
    assert_eq!(tenant(), None);
    let seen = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!((seen, tenant()), (Poll::Ready(Some("acme".into())), None));
}

#[test]
fn threads_that_ask_for_the_same_names_get_the_same_dynamic_kind() {
    let declare = || {
        let kind = |number| DynKind::new(&format!("kind {number}"), &[("rows", "rows")]).unwrap();
        Vec::from_iter((0..200).map(|number| std::ptr::from_ref(kind(number)).addr()))
    };
    let [first, second] =
        [(); 2].map(|()| std::thread::spawn(declare)).map(|it| it.join().unwrap());
    assert_eq!(first, second);
    assert_eq!(std::collections::BTreeSet::from_iter(first).len(), 200);
}
