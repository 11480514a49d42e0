//! Checks of what the public API does not show: single walks, stack use, module descriptions and blocked
//! threads. Whole stacks are tested in `tests/unwind`.

mod blocked;
#[cfg(target_arch = "x86_64")]
mod no_table;

use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use super::*;
use crate::unwind::{Frame, Origin};

const DEPTH: usize = 128;

/// Walks from here, and lets `then` look at the frames and the stack pointer while they are live.
#[inline(never)]
fn walk_here<T>(depth: usize, then: impl FnOnce(Vec<Frame>, usize) -> T) -> T {
    modules::refresh();
    let mut frames = vec![Frame::TRUNCATED; depth + 1];
    let (mut bounds, regs) = (StackBounds::UNKNOWN, Registers::here());
    // SAFETY: the bounds are new, and this frame is live.
    let len = unsafe { walk(&regs, Origin::Here, &mut bounds, &mut frames) };
    frames.truncate(len);
    black_box(then(frames, regs.sp))
}

/// The return addresses that libgcc finds, less one.
fn oracle() -> Vec<u64> {
    let mut addresses = Vec::new();
    backtrace::trace(|frame| {
        addresses.extend((frame.ip() as u64).checked_sub(1));
        true
    });
    addresses
}

fn addresses(frames: &[Frame]) -> Vec<u64> {
    frames.iter().map(|frame| frame.address()).collect()
}

#[test]
fn a_walk_equals_libgccs() {
    walk_here(DEPTH, |frames, _| {
        let (ours, theirs) = (addresses(&frames[1..]), oracle());
        assert!(ours.len() > 5 && theirs.ends_with(&ours), "{ours:x?} against {theirs:x?}");
        assert_eq!(frames[0].module(), modules::main_program());
    });
}

#[test]
#[cfg(target_arch = "aarch64")]
#[ignore = "needs a build with pac-ret, and a processor that has it"]
fn signed_return_addresses_give_the_same_stack() {
    walk_here(DEPTH, |frames, sp| {
        let mut words = (0..128).filter_map(|slot| read_word(sp + slot * WORD));
        let caller = frames[1].address() as usize + 1;
        assert!(words.any(|word| word != caller && arch::strip(word) == caller), "not signed");
        assert!(oracle().ends_with(&addresses(&frames[1..])));
    });
}

#[test]
fn a_stack_is_truncated_only_if_it_is_deeper_than_the_limit() {
    let walk = |depth| walk_here(depth, |frames, _| frames);
    let whole = walk(DEPTH).len();
    assert_ne!(walk(whole).last(), Some(&Frame::TRUNCATED));
    for depth in [1, whole - 1] {
        let frames = walk(depth);
        assert_eq!((frames.len(), frames[depth]), (depth + 1, Frame::TRUNCATED));
    }
}

#[test]
fn modules_are_described_as_the_kernel_maps_them() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    modules::refresh();
    let mut checked = 0;
    for line in maps.lines().filter(|line| line.contains(" r-xp ") && line.contains(['/', '['])) {
        let fields: Vec<_> = line.split_whitespace().collect();
        let hex = |digits| u64::from_str_radix(digits, 16).unwrap();
        let (start, limit) = fields[0].split_once('-').unwrap();
        let known = modules::last_at(hex(start).midpoint(hex(limit)) as usize);
        let known = known.unwrap_or_else(|| panic!("no module for {line}"));
        let module = modules::get(known.id).unwrap();
        assert_eq!(
            (module.start, module.limit, module.file_offset, module.path.file_name()),
            (hex(start), hex(limit), hex(fields[2]), Path::new(fields[5]).file_name())
        );
        assert!(module.path.is_absolute() || module.path == Path::new("[vdso]"));
        assert!(known.image.permanent, "{line}");
        checked += 1;
    }
    assert!(checked >= 4, "{maps}");
}

