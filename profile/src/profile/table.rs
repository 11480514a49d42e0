//! The three flat containers that a profile is made of. Each numbers its entries from zero, and can
//! find an entry by its content through an index that is built only when somebody asks.
#![allow(clippy::len_without_is_empty, reason = "a length here is the next entry's number")]

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

/// Finds an entry's number by its content.
#[derive(Clone, Debug, Default)]
struct Index {
    /// An entry's number and its hash, kept so that growing never reads the entries again.
    slots: HashTable<(u32, u32)>,
    /// How many entries are in `slots`. Later ones were added by `push`, and are indexed at the next
    /// search.
    indexed: u32,
    hasher: foldhash::fast::RandomState,
}

impl Index {
    fn with_capacity(entries: usize) -> Self {
        Self { slots: HashTable::with_capacity(entries), ..Self::default() }
    }

    /// The number of the entry that equals `key`. If there is none among the `len` entries, the
    /// caller must push `key` as the next.
    fn find_or_claim<'a, K>(&mut self, key: &K, len: u32, get: impl Fn(u32) -> &'a K) -> Option<u32>
    where
        K: Hash + Eq + ?Sized + 'a,
    {
        for id in self.indexed..len {
            self.find_or_insert(get(id), id, &get);
        }
        let found = self.find_or_insert(key, len, &get);
        self.indexed = len + u32::from(found.is_none());
        found
    }

    fn find_or_insert<'a, K>(&mut self, key: &K, id: u32, get: impl Fn(u32) -> &'a K) -> Option<u32>
    where
        K: Hash + Eq + ?Sized + 'a,
    {
        let hash = self.hasher.hash_one(key) as u32;
        let found = self.slots.find(widen(hash), |slot| slot.1 == hash && get(slot.0) == key);
        let found = found.map(|slot| slot.0);
        if found.is_none() {
            self.slots.insert_unique(widen(hash), (id, hash), |slot| widen(slot.1));
        }
        found
    }
}

/// A `HashTable` takes its buckets from a hash's low bits and its tags from the high ones.
#[inline]
pub(crate) fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn number(count: usize) -> u32 {
    u32::try_from(count).expect("a profile's table holds fewer than 2^32 entries")
}

fn span(ends: &[usize], id: u32) -> std::ops::Range<usize> {
    let id = id as usize;
    id.checked_sub(1).map_or(0, |previous| ends[previous])..ends[id]
}

/// Entries of one size.
#[derive(Clone, Debug)]
pub struct Rows<T> {
    rows: Vec<T>,
    index: Index,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), index: Index::default() }
    }
}

impl<T: Hash + Eq> Rows<T> {
    /// No entries yet, and room to intern this many.
    pub(crate) fn with_capacity(entries: usize) -> Self {
        Self { rows: Vec::with_capacity(entries), index: Index::with_capacity(entries) }
    }

    /// How many entries there are.
    pub fn len(&self) -> u32 {
        number(self.rows.len())
    }

    /// The entry with this number. Panics if there is none.
    #[inline]
    pub fn get(&self, id: u32) -> &T {
        &self.rows[id as usize]
    }

    /// Every row, in the order of their numbers.
    pub fn all(&self) -> &[T] {
        &self.rows
    }

    pub(crate) fn all_mut(&mut self) -> &mut [T] {
        self.drop_index();
        &mut self.rows
    }

    /// Adds a row without looking for its equal.
    pub fn push(&mut self, row: T) -> u32 {
        self.rows.push(row);
        self.len() - 1
    }

    /// The number of an equal entry, which is added if there is none.
    pub fn intern(&mut self, row: T) -> u32 {
        let found = self.index.find_or_claim(&row, self.len(), |id| &self.rows[id as usize]);
        found.unwrap_or_else(|| self.push(row))
    }

    /// Frees the index. The next call of `intern` builds it again.
    pub fn drop_index(&mut self) {
        if self.index.indexed > 0 {
            self.index = Index::default();
        }
    }
}

/// Lists, end to end in one allocation. Number 0 is the empty list.
#[derive(Clone, Debug)]
pub struct Lists<T> {
    items: Vec<T>,
    ends: Vec<usize>,
    index: Index,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { items: Vec::new(), ends: vec![0], index: Index::default() }
    }
}

