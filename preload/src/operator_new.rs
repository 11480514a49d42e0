//! C++'s `operator new` and `operator delete`, which jemalloc and tcmalloc serve without `malloc`.
//!
//! Exceptions pass through these frames. Any context that `new` allows.

use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use stack_recorder::expert::os::KeptErrno;
use stack_recorder::expert::{ProfilerScope, malloc as body};

use crate::modules::{self, Module};
use crate::next;

next::real! {
    fn dlclose(library: *mut c_void) -> c_int;
}

/// Whether [`init`] has filled the slots from the libraries that were loaded at the start.
static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);

/// Whether some slots point into a library that `dlopen` loaded, and that `dlclose` could unload.
static MAY_BE_UNLOADED: AtomicBool = AtomicBool::new(false);

/// One type serves for passing any of the operators on.
type Operator<First, Result> = unsafe extern "C-unwind" fn(First, usize, usize) -> Result;

macro_rules! operators {
    (new: $($new:ident)*; delete: $($delete:ident)*;) => {
        #[allow(non_upper_case_globals, reason = "each has the name of its operator")]
        mod slots {
            use super::*;
            $(pub static $new: AtomicPtr<c_void> = AtomicPtr::new(null_mut());)*
            $(pub static $delete: AtomicPtr<c_void> = AtomicPtr::new(null_mut());)*
        }

        static ALL: &[(&str, &AtomicPtr<c_void>)] = &[
            $((stringify!($new), &slots::$new),)*
            $((stringify!($delete), &slots::$delete),)*
        ];

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $new(size: usize, second: usize, third: usize) -> *mut u8 {
                // SAFETY: the slot has the next definition of this operator, which gets the call.
                body::operator_new(size, move || unsafe {
                    let real = transmute::<*mut c_void, Operator<usize, *mut u8>>(get(&slots::$new));
                    real(size, second, third)
                })
            }
        )*

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $delete(block: *mut u8, second: usize, third: usize) {
                // SAFETY: the slot has the next definition of this operator, which gets the call.
                body::free(block, move |block| unsafe {
                    transmute::<*mut c_void, Operator<*mut u8, ()>>(get(&slots::$delete))(block, second, third)
                });
            }
        )*
    };
}

stack_recorder::__with_cpp_operators!(operators);

/// Finds the operators of a program that has them from its start.
pub fn init() {
    real::find_all();
    fill_slots(next::find);
    IS_INITIALIZED.store(true, Relaxed);
}

fn fill_slots(find: impl Fn(&str) -> Option<*mut c_void>) {
    for (name, slot) in ALL.iter().filter(|(_, slot)| slot.load(Relaxed).is_null()) {
        find(name).inspect(|&operator| slot.store(operator, Relaxed));
    }
}

#[inline(always)]
fn get(slot: &AtomicPtr<c_void>) -> *mut c_void {
    let found = slot.load(Relaxed);
    if found.is_null() { find_in_any_library(slot) } else { found }
}

/// Fills the slots for a call that comes before [`init`], or in a C program that has opened a C++
/// library.
#[cold]
fn find_in_any_library(wanted: &AtomicPtr<c_void>) -> *mut c_void {
    modules::while_none_is_unloaded(&mut || {
        fill_slots(|name| {
            // SAFETY: no module is unloaded meanwhile.
            let libraries =
                || unsafe { modules::all() }.skip_while(|it| !it.is_this_library()).skip(1);
            let is_runtime = |library: &Module| library.defines("__cxa_throw");
            // Among libraries that were opened later, the C++ runtimes come first: the operators of
            // another may be meant for itself alone.
            let is_initialized = IS_INITIALIZED.load(Relaxed);
            let mut all =
                libraries().filter(|it| is_initialized && is_runtime(it)).chain(libraries());
            all.find_map(|library| library.function(name))
        });
    });
    MAY_BE_UNLOADED.store(true, Relaxed);
    match wanted.load(Relaxed) {
        // Without us, the loader would have ended the program over the missing symbol.
        missing if missing.is_null() => std::process::abort(),
        found => found,
    }
}

/// Keeps the libraries that have the operators from being unloaded. That takes a `dlopen`, which
/// resets `dlerror`. So it is put off until here, where the program's own call does that too.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(library: *mut c_void) -> c_int {
    if MAY_BE_UNLOADED.swap(false, Relaxed) {
        ALL.iter().for_each(|(_, slot)| keep_loaded(slot.load(Relaxed)));
    }
    // SAFETY: the program's arguments are passed on unchanged.
    let status = unsafe { real::dlclose(library) };
    // The library's destructors may have been the first to use an operator.
    if MAY_BE_UNLOADED.load(Relaxed) {
        let gone = ALL.iter().filter(|(_, slot)| library_at(slot.load(Relaxed)).is_none());
        gone.for_each(|(_, slot)| slot.store(null_mut(), Relaxed));
    }
    status
}

fn keep_loaded(address: *mut c_void) {
    let (_errno, _profiler) = (KeptErrno::new(), ProfilerScope::enter());
    if let Some(library) = library_at(address) {
        // SAFETY: the name is the loader's own, and nothing new is loaded.
        unsafe { libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    }
}

fn library_at(address: *mut c_void) -> Option<libc::Dl_info> {
    let mut library = MaybeUninit::uninit();
    // SAFETY: any address may be asked about, and a success has written the result.
    unsafe { (libc::dladdr(address, library.as_mut_ptr()) != 0).then(|| library.assume_init()) }
}
