//! Every program and library that has been seen in this process.
//!
//! The list only grows, and its entries never change, so walks read it in any context without a
//! lock. It does not say what is loaded now: [`Image::is_loaded`] asks the memory itself.

mod image;
mod loader;
mod path;

use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError};

pub(super) use image::Image;
use loader::Watch;

use super::{scratch, table};
use crate::unwind::registry::Registry;
pub(crate) use crate::unwind::{Module, ModuleId};

pub(super) struct Known {
    pub id: ModuleId,
    pub image: Image,
    module: Arc<Module>,
}

static KNOWN: Registry<Known> = Registry::new();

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

/// The executable, once [`refresh`] has run. A scan finds it first, or finds nothing.
pub(crate) fn main_program() -> Option<ModuleId> {
    KNOWN.first()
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
fn add(image: Image, module: Module) {
    let is_twin = |known: &Known| known.image.is_same_as(&image);
    // A permanent module is still the same one after its file has been renamed.
    let same_file = |known: &Known| image.permanent || known.module.path == module.path;
    if KNOWN.find(|known| is_twin(known) && same_file(known)).is_some() {
        return;
    }
    // A copy of one file under another name: from now on, frames name the one that is in use.
    let replaced = KNOWN.find(is_twin);
    KNOWN.add(|id| Known { id, image, module: Arc::new(module) });
    if let Some(replaced) = replaced {
        table::forget(replaced.id);
    }
}

/// Any context.
#[inline]
pub(super) fn known(id: ModuleId) -> Option<&'static Known> {
    KNOWN.get(id)
}

/// Any context.
#[inline]
pub(super) fn is_permanent(id: ModuleId) -> bool {
    matches!(known(id), Some(known) if known.image.permanent)
}

/// The latest module that has had code at `address`, loaded or not. Any context.
pub(super) fn last_at(address: usize) -> Option<&'static Known> {
    KNOWN.find(|known| known.image.has_code_at(address))
}

/// The module that has code at `address` now. Any context, on a scratch stack.
pub(super) fn loaded_at(address: usize, buffer: &mut [u8]) -> Option<&'static Known> {
    KNOWN.find(|Known { image, .. }| {
        image.has_code_at(address) && (image.permanent || image.is_loaded(buffer))
    })
}
