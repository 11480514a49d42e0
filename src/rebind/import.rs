//! A C function and its hooks.

#![cfg_attr(not(tuned), allow(dead_code, reason = "nothing is rebound on this platform"))]

use std::fmt;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::platform::KnownModule;

/// How many different functions the slots for one name may hold: the C library's in two versions,
/// a plugin's own, and another interposer's.
pub(crate) const COPIES: usize = 4;

/// Room for an import's name and the zero after it.
pub(super) const NAME_BYTES: usize = 64;

/// The copies of a hook that is generic over `const COPY: usize`.
#[cfg_attr(not(tuned), allow(unused_macros, reason = "not every source has imports here"))]
macro_rules! hooks {
    ($hook:ident) => {
        [
            $hook::<0> as *const (),
            $hook::<1> as *const (),
            $hook::<2> as *const (),
            $hook::<3> as *const (),
        ]
    };
}
pub(crate) use hooks;

/// A function whose callers can be sent through a hook.
///
/// Slots for one name may hold different functions, and each caller must reach the one that it had.
/// So there are several copies of the hook, and each has a `next` of its own.
///
/// Hooks in assembly read `next` by its offset. Other engines in the process read the fields up to
/// `earlier`, so a change to those needs a new `NOTE_TYPE` in `linux/engines.rs`.
#[repr(C)]
pub(crate) struct Import {
    /// Each is set once, before its copy is first put in a slot.
    next: [AtomicPtr<()>; COPIES],
    hooks: [*const (); COPIES],
    /// How many `Rebinding`s of this process have it.
    pub(super) users: AtomicUsize,
    /// The next in the list of this engine's imports that were ever started.
    pub(super) earlier: AtomicPtr<Import>,
    pub(super) name: &'static str,
    pub(super) companion: Option<&'static Import>,
    /// For each copy, set before it is first put in a slot.
    companions: [AtomicPtr<()>; COPIES],
    pub(super) on_module: Option<fn(&'static KnownModule)>,
}

// SAFETY: the raw pointers are addresses of functions, and never change.
unsafe impl Sync for Import {}

impl Import {
    /// Each of `hooks` has the C function's signature, and calls [`next`](Self::next) with its own
    /// index.
    pub const fn new(name: &'static str, hooks: [*const (); COPIES]) -> Self {
        assert!(name.len() < NAME_BYTES);
        Self {
            next: [const { AtomicPtr::new(null_mut()) }; COPIES],
            hooks,
            users: AtomicUsize::new(0),
            earlier: AtomicPtr::new(null_mut()),
            name,
            companion: None,
            companions: [const { AtomicPtr::new(null_mut()) }; COPIES],
            on_module: None,
        }
    }

    /// Has `callback` called once in each process for each module that imports the function, before
    /// the module is rebound. It runs in `Rebinding::start` or on our own thread. It may allocate and
    /// open files, but must not use a `Rebinding`.
    pub const fn on_module(mut self, callback: fn(&'static KnownModule)) -> Self {
        self.on_module = Some(callback);
        self
    }

    /// Names a function that the hook may call in place of its own, as a try-lock for a lock. It must
    /// be rebound together with this one.
    pub const fn with_companion(mut self, companion: &'static Import) -> Self {
        self.companion = Some(companion);
        self
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn companion_name(&self) -> Option<&'static str> {
        self.companion.map(Import::name)
    }

    /// The C library's companion function, if this copy leads to the C library. Null if it leads to an
    /// interposer, which expects the program's own calls. Any context.
    #[inline(always)]
    pub fn companion(&self, copy: usize) -> *const () {
        self.companions[copy].load(Relaxed)
    }

    /// The function that this copy of the hook stands in for. Any context.
    #[inline(always)]
    pub fn next(&self, copy: usize) -> *const () {
        self.next[copy].load(Relaxed)
    }

    /// The address of this copy of the hook. Any context.
    pub fn hook(&self, copy: usize) -> *const () {
        self.hooks[copy]
    }

    /// Whether any `Rebinding` has it. Any context.
    pub(super) fn is_wanted(&self) -> bool {
        self.users.load(SeqCst) != 0
    }

    /// The address of the copy that leads to `target`, unless all lead elsewhere. `companion` is the
    /// address of the target's companion, or zero.
    pub fn hook_for(&self, target: usize, companion: usize) -> Option<usize> {
        let claim = |next: &AtomicPtr<()>| {
            let found = next.compare_exchange(null_mut(), target as *mut (), SeqCst, Acquire);
            found.is_ok() || found == Err(target as *mut ())
        };
        let copy = self.next.iter().position(claim)?;
        self.companions[copy].store(companion as *mut (), SeqCst);
        Some(self.hooks[copy] as usize)
    }

    /// The address of each copy that is in use, and of the function that it leads to.
    pub(super) fn links(&self) -> impl Iterator<Item = (usize, usize)> {
        let link = |copy: usize| (self.hooks[copy] as usize, self.next[copy].load(SeqCst) as usize);
        (0..COPIES).map(link).filter(|&(_, next)| next != 0)
    }

    /// Tells this import from every other.
    pub(super) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
