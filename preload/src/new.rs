//! C++'s `operator new` and `operator delete`, which jemalloc and tcmalloc serve without `malloc`.
//!
//! Exceptions pass through these frames. Any context that `new` allows.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder::expert::ProfilerScope;

use crate::malloc::{allocating, freeing};
use crate::next::{self, KeptErrno};

/// Every operator takes a size or a block, then up to two words, which are in registers: an
/// alignment, a size, or a reference to `std::nothrow`. So one type serves for passing any of them on.
type Operator<First, Result> = unsafe extern "C-unwind" fn(First, usize, usize) -> Result;

macro_rules! operators {
    (new: $($new:ident)*; delete: $($delete:ident)*;) => {
        #[expect(non_upper_case_globals, reason = "each has the name of its operator")]
        mod slots {
            use super::*;
            $(pub static $new: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());)*
            $(pub static $delete: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());)*
        }

        static ALL: &[(&str, &AtomicPtr<c_void>)] = &[
            $((concat!(stringify!($new), "\0"), &slots::$new),)*
            $((concat!(stringify!($delete), "\0"), &slots::$delete),)*
        ];

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $new(size: usize, second: usize, third: usize) -> *mut u8 {
                // SAFETY: the slot has the next definition of this operator, which gets the call.
                allocating(size, |size| unsafe {
                    let real = transmute::<*mut c_void, Operator<usize, *mut u8>>(get(&slots::$new));
                    // Most of them call `malloc`, which must not count the block again.
                    let _counted = ProfilerScope::enter();
                    real(size, second, third)
                })
            }
        )*

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $delete(block: *mut u8, second: usize, third: usize) {
                freeing(block);
                // SAFETY: as above.
                unsafe {
                    transmute::<*mut c_void, Operator<*mut u8, ()>>(get(&slots::$delete))(block, second, third)
                }
            }
        )*
    };
}

operators! {
    new:
        _Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t
        _Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t;
    delete:
        _ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t
        _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t
        _ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t
        _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t;
}

#[inline(always)]
fn get(slot: &AtomicPtr<c_void>) -> *mut c_void {
    let found = slot.load(Relaxed);
    if found.is_null() { find_all(slot) } else { found }
}

/// All at once, so that the loader's lock is needed only for the program's first `new`.
#[cold]
fn find_all(wanted: &AtomicPtr<c_void>) -> *mut c_void {
    let (_errno, _profiler) = (KeptErrno::new(), ProfilerScope::enter());
    let missing = || ALL.iter().filter(|(_, slot)| slot.load(Relaxed).is_null());
    let fill = |find: &dyn Fn(&str) -> *mut c_void| {
        missing().fold(false, |has_any, (name, slot)| {
            let found = find(name);
            let is_real = !found.is_null() && !next::is_ours(found.addr());
            if is_real {
                slot.store(found, Relaxed);
            }
            has_any | is_real
        })
    };
    fill(&next::find);
    // A C program that has opened a C++ library has the operators only in that library's scope.
    for library in libraries() {
        if !wanted.load(Relaxed).is_null() {
            break;
        }
        // SAFETY: the names are C strings, and nothing new is loaded. A library that has operators
        // is kept open, so that they stay.
        unsafe {
            let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if !handle.is_null() && !fill(&|name| libc::dlsym(handle, name.as_ptr().cast())) {
                libc::dlclose(handle);
            }
            libc::dlerror();
        }
    }
    match wanted.load(Relaxed) {
        // Without us, the loader would have ended the program over the missing symbol.
        missing if missing.is_null() => std::process::abort(),
        found => found,
    }
}

/// The names of the loaded libraries, with the C++ runtimes first: another library's operators may
/// be meant for itself alone.
fn libraries() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader gives a module with a name, and the list that we gave it.
        let (name, all) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *all.cast::<Vec<CString>>()) };
        all.extend(Some(name.to_owned()).filter(|name| !name.is_empty()));
        0
    }
    let mut all = Vec::<CString>::new();
    // SAFETY: `add` expects this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    let is_runtime = |path: &str| path.contains("/libstdc++") || path.contains("/libc++");
    all.sort_by_key(|path| !is_runtime(&path.to_string_lossy()));
    all
}
