//! Finds the functions that the program would have called without this library.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;

/// Declares the module `real`, which has the next definition of each of these functions.
///
/// A call is one jump through a slot. Other libraries' constructors run before ours, so a slot
/// starts out with a function that looks the real one up. If the look-up itself calls the function,
/// that call gives the value after `=`.
macro_rules! real {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $(= $meanwhile:expr)?;)*) => {
        pub mod real {
            use super::*;

            pub fn find_all() {
                $($name::find();)*
            }

            $(
                /// # Safety
                /// As for the C function.
                #[inline(always)]
                pub unsafe fn $name($($argument: $type),*) -> $result {
                    type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                    let address = $name::SLOT.load(std::sync::atomic::Ordering::Relaxed);
                    // SAFETY: the slot has a function of this type. The rest is the caller's promise.
                    unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(address)($($argument),*) }
                }

                mod $name {
                    #[allow(unused_imports, reason = "for the arguments' types")]
                    use super::*;

                    pub static SLOT: std::sync::atomic::AtomicPtr<std::ffi::c_void> =
                        std::sync::atomic::AtomicPtr::new(first_call as *mut _);

                    pub fn find() -> bool {
                        let found = $crate::next::find(concat!(stringify!($name), "\0"));
                        if !found.is_null() {
                            SLOT.store(found, std::sync::atomic::Ordering::Relaxed);
                        }
                        !found.is_null()
                    }

                    #[allow(unreachable_code, reason = "some functions never return")]
                    unsafe extern "C-unwind" fn first_call($($argument: $type),*) -> $result {
                        $(
                            static HAS_BEGUN: std::sync::atomic::AtomicBool =
                                std::sync::atomic::AtomicBool::new(false);
                            if HAS_BEGUN.swap(true, std::sync::atomic::Ordering::Relaxed) {
                                return $meanwhile;
                            }
                        )?
                        if !find() {
                            std::process::abort();
                        }
                        // SAFETY: the caller's promise.
                        unsafe { super::$name($($argument),*) }
                    }
                }
            )*
        }
    };
}
pub(crate) use real;

/// The next definition of a function, whose name ends in a zero, or null.
pub fn find(name: &str) -> *mut c_void {
    let _errno = KeptErrno::new();
    let Ok(symbol) = CStr::from_bytes_with_nul(name.as_bytes()) else {
        return std::ptr::null_mut();
    };
    // SAFETY: the names are C strings.
    unsafe {
        // Before glibc 2.36, `dlsym` gives the versions from 2002, for another layout.
        let found = match cfg!(target_arch = "x86_64") && name.starts_with("pthread_cond_") {
            true if !name.contains("clockwait") => {
                libc::dlvsym(libc::RTLD_NEXT, symbol.as_ptr(), c"GLIBC_2.3.2".as_ptr())
            }
            _ => libc::dlsym(libc::RTLD_NEXT, symbol.as_ptr()),
        };
        if found.is_null() {
            // The program must not come across our error.
            libc::dlerror();
        }
        found
    }
}

/// Whether an address is in this library. Any context.
pub fn is_ours(address: usize) -> bool {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    // The linker puts the header first and writable data last, with the code between them.
    static IN_DATA: std::sync::atomic::AtomicU8 = std::sync::atomic::AtomicU8::new(1);
    ((&raw const __ehdr_start).addr()..IN_DATA.as_ptr().addr()).contains(&address)
}

/// Whether the executable defines this function itself, so that no call reaches ours.
pub fn is_in_program(name: &CStr) -> bool {
    const RTLD_DL_SYMENT: i32 = 1;
    let (mut info, mut symbol) = (MaybeUninit::uninit(), std::ptr::null_mut::<libc::Elf64_Sym>());
    // SAFETY: the name is a C string, both results are writable, and a symbol that is found is in
    // the table of a module that stays loaded.
    unsafe {
        let first = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        // An executable that only takes the function's address has a stub, in no section.
        !is_ours(first.addr())
            && libc::dladdr1(first, info.as_mut_ptr(), (&raw mut symbol).cast(), RTLD_DL_SYMENT)
                != 0
            && symbol.as_ref().is_some_and(|symbol| symbol.st_shndx != 0)
    }
}

/// Puts `errno` back as it drops. Any context.
pub struct KeptErrno(i32);

impl KeptErrno {
    pub fn new() -> Self {
        // SAFETY: `errno` is this thread's own.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 };
    }
}
