//! Keeps the few slowest operations of each name, with their IDs and start times, for each recorder.
//!
//! Each name has the latency that an operation must exceed to matter to any recorder. So all but a few
//! operations cost one load here, and only those few take the lock.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use stack_recorder_profile::internal::latency::{ID, START_TIME};

use crate::buffer::operations::{Filed, Name, OperationCell, Outcome, open_operations};
use crate::expert::{Draft, PerProcess, ProfilerScope, now};
use crate::labels::encoding::{write_label, write_nanoseconds};
use crate::os::lock;
use crate::record::stack::{named_stack, with_label_words};
use crate::{Kind, Unit};

pub(super) static SLOWEST: Kind<1> = Kind::new("slowest", [("slowest", Unit::Nanoseconds)]);

/// How many are kept of each name.
const KEPT: usize = 3;

/// Every recorder's list. This is locked before a list, and while `Name::slowest_above` changes.
static LISTS: PerProcess<Mutex<Vec<Weak<Slowest>>>> = PerProcess::new();

#[derive(Clone)]
struct Exemplar {
    /// On the monotonic clock.
    start: u64,
    latency: u64,
    outcome: Outcome,
    id: String,
}

/// The slowest of each name, slowest first.
#[derive(Clone, Default)]
struct ByName(HashMap<&'static Name, Vec<Exemplar>>);

impl ByName {
    /// Returns the latency that the name's next operation must exceed.
    fn offer(
        &mut self,
        name: &'static Name,
        (start, latency): (u64, u64),
        outcome: Outcome,
        cell: Option<&OperationCell>,
    ) -> u64 {
        let list = self.0.entry(name).or_default();
        // An operation is offered just before it is closed, so a profile may find it running too.
        if list.iter().any(|kept| outcome == Outcome::Running && kept.start == start) {
            return 0;
        }
        let at = list.partition_point(|kept| kept.latency >= latency);
        if at < KEPT {
            let id = cell.map(OperationCell::id).unwrap_or_default();
            list.insert(at, Exemplar { start, latency, outcome, id });
            list.truncate(KEPT);
        }
        list.get(KEPT - 1).map_or(0, |last| last.latency)
    }
}

/// One recorder's slowest operations since its last `take`.
#[derive(Default)]
pub(super) struct Slowest(Mutex<ByName>);

/// Tells the recorders of an operation that has ended above its name's `slowest_above`.
#[cold]
pub(crate) fn offer(
    name: &'static Name,
    span: (u64, u64),
    outcome: Outcome,
    cell: Option<&OperationCell>,
) {
    let _profiler = ProfilerScope::enter();
    let lists = lock(LISTS.get());
    let lists = lists.iter().filter_map(Weak::upgrade);
    let lowest = lists.map(|list| lock(&list.0).offer(name, span, outcome, cell)).min();
    name.slowest_above.store(lowest.unwrap_or(u64::MAX), Relaxed);
}

fn offer_everything() {
    Name::all().for_each(|name| name.slowest_above.store(0, Relaxed));
}

impl Slowest {
    pub fn new() -> Arc<Self> {
        let (list, mut lists) = (Arc::default(), lock(LISTS.get()));
        lists.retain(|list| list.strong_count() > 0);
        lists.push(Arc::downgrade(&list));
        offer_everything();
        list
    }

    /// Those that are still running compete with their age.
    pub fn add_to(&self, draft: &mut Draft<'_>) {
        let lists = lock(LISTS.get());
        let mut slowest = match draft.is_snapshot() {
            true => lock(&self.0).clone(),
            false => {
                offer_everything();
                std::mem::take(&mut *lock(&self.0))
            }
        };
        drop(lists);
        let (now, date) = (now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        for (cell, name) in open_operations() {
            let span = (cell.start(), now.saturating_sub(cell.start()));
            slowest.offer(name, span, Outcome::Running, Some(&cell));
        }
        for (name, list) in slowest.0 {
            let stack = named_stack(&[&name.text]);
            for Exemplar { start, latency, outcome, id } in list {
                let began = date.saturating_sub(Duration::from_nanos(now.saturating_sub(start)));
                let labeled = with_label_words(&stack, |out| {
                    Filed::new(name, latency, outcome).write(out);
                    write_nanoseconds(START_TIME, began.as_nanos() as u64, out);
                    if !id.is_empty() {
                        write_label(ID, id.as_str().into(), out);
                    }
                });
                draft.add(&SLOWEST, &labeled, [latency as i64]);
            }
        }
    }
}

impl fmt::Debug for Slowest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slowest").finish_non_exhaustive()
    }
}
