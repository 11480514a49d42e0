//! Every program and library that has been seen in this process.
//!
//! The list only grows, and its entries never change, so walks read it in any context without a
//! lock. It does not say what is loaded now: [`Image::is_loaded`] asks the memory itself.

mod image;
mod loader;
mod path;

use std::num::NonZeroU16;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};
use std::sync::{Arc, Mutex, PoisonError};

pub(super) use image::Image;
use loader::Watch;

use super::{scratch, table};
pub(crate) use crate::unwind::{Module, ModuleId};

pub(super) struct Known {
    pub id: ModuleId,
    pub image: Image,
    module: Arc<Module>,
}

/// Zero means no module, and the last id belongs to `Frame::TRUNCATED`.
const MAX_ID: u16 = u16::MAX - 1;

/// By id. Only the pages in use are resident.
static KNOWN: [AtomicPtr<Known>; 1 << 16] = [const { AtomicPtr::new(null_mut()) }; 1 << 16];
static LAST_ID: AtomicU16 = AtomicU16::new(0);
static MAIN_PROGRAM: AtomicU16 = AtomicU16::new(0);

/// Its lock also guards additions to the list. It is behind a pointer so that a forked child can
/// abandon it to the thread that held it.
static WATCH: AtomicPtr<Mutex<Watch>> = AtomicPtr::new(null_mut());

/// Learns of the libraries that were loaded since the last call. If there are none, it costs one
/// read of the loader's list.
pub(crate) fn refresh() {
    let mut watch = watch().lock().unwrap_or_else(PoisonError::into_inner);
    scratch::reserve();
    if !watch.is_unchanged() {
        *watch = loader::scan(add);
    }
}

/// Gives back the pooled stacks. A walk that is still under way, or comes later, maps its own.
pub(crate) fn release() {
    scratch::release();
}

/// A module's description, which outlasts the module.
pub(crate) fn get(id: ModuleId) -> Option<Arc<Module>> {
    known(id).map(|known| Arc::clone(&known.module))
}

/// The executable, once [`refresh`] has run.
pub(crate) fn main_program() -> Option<ModuleId> {
    NonZeroU16::new(MAIN_PROGRAM.load(Acquire)).map(ModuleId)
}

/// Lets a forked child refresh, whatever the parent's other threads were doing. Any context.
pub(crate) fn after_fork_in_child() {
    WATCH.store(null_mut(), Release);
}

fn watch() -> &'static Mutex<Watch> {
    if WATCH.load(Acquire).is_null() {
        let new = Box::into_raw(Box::default());
        if WATCH.compare_exchange(null_mut(), new, AcqRel, Acquire).is_err() {
            // SAFETY: the box was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
    }
    // SAFETY: it was set above or earlier, and is never freed.
    unsafe { &*WATCH.load(Acquire) }
}

/// Gives a module an id, unless it has one. Called with the watch locked.
fn add(image: Image, module: Module, is_main_program: bool) {
    let twins = || covering(image.code.start).filter(|known| known.image.is_same_as(&image));
    // A permanent module is still the same one after its file has been renamed.
    if twins().any(|known| image.permanent || known.module.path == module.path) {
        return;
    }
    let next = LAST_ID.load(Relaxed) + 1;
    let Some(id) = NonZeroU16::new(next).filter(|_| next <= MAX_ID).map(ModuleId) else { return };
    // A copy of the same file under another name: its rules should name the file that is in use.
    let replaced = twins().next().map(|known| known.id);
    let known = Box::new(Known { id, image, module: Arc::new(module) });
    KNOWN[usize::from(next)].store(Box::into_raw(known), Release);
    if is_main_program {
        MAIN_PROGRAM.store(next, Release);
    }
    LAST_ID.store(next, Release);
    replaced.into_iter().for_each(table::forget);
}

/// Any context.
#[inline]
pub(super) fn known(id: ModuleId) -> Option<&'static Known> {
    // SAFETY: an entry is null or a leaked box, which was filled before it was stored.
    unsafe { KNOWN[id.0.get() as usize].load(Acquire).as_ref() }
}

/// Any context.
#[inline]
pub(super) fn is_permanent(id: ModuleId) -> bool {
    matches!(known(id), Some(known) if known.image.permanent)
}

/// The modules that have had code at `address`, the latest first. Any context.
pub(super) fn covering(address: usize) -> impl Iterator<Item = &'static Known> {
    let latest = last_covering(address, LAST_ID.load(Acquire));
    std::iter::successors(latest, move |known| last_covering(address, known.id.0.get() - 1))
}

/// Any context.
pub(super) fn ever_covered(address: usize) -> bool {
    last_covering(address, LAST_ID.load(Acquire)).is_some()
}

fn last_covering(address: usize, mut id: u16) -> Option<&'static Known> {
    loop {
        let known = known(ModuleId(NonZeroU16::new(id)?))?;
        if known.image.code.start <= address && address < known.image.code.end {
            return Some(known);
        }
        id -= 1;
    }
}

/// The module that has code at `address` now. Any context, on a scratch stack.
pub(super) fn loaded_at(address: usize, buffer: &mut [u8]) -> Option<&'static Known> {
    covering(address).find(|known| known.image.permanent || known.image.is_loaded(buffer))
}
