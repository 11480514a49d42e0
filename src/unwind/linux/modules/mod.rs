//! Every program and library that has been seen in this process. Only the functions that say so may
//! run in a signal handler.
//!
//! The list only grows, and its entries never change, so walks read it and add to it without a
//! lock. It does not say what is loaded now: [`KnownModule::is_loaded`] checks the memory itself.
//!
//! A module is added in one of two ways. [`refresh`] has `loader` scan all that is loaded, and a
//! walk that meets unknown code has `discover` look for that one library. Both read the loader's
//! `link_map` and the module's `image`. They keep the image, the module's `path` and its `exports`
//! in the `arena`.

mod arena;
mod discover;
mod exports;
mod image;
mod known;
mod link_map;
mod loader;
mod missed;
mod path;

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

pub(super) use discover::may_find;
#[cfg(test)]
pub(super) use discover::search_list;
use image::FingerprintBuffer;
pub(super) use image::Image;
pub(crate) use known::KnownModule;
use link_map::PathBuffer;
use loader::LoaderSnapshot;
use path::FilePath;

use super::{arch, cache, memory, scratch};
use crate::unwind::Frame;
use crate::unwind::registry::Registry;
pub(crate) use crate::unwind::{Module, ModuleId};

/// The name and the path of the vDSO, which has no file.
const VDSO: &[u8] = b"[vdso]";

/// How many of the modules that were ever at an address [`loaded_at`] checks before it asks the
/// loader. A check takes a few system calls, and asking takes about as many as four checks.
const NEWEST_PROBED: usize = 4;

static KNOWN: Registry<KnownModule> = Registry::new();

/// What the last scan found. It is behind a pointer so that a forked child can start with a new
/// mutex, since the parent's may be locked by a thread that the child does not have.
static LAST_SCAN: AtomicPtr<Mutex<LoaderSnapshot>> = AtomicPtr::new(null_mut());

static SCANS: AtomicUsize = AtomicUsize::new(0);

/// Learns of the libraries that were loaded since the last call. If there are none, it costs one
/// read of the loader's list.
pub(crate) fn refresh() {
    let mut last_scan = last_scan().lock().unwrap_or_else(PoisonError::into_inner);
    scratch::reserve();
    if last_scan.update() {
        SCANS.fetch_add(1, Release);
    }
    discover::clear_missed_pages();
}

/// A count that grows whenever [`refresh`] finds that a library was loaded or unloaded.
pub(crate) fn scan_count() -> usize {
    SCANS.load(Acquire)
}

/// The modules that were loaded at the last [`refresh`].
pub(crate) fn last_scanned() -> Vec<&'static KnownModule> {
    with_last_scan(|scan| scan.modules.clone())
}

fn with_last_scan<T>(read: impl FnOnce(&LoaderSnapshot) -> T) -> T {
    read(&last_scan().lock().unwrap_or_else(PoisonError::into_inner))
}

/// Whether [`refresh`] would open descriptors, as it does in a sandbox that refuses `process_vm_readv`.
pub(crate) fn refresh_needs_descriptors() -> bool {
    memory::needs_pipe()
}

/// Unmaps the idle scratch stacks. A walk that is still under way, or comes later, maps its own.
pub(crate) fn release() {
    scratch::release();
}

/// A module's description, which outlasts the module.
pub(crate) fn get(id: ModuleId) -> Option<Arc<Module>> {
    known(id).map(|known| Arc::new(known.describe()))
}

/// The modules in the order in which they became known, without the first `skipped`.
pub(crate) fn all_after(skipped: usize) -> impl Iterator<Item = &'static KnownModule> {
    KNOWN.after(skipped)
}

/// The executable, once [`refresh`] has run. A scan finds it first, or finds nothing.
pub(crate) fn main_program() -> Option<ModuleId> {
    KNOWN.first()
}

/// Lets a forked child refresh, whatever the parent's other threads were doing. Any context.
pub(crate) fn after_fork_in_child() {
    LAST_SCAN.store(null_mut(), Release);
}

fn last_scan() -> &'static Mutex<LoaderSnapshot> {
    if LAST_SCAN.load(Acquire).is_null() {
        let new = Box::into_raw(Box::default());
        if LAST_SCAN.compare_exchange(null_mut(), new, AcqRel, Acquire).is_err() {
            // SAFETY: the box was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
    }
    // SAFETY: it was set above or earlier, and is never freed.
    unsafe { &*LAST_SCAN.load(Acquire) }
}

