//! The allocation functions that `Heap` rebinds, and the hook of each. The hooks may run in any context
//! that `malloc` allows.
//!
//! `strdup`, `fopen` and the like need no hooks, since the C library imports `malloc` from itself.

use std::ffi::c_int;

use super::{malloc as body, system};
use crate::rebind::{COPIES, Import, Rebinding};
use crate::unwind::{has_unwind_table, modules};

/// Declares a module for each function, with its `IMPORT` and its `hook`. In the hook's body, the
/// function's name stands for the real one.
macro_rules! imports {
    ($abi:literal: $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[allow(non_snake_case, reason = "it has the name of its function")]
        mod $name {
            use super::*;

            pub static IMPORT: Import = Import::new(stringify!($name), crate::rebind::hooks!(hook));

            unsafe extern $abi fn hook<const COPY: usize>($($argument: $type),*) -> $result {
                type Real = unsafe extern $abi fn($($type),*) -> $result;
                // SAFETY: this copy of the hook is reached only once it has a next function, which
                // has this signature. The program's arguments are passed on unchanged.
                let $name = |$($argument),*| unsafe {
                    std::mem::transmute::<*const (), Real>(IMPORT.next(COPY))($($argument),*)
                };
                $body
            }
        }
    )*};
}

imports! { "C":
    fn malloc(size: usize) -> *mut u8 {
        body::allocate(size, move || malloc(size))
    }
    fn calloc(count: usize, size: usize) -> *mut u8 {
        body::allocate(count.saturating_mul(size), move || calloc(count, size))
    }
    fn realloc(block: *mut u8, size: usize) -> *mut u8 {
        body::reallocate(block, size, move || realloc(block, size))
    }
    fn reallocarray(block: *mut u8, count: usize, size: usize) -> *mut u8 {
        body::reallocate(block, count.saturating_mul(size), move || reallocarray(block, count, size))
    }
    // jemalloc's way to resize a block from `malloc`.
    fn rallocx(block: *mut u8, size: usize, flags: c_int) -> *mut u8 {
        body::reallocate(block, size, move || rallocx(block, size, flags))
    }
    fn posix_memalign(result: *mut *mut u8, alignment: usize, size: usize) -> c_int {
        // SAFETY: `posix_memalign` writes `result` when it returns zero.
        unsafe { body::allocate_into(result, size, move || posix_memalign(result, alignment, size)) }
    }
    fn aligned_alloc(alignment: usize, size: usize) -> *mut u8 {
        body::allocate(size, move || aligned_alloc(alignment, size))
    }
    fn memalign(alignment: usize, size: usize) -> *mut u8 {
        body::allocate(size, move || memalign(alignment, size))
    }
    fn valloc(size: usize) -> *mut u8 {
        body::allocate(size, move || valloc(size))
    }
    fn pvalloc(size: usize) -> *mut u8 {
        body::allocate(size, move || pvalloc(size))
    }
    fn free(block: *mut u8) -> () {
        body::free(block, free)
    }
    // C23's and jemalloc's ways to free a block from `malloc`.
    fn free_sized(block: *mut u8, size: usize) -> () {
        body::free(block, move |block| free_sized(block, size))
    }
    fn free_aligned_sized(block: *mut u8, alignment: usize, size: usize) -> () {
        body::free(block, move |block| free_aligned_sized(block, alignment, size))
    }
    fn dallocx(block: *mut u8, flags: c_int) -> () {
        body::free(block, move |block| dallocx(block, flags))
    }
    fn sdallocx(block: *mut u8, size: usize, flags: c_int) -> () {
        body::free(block, move |block| sdallocx(block, size, flags))
    }
}

static C_FUNCTIONS: &[&Import] = &[
    &free::IMPORT,
    &free_sized::IMPORT,
    &free_aligned_sized::IMPORT,
    &dallocx::IMPORT,
    &sdallocx::IMPORT,
    &realloc::IMPORT,
    &reallocarray::IMPORT,
    &rallocx::IMPORT,
    &malloc::IMPORT,
    &calloc::IMPORT,
    &posix_memalign::IMPORT,
    &aligned_alloc::IMPORT,
    &memalign::IMPORT,
    &valloc::IMPORT,
    &pvalloc::IMPORT,
];