#[test]
#[cfg(not(target_feature = "crt-static"))]
fn a_module_is_found_in_the_loader_s_list_where_the_c_library_cannot_be_asked() {
    modules::refresh();
    for address in [libc::atoi as *const () as usize, oracle as *const () as usize] {
        let found = modules::search_list(address).map(|known| known.id);
        assert_eq!(found, Some(modules::last_at(address).unwrap().id));
    }
    assert!(modules::search_list(Registers::here().sp).is_none());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_first_walk_uses_little_of_the_callers_stack() {
    const PAINTED: usize = 16 << 10;
    const PAINT: u8 = 0xa5;

    modules::refresh();
    modules::release();
    let mut frames = [Frame::TRUNCATED; DEPTH + 1];
    let mut bounds = StackBounds::UNKNOWN;
    let regs = Registers::here();
    let bottom = regs.sp - PAINTED;
    // SAFETY: the bytes are below this frame, in the thread's stack; the bounds are new.
    let used = unsafe {
        std::arch::asm!("rep stosb", inout("rdi") bottom => _, inout("rcx") PAINTED => _, in("al") PAINT);
        walk(&regs, Origin::Here, &mut bounds, &mut frames);
        let mut untouched = 0;
        while *((bottom + untouched) as *const u8) == PAINT {
            untouched += 1;
        }
        PAINTED - untouched
    };
    println!("{used} bytes");
    assert!(frames[3].module().is_some());
    assert!(used <= 1536, "a walk used {used} bytes");
}

#[test]
fn a_busy_pool_still_lends_a_stack_of_its_own_to_each() {
    fn nest(levels: u8) -> u8 {
        let mut reached = 0;
        scratch::run(&mut |buffer| {
            buffer[0] = levels;
            reached = 1 + if levels > 1 { nest(levels - 1) } else { 0 };
            reached *= u8::from(buffer[0] == levels);
        });
        reached
    }
    assert_eq!(nest(64), 64);
}

#[test]
fn a_signal_waits_until_the_thread_has_left_the_scratch_stack() {
    static HANDLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle(_: i32) {
        HANDLED.store(true, SeqCst);
    }
    let (signal, mut handled_early) = (libc::SIGRTMIN() + 11, true);
    // SAFETY: the handler only stores a flag, and no other test uses this signal.
    unsafe { libc::signal(signal, handle as *const () as usize) };
    scratch::run(&mut |_| {
        // SAFETY: no other test uses this signal.
        unsafe { libc::raise(signal) };
        handled_early = HANDLED.load(SeqCst);
    });
    assert!(!handled_early && HANDLED.load(SeqCst));
}

/// Whether new bounds hold the caller's frame, and whether they hold `other`.
fn bounds_hold(other: usize) -> (bool, bool) {
    let mut bounds = StackBounds::UNKNOWN;
    let holds_other = bounds.top_above(other).is_some();
    (bounds.top_above(Registers::here().sp).is_some(), holds_other)
}

#[test]
fn the_main_threads_stack_is_found() {
    static FOUND: OnceLock<(bool, bool)> = OnceLock::new();
    extern "C" fn before_main() {
        // SAFETY: has no preconditions.
        FOUND.get_or_init(|| bounds_hold(unsafe { libc::pthread_self() } as usize - WORD));
    }
    #[used]
    #[unsafe(link_section = ".init_array")]
    static CONSTRUCTOR: extern "C" fn() = before_main;

    assert_eq!(FOUND.get(), Some(&(true, false)));
}

#[test]
fn memory_right_below_a_stack_without_a_guard_is_not_taken_for_it() {
    const HALF: usize = 256 << 10;
    extern "C" fn thread(below: *mut libc::c_void) -> *mut libc::c_void {
        Box::into_raw(Box::new(bounds_hold(below as usize))).cast()
    }
    let mut block = vec![0u128; 2 * HALF / 16];
    // SAFETY: the block outlives the thread, which returns a box.
    let found = unsafe {
        let stack = block.as_mut_ptr().byte_add(HALF).cast();
        let (mut attributes, mut id, mut result) = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstack(&mut attributes, stack, HALF);
        assert_eq!(libc::pthread_create(&mut id, &attributes, thread, stack.byte_sub(WORD)), 0);
        libc::pthread_join(id, &mut result);
        *Box::from_raw(result.cast::<(bool, bool)>())
    };
    assert_eq!(found, (true, false));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_instruction_of_an_lld_plt_has_its_rule() {
    use rule::{Base, Rule, SavedFp, SavedReturn};

    let header = [0xff, 0x35, 1, 2, 0, 0, 0xff, 0x25, 3, 4, 0, 0, 0x0f, 0x1f, 0x40, 0];
    let entry = [0xff, 0x25, 5, 6, 0, 0, 0x68, 0, 0, 0, 0, 0xe9, 0xe0, 0xff, 0xff, 0xff];
    let plt = [[0xcc; 16], header, entry, entry].concat();
    for (at, cfa) in [(32, 8), (38, 8), (43, 16), (16, 16), (22, 24), (48, 8)] {
        let rule = arch::code::stub_rule(&plt[at - 6..at], &plt[at..at + 10]);
        let expected =
            Rule::offset_from(Base::Sp, cfa, SavedFp::Unchanged, SavedReturn::BelowCfa(8));
        assert_eq!(rule, expected, "at {at}");
    }
    assert_eq!(arch::code::stub_rule(&plt[..6], &plt[6..16]), None);
}

/// Signals interrupt a loop of calls into libc at random instructions: in leaves, prologues,
/// epilogues and the PLT.
#[test]
fn interrupted_code_is_walked_to_its_root_from_its_context_and_from_the_handler() {
    const SAMPLES: usize = 300;
    static STACKS: Mutex<Vec<[[Frame; DEPTH + 1]; 2]>> = Mutex::new(Vec::new());
    static TAKEN: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn sample(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
        let (mut stacks, mut bounds) =
            ([[Frame::from_bits(0); DEPTH + 1]; 2], StackBounds::UNKNOWN);
        // SAFETY: the context is the kernel's, the bounds are new, and this frame is live.
        unsafe {
            let interrupted = crate::unwind::interrupted_registers(context).unwrap();
            walk(&interrupted, Origin::Interrupted, &mut bounds, &mut stacks[0]);
            walk(&Registers::here(), Origin::Here, &mut bounds, &mut stacks[1]);
        }
        // The interrupted loop neither locks nor allocates.
        STACKS.lock().unwrap().push(stacks);
        TAKEN.fetch_add(1, SeqCst);
    }
    #[inline(never)]
    fn work(levels: usize) {
        black_box(&mut [0u8; 600]);
        // SAFETY: the string is terminated.
        black_box(unsafe { libc::atoi(black_box(c"12").as_ptr()) });
        if levels > 0 {
            work(black_box(levels - 1));
        }
        black_box(());
    }
    let callers = walk_here(DEPTH, |frames, _| addresses(&frames[2..]));
    let signal = libc::SIGRTMIN() + 12;
    // SAFETY: no other test uses this signal, and this thread outlives the one that sends it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (sample as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(signal, &action, std::ptr::null_mut());
        let (target, started) =
            (libc::pthread_self() as usize, &*Box::leak(Box::new(OnceLock::new())));
        std::thread::spawn(move || {
            started.wait();
            for sent in 0..SAMPLES {
                libc::pthread_kill(target as libc::pthread_t, signal);
                while TAKEN.load(SeqCst) == sent {
                    std::thread::sleep(std::time::Duration::from_micros(100));
                }
            }
        });
        started.set(()).unwrap();
    }
    while TAKEN.load(SeqCst) < SAMPLES {
        work(3);
    }
    for stacks in STACKS.lock().unwrap().iter() {
        let [interrupted, handler] = stacks.map(|frames| {
            addresses(&frames).into_iter().take_while(|&address| address != 0).collect::<Vec<_>>()
        });
        assert!(interrupted.ends_with(&callers), "{interrupted:x?} against {callers:x?}");
        assert!(handler.ends_with(&interrupted), "{handler:x?} against {interrupted:x?}");
    }
}

#[test]
fn the_dead_part_of_a_stack_is_opened_only_a_page_at_a_time() {
    let (mut bounds, sp) = (StackBounds::UNKNOWN, Registers::here().sp);
    assert_eq!(bounds.readable_around(sp).map(|part| part.end), bounds.top_above(sp));
    assert_eq!(bounds.readable_around(sp - 8 * PAGE).map(|part| part.len()), Some(PAGE));
}
