//! The executable mappings of one process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::files::CodeFile;

#[derive(Clone)]
pub struct Region {
    pub end: u64,
    /// `None` for generated code.
    pub file: Option<Rc<CodeFile>>,
    /// An address less this is an offset in the file.
    pub file_start: u64,
}

/// The kernel reports new mappings, but not the end of old ones. So a region stays until another
/// takes its place.
#[derive(Clone, Default)]
pub struct AddressSpace(BTreeMap<u64, Region>);

impl AddressSpace {
    pub fn map(&mut self, addresses: Range<u64>, file_offset: u64, file: Option<Rc<CodeFile>>) {
        let Range { start, end } = addresses;
        while let Some((&old_start, old)) = self.0.range(..end).next_back()
            && old.end > start
        {
            let old = old.clone();
            if old_start < start {
                self.0.insert(old_start, Region { end: start, ..old.clone() });
            } else {
                self.0.remove(&old_start);
            }
            if old.end > end {
                self.0.insert(end, old);
            }
        }
        self.0.insert(start, Region { end, file, file_start: start.wrapping_sub(file_offset) });
    }

    pub fn at(&self, address: u64) -> Option<(u64, &Region)> {
        let (&start, region) = self.0.range(..=address).next_back()?;
        (address < region.end).then_some((start, region))
    }

    pub fn region_count(&self) -> usize {
        self.0.len()
    }

    pub fn files(&self) -> impl Iterator<Item = &Rc<CodeFile>> {
        self.0.values().filter_map(|region| region.file.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_is_in_the_last_mapping_that_covered_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut space, mut offsets) = (AddressSpace::default(), [None; 64]);
        for _ in 0..200 {
            let start = random.u64(..60);
            let (end, offset) = (random.u64(start + 1..=64.min(start + 20)), random.u64(..1000));
            space.map(start..end, offset, None);
            (start..end).for_each(|at| offsets[at as usize] = Some(offset + at - start));
            let found = |at: u64| space.at(at).map(|(_, it)| at.wrapping_sub(it.file_start));
            assert_eq!(std::array::from_fn(|at| found(at as u64)), offsets);
        }
    }
}
