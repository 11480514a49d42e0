//! A real program's stacks: every allocation that syn makes while it parses this crate's source.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::path::Path;
use std::ptr::NonNull;

use crate::measure::{heading, interleaved, thread_cpu};
use crate::{peers, record, start, take_whole};

thread_local! {
    static ON_ALLOCATION: Cell<Option<NonNull<dyn FnMut()>>> = const { Cell::new(None) };
}

struct Hooked;

#[global_allocator]
static ALLOCATOR: Hooked = Hooked;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Hooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: `parse` lends the hook while it is set, and no hook allocates through Rust.
        unsafe {
            if let Some(mut hook) = ON_ALLOCATION.get() {
                hook.as_mut()();
            }
            System.alloc(layout)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }
}

/// The CPU seconds of each of `N` passes over the files. They are made from one place, so that all
/// have the same stacks.
#[inline(never)]
fn parse<const N: usize>(files: &[String], hook: &mut dyn FnMut()) -> [f64; N] {
    let mut seconds = [0.0; N];
    // SAFETY: only the lifetime changes, and the hook is cleared before it ends.
    ON_ALLOCATION.set(Some(unsafe { std::mem::transmute::<&mut dyn FnMut(), NonNull<_>>(hook) }));
    for pass in black_box(&mut seconds[..]) {
        let began = thread_cpu();
        files.iter().for_each(|file| drop(black_box(syn::parse_file(file).unwrap())));
        *pass = thread_cpu() - began;
    }
    ON_ALLOCATION.set(None);
    seconds
}

pub fn run() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/buffer");
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<String> = paths.flat_map(std::fs::read_to_string).collect();
    let (mut libunwind, recorder) = (peers::libunwind(), start());

    let (mut allocations, mut frames) = (0, 0);
    parse::<1>(&files, &mut || (allocations, frames) = (allocations + 1, frames + libunwind()));
    parse::<1>(&files, &mut record);
    let stacks = recorder.take().unwrap().samples().len();
    println!(
        "\nsyn makes {allocations} allocations on {stacks} distinct stacks, of {} frames on average. Nanoseconds added to each:",
        frames / allocations
    );

    let [bare, first, later, theirs] = interleaved(
        9,
        [
            &mut || parse::<2>(&files, &mut || ())[1],
            &mut || (take_whole(&recorder), parse::<1>(&files, &mut record)[0]).1,
            &mut || (take_whole(&recorder), parse::<4>(&files, &mut record)[3]).1,
            &mut || parse::<2>(&files, &mut || _ = black_box(libunwind()))[1],
        ],
    );
    let each = |seconds: f64| (seconds - bare) * 1e9 / allocations as f64;
    heading(&["Pass over the files", "`record`", "libunwind, its cache warm", "Ratio"]);
    for (pass, ours) in [("The first after `take`", first), ("The fourth", later)] {
        let (ours, theirs) = (each(ours), each(theirs));
        println!("| {pass} | {ours:.0} | {theirs:.0} | {:.2} |", ours / theirs);
    }
}
