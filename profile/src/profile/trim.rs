//! Cuts frames off the leaf end of a profile's stacks, in place.

use foldhash::HashMap;

use super::table::Rows;
use super::{LocationRow, Profile};

/// A stack that is about to be trimmed.
pub(crate) struct Leaf<'a> {
    /// The locations from the first one that has an address, leaf first.
    pub locations: &'a [u32],
    /// Whether frames that are only names come before `locations`. Those are never trimmed.
    pub has_names_on_top: bool,
    /// Whether the values at the stack are of a kind for which `is_chosen_kind` is true.
    pub is_of_chosen_kind: bool,
}

/// Something for each stack, twice: at index 1 for the chosen kinds, and at index 0 for the others.
type PerStack<T> = Vec<[Option<T>; 2]>;

impl Profile {
    /// Removes as many frames from each stack as `count` says, which may end in the middle of a
    /// location's inlined lines.
    ///
    /// `count` may trim the chosen kinds differently from the others. A sample that has values of both
    /// is then split in two. Samples that become equal are summed.
    pub(crate) fn trim_leaf_frames(
        &mut self,
        is_chosen_kind: impl Fn(&str) -> bool,
        mut count: impl FnMut(&Self, Leaf<'_>) -> usize,
    ) {
        let chosen = Vec::from_iter(self.sample_types().iter().map(|of| is_chosen_kind(&of.kind)));
        let chosen_raw = Vec::from_iter(self.raw_samples().map(|raw| is_chosen_kind(raw.kind())));
        let of_sums = self.samples().flat_map(|sample| {
            groups_in(sample.values, &chosen).map(move |is_chosen| (sample.row.stack, is_chosen))
        });
        let of_raw = self.raw.rows.iter().map(|row| row.stack).zip(chosen_raw.iter().copied());
        let mut counts: PerStack<usize> = vec![[None; 2]; self.stacks.len() as usize];
        for (stack, is_of_chosen_kind) in of_sums.chain(of_raw) {
            counts[stack as usize][usize::from(is_of_chosen_kind)].get_or_insert_with(|| {
                let (names, locations) = self.split_off_names(self.stacks.get(stack));
                count(
                    self,
                    Leaf { locations, has_names_on_top: !names.is_empty(), is_of_chosen_kind },
                )
            });
        }
        if counts.iter().flatten().flatten().all(|&count| count == 0) {
            return;
        }

        let new_ids = self.trim_stacks(&counts);
        let new_id = |stack: u32, is_chosen: bool| {
            new_ids[stack as usize][usize::from(is_chosen)].expect("each stack in use was counted")
        };
        for (row, is_chosen) in self.raw.rows.iter_mut().zip(chosen_raw) {
            row.stack = new_id(row.stack, is_chosen);
        }
        let room =
            (Rows::with_capacity(self.samples().len()), Vec::with_capacity(self.values.len()));
        let samples = std::mem::replace(&mut self.samples, room.0);
        let values = std::mem::replace(&mut self.values, room.1);
        for (row, values) in samples.all().iter().zip(values.chunks(chosen.len().max(1))) {
            for is_chosen in groups_in(values, &chosen) {
                let sums = self.sums_mut(new_id(row.stack, is_chosen), row.labels);
                for column in (0..chosen.len()).filter(|&column| chosen[column] == is_chosen) {
                    sums[column] = sums[column].saturating_add(values[column]);
                }
            }
        }
        self.drop_indexes();
    }

    /// The function of each frame in these locations, innermost first. `None` for a bare address.
    pub(crate) fn functions_in(&self, locations: &[u32]) -> impl Iterator<Item = Option<u32>> {
        locations.iter().flat_map(|&location| {
            let lines = self.named_lines(self.locations.get(location));
            (0..lines.len().max(1)).map(|depth| lines.get(depth).map(|line| line.function))
        })
    }

    /// Splits a stack before its first location that has an address.
    fn split_off_names<'a>(&self, stack: &'a [u32]) -> (&'a [u32], &'a [u32]) {
        let has_address = |&location: &u32| self.locations.get(location).address != 0;
        stack.split_at(stack.iter().position(has_address).unwrap_or(0))
    }

    /// Takes from each stack the frames that `counts` says, and gives the new numbers. A stack that has
    /// no count is dropped.
    fn trim_stacks(&mut self, counts: &PerStack<usize>) -> PerStack<u32> {
        let mut stacks = std::mem::take(&mut self.stacks);
        let mut cuts = Vec::from_iter(counts.iter().map(|[one, other]| one.or(*other)));
        let mut ids =
            Vec::from_iter((0..).zip(counts).map(|(id, it)| it.map(|it| it.and(Some(id)))));
        // A stack that is trimmed in two ways needs a copy. The empty stack is never trimmed.
        for (stack, counts) in counts.iter().enumerate().skip(1) {
            if let [Some(one), Some(other)] = *counts
                && one != other
            {
                let copy = stacks.get(stack as u32).to_vec();
                ids[stack][1] = Some(stacks.push(&copy));
                cuts.push(Some(other));
            }
        }
        let mut shortened = HashMap::default();
        let new_ids = stacks.cut_each(|stack, locations| match cuts[stack as usize] {
            Some(count) => self.skip_frames(locations, count, &mut shortened),
            None => locations.len(),
        });
        self.stacks = stacks;
        ids.iter_mut().flatten().flatten().for_each(|id| *id = new_ids[*id as usize]);
        ids
    }

    /// Rewrites `stack` so that its end lacks the first `count` frames that follow its names, and gives
    /// where that end begins. `shortened` has what is left of a location without some of its frames.
    fn skip_frames(
        &mut self,
        stack: &mut [u32],
        mut count: usize,
        shortened: &mut HashMap<(u32, usize), u32>,
    ) -> usize {
        let (names, mut dropped) = (self.split_off_names(stack).0.len(), 0);
        for id in &mut stack[names..] {
            if count == 0 {
                break;
            }
            let row = *self.locations.get(*id);
            let frames = self.lines.get(row.lines).len().max(1);
            if count < frames {
                *id = *shortened.entry((*id, count)).or_insert_with(|| {
                    let outer = self.lines.get(row.lines)[count..].to_vec();
                    let lines = self.lines.intern(&outer);
                    self.locations.intern(LocationRow { lines, ..row })
                });
                break;
            }
            (count, dropped) = (count - frames, dropped + 1);
        }
        stack.copy_within(..names, dropped);
        dropped
    }
}

/// Gives `true` if a sample has values in the `chosen` columns, and `false` if it has some in the
/// others. A sample of only zeros gives `false`, so that it is kept.
fn groups_in(values: &[i64], chosen: &[bool]) -> impl Iterator<Item = bool> + use<> {
    let has = |group| values.iter().zip(chosen).any(|(&value, &of)| of == group && value != 0);
    [(has(false) || !has(true)).then_some(false), has(true).then_some(true)].into_iter().flatten()
}
