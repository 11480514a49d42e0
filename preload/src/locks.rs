//! Exports pthread's functions that lock and unlock, and sends their calls to `Contention`'s hooks.
//! The functions may run wherever the C library's may, which includes an allocator.
//!
//! Rebinding alone would miss the calls in a plugin's constructors, and those through `dlsym`.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Release;

use libc::{clockid_t, timespec};

type Lock = *mut c_void;

/// Each export is a jump through a slot, shaped like a PLT entry. So it leaves no frame, and the search
/// for a holder that has left by a tail call sees through it.
macro_rules! exports {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        crate::next::real! {
            $(fn $name($($argument: $type),*) -> c_int;)*
        }

        $(mod $name {
            use super::*;

            pub static SLOT: AtomicPtr<c_void> = AtomicPtr::new(before_init as *mut _);

            unsafe extern "C-unwind" fn before_init($($argument: $type),*) -> c_int {
                // SAFETY: the program's arguments are passed on unchanged.
                unsafe { real::$name($($argument),*) }
            }

            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!(
                    ".cfi_startproc",
                    "endbr64",
                    "jmp qword ptr [rip + {slot}]",
                    ".cfi_endproc",
                    slot = sym SLOT,
                );
                #[cfg(target_arch = "aarch64")]
                naked_asm!(
                    ".cfi_startproc",
                    // `bti c`
                    "hint #34",
                    "adrp x16, {slot}",
                    "ldr x17, [x16, :lo12:{slot}]",
                    "br x17",
                    ".cfi_endproc",
                    slot = sym SLOT,
                );
            }
        })*

        /// Puts the hooks between our functions and the real ones.
        #[cfg(not(stack_recorder_portable))]
        pub fn init() {
            use stack_recorder::expert::pthread_hook;

            use crate::next::{find, find_in_pthread};

            // SAFETY: both give functions by name, in libraries that were loaded at the start.
            let hook = |name| unsafe { pthread_hook(name, find(name)?, find_in_pthread) };
            $(if let Some(hook) = hook(stringify!($name)) {
                $name::SLOT.store(hook, Release);
            })*
        }
    };
}

exports! {
    pthread_mutex_trylock(lock: Lock);
    pthread_mutex_lock(lock: Lock);
    pthread_mutex_timedlock(lock: Lock, until: *const timespec);
    pthread_mutex_clocklock(lock: Lock, clock: clockid_t, until: *const timespec);
    pthread_mutex_unlock(lock: Lock);
    pthread_rwlock_tryrdlock(lock: Lock);
    pthread_rwlock_rdlock(lock: Lock);
    pthread_rwlock_timedrdlock(lock: Lock, until: *const timespec);
    pthread_rwlock_clockrdlock(lock: Lock, clock: clockid_t, until: *const timespec);
    pthread_rwlock_trywrlock(lock: Lock);
    pthread_rwlock_wrlock(lock: Lock);
    pthread_rwlock_timedwrlock(lock: Lock, until: *const timespec);
    pthread_rwlock_clockwrlock(lock: Lock, clock: clockid_t, until: *const timespec);
    pthread_rwlock_unlock(lock: Lock);
    pthread_cond_wait(condition: *mut c_void, lock: Lock);
    pthread_cond_timedwait(condition: *mut c_void, lock: Lock, until: *const timespec);
    pthread_cond_clockwait(
        condition: *mut c_void, lock: Lock, clock: clockid_t, until: *const timespec
    );
}
