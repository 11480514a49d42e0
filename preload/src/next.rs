//! Finds the functions that the program would have called without this library. Any context.

use std::ffi::{c_int, c_void};

use crate::modules;

/// Declares the module `real`, which has the next definition of each of these functions.
///
/// A call is one jump through a slot. Other libraries' constructors run before ours, so a slot
/// starts out with a function that looks the real one up.
macro_rules! real {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        pub mod real {
            use super::*;

            pub fn find_all() {
                $($name::find();)*
            }

            $(
                /// # Safety
                /// The arguments meet the C function's requirements.
                #[inline(always)]
                pub unsafe fn $name($($argument: $type),*) -> $result {
                    type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                    let address = $name::SLOT.load(std::sync::atomic::Ordering::Relaxed);
                    // SAFETY: the slot has a function of this type. The caller vouches for the arguments.
                    unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(address)($($argument),*) }
                }

                mod $name {
                    #[allow(unused_imports, reason = "for the arguments' types")]
                    use super::*;

                    pub static SLOT: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
                        std::sync::atomic::AtomicPtr::new(first_call as *mut _);

                    pub fn find() -> bool {
                        let found = $crate::next::find(stringify!($name));
                        let keep = |found| SLOT.store(found, std::sync::atomic::Ordering::Relaxed);
                        found.map(keep).is_some()
                    }

                    #[allow(unreachable_code, reason = "some functions never return")]
                    unsafe extern "C-unwind" fn first_call($($argument: $type),*) -> $result {
                        if !find() {
                            std::process::abort();
                        }
                        // SAFETY: the caller vouches for the arguments.
                        unsafe { super::$name($($argument),*) }
                    }
                }
            )*
        }
    };
}
pub(crate) use real;

/// The next definition of a function, as `dlsym(RTLD_NEXT, name)` would give it. Any context.
pub fn find(name: &str) -> Option<*mut c_void> {
    // SAFETY: the search ends at the C library, which was loaded at the start. Only our constructor
    // asks for functions that may be missing, and no library is unloaded that early.
    let modules = unsafe { modules::all() };
    modules
        .skip_while(|module| !module.is_this_library())
        .skip(1)
        .find_map(|module| module.function(name))
}

/// A function of the part of glibc that has pthread's, whoever else defines one of that name.
/// Any context.
#[cfg(not(stack_recorder_portable))]
pub fn find_in_pthread(name: &str) -> Option<*mut c_void> {
    // SAFETY: only our constructor calls this, and no library is unloaded that early.
    unsafe { modules::all() }.find(|it| it.defines("__pthread_get_minstack"))?.function(name)
}

/// Whether an address is in this library. Any context.
pub fn is_in_this_library(address: usize) -> bool {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    // The linker puts the header first and writable data last, with the code between them.
    static IN_DATA: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(1);
    ((&raw const __ehdr_start).addr()..IN_DATA.as_ptr().addr()).contains(&address)
}

/// Whether the executable defines this function itself, so that no call reaches ours.
pub fn is_in_program(name: &str) -> bool {
    // SAFETY: the program is never unloaded.
    unsafe { modules::all() }.next().is_some_and(|program| program.defines(name))
}

/// Keeps the thread from being cancelled until it drops. The functions that we hook are not
/// cancellation points, and must not become so because we open a file in them.
pub struct Uncancellable(c_int);

unsafe extern "C" {
    fn pthread_setcancelstate(new: c_int, old: *mut c_int) -> c_int;
}

impl Uncancellable {
    pub fn new() -> Self {
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        let mut before = 0;
        // SAFETY: the old state is writable.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before) };
        Self(before)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: the state is the one that `new` read, and the old one is writable.
        unsafe { pthread_setcancelstate(self.0, &mut 0) };
    }
}
