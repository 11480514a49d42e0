//! The functions of each module that sleep on a lock, or pass such a sleep on. Only [`role_of`] may
//! run in a signal handler or an allocator.
//!
//! They are read from a module's symbol table when its `syscall` slot is first rebound, so that no
//! sleeping thread looks up a symbol. Like the module's own entry, they are kept for good.

use std::ops::Range;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::background::with_own_descriptors;
use crate::symbols::OpenFiles;
use crate::symbols::sleeps::{self, Role};
use crate::unwind::modules::KnownModule;
use crate::unwind::{Frame, ModuleId};

/// Lists of modules, by a hash of their IDs. A list only grows, at its head.
static MODULES: [AtomicPtr<Module>; 256] = [const { AtomicPtr::new(null_mut()) }; 256];

type Function = (Range<u64>, Role);

struct Module {
    known: &'static KnownModule,
    /// By their addresses in the file. `None` if the file is stripped or gone.
    functions: Option<Box<[Function]>>,
    next: AtomicPtr<Module>,
}

fn list_of(id: ModuleId) -> &'static AtomicPtr<Module> {
    &MODULES[id.index() % MODULES.len()]
}

fn find(id: ModuleId) -> Option<&'static Module> {
    let mut link = list_of(id);
    loop {
        // SAFETY: a link is null, or was made from a `&'static Module` in `learn`.
        let module = unsafe { link.load(Acquire).as_ref() }?;
        if module.known.id == id {
            return Some(module);
        }
        link = &module.next;
    }
}

/// Reads a module's functions, unless they are known.
pub(super) fn learn(known: &'static KnownModule) {
    if find(known.id).is_some() {
        return;
    }
    let read = || OpenFiles::with_file(known, |file| Ok(sleeps::functions_in(known.path(), file)));
    let functions = with_own_descriptors(read).ok().flatten().map(Vec::into_boxed_slice);
    let module = &*Box::leak(Box::new(Module { known, functions, next: AtomicPtr::default() }));
    _ = list_of(known.id).fetch_update(AcqRel, Acquire, |first| {
        module.next.store(first, Relaxed);
        Some(from_ref(module).cast_mut())
    });
}

/// The role of a frame's function, or `None` if it has no name here. Any context.
pub(super) fn role_of(frame: Frame) -> Option<Role> {
    let module = find(frame.module()?)?;
    let functions = module.functions.as_deref()?;
    let address = frame.address().wrapping_sub(module.known.image.bias as u64);
    let before = &functions[..functions.partition_point(|(range, _)| range.start <= address)];
    let function = before.last().filter(|(range, _)| range.contains(&address));
    Some(function.map_or(Role::Other, |&(_, role)| role))
}
