//! `Heap` through rebound imports: with no `Allocator`, beside one, and with an allocator that it
//! cannot see.
#![cfg(all(target_os = "linux", target_env = "gnu", not(stack_recorder_portable)))]

mod libraries;
mod once;
#[path = "../support/mod.rs"]
mod support;
mod unseen;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use stack_recorder::profile::Label;
use stack_recorder::{Allocator, Builder, Heap, Labels, Profile, StackRecorder};

/// What the global allocator does. An isolated test may change it at any time.
#[derive(Clone, Copy)]
enum Global {
    System,
    Allocator,
    /// Hands out a static array, and never frees.
    Bump,
}

static GLOBAL: AtomicU8 = AtomicU8::new(Global::System as u8);

impl Global {
    fn select(self) {
        GLOBAL.store(self as u8, Relaxed);
    }

    fn is_selected(self) -> bool {
        GLOBAL.load(Relaxed) == self as u8
    }
}

const BUMP_BYTES: usize = 512 << 20;
static mut BUMP: [u8; BUMP_BYTES] = [0; BUMP_BYTES];
static BUMPED: AtomicUsize = AtomicUsize::new(0);
static WRAPPED: Allocator = Allocator::new(System);

struct Selected;

#[global_allocator]
static ALLOCATOR: Selected = Selected;

// SAFETY: a block is `System`'s, or a part of `BUMP` that is handed out once.
unsafe impl GlobalAlloc for Selected {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if Global::Bump.is_selected() {
            let room = layout.size() + layout.align();
            let offset = BUMPED.fetch_add(room, Relaxed);
            let start = (&raw mut BUMP).cast::<u8>().wrapping_add(offset);
            let fits = offset + room <= BUMP_BYTES;
            return if fits {
                start.wrapping_add(start.align_offset(layout.align()))
            } else {
                null_mut()
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            if Global::Allocator.is_selected() {
                WRAPPED.alloc(layout)
            } else {
                System.alloc(layout)
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: a block outside `BUMP` is `System`'s.
        unsafe {
            if block.addr().wrapping_sub((&raw const BUMP).addr()) < BUMP_BYTES {
            } else if Global::Allocator.is_selected() {
                WRAPPED.dealloc(block, layout);
            } else {
                System.dealloc(block, layout);
            }
        }
    }
}

fn unnamed(heap: Heap) -> Builder {
    StackRecorder::builder().register(heap).symbolize(false)
}

/// Runs `work` under the label `part`.
fn part<R>(name: &str, work: impl FnOnce() -> R) -> R {
    let labels = Labels::new().with("part", name);
    let _scope = labels.enter();
    work()
}

fn of_part(profile: &Profile, name: &str) -> Profile {
    profile.filter_by_label(Label::text("part", name))
}

/// The values of the four sample types under that label.
fn totals(profile: &Profile, name: &str) -> Vec<i64> {
    of_part(profile, name).totals()
}

/// Calls `malloc` as C code that is linked into the executable would.
#[inline(never)]
fn malloc(size: usize) -> *mut libc::c_void {
    // SAFETY: any size may be asked for.
    std::hint::black_box(unsafe { libc::malloc(size) })
}
