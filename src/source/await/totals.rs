//! The running sums of a stack at which a task waits often. Adding to them is two plain memory
//! accesses. They are recorded when a profile, a flush or a new recorder needs them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::record::{SampleTypes, StateLabel, record_sum};
use crate::Stack;

const SUMS: [(StateLabel, SampleTypes); 4] = [
    (StateLabel::Waiting, SampleTypes::Branch),
    (StateLabel::Waiting, SampleTypes::Task),
    (StateLabel::Waiting, SampleTypes::Both),
    (StateLabel::Scheduled, SampleTypes::Both),
];

/// Nanoseconds for each of [`SUMS`]. They only grow, so they can be read during a poll.
#[derive(Default)]
pub(super) struct Totals([AtomicU64; SUMS.len()]);

impl Totals {
    /// For the thread that has the task's state. Scheduled time always counts in both sample types.
    #[inline(always)]
    pub fn add(&self, state: StateLabel, sample_types: SampleTypes, time: u64) {
        let sum = &self.0[sample_types as usize + state as usize];
        sum.store(sum.load(Relaxed).wrapping_add(time), Relaxed);
    }
}

struct Entry {
    stack: Stack,
    totals: Arc<Totals>,
    recorded: [u64; SUMS.len()],
}

/// One task's totals, and how much of each has been recorded.
#[derive(Default)]
pub(super) struct TotalsList(Vec<Entry>);

impl TotalsList {
    /// Makes totals that will be recorded at `stack`.
    pub fn add(&mut self, stack: &Stack) -> Arc<Totals> {
        if self.0.len() == self.0.capacity() {
            self.record();
        }
        let totals = Arc::<Totals>::default();
        self.0.push(Entry {
            stack: stack.clone(),
            totals: totals.clone(),
            recorded: [0; SUMS.len()],
        });
        totals
    }

    /// Records what has been added since the last call, and forgets the totals that cannot grow.
    pub fn record(&mut self) {
        self.0.retain_mut(|Entry { stack, totals, recorded }| {
            let can_grow = Arc::get_mut(totals).is_none();
            for ((sum, recorded), (state, sample_types)) in totals.0.iter().zip(recorded).zip(SUMS)
            {
                let sum = sum.load(Relaxed);
                let time = sum.wrapping_sub(std::mem::replace(recorded, sum));
                if time != 0 {
                    record_sum(stack, state, sample_types, time);
                }
            }
            can_grow
        });
    }
}
