//! The samples that one recorder keeps back until their operation has ended, since only then is their
//! label `latency` known.
//!
//! | While the operation is open, a recorder's | Gets those samples, under the age so far |
//! |---|---|
//! | `snapshot` | In that one profile |
//! | Trace | Once the operation is a second old, so that a crash does not lose them |
//! | `take` or `stop` | For good |
//!
//! Each sample thus reaches the trace once and the store once.

use std::hash::Hash;
use std::ptr;

use foldhash::HashMap;
use hashbrown::HashTable;

use super::owned::OwnedSample;
use crate::buffer::CollectedSample;
use crate::buffer::operations::{Filing, OperationCell, OperationRef};
use crate::hash;

struct PendingSample {
    owned: OwnedSample,
    filing: Filing,
    /// Whether the recorder's trace has had it.
    is_traced: bool,
}

/// The samples that wait for one cell.
pub(super) struct Waiting {
    cell: OperationRef,
    samples: Vec<PendingSample>,
    /// The positions of the sums in `samples`, so that a long operation takes room only for its stacks.
    sums: HashTable<usize>,
    bytes: usize,
    /// When the collector's poll next looks at the cell. That is seldom for an old operation.
    next_check: u64,
}

impl Waiting {
    pub fn cell(&self) -> &OperationCell {
        &self.cell
    }

    pub fn has_untraced(&self) -> bool {
        self.samples.iter().rev().any(|sample| !sample.is_traced)
    }

    /// Calls `each` with every sample, and whether the trace has had it.
    pub fn for_each(&self, mut each: impl FnMut(&CollectedSample<'_>, bool)) {
        for PendingSample { owned, filing, is_traced } in &self.samples {
            let (filing, cell) = (Some(filing), Some(&*self.cell));
            each(&CollectedSample { filing, cell, ..owned.sample() }, *is_traced);
        }
    }
}

/// What a sum must share with a sample to take its values.
fn identity<'a>(
    sample: &CollectedSample<'a>,
    filing: Filing,
    is_traced: bool,
) -> impl Hash + Eq + use<'a> {
    (ptr::from_ref(sample.kind), sample.frames, sample.labels, sample.thread, filing, is_traced)
}

impl PendingSample {
    fn hash(&self) -> u64 {
        hash::of(identity(&self.owned.sample(), self.filing, self.is_traced))
    }

    fn is_same(&self, sample: &CollectedSample<'_>, filing: Filing, is_traced: bool) -> bool {
        identity(&self.owned.sample(), self.filing, self.is_traced)
            == identity(sample, filing, is_traced)
    }
}

#[derive(Default)]
pub(super) struct Pending {
    /// By the address of the cell.
    waiting: HashMap<usize, Waiting>,
    bytes: usize,
}

impl Pending {
    /// Keeps a sample, which has `filing` so far, until `cell` has ended. False if that would take more
    /// than `limit` bytes in all.
    pub fn add(
        &mut self,
        sample: &CollectedSample<'_>,
        (filing, cell): (Filing, &OperationCell),
        is_traced: bool,
        limit: usize,
    ) -> bool {
        let address = OperationCell::address(Some(cell));
        let hash =
            sample.individual.is_none().then(|| hash::of(identity(sample, filing, is_traced)));
        if let (Some(hash), Some(Waiting { samples, sums, .. })) =
            (hash, self.waiting.get_mut(&address))
            && let Some(&at) = sums.find(hash, |&at| samples[at].is_same(sample, filing, is_traced))
            && let sum = &mut samples[at].owned.values
            && sum.iter().zip(sample.values).all(|(sum, &value)| sum.checked_add(value).is_some())
        {
            sum.iter_mut().zip(sample.values).for_each(|(sum, value)| *sum += value);
            return true;
        }
        if self.bytes >= limit {
            return false;
        }
        let Waiting { samples, sums, bytes, .. } =
            self.waiting.entry(address).or_insert_with(|| {
                let (samples, sums) = (Vec::with_capacity(1), HashTable::new());
                self.bytes += size_of::<Waiting>();
                Waiting {
                    cell: cell.share(),
                    samples,
                    sums,
                    bytes: size_of::<Waiting>(),
                    next_check: 0,
                }
            });
        if let Some(hash) = hash {
            sums.insert_unique(hash, samples.len(), |&at| samples[at].hash());
        }
        let owned = OwnedSample::new(sample);
        let added = owned.bytes() + size_of::<Filing>() + 2 * size_of::<usize>();
        (*bytes, self.bytes) = (*bytes + added, self.bytes + added);
        samples.push(PendingSample { owned, filing, is_traced });
        true
    }

    /// Takes out the samples of the cells that have ended, of those that are due for a check at `now`.
    pub fn take_ended_and_due(&mut self, now: u64) -> Vec<Waiting> {
        self.take_if(|waiting| {
            let is_due = now >= waiting.next_check;
            if is_due {
                waiting.next_check = now + now.saturating_sub(waiting.cell.start()) / 16;
            }
            is_due && waiting.cell.end().is_some()
        })
    }

    pub fn take_if(&mut self, mut wanted: impl FnMut(&mut Waiting) -> bool) -> Vec<Waiting> {
        let taken = self.waiting.extract_if(|_, waiting| wanted(waiting));
        let taken = Vec::from_iter(taken.map(|(_, waiting)| waiting));
        self.bytes -= taken.iter().map(|waiting| waiting.bytes).sum::<usize>();
        self.waiting.shrink_to(4 * self.waiting.len() + 64);
        taken
    }
}
