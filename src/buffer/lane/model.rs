//! The lane protocol under loom: the real files, compiled once more against loom's atomics.
#![allow(dead_code, reason = "the models use only the shared paths")]
#![allow(clippy::duplicate_mod, reason = "that is the point")]

#[path = "filed_sums.rs"]
mod filed_sums;
#[path = "handoff.rs"]
mod handoff;
#[path = "log.rs"]
mod log;
#[path = "row.rs"]
mod row;
#[path = "table.rs"]
mod table;
#[path = "walks.rs"]
mod walks;

mod shared {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicUsize};

    /// So that a log's linking and freeing are explored.
    pub const ONE_ENTRY_PER_CHUNK: bool = true;
}

use std::sync::Arc;

use handoff::{Lane, LaneReader};
use row::Visitor;
use table::RowKey;

use crate::buffer::blocks::StackKey;
use crate::buffer::budget::{Budget, LOGS};
use crate::buffer::clock::Clock;
use crate::buffer::{CollectedSample, NewRecord, RecordLabels, StackSource};
use crate::kind::{DynKind, KindInternals, RecordDetail, Unit, declare_kind};
use crate::labels::OwnLabels;
use crate::os::Thread;

static BUDGET: Budget = Budget::new();
static SUMMED: DynKind = declare_kind("summed", &[("summed", Unit::Count)]);
static LOGGED: DynKind = declare_kind("logged", &[("logged", Unit::Count)]);

type Step = fn(&mut LaneReader, &Lane, &mut Visitor<'_>);

fn record(lane: &Lane, kind: &'static DynKind, stack: u64, value: i64) {
    let thread = &Thread::UNKNOWN;
    let labels = RecordLabels { site: None, ended: None, own: OwnLabels::NONE };
    let key = RowKey { kind, thread, hash: 0, hash_without_labels: 0, labels };
    let written = lane.claim().unwrap().write((|| 4, &BUDGET), |writer| {
        let row = writer.row(&StackKey::whole(&[stack]), &key)?;
        writer.add(row, &NewRecord::new(kind, &[value], StackSource::Lost), None);
        Some(())
    });
    assert!(written.is_some());
}

/// Records 1 at stack 0 and then `records`, while the collector takes `steps`. In every
/// interleaving each value must be reported once, at its own stack.
fn check(kind: &'static DynKind, records: &'static [(u64, i64)], steps: &'static [Step]) {
    BUDGET.set_limit(1 << 30);
    LOGS.set_limit(1 << 30);
    LOGGED.set_detail(RecordDetail::Record);
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(move || {
        let lane = Arc::new(Lane::new());
        record(&lane, kind, 0, 1);
        let writer = loom::thread::spawn({
            let lane = lane.clone();
            move || records.iter().for_each(|&(stack, value)| record(&lane, kind, stack, value))
        });

        let mut totals = [0; 2];
        let visit = &mut |sample: &CollectedSample<'_>| {
            totals[sample.frames[0] as usize] += i128::from(sample.values[0]);
        };
        let clock = Clock::default();
        let visitor = &mut Visitor::new(Thread::UNKNOWN, &clock, visit);
        let mut reader = LaneReader::default();
        steps.iter().for_each(|step| step(&mut reader, &lane, visitor));
        writer.join().unwrap();
        reader.retire(&lane, visitor);
        assert!(reader.is_empty(&lane));

        let mut expected = [1, 0];
        records.iter().for_each(|&(stack, value)| expected[stack as usize] += i128::from(value));
        assert_eq!(totals, expected);
    });
}

#[test]
fn sums_are_reported_once_while_they_are_written() {
    check(&SUMMED, &[(0, 10), (1, 100), (1, 1000)], &[LaneReader::drain, LaneReader::drain]);
}

#[test]
fn a_table_is_freed_only_after_its_writer_has_left() {
    check(&SUMMED, &[(0, 10), (1, 100)], &[LaneReader::retire, LaneReader::drain]);
}

#[test]
fn tables_can_be_retired_one_after_another() {
    check(&SUMMED, &[(0, 10), (0, 100)], &[LaneReader::retire, LaneReader::retire]);
}

#[test]
fn an_overflow_moves_to_a_new_row() {
    check(&SUMMED, &[(0, i64::MAX), (0, i64::MAX)], &[LaneReader::drain]);
}

#[test]
fn logged_records_are_reported_once() {
    check(&LOGGED, &[(0, 10), (1, 100)], &[LaneReader::drain_logs, LaneReader::retire]);
}

#[test]
fn a_log_goes_on_from_the_next_entry_after_its_visitor_panics() {
    BUDGET.set_limit(1 << 30);
    LOGS.set_limit(1 << 30);
    LOGGED.set_detail(RecordDetail::Record);
    loom::model(|| {
        let (lane, mut reader, mut seen) = (Lane::new(), LaneReader::default(), Vec::new());
        let mut read = |step: Step, panics_at: i64| {
            let visit = &mut |sample: &CollectedSample<'_>| {
                seen.push(sample.values[0]);
                if sample.values[0] == panics_at {
                    std::panic::resume_unwind(Box::new(()));
                }
            };
            let clock = Clock::default();
            let to = &mut Visitor::new(Thread::UNKNOWN, &clock, visit);
            crate::panic::catch_panic(|| step(&mut reader, &lane, to))
        };
        (1..=4).for_each(|value| record(&lane, &LOGGED, 0, value));
        assert!(read(LaneReader::drain_logs, 3).is_err());
        // These take the chunks that were just freed.
        (5..=6).for_each(|value| record(&lane, &LOGGED, 0, value));
        assert!(read(LaneReader::retire, 0).is_ok());
        assert_eq!(seen, [1, 2, 3, 4, 5, 6]);
    });
}
