//! Remembers the pages in which a search of the loader's list found no library. Any context.
//!
//! Generated code is in no library, and a search takes a system call for each one that is loaded.
//! A page may be forgotten at any time, which only costs another search.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::unwind::platform::PAGE;

/// Enough for 2 MiB of contiguous code.
const SLOTS: usize = 512;

/// Each slot has the last address of a page, or zero.
pub struct MissedPages([AtomicUsize; SLOTS]);

impl MissedPages {
    pub const fn new() -> Self {
        Self([const { AtomicUsize::new(0) }; SLOTS])
    }

    pub fn insert(&self, address: usize) {
        self.0[address / PAGE % SLOTS].store(address | (PAGE - 1), Relaxed);
    }

    pub fn contains(&self, address: usize) -> bool {
        self.0[address / PAGE % SLOTS].load(Relaxed) == address | (PAGE - 1)
    }

    pub fn clear(&self) {
        let used = self.0.iter().filter(|slot| slot.load(Relaxed) != 0);
        used.for_each(|slot| slot.store(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_covers_its_own_page_until_it_is_cleared() {
        let missed = MissedPages::new();
        missed.insert(7 * PAGE + 100);
        let addresses = [7 * PAGE, 8 * PAGE - 1, 8 * PAGE, (7 + SLOTS) * PAGE, 0];
        assert_eq!(addresses.map(|it| missed.contains(it)), [true, true, false, false, false]);
        missed.clear();
        assert!(!missed.contains(7 * PAGE));
    }
}
