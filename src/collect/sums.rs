//! A recorder's sums, by kind, stack, labels and thread, still as addresses and encoded labels.

use std::ptr;

use hashbrown::HashTable;

use crate::hash;
use crate::kind::{DynKind, KindInternals};
use crate::os::Thread;
use crate::profile::table::Lists;

/// What identifies a sum.
#[derive(Clone, Copy)]
pub(crate) struct SumKey<'a> {
    pub kind: &'static DynKind,
    /// The stack, as [`crate::unwind::encoding`] writes it.
    pub frames: &'a [u64],
    pub labels: &'a [u64],
    /// Only the thread's process, as [`process_of`] gives it, unless the recorder labels threads.
    pub thread: Thread,
}

/// The thread without its ID and name. For a thread of this process, that is [`Thread::UNKNOWN`].
pub(crate) fn process_of(thread: Thread) -> Thread {
    Thread::UNKNOWN.in_process(thread.process_id().unwrap_or(0))
}

impl SumKey<'_> {
    fn hash(&self) -> u64 {
        let thread = (self.thread.id(), self.thread.process_id().unwrap_or(0));
        hash::of((ptr::from_ref(self.kind), self.frames, self.labels, thread))
    }

    fn is(&self, other: &SumKey<'_>) -> bool {
        self.kind.is(other.kind)
            && (self.thread, self.labels, self.frames) == (other.thread, other.labels, other.frames)
    }
}

#[derive(Clone)]
struct SumRow {
    kind: &'static DynKind,
    hash: u64,
    frames: u32,
    labels: u32,
    /// Where its sums begin in `values`.
    values: u32,
    thread: Thread,
}

#[derive(Clone, Default)]
pub(crate) struct Sums {
    rows: Vec<SumRow>,
    index: HashTable<u32>,
    /// Stacks and label sets, each once.
    lists: Lists<u64>,
    /// Wider than a profile's values, so that a sum which overflows 64 bits and later comes back in
    /// range is right.
    values: Vec<i128>,
    bytes: usize,
}

impl Sums {
    /// About how much memory this has touched.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn len(&self) -> u32 {
        self.rows.len() as u32
    }

    pub fn key(&self, row: u32) -> SumKey<'_> {
        let SumRow { kind, frames, labels, thread, .. } = self.rows[row as usize];
        SumKey { kind, frames: self.lists.get(frames), labels: self.lists.get(labels), thread }
    }

    pub fn values(&self, row: u32) -> &[i128] {
        let SumRow { kind, values, .. } = self.rows[row as usize];
        &self.values[values as usize..][..kind.width()]
    }

    pub fn iter(&self) -> impl Iterator<Item = (SumKey<'_>, &[i128])> {
        (0..self.len()).map(|row| (self.key(row), self.values(row)))
    }

    pub fn get(&self, key: &SumKey<'_>) -> Option<&[i128]> {
        self.find(key, key.hash()).map(|row| self.values(row))
    }

    fn find(&self, key: &SumKey<'_>, hash: u64) -> Option<u32> {
        self.index.find(hash, |&row| self.key(row).is(key)).copied()
    }

    /// The key's row. If there is none, one is added only if `may_grow`.
    pub fn row(&mut self, key: &SumKey<'_>, may_grow: bool) -> Option<u32> {
        let hash = key.hash();
        self.find(key, hash).or_else(|| may_grow.then(|| self.add_row(key, hash)))
    }

    fn add_row(&mut self, key: &SumKey<'_>, hash: u64) -> u32 {
        /// The bytes that one entry takes in a hash table that is a little over half full.
        const INDEXED: usize = 16;

        let [frames, labels] = [key.frames, key.labels].map(|list| {
            let known = self.lists.len();
            let id = self.lists.intern(list);
            self.bytes +=
                if id == known { size_of_val(list) + size_of::<usize>() + INDEXED } else { 0 };
            id
        });
        let (row, values) = (self.len(), self.values.len() as u32);
        self.rows.push(SumRow { kind: key.kind, hash, frames, labels, values, thread: key.thread });
        self.values.resize(self.values.len() + key.kind.width(), 0);
        self.index.insert_unique(hash, row, |&row| self.rows[row as usize].hash);
        self.bytes += size_of::<SumRow>() + INDEXED + key.kind.width() * size_of::<i128>();
        row
    }

    pub fn add(&mut self, row: u32, values: &[i64]) {
        let sums = &mut self.values[self.rows[row as usize].values as usize..];
        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += i128::from(value));
    }
}