impl<T: Copy + Hash + Eq> Lists<T> {
    /// How many entries there are.
    pub fn len(&self) -> u32 {
        number(self.ends.len())
    }

    /// The entry with this number. Panics if there is none.
    #[inline]
    pub fn get(&self, id: u32) -> &[T] {
        &self.items[span(&self.ends, id)]
    }

    pub(crate) fn get_mut(&mut self, id: u32) -> &mut [T] {
        if self.index.indexed > 0 {
            self.drop_index();
        }
        &mut self.items[span(&self.ends, id)]
    }

    /// The items of every list.
    pub(crate) fn items_mut(&mut self) -> &mut [T] {
        self.drop_index();
        &mut self.items
    }

    /// Cuts the front off each list, in place, and merges the lists that are then equal. `cut` gets a
    /// list's number and items, and says how many to drop. Gives the new number of each list.
    pub(crate) fn cut_each(&mut self, mut cut: impl FnMut(u32, &mut [T]) -> usize) -> Vec<u32> {
        let old_ends = std::mem::replace(&mut self.ends, vec![0]);
        let (mut index, mut end) = (Index::with_capacity(old_ends.len()), 0);
        self.ends.reserve(old_ends.len());
        let new_id = |id| {
            let mut kept = span(&old_ends, id);
            kept.start += cut(id, &mut self.items[kept.clone()]);
            let (get, next) = (|id| &self.items[span(&self.ends, id)], self.len());
            index.find_or_claim(&self.items[kept.clone()], next, get).unwrap_or_else(|| {
                self.items.copy_within(kept.clone(), end);
                end += kept.len();
                self.ends.push(end);
                next
            })
        };
        let new_ids = (0..number(old_ends.len())).map(new_id).collect();
        self.items.truncate(end);
        self.index = index;
        new_ids
    }

    /// Adds a list without looking for its equal.
    pub fn push(&mut self, list: &[T]) -> u32 {
        if list.is_empty() {
            return 0;
        }
        self.items.extend_from_slice(list);
        self.ends.push(self.items.len());
        self.len() - 1
    }

    /// The number of an equal entry, which is added if there is none.
    pub fn intern(&mut self, list: &[T]) -> u32 {
        if list.is_empty() {
            return 0;
        }
        let get = |id| &self.items[span(&self.ends, id)];
        let found = self.index.find_or_claim(list, number(self.ends.len()), get);
        found.unwrap_or_else(|| self.push(list))
    }

    /// Frees the index. The next call of `intern` builds it again.
    pub fn drop_index(&mut self) {
        self.index = Index::default();
    }
}

/// Distinct strings, end to end in one allocation. Number 0 is the empty string.
#[derive(Clone, Debug)]
pub struct Strings {
    text: String,
    ends: Vec<usize>,
    index: Index,
}

impl Default for Strings {
    fn default() -> Self {
        Self { text: String::new(), ends: vec![0], index: Index::default() }
    }
}

impl Strings {
    /// How many entries there are.
    pub fn len(&self) -> u32 {
        number(self.ends.len())
    }

    /// The entry with this number. Panics if there is none.
    #[inline]
    pub fn get(&self, id: u32) -> &str {
        &self.text[span(&self.ends, id)]
    }

    /// The number of an equal entry, which is added if there is none.
    pub fn intern(&mut self, string: &str) -> u32 {
        let get = |id| &self.text[span(&self.ends, id)];
        self.index.find_or_claim(string, number(self.ends.len()), get).unwrap_or_else(|| {
            self.text.push_str(string);
            self.ends.push(self.text.len());
            self.len() - 1
        })
    }

    /// Frees the index. The next call of `intern` builds it again.
    pub fn drop_index(&mut self) {
        self.index = Index::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interning_finds_lists_that_were_pushed_without_indexing() {
        let mut lists = Lists::default();
        let first = lists.intern(&[1, 2]);
        let pushed = lists.push(&[3]);
        lists.push(&[3]);
        assert_eq!((lists.intern(&[3]), lists.intern(&[1, 2])), (pushed, first));
        lists.drop_index();
        assert_eq!((lists.intern(&[3]), lists.intern(&[]), lists.intern(&[2])), (pushed, 0, 4));
    }
}
