//! A library that depends on `stack-recorder-core` alone, in an application that has the engine.

use std::time::Duration;

use example_library::{OPEN, QUERIES, SENT};
use example_library::{begin_query, connect, enter_pool, send, send_keepalive};
use stack_recorder::ErrorKind;
use stack_recorder_core::engine::{NO_ENGINE, Table, install};

use super::*;
use crate::support::isolated;

/// The totals of one sample type, by leaf function and `pool` label.
fn by_leaf_and_pool(profile: &Profile, sample_type: &str) -> BTreeMap<String, i64> {
    let index = profile.sample_type_index(sample_type).unwrap();
    let mut totals = BTreeMap::new();
    for sample in profile.samples().filter(|sample| sample.values()[index] != 0) {
        let leaf = sample.frames().next().unwrap();
        let pool = sample.label("pool").map_or("-".into(), |pool| pool.to_string());
        *totals.entry(format!("{} in {pool}", leaf.name())).or_default() += sample.values()[index];
    }
    totals
}

#[test]
fn its_records_holds_and_timers_are_at_its_own_functions_under_its_labels() {
    isolated(|| {
        let before_start = enter_pool("main");
        send(1000);
        let builder = StackRecorder::builder().register(&SENT).register(&OPEN).register(&QUERIES);
        let recorder = builder.start().unwrap();
        let (connection, closed) = (connect(), connect());
        send(20);
        let query = begin_query();
        drop((before_start, closed));
        send(300);
        send_keepalive(&connection);
        let nanoseconds = query.stop().as_nanos() as i64;
        let profile = recorder.stop().unwrap();

        let sent = [
            ("example_library::connect in main", 1),
            ("example_library::send in -", 300),
            ("example_library::send in main", 20),
        ];
        assert_eq!(by_leaf_and_pool(&profile, "sent"), map(sent));
        let open = [("example_library::connect in main", 1)];
        assert_eq!(by_leaf_and_pool(&profile, "open"), map(open));
        let query = "example_library::begin_query in main";
        assert_eq!(by_leaf_and_pool(&profile, "queries"), map([(query, 1)]));
        assert_eq!(by_leaf_and_pool(&profile, "querying"), map([(query, nanoseconds)]));
    });
}

#[test]
fn a_second_engine_on_the_same_core_does_not_start() {
    static OTHER_ENGINE: Table = Table { ..NO_ENGINE };
    isolated(|| {
        // SAFETY: the table is a constant static, and its functions do nothing.
        unsafe { install(&OTHER_ENGINE) }.unwrap();
        let error = StackRecorder::builder().register(&SENT).start().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InUse, "{error}");
        assert!(!SENT.is_enabled());
        assert_eq!(begin_query().stop(), Duration::ZERO);
    });
}
