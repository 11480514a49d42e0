//! Bad registers, bad rules and foreign stacks shorten a stack, and never fault.

use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::arch;
use crate::fixture::{self, Callback, Guarded};
use crate::oracle::{self, HITS, TRUNCATED, check, record};
use crate::support::isolated;

#[test]
fn a_frame_with_a_junk_frame_pointer_or_bad_rules_is_the_last_one() {
    isolated(|| {
        let (library, zeros) = (fixture::frames(&[]), Guarded::new(4096));
        let local = &raw const library as usize;
        let junk = [0, 1, 8, zeros.start, zeros.end - 8, zeros.end, local + 1, 1 << 47, usize::MAX];
        let recorder = oracle::start();
        for name in [c"with_junk_fp", c"without_rules", c"with_wrong_rules", c"with_wild_rules"] {
            let function = library.function(name);
            (0..3).for_each(|_| junk.iter().for_each(|&value| function(record, value)));
            let stacks = oracle::counts(&recorder.take().unwrap(), 0);
            assert_eq!(stacks.values().sum::<i64>(), 3 * junk.len() as i64);
            for stack in stacks.keys() {
                // A junk return address may follow the function's own frame.
                let in_function = stack[1].wrapping_sub(function as usize as u64) < 32;
                let ends = stack.len() <= 4 && stack.last() == Some(&TRUNCATED);
                assert!(in_function && ends, "{name:?}: {stack:x?}");
            }
        }
    });
}

#[test]
fn garbage_registers_keep_their_leaf() {
    const RECORDS: i64 = 20_000;

    isolated(|| {
        let mut random = fastrand::Rng::with_seed(7);
        let library = fixture::frames(&[]);
        let (gone, words) = (fixture::build("frames.c", "libgone.so", &[]), Guarded::new(8192));
        let gone = gone.open();
        let recorder = oracle::start();
        let trampoline = oracle::trampoline();
        let code = [
            library.function(c"realigned") as usize,
            library.function(c"like_openssl") as usize,
            gone.function(c"with_alloca") as usize,
            libc::qsort as *const () as usize,
            libc::printf as *const () as usize,
            check as *const () as usize,
        ];
        gone.function(c"with_alloca")(record, 16);
        gone.close();
        drop(recorder.take().unwrap());

        let local = &raw const random as usize;
        let data = [0, words.start, words.end, local, local - (2 << 20), 1 << 47, usize::MAX];
        let mut value = || match random.u8(..8) {
            0 => random.usize(..),
            1 => trampoline as usize,
            2..5 => code[random.usize(..code.len())] + random.usize(..100),
            _ => data[random.usize(..data.len())].wrapping_add_signed(random.isize(-512..512) * 4),
        };
        (words.start..words.end).step_by(8).for_each(|at| unsafe { *(at as *mut usize) = value() });

        let mut context: libc::ucontext_t = unsafe { std::mem::zeroed() };
        let mut leaves = oracle::Counts::new();
        for _ in 0..RECORDS {
            arch::fill_registers(&mut context, &mut value);
            let pc = value();
            arch::point_at(&mut context, pc, value());
            // Addresses have 48 bits.
            let leaf = pc as u64 & ((1 << 48) - 1);
            *leaves.entry(vec![leaf]).or_default() += 1;
            unsafe {
                *libc::__errno_location() = 77;
                HITS.record_interrupted((&raw mut context).cast(), [1]);
                assert_eq!(*libc::__errno_location(), 77);
            }
        }
        let mut recorded = oracle::Counts::new();
        for (stack, count) in oracle::counts(&recorder.stop().unwrap(), 0) {
            *recorded.entry(vec![stack[0]]).or_default() += count;
        }
        oracle::assert_same(&recorded, &leaves);
    });
}

#[test]
fn junk_may_point_at_a_dead_page_that_the_host_has_since_guarded() {
    static GUARD: AtomicUsize = AtomicUsize::new(0);
    static WITH_JUNK_FP: OnceLock<fixture::Function> = OnceLock::new();

    /// Has the unwinder find half a mebibyte of the stack readable, and gives a page of it.
    #[inline(never)]
    fn record_far_down() -> usize {
        let frame = black_box([0u8; 512 << 10]);
        record();
        (&raw const frame[64 << 10]).addr() & !4095
    }
    extern "C" fn record_junk(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
        let mut context = unsafe { *context.cast::<libc::ucontext_t>() };
        // From the page below, a frame reaches up into the guard.
        for junk in [GUARD.load(SeqCst), GUARD.load(SeqCst) - 8] {
            arch::point_at(&mut context, record as *const () as usize, junk);
            unsafe { HITS.record_interrupted((&raw mut context).cast(), [1]) };
            WITH_JUNK_FP.get().unwrap()(record, junk);
        }
    }
    isolated(|| {
        WITH_JUNK_FP.get_or_init(|| fixture::frames(&[]).function(c"with_junk_fp"));
        Guarded::new(256 << 10).into_alternate_stack();
        let recorder = oracle::start();
        GUARD.store(record_far_down(), SeqCst);
        let protect = |access| unsafe { libc::mprotect(GUARD.load(SeqCst) as _, 4096, access) };
        assert_eq!(protect(libc::PROT_NONE), 0);
        drop(recorder.take().unwrap());
        for flags in [libc::SA_ONSTACK, 0] {
            fixture::handle(libc::SIGUSR1, flags, record_junk);
            fixture::raise(libc::SIGUSR1);
        }
        assert_eq!(protect(libc::PROT_READ | libc::PROT_WRITE), 0);
        let stacks = oracle::counts(&recorder.stop().unwrap(), 0);
        assert_eq!(stacks.values().sum::<i64>(), 8);
        assert!(stacks.keys().all(|stack| stack.last() == Some(&TRUNCATED)), "{stacks:x?}");
    });
}

#[test]
fn the_frames_inside_a_fiber_are_kept() {
    #[inline(never)]
    extern "C-unwind" fn fiber() {
        [check as Callback; 3].iter().for_each(|call| black_box(call)());
        black_box(());
    }
    isolated(|| {
        let on_fiber = fixture::frames(&[]).function(c"on_fiber");
        let recorder = oracle::start();
        for round in 0..50 {
            // Each stack is unmapped, and the next overlaps it in another way.
            let stack = Guarded::new((256 + round % 5 * 64) << 10);
            on_fiber(fiber, stack.start);
            check();
        }
        // A fiber's first frame has no rules, which libgcc takes for the root.
        let mut recorded = oracle::Counts::new();
        for (mut stack, count) in oracle::counts(&recorder.stop().unwrap(), 1) {
            stack.pop_if(|last| *last == TRUNCATED);
            *recorded.entry(stack).or_default() += count;
        }
        oracle::assert_same(&recorded, &oracle::take_expected());
    });
}

#[test]
fn generated_code_without_a_frame_pointer_ends_a_stack() {
    /// The offset of the last byte of its call.
    const CALL_END: u64 = if cfg!(target_arch = "aarch64") { 7 } else { 2 };

    isolated(|| {
        let (page, function) = fixture::generated();
        let recorder = oracle::start();
        (0..3).for_each(|_| function(record, 0));
        let expected = [(vec![page.start as u64 + CALL_END, TRUNCATED], 3)].into();
        oracle::assert_same(&oracle::counts(&recorder.stop().unwrap(), 1), &expected);
    });
}
