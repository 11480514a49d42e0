//! An entry's protocol under loom: the real file, compiled once more against loom's atomics.
#![allow(clippy::duplicate_mod, reason = "that is the point")]

#[path = "entry.rs"]
mod entry;

use std::sync::Arc;

use entry::{EMPTY, Entry, Version};
use loom::sync::atomic::AtomicU64;

#[test]
fn a_frame_that_is_evicted_and_comes_back_never_has_the_evictor_s_rule() {
    const OURS: (u64, u64) = (0x1000, 1);
    const OTHER: (u64, u64) = (0x2000, 2);

    loom::model(|| {
        let entry = Entry { frame: AtomicU64::new(EMPTY), rule: AtomicU64::new(0) };
        let table = Arc::new((entry, Version(AtomicU64::new(0))));
        let (entry, version) = &*table;
        entry.replace(EMPTY, OURS, version);
        let reader = loom::thread::spawn({
            let table = table.clone();
            move || table.0.get(OURS.0 as usize, &table.1)
        });
        entry.replace(OURS.0, OTHER, version);
        entry.replace(OTHER.0, OURS, version);

        let found = reader.join().unwrap();
        assert!(found.is_none_or(|found| found == OURS), "{found:x?}");
        assert_eq!(entry.get(OURS.0 as usize, version), Some(OURS));
    });
}