macro_rules! operators {
    (new: $($new:ident)*; delete: $($delete:ident)*;) => {
        #[cfg(panic = "unwind")]
        operators!("C-unwind" new: $($new)*);
        // With `panic = "abort"`, an exception that entered a "C-unwind" hook would end the program.
        // These frames have nothing to drop, so it can pass through them unnoticed instead.
        #[cfg(not(panic = "unwind"))]
        operators!("C" new: $($new)*);

        imports! { "C": $(
            fn $delete(block: *mut u8, second: usize, third: usize) -> () {
                body::free(block, move |block| $delete(block, second, third))
            }
        )*}

        static CPP_OPERATORS: &[&Import] = &[$(&$delete::IMPORT,)* $(&$new::IMPORT,)*];
    };
    ($abi:literal new: $($new:ident)*) => {
        imports! { $abi: $(
            fn $new(size: usize, second: usize, third: usize) -> *mut u8 {
                body::operator_new(size, move || $new(size, second, third))
            }
        )*}
    };
}

crate::__with_cpp_operators!(operators);

/// Keeps the allocation functions rebound until it drops.
pub(super) struct Rebound {
    c_functions: Rebinding,
    _cpp_operators: Option<Rebinding>,
    misses_new: bool,
}

impl Rebound {
    pub fn expect() {
        [C_FUNCTIONS, CPP_OPERATORS].into_iter().for_each(Rebinding::expect);
    }

    pub fn start() -> Self {
        let c_functions = Rebinding::start(C_FUNCTIONS);
        for (bypass, import) in [
            (&system::MALLOC, &malloc::IMPORT),
            (&system::CALLOC, &calloc::IMPORT),
            (&system::REALLOC, &realloc::IMPORT),
            (&system::FREE, &free::IMPORT),
        ] {
            if is_in_glibc(import.next(0)) {
                // SAFETY: the first copy of each hook leads to `next(0)`, which never changes.
                unsafe { bypass.open(import.hook(0), import.next(0)) };
            }
        }
        // With `panic = "abort"` a hook may lack the unwind tables that an exception needs. The C++
        // runtime's own `new` is seen anyway, through `malloc`.
        let passes_exceptions =
            cfg!(panic = "unwind") || has_unwind_table(_Znwm::IMPORT.hook(0).addr());
        Self {
            c_functions,
            _cpp_operators: passes_exceptions.then(|| Rebinding::start(CPP_OPERATORS)),
            misses_new: !passes_exceptions
                && cfg!(target_env = "gnu")
                && !malloc::IMPORT.next(0).is_null()
                && !is_in_glibc(malloc::IMPORT.next(0)),
        }
    }

    /// Whether an allocator may serve `new` without `malloc`, and `new` is not hooked.
    pub fn misses_new(&self) -> bool {
        self.misses_new
    }

    /// Why some module's calls are not seen, and whether that goes for the executable's too.
    pub fn gap(&self) -> Option<(String, bool)> {
        self.c_functions.gap().map(|gap| (gap.to_string(), gap.is_total()))
    }

    /// Whether `malloc` is defined in the executable, whose own calls then pass through no import.
    pub fn is_malloc_in_program(&self) -> bool {
        let program = modules::main_program();
        program.is_some() && (0..COPIES).any(|copy| module_of(malloc::IMPORT.next(copy)) == program)
    }
}

fn is_in_glibc(function: *const ()) -> bool {
    let name = module_of(function).and_then(modules::get);
    name.is_some_and(|module| {
        let name = module.path.file_name().unwrap_or_default().as_encoded_bytes();
        ["libc.so.6", "libc-2."].iter().any(|libc| name.starts_with(libc.as_bytes()))
    })
}

fn module_of(function: *const ()) -> Option<crate::unwind::ModuleId> {
    let mut loaded = modules::last_scanned().into_iter();
    loaded.find(|module| module.image.has_code_at(function.addr())).map(|module| module.id)
}
