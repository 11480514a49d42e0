//! A recorder's sums, by kind, stack, labels and thread, still as addresses and encoded labels.

use std::hash::{Hash, Hasher};
use std::ptr;

use hashbrown::HashTable;

use super::packed::{PackedRows, RowId, RowSums};
use crate::hash;
use crate::kind::{DynKind, KindInternals};
use crate::os::Thread;
use crate::profile::table::{Lists, Rows};
use crate::unwind::{Frame, encoding};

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
    fn hash(&self) -> u32 {
        let thread = (self.thread.id(), self.thread.process_id().unwrap_or(0));
        hash::of((ptr::from_ref(self.kind), self.frames, self.labels, thread)) as u32
    }
}

/// All of a key but the frames that the unwinder found. Most rows have one of a few.
#[derive(Clone, Copy)]
struct Group {
    kind: &'static DynKind,
    thread: Thread,
    /// These two are in `Sums::lists`. The entries are those that [`encoding::split`] gives.
    labels: u32,
    entries: u32,
}

impl Group {
    fn identity(&self) -> impl Hash + Eq {
        (ptr::from_ref(self.kind), self.thread, self.labels, self.entries)
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Group {}

impl Hash for Group {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// The table uses both the highest and the lowest bits of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[derive(Clone, Default)]
pub(crate) struct Sums {
    /// Each row's tag is its number in `groups`.
    rows: PackedRows,
    index: HashTable<RowId>,
    groups: Rows<Group>,
    lists: Lists<u64>,
    list_bytes: usize,
}

/// The bytes that one entry takes in a hash table that is a little over half full.
const INDEXED: usize = 16;

impl Sums {
    /// About how much memory this has touched.
    pub fn bytes(&self) -> usize {
        let groups = self.groups.len() as usize * (size_of::<Group>() + INDEXED);
        self.rows.bytes() + self.index.allocation_size() + groups + self.list_bytes
    }

    /// Whether there is room for no more rows, whatever the memory limit.
    pub fn is_full(&self) -> bool {
        self.rows.is_full()
    }

    /// The row's key, without the frames that the unwinder found.
    pub fn partial_key(&self, row: RowId) -> SumKey<'_> {
        let Group { kind, thread, labels, entries } = *self.groups.get(self.rows.tag(row));
        SumKey { kind, frames: self.lists.get(entries), labels: self.lists.get(labels), thread }
    }

    /// The distinct frames that the unwinder found, in all the rows.
    pub fn unwound(&self) -> &[Frame] {
        self.rows.frames()
    }

    /// Sets `positions` to where each of the row's frames is in [`unwound`](Self::unwound), leaf first.
    pub fn read_unwound(&self, row: RowId, positions: &mut Vec<usize>) {
        self.rows.read_frames(row, positions);
    }

    pub fn values(&self, row: RowId) -> RowSums {
        self.rows.sums(row)
    }

    /// Every row, oldest first.
    pub fn rows(&self) -> impl Iterator<Item = RowId> {
        self.rows.ids()
    }

    /// Visits each row's key, and as many sums as its kind has.
    pub fn for_each(&self, mut visit: impl FnMut(&SumKey<'_>, &[i128])) {
        let (mut frames, mut positions) = (Vec::new(), Vec::new());
        for row in self.rows() {
            let key = self.partial_key(row);
            key.frames.clone_into(&mut frames);
            self.read_unwound(row, &mut positions);
            frames.extend(positions.iter().map(|&at| self.unwound()[at].to_bits()));
            visit(&SumKey { frames: &frames, ..key }, &self.values(row)[..key.kind.width()]);
        }
    }

    pub fn get(&self, key: &SumKey<'_>) -> Option<RowSums> {
        self.find(key, key.hash()).map(|row| self.values(row))
    }

    fn find(&self, key: &SumKey<'_>, hash: u32) -> Option<RowId> {
        let (entries, unwound) = encoding::split(key.frames);
        let is_in_group = |group: &Group| {
            group.kind.is(key.kind)
                && group.thread == key.thread
                && (self.lists.get(group.labels), self.lists.get(group.entries))
                    == (key.labels, entries)
        };
        let is_match = |&row: &RowId| {
            self.rows.hash(row) == hash
                && is_in_group(self.groups.get(self.rows.tag(row)))
                && self.rows.has_frames(row, unwound)
        };
        self.index.find(spread(hash), is_match).copied()
    }

    /// The key's row. If there is none, one is added only if `may_grow`.
    pub fn row(&mut self, key: &SumKey<'_>, may_grow: bool) -> Option<RowId> {
        let hash = key.hash();
        self.find(key, hash).or_else(|| may_grow.then(|| self.add_row(key, hash)))
    }

    fn add_row(&mut self, key: &SumKey<'_>, hash: u32) -> RowId {
        let (entries, unwound) = encoding::split(key.frames);
        let [entries, labels] = [entries, key.labels].map(|list| {
            let known = self.lists.len();
            let id = self.lists.intern(list);
            self.list_bytes +=
                if id == known { size_of_val(list) + size_of::<usize>() + INDEXED } else { 0 };
            id
        });
        let group =
            self.groups.intern(Group { kind: key.kind, thread: key.thread, labels, entries });
        let row = self.rows.push(hash, group, unwound, key.kind.width());
        self.index.insert_unique(spread(hash), row, |&row| spread(self.rows.hash(row)));
        row
    }

    /// Adds the values. If that would take more memory and not `may_grow`, gives false and adds none.
    pub fn add(&mut self, row: RowId, values: &[i64], may_grow: bool) -> bool {
        self.rows.add(row, values, may_grow)
    }
}
