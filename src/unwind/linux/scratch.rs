//! Lends a large stack and a buffer to work that the caller's stack may be too small for.
//! Any context.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::arch::{self, syscall};

// An area is a guard, a stack and a buffer, in that order. Only the pages in use are resident.
const GUARD: usize = 64 << 10;
/// Several times what gimli needs when it is compiled without optimization.
const STACK: usize = 192 << 10;
/// The most bytes of one function's unwind table that `cfi` can copy.
const BUFFER: usize = 256 << 10;
const AREA: usize = GUARD + STACK + BUFFER;

/// The addresses of idle areas, or zero. A thread that finds no idle area maps its own. So no
/// thread waits, and the worst that a `fork` can do is leak an area that was in use.
static IDLE: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];

struct Job<'a> {
    work: &'a mut dyn FnMut(&mut [u8]),
    area: usize,
}

/// Runs `work`, which must not panic, on a scratch stack, and passes it a buffer. `work` is not run
/// if no memory can be mapped.
pub fn run(work: &mut dyn FnMut(&mut [u8])) {
    // The kernel judges by the stack pointer whether the alternate stack is in use. Were a signal to
    // arrive while we are off it, the new handler would overwrite the one that called us. SIGSYS
    // stays open, because a sandbox that raises it while it is blocked kills the process. The
    // sampler also relies on that, to tell this mask from the C library's.
    let mut mask = !(1 << (libc::SIGSYS - 1));
    swap_signal_mask(libc::SIG_BLOCK, &mut mask);
    if let Some(area) = take() {
        let mut job = Job { work, area };
        // SAFETY: the area is ours alone until we give it back, and `enter` gets a live `Job`.
        unsafe { arch::call_on_stack((&raw mut job).cast(), enter, area + GUARD + STACK) };
        give_back(area);
    }
    swap_signal_mask(libc::SIG_SETMASK, &mut mask);
}

/// Maps an area ahead of need, so that walks go on when address space runs out.
pub fn reserve() {
    if IDLE.iter().all(|slot| slot.load(Relaxed) == 0)
        && let Some(area) = map()
    {
        give_back(area);
    }
}

/// Unmaps the idle areas.
pub fn release() {
    IDLE.iter().map(|slot| slot.swap(0, Acquire)).filter(|&area| area != 0).for_each(unmap);
}

unsafe extern "C" fn enter(job: *mut c_void) {
    // SAFETY: `run` passes its `Job`, and the buffer is the mapped end of that job's own area.
    unsafe {
        let job = &mut *job.cast::<Job>();
        (job.work)(std::slice::from_raw_parts_mut((job.area + GUARD + STACK) as *mut u8, BUFFER));
    }
}

fn swap_signal_mask(how: i32, mask: &mut u64) {
    let new = *mask;
    let (new, old) = (&raw const new as usize, &raw mut *mask as usize);
    // SAFETY: both point to a kernel signal set, which has 8 bytes.
    unsafe { syscall(libc::SYS_rt_sigprocmask, &[how as usize, new, old, 8, 0, 0]) };
}

fn take() -> Option<usize> {
    for slot in &IDLE {
        match slot.swap(0, Acquire) {
            0 => {}
            area => return Some(area),
        }
    }
    map()
}

fn give_back(area: usize) {
    for slot in &IDLE {
        if slot.compare_exchange(0, area, Release, Relaxed).is_ok() {
            return;
        }
    }
    unmap(area);
}

// Valgrind mistakes a switch to a nearby stack for a huge frame, and then reports errors in all the
// memory between, unless it has been told about that stack. The ID that Valgrind gives a stack is
// kept in the stack's lowest word.
const VALGRIND_STACK_REGISTER: usize = 0x1501;
const VALGRIND_STACK_DEREGISTER: usize = 0x1502;

fn map() -> Option<usize> {
    const ACCESS: usize = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    const FLAGS: usize = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK) as usize;
    // SAFETY: makes a new mapping, and changes and writes only that.
    unsafe {
        let area = syscall(libc::SYS_mmap, &[0, AREA, ACCESS, FLAGS, usize::MAX, 0]);
        if area < 0 {
            return None;
        }
        let area = area as usize;
        syscall(libc::SYS_mprotect, &[area, GUARD, libc::PROT_NONE as usize, 0, 0, 0]);
        let stack = [VALGRIND_STACK_REGISTER, area + GUARD, area + GUARD + STACK, 0, 0, 0];
        *((area + GUARD) as *mut usize) = arch::valgrind_request(&stack);
        Some(area)
    }
}

fn unmap(area: usize) {
    // SAFETY: the area came from `map`, and its one owner has finished with it.
    unsafe {
        let name = *((area + GUARD) as *const usize);
        arch::valgrind_request(&[VALGRIND_STACK_DEREGISTER, name, 0, 0, 0, 0]);
        syscall(libc::SYS_munmap, &[area, AREA, 0, 0, 0, 0]);
    }
}
