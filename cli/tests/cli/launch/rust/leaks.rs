//! Leaks 8 MiB. With `--cfg bump`, they come from a global allocator that never calls `malloc`.

#[cfg(bump)]
mod bump {
    use std::alloc::{GlobalAlloc, Layout};
    use std::sync::atomic::{AtomicUsize, Ordering};

    static mut MEMORY: [u8; 16 << 20] = [0; 16 << 20];

    struct Bump(AtomicUsize);

    #[global_allocator]
    static ALLOCATOR: Bump = Bump(AtomicUsize::new(0));

    // SAFETY: each part of `MEMORY` is handed out once, and this program needs only half of it.
    unsafe impl GlobalAlloc for Bump {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            let offset = self.0.fetch_add(layout.size() + layout.align(), Ordering::Relaxed);
            let start = (&raw mut MEMORY).cast::<u8>().wrapping_add(offset);
            start.wrapping_add(start.align_offset(layout.align()))
        }

        unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
    }
}

fn main() {
    println!("{}", std::hint::black_box(vec![1_u8; 8 << 20]).leak().len());
}
