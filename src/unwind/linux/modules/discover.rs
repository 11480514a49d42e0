//! Learns of a library at the moment when a walk first meets its code. Any context.
//!
//! A plugin may be loaded, run and unloaded between two scans of the loader's list, so a walk cannot
//! wait for the next. glibc 2.35 and later say which library has an address, without a lock and from
//! before its constructors run. Elsewhere the list is searched.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::image::{FingerprintBuffer, Object};
use super::link_map::{LinkMap, MAX_MODULES, PathBuffer};
use super::missed::MissedPages;
use super::{KnownModule, add};
use crate::unwind::platform::{arch, memory};

/// How often the list is searched while other threads load and unload libraries.
const ATTEMPTS: usize = 4;

/// The word that points to the first entry of the loader's list. It is zero until a scan has found
/// the libraries that stay loaded, and for good in a static executable.
static LIST: AtomicUsize = AtomicUsize::new(0);

static MISSED: MissedPages = MissedPages::new();

/// Enables discovery. `list` is the address of the pointer to the loader's first entry.
pub fn begin(list: usize) {
    LIST.store(list, Release);
}

/// Lets the list be searched again for every address, since a library may have taken its page.
pub fn clear_missed_pages() {
    MISSED.clear();
}

/// Whether [`library_at`] could find anything. It needs little stack and no system call.
pub fn may_find(address: usize) -> bool {
    match arch::dl_find_object() {
        _ if LIST.load(Acquire) == 0 => false,
        0 => !MISSED.contains(address),
        _ => object_at(address).is_some(),
    }
}

/// Adds the library that has code at `address`. Call it on a scratch stack.
pub fn library_at(address: usize) -> Option<&'static KnownModule> {
    if !may_find(address) {
        None
    } else if arch::dl_find_object() == 0 {
        search_list(address)
    } else {
        let entry = LinkMap::read(object_at(address)?.entry)?;
        add_if_at(address, entry, || object_at(address).is_some_and(|it| it.entry == entry.address))
    }
}

/// Searches the loader's list, and again if another thread changed it meanwhile. Call it on a
/// scratch stack.
pub fn search_list(address: usize) -> Option<&'static KnownModule> {
    for _ in 0..ATTEMPTS {
        let has_changed = Cell::new(false);
        if let Some(found) = search_once(address, &has_changed) {
            return Some(found);
        }
        if !has_changed.get() {
            MISSED.insert(address);
            break;
        }
    }
    None
}

/// The loader's list does not say where a library ends. But a library's code lies above its load
/// bias, and usually below its dynamic section. So two entries are tried: the one with the nearest
/// bias below `address`, and the one with the nearest dynamic section above it.
fn search_once(address: usize, has_changed: &Cell<bool>) -> Option<&'static KnownModule> {
    let next = |entry: &LinkMap| {
        let next = (entry.next != 0).then(|| LinkMap::read(entry.next))?;
        if next.is_none_or(|next| next.previous != entry.address) {
            has_changed.set(true);
        }
        next
    };
    let entries = || {
        let first = memory::word(LIST.load(Acquire)).and_then(LinkMap::read);
        std::iter::successors(first, next).take(MAX_MODULES)
    };
    let mut nearest = [(usize::MAX, None); 2];
    for entry in entries() {
        let distances = [address.checked_sub(entry.bias), entry.dynamic.checked_sub(address)];
        for (best, distance) in nearest.iter_mut().zip(distances) {
            if let Some(distance) = distance.filter(|&distance| distance < best.0) {
                *best = (distance, Some(entry));
            }
        }
    }
    nearest.into_iter().filter_map(|(_, entry)| entry).find_map(|entry| {
        add_if_at(address, entry, || entries().any(|other| other.address == entry.address))
    })
}

fn add_if_at(
    address: usize,
    entry: LinkMap,
    is_listed: impl Fn() -> bool,
) -> Option<&'static KnownModule> {
    let (mut fingerprint, mut name) =
        ([0; size_of::<FingerprintBuffer>()], [0; size_of::<PathBuffer>()]);
    let image = entry.image(&mut fingerprint).filter(|image| image.has_code_at(address))?;
    let name = entry.name(&mut name)?;
    add(&image, name, || is_listed() && entry.is_unchanged(name))
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
struct Found {
    flags: u64,
    object: Object,
    rest: [usize; 8],
}

/// The module that holds `address`, if the C library can tell without a lock.
pub fn object_at(address: usize) -> Option<Object> {
    type Find = unsafe extern "C" fn(usize, *mut Found) -> i32;

    // SAFETY: the address is zero or that of `_dl_find_object`, which has this signature and fills
    // these fields when it succeeds.
    unsafe {
        let find = std::mem::transmute::<usize, Option<Find>>(arch::dl_find_object())?;
        let mut found = std::mem::MaybeUninit::<Found>::uninit();
        let found = found.as_mut_ptr();
        if find(address, found) == 0 { Some((*found).object) } else { None }
    }
}
