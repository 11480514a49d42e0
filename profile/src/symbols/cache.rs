//! Keeps what lookups have learned about each module for later profiles, within a limit.
//!
//! A lookup removes its module from the cache and puts it back afterwards, so no lock is held while
//! files are read. A second lookup of that module meanwhile starts from nothing.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use super::learned::Learned;
use super::module::Module;
use crate::Mapping;

/// The most bytes that are kept between profiles. That is enough for the names of about ten thousand
/// addresses, with the indexes of a program that has hundreds of megabytes of DWARF.
const LIMIT: usize = 6 << 20;

/// A module of which no more than this is known has small files, which are soon read again.
const SMALL: usize = 16 << 10;

/// How many profiles a small module outlasts unused. Otherwise a program that loads each plugin from a
/// new path would fill the cache with those that are gone.
const SMALL_LIFETIME: u64 = 8;

/// Names and indexes from this machine's files, for [`Profile::symbolize`](crate::Profile::symbolize).
#[derive(Default)]
pub struct NameCache {
    /// By [`Module::file_key`].
    modules: Mutex<HashMap<Mapping, Entry>>,
    /// Counts the profiles.
    clock: AtomicU64,
}

struct Entry {
    learned: Learned,
    bytes: usize,
    last_use: u64,
}

impl Entry {
    fn new(key: &Mapping, learned: Learned, last_use: u64) -> Self {
        let own = 2 * size_of::<(Mapping, Self)>() + key.path.len() + key.build_id.len();
        Self { bytes: own + learned.bytes(), learned, last_use }
    }
}

impl NameCache {
    /// The time of a new profile.
    pub(super) fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn remove(&self, module: &Module<'_>) -> Option<Learned> {
        self.modules().remove(&module.file_key()).map(|entry| entry.learned)
    }

    pub(super) fn insert(&self, module: &Module<'_>, learned: Learned, now: u64) {
        let key = module.file_key();
        let (entry, mut modules) = (Entry::new(&key, learned, now), self.modules());
        if modules.get(&key).is_none_or(|other| other.bytes < entry.bytes) {
            modules.insert(key, entry);
        }
    }

    /// Brings the cache within its limit, at the cost of what is largest and longest unused.
    pub(super) fn evict(&self) {
        self.evict_to(LIMIT);
    }

    fn evict_to(&self, limit: usize) {
        let (mut modules, now) = (self.modules(), self.clock.load(Relaxed));
        modules.retain(|_, entry| entry.bytes > SMALL || now - entry.last_use <= SMALL_LIFETIME);
        let mut total: usize = modules.values().map(|entry| entry.bytes).sum();
        while total > limit {
            let weight = |it: &Entry| (it.bytes as u64).saturating_mul(1 + now - it.last_use);
            let heaviest = modules.iter().max_by_key(|(_, entry)| weight(entry));
            let Some(key) = heaviest.map(|(key, _)| key.clone()) else { break };
            let Some(Entry { mut learned, bytes, last_use }) = modules.remove(&key) else { break };
            // A module that is in use loses at most half before the others are weighed again.
            let least = if last_use == now { bytes / 2 } else { 0 };
            let mut room = bytes.saturating_sub(total - limit + limit / 64).max(least);
            total -= bytes;
            // Shrinking a module copies its names, so the idle ones make room for many profiles at once.
            // Tables grow in steps, so one try may gain nothing.
            let before = learned.bytes();
            while room > 0 && learned.shrink(room, limit / 8) >= before {
                room -= room.div_ceil(4);
            }
            let entry = Entry::new(&key, learned, last_use);
            if room > 0 {
                total += entry.bytes;
                modules.insert(key, entry);
            }
        }
    }

    fn modules(&self) -> MutexGuard<'_, HashMap<Mapping, Entry>> {
        self.modules.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for NameCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NameCache").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Line;

    #[test]
    fn the_limit_holds_and_the_names_in_use_stay() {
        const LIMIT: usize = 256 << 10;
        let (cache, name) = (NameCache::default(), |address| format!("function_{address:0100}"));
        let program = Mapping::new("/program", 0..1 << 20, 0, "01");
        for round in 1..100 {
            let (now, plugin) = (cache.tick(), Mapping::new(format!("/{round}"), 0..9, 0, "02"));
            for mapping in [&program, &plugin] {
                let mut learned = cache.remove(&Module(mapping)).unwrap_or_default();
                let names = learned.names_mut();
                for address in (0..100).chain(100 * round..100 * round + 100) {
                    let is_in_use = mapping == &program && address < 100 && round > 1;
                    let known = names.get(address).map(|lines| names.line(&lines[0]).function);
                    assert_eq!(known, is_in_use.then(|| name(address)).as_deref(), "{round}");
                    if known.is_none() {
                        let line = names.intern_line(&Line::new(&name(address)));
                        names.insert(address, &[line]);
                    }
                    names.touch(address, now);
                }
                cache.insert(&Module(mapping), learned, now);
            }
            cache.evict_to(LIMIT);
            let total: usize = cache.modules().values().map(|entry| entry.learned.bytes()).sum();
            assert!(total <= LIMIT, "{total} bytes against {LIMIT}");
        }
    }

    #[test]
    fn small_modules_that_come_and_go_do_not_fill_the_cache() {
        let cache = NameCache::default();
        for round in 0..100 {
            let plugin = Mapping::new(format!("/{round}"), 0..9, 0, "02");
            cache.insert(&Module(&plugin), Learned::default(), cache.tick());
            cache.evict();
        }
        assert_eq!(cache.modules().len() as u64, SMALL_LIFETIME + 1);
    }

    #[test]
    fn a_profile_that_does_not_fit_keeps_as_many_names_as_do() {
        const LIMIT: usize = 256 << 10;
        let (cache, program) =
            (NameCache::default(), Mapping::new("/program", 0..1 << 20, 0, "01"));
        let (now, mut learned) = (cache.tick(), Learned::default());
        let names = learned.names_mut();
        for address in 0..5000 {
            let line = names.intern_line(&Line::new(&format!("function_{address:0100}")));
            names.insert(address, &[line]);
            names.touch(address, now);
        }
        cache.insert(&Module(&program), learned, now);
        cache.evict_to(LIMIT);
        let kept = cache.remove(&Module(&program)).unwrap().bytes();
        assert!((LIMIT / 4 * 3..=LIMIT).contains(&kept), "{kept} bytes against {LIMIT}");
    }
}