/// Gives a module an ID, unless it has one. The loader opened it as `name`, and `is_listed` says
/// whether the loader's list still has it under that name. `None` if the module was unloaded while
/// it was read, or there is no room. Any context, with 32 KiB of stack.
fn add(image: &Image, name: &[u8], is_listed: impl Fn() -> bool) -> Option<&'static KnownModule> {
    let has_same_image = |known: &KnownModule| known.image.is_same_as(image);
    let is_same = |known: &KnownModule| {
        has_same_image(known) && (known.image.permanent || known.name.to_bytes() == name)
    };
    if let Some(known) = KNOWN.find(is_same) {
        return Some(known);
    }
    // What is copied below is never freed, and every walk through this module would copy it again.
    if KNOWN.is_full() {
        return None;
    }
    let is_loaded = || image.is_loaded(&mut [0; size_of::<FingerprintBuffer>()]);
    let mut buffer = [0; size_of::<PathBuffer>()];
    let path = path::of(image, name, &mut buffer);
    // A library that is loaded again at another address shares the earlier copy of its exports.
    // Only a build ID proves that it is the same library: files whose first pages are alike can
    // still export different names.
    let earlier = KNOWN.find(|known| {
        image.has_build_id && known.build_id() == image.fingerprint && known.exports.is_some()
    });
    let exports = match earlier {
        Some(earlier) => earlier.exports,
        None if image.permanent => None,
        None if !is_loaded() => return None,
        None => exports::keep(image, path::seems_deleted(path)),
    };
    // This checks twice, in case two libraries take turns at this address as fast as we read.
    if !image.permanent && !(0..2).all(|_| is_listed() && is_loaded()) {
        return None;
    }
    let kept_name = arena::copy_terminated(name)?;
    let path = if name == VDSO || name == path { kept_name.to_bytes() } else { arena::copy(path)? };
    let replaced = KNOWN.find(|known| has_same_image(known) && !is_same(known));
    let image = match replaced.filter(|known| known.image == image) {
        Some(known) => known.image,
        None => arena::keep(image.with_fingerprint(arena::copy(image.fingerprint)?))?,
    };
    let added = KNOWN.add(is_same, |id| {
        arena::keep(KnownModule {
            id,
            image,
            name: kept_name,
            path: FilePath::new(path),
            exports,
            has_frames: false.into(),
        })
    });
    // The same image was known under another name. Dropping the old module's rules makes later
    // frames name the file that is in use.
    if let Some(replaced) = replaced {
        cache::forget(replaced.id);
    }
    added
}

/// Any context.
#[inline]
pub(crate) fn known(id: ModuleId) -> Option<&'static KnownModule> {
    KNOWN.get(id)
}

/// Any context.
#[inline]
pub(crate) fn is_permanent(id: ModuleId) -> bool {
    matches!(known(id), Some(known) if known.image.permanent)
}

/// The latest module that has had code at `address`, loaded or not. Any context.
pub(super) fn last_at(address: usize) -> Option<&'static KnownModule> {
    KNOWN.find(|known| known.image.has_code_at(address))
}

/// `address` and its module, if it is in the static memory of one that is loaded. Any context.
pub(crate) fn static_at(address: usize) -> Option<Frame> {
    let module = KNOWN.find(|known| known.image.has_memory_at(address))?;
    let mut is_loaded = module.image.permanent;
    if !is_loaded {
        scratch::run(&mut |buffer| is_loaded = module.is_loaded_using(buffer));
    }
    is_loaded.then(|| Frame::new(address, Some(module.id)))
}

/// The module that has code at `address` now. Any context, on a scratch stack.
pub(super) fn loaded_at(address: usize, buffer: &mut [u8]) -> Option<&'static KnownModule> {
    let mut candidates = KNOWN.newest_first().filter(|known| known.image.has_code_at(address));
    let mut is_loaded = |known: &&KnownModule| known.is_loaded_using(buffer);
    // A program that loads and unloads plugins in a loop puts thousands at one address. An older one
    // that has come back is found through the loader, like a new one.
    let newest = candidates.by_ref().take(NEWEST_PROBED).find(&mut is_loaded);
    newest.or_else(|| discover::library_at(address)).or_else(|| {
        // A search of the loader's list overlooks some libraries that a scan has found.
        (arch::dl_find_object() == 0).then(|| candidates.find(is_loaded))?
    })
}
