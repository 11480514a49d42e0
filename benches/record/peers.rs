//! Other ways to get a stack. Each gives the number of frames that it found.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::process::Command;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};

const ROOM: usize = 128;

/// The instruction, stack and frame pointers.
#[inline(always)]
fn registers() -> [u64; 3] {
    let (pc, sp, fp);
    // SAFETY: this only copies registers.
    unsafe {
        std::arch::asm!("lea {}, [rip]", "mov {}, rsp", "mov {}, rbp", out(reg) pc, out(reg) sp, out(reg) fp)
    };
    [pc, sp, fp]
}

/// libunwind's `unw_backtrace`.
pub fn libunwind() -> impl FnMut() -> usize {
    type Backtrace = unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int;
    // SAFETY: the symbol has this type in every version of the library.
    let backtrace = unsafe {
        let library = libc::dlopen(c"libunwind.so.8".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "this needs libunwind.so.8: install Debian's libunwind8");
        let symbol = libc::dlsym(library, c"unw_backtrace".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Backtrace>>(symbol).unwrap()
    };
    let mut frames = [std::ptr::null_mut(); ROOM];
    // SAFETY: the buffer has that much room.
    move || unsafe { backtrace(frames.as_mut_ptr(), ROOM as c_int) as usize }
}

pub fn backtrace_crate() -> usize {
    let mut count = 0;
    backtrace::trace(|frame| {
        black_box(frame.ip());
        count += 1;
        true
    });
    count
}

/// framehop with its own cache, over the modules that are loaded now.
pub fn framehop() -> impl FnMut() -> usize {
    type Walker = UnwinderX86_64<&'static [u8]>;

    unsafe extern "C" fn add(
        info: *mut libc::dl_phdr_info,
        _: usize,
        walker: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a module that stays loaded, and `walker` is passed below.
        unsafe {
            let base = (*info).dlpi_addr;
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let ranges = |kind| {
                headers
                    .iter()
                    .filter(move |h| h.p_type == kind)
                    .map(|h| h.p_vaddr..h.p_vaddr + h.p_memsz)
            };
            let bytes = |at: &std::ops::Range<u64>| {
                std::slice::from_raw_parts(
                    (base + at.start) as *const u8,
                    (at.end - at.start) as usize,
                )
            };
            let Some(index) = ranges(libc::PT_GNU_EH_FRAME).next() else { return 0 };
            let offset = i32::from_le_bytes(bytes(&index)[4..8].try_into().unwrap());
            let start = (index.start + 4).wrapping_add_signed(offset.into());
            let tables =
                start..ranges(libc::PT_LOAD).find(|load| load.contains(&start)).unwrap().end;
            let sections = ExplicitModuleSectionInfo {
                eh_frame: Some(bytes(&tables)),
                eh_frame_svma: Some(tables),
                eh_frame_hdr: Some(bytes(&index)),
                eh_frame_hdr_svma: Some(index),
                ..Default::default()
            };
            let end = ranges(libc::PT_LOAD).map(|load| load.end).max().unwrap();
            (*walker.cast::<Walker>()).add_module(Module::new(
                String::new(),
                base..base + end,
                base,
                sections,
            ));
        }
        0
    }
    let (mut walker, mut cache, mut frames) = (Walker::new(), CacheX86_64::new(), [0; ROOM]);
    // SAFETY: the callback takes a `Walker`.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut walker).cast()) };
    move || {
        let [pc, sp, fp] = registers();
        // SAFETY: this program's unwind tables are right, so they lead only to its stack.
        let read = &mut |address| Ok(unsafe { *(address as *const u64) });
        let mut walk = walker.iter_frames(pc, UnwindRegsX86_64::new(pc, sp, fp), &mut cache, read);
        let mut count = 0;
        while let Ok(Some(frame)) = walk.next() {
            frames[count % ROOM] = frame.address();
            count += 1;
        }
        black_box(&frames);
        count
    }
}

/// Follows `count` frame pointers, with no checks at all.
///
/// # Safety
/// The frame pointer register leads through that many frames.
#[inline(always)]
pub unsafe fn frame_pointers(count: usize, frames: &mut [u64; ROOM]) {
    let mut frame = registers()[2] as *const u64;
    for place in &mut frames[..count] {
        // SAFETY: the caller's promise.
        unsafe { (*place, frame) = (*frame.add(1), *frame as *const u64) };
    }
    black_box(frames);
}

/// Nanoseconds for an `Add` and a `Remove` on a profile of Go's, if Go is installed.
pub fn go_add_and_remove() -> Option<f64> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/record/add_remove.go");
    let output = Command::new("go").env("CGO_ENABLED", "0").args(["run", source]).output().ok()?;
    String::from_utf8(output.stdout).ok()?.trim().parse().ok()
}
