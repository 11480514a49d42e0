//! What the engines in one process know of each other. There are several if two plugins each have
//! one, or if a program that has one runs under `stackrec record`.
//!
//! Their hooks form chains. An engine must not join a chain that it is already in, and the last to
//! stop must remove the hooks that it had covered. Nor may one make a page read-only while another
//! writes to it. So each engine has a [`Shared`], which the others find through an ELF note. A note
//! needs no exported symbol, and survives `strip`.

use std::arch::global_asm;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::KnownModule;
use crate::rebind::Import;
use crate::unwind::read_word;

/// Changes with the layout of [`Shared`] and of the first fields of [`Import`].
const NOTE_TYPE: u32 = 1;
/// The note's header and name. The distance from there to the engine's `Shared` follows, in 32 bits.
const NOTE_WORDS: [u32; 5] =
    [8, 4, NOTE_TYPE, u32::from_ne_bytes(*b"stac"), u32::from_ne_bytes(*b"krc\0")];

#[repr(C)]
pub struct Shared {
    /// The newest of the imports that were ever started. Once there is one, the engine stays loaded.
    imports: AtomicPtr<Import>,
    /// Whether any engine is changing slots.
    is_locked: AtomicBool,
}

static OURS: Shared =
    Shared { imports: AtomicPtr::new(null_mut()), is_locked: AtomicBool::new(false) };

// This lands in the object file that defines `OURS`, so the linker takes it whenever it takes that.
global_asm!(
    ".pushsection .note.stackrec,\"a\",%note",
    ".balign 4",
    ".long {}, {}, {}, {}, {}",
    ".long {ours} - .",
    ".popsection",
    const NOTE_WORDS[0],
    const NOTE_WORDS[1],
    const NOTE_WORDS[2],
    const NOTE_WORDS[3],
    const NOTE_WORDS[4],
    ours = sym OURS,
);

impl Shared {
    /// Newest first. Any context.
    fn imports(&self) -> impl Iterator<Item = &'static Import> {
        // SAFETY: the list is of statics in a module that stays loaded. Only the fields that every
        // engine with this `NOTE_TYPE` has are read from another's.
        let follow = |link: &AtomicPtr<Import>| unsafe { link.load(SeqCst).as_ref() };
        std::iter::successors(follow(&self.imports), move |import| follow(&import.earlier))
    }
}

/// Adds an import to this engine's, unless it is there. Calls must not overlap.
pub fn list(import: &'static Import) {
    if OURS.imports().all(|listed| listed.id() != import.id()) {
        import.earlier.store(OURS.imports.load(SeqCst), SeqCst);
        OURS.imports.store(std::ptr::from_ref(import).cast_mut(), SeqCst);
    }
}

/// The imports of this engine that were ever started, oldest first.
pub fn our_imports() -> Vec<&'static Import> {
    let mut imports: Vec<_> = OURS.imports().collect();
    imports.reverse();
    imports
}

/// Any context.
pub fn after_fork_in_child() {
    OURS.imports().for_each(|import| import.users.store(0, SeqCst));
    OURS.is_locked.store(false, Release);
}

/// The addresses of the `Shared`s that the notes at `address` lead to.
pub fn in_notes(address: usize, notes: &[u32]) -> impl Iterator<Item = usize> {
    notes.windows(6).enumerate().filter(|(_, note)| note[..5] == NOTE_WORDS).map(
        move |(index, note)| {
            (address + 4 * (index + 5)).wrapping_add_signed(note[5] as i32 as isize)
        },
    )
}

/// The engines that have ever rebound anything, in the order of their addresses.
///
/// An engine lists its imports before it looks for others. So of two that start at once, at least
/// one sees the other, and takes both locks.
#[derive(Clone)]
pub struct Engines(Vec<&'static Shared>);

/// One copy of a hook.
pub struct Link {
    pub import: &'static Import,
    pub next: usize,
}

impl Engines {
    /// `found` has each address from [`in_notes`], and the module that it is in.
    pub fn among(found: impl Iterator<Item = (&'static KnownModule, usize)>) -> Self {
        let ours = (&raw const OURS).addr();
        let has_started = |&(module, address): &(&KnownModule, usize)| {
            let has_imports = || read_word(address).is_some_and(|import| import != 0);
            // If the first read was of some other mapping, the second is of this module's.
            address != ours && has_imports() && module.is_loaded() && has_imports()
        };
        let mut all: Vec<_> = found.filter(has_started).map(|it| it.1).chain([ours]).collect();
        all.sort_unstable();
        all.dedup();
        // SAFETY: each is the address of a `Shared` in an engine that has started, and so stays loaded.
        Self(all.into_iter().map(|address| unsafe { &*(address as *const Shared) }).collect())
    }

    /// Every engine's hooks that are in use, by address.
    pub fn links(&self) -> HashMap<usize, Link> {
        let imports = self.0.iter().flat_map(|engine| engine.imports());
        let links = |import: &'static Import| {
            import.links().map(move |(hook, next)| (hook, Link { import, next }))
        };
        imports.flat_map(links).collect()
    }

    /// Runs `work` while no other engine changes slots. `None` if one would not let go. It does not
    /// allocate.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let deadline = Instant::now() + Duration::from_secs(1);
        let lock = |engine: &&&Shared| {
            while engine.is_locked.swap(true, Acquire) {
                if Instant::now() > deadline {
                    return false;
                }
                std::thread::sleep(Duration::from_micros(50));
            }
            true
        };
        let locked = self.0.iter().take_while(lock).count();
        let result = (locked == self.0.len()).then(work);
        self.0[..locked].iter().for_each(|engine| engine.is_locked.store(false, Release));
        result
    }
}
