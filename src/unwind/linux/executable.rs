//! Knows which of this process's memory is executable, so that a walk can tell a return address in
//! generated code from a pointer to data. Only the functions that say so may run in a signal handler.
//!
//! Only `/proc` has the list, and a record opens no file. So a walk that meets generated code asks the
//! collector for the list, and later walks use it. A program without such code never has it read.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use stack_recorder_profile::internal::symbols::{MapsEntry, read_maps};

use super::PAGE;
use crate::background::with_own_descriptors;
use crate::os;

/// Adjacent mappings share an entry, and each library takes one. The highest are left out if there are
/// more.
const ENTRIES: usize = 4096;

/// An entry has a number of pages in this many low bits, and the first page's number above them.
const LENGTH_BITS: u32 = 28;

/// `RANGES[..COUNT]` are in ascending order. Each is one word, so a search while they are rewritten may
/// miss a range, but never finds one that was not executable.
static RANGES: [AtomicU64; ENTRIES] = [const { AtomicU64::new(0) }; ENTRIES];
static COUNT: AtomicUsize = AtomicUsize::new(0);

static HAS_MET_GENERATED: AtomicBool = AtomicBool::new(false);
static IS_WANTED: AtomicBool = AtomicBool::new(false);

/// Whether `address` was executable when the list was last read. Any context.
pub(crate) fn contains(address: usize) -> bool {
    let page = (address / PAGE) as u64;
    let (mut low, mut high) = (0, COUNT.load(Relaxed));
    while low < high {
        let middle = low.midpoint(high);
        let entry = RANGES[middle].load(Relaxed);
        match page.checked_sub(entry >> LENGTH_BITS) {
            None => high = middle,
            Some(offset) if offset < entry % (1 << LENGTH_BITS) => return true,
            Some(_) => low = middle + 1,
        }
    }
    false
}

/// Notes that a walk has met code in no module, or an address that may be such code. Any context.
pub(super) fn note_generated(is_listed: bool) {
    // Loading first keeps the cache line shared.
    if !HAS_MET_GENERATED.load(Relaxed) {
        HAS_MET_GENERATED.store(true, Relaxed);
    }
    if !is_listed && !IS_WANTED.load(Relaxed) {
        IS_WANTED.store(true, Relaxed);
    }
}

/// Whether any stack may have a frame of generated code. Any context.
#[inline]
pub(crate) fn has_met_generated() -> bool {
    HAS_MET_GENERATED.load(Relaxed)
}

/// Whether a walk has asked for the list since the last call.
pub(crate) fn take_request() -> bool {
    IS_WANTED.swap(false, Relaxed)
}

/// Reads the list, and shows each of the process's mappings to `visit`. Gives whether the list changed.
pub(crate) fn refresh(mut visit: impl FnMut(&MapsEntry) + Send) -> bool {
    with_own_descriptors(|| {
        let Some(entries) = own_maps() else { return false };
        let executable = entries.inspect(|entry| visit(entry)).filter(|entry| entry.is_executable);
        // The list is read in full first, so that walks see it half written only for a moment.
        publish(Vec::from_iter(executable.map(|entry| entry.addresses)))
    })
}

/// An emulator gives the program's view of its mappings only in the process's list, and not in a thread's.
/// But the process's is empty once the main thread has exited.
fn own_maps() -> Option<impl Iterator<Item = MapsEntry>> {
    // This is our ID as `/proc` knows it, which may be that of another PID namespace.
    let id = std::fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?;
    [Some(id), None].into_iter().find_map(|process| {
        let mut entries = read_maps(process).ok()?.peekable();
        entries.peek().is_some().then_some(entries)
    })
}

/// Reads the list now if a walk has asked for it, and gives whether another walk may get further. A
/// blocked thread is walked only once for all of its wait, so that walk cannot leave this to the collector.
pub(super) fn refresh_if_asked() -> bool {
    /// How many nanoseconds pass before the next try, if the list had not changed.
    const PAUSE: u64 = 1_000_000_000;
    static NEXT_TRY: AtomicU64 = AtomicU64::new(0);

    if !IS_WANTED.load(Relaxed) || os::now() < NEXT_TRY.load(Relaxed) {
        return false;
    }
    IS_WANTED.store(false, Relaxed);
    let has_changed = refresh(|_| {});
    if !has_changed {
        NEXT_TRY.store(os::now() + PAUSE, Relaxed);
    }
    has_changed
}

/// Replaces the list, and gives whether it changed. `ranges` are whole pages, in ascending order.
fn publish(ranges: Vec<Range<u64>>) -> bool {
    let mut pages = ranges.iter().map(|it| it.start / PAGE as u64..it.end / PAGE as u64).peekable();
    let (mut count, mut has_changed) = (0, false);
    while let Some(mut run) = pages.next().filter(|_| count < ENTRIES) {
        while let Some(next) = pages.next_if(|next| next.start == run.end) {
            run.end = next.end;
        }
        // A frame cannot hold a higher address.
        if run.start < 1 << (u64::BITS - LENGTH_BITS) {
            let length = (run.end - run.start).min((1 << LENGTH_BITS) - 1);
            let entry = run.start << LENGTH_BITS | length;
            has_changed |= RANGES[count].swap(entry, Relaxed) != entry;
            count += 1;
        }
    }
    COUNT.swap(count, Relaxed) != count || has_changed
}
