//! Code that is hard to unwind, or that uses an unwinder itself.

use std::backtrace::Backtrace;
use std::hint::black_box;
use std::time::Duration;

use stack_recorder::Labels;

use super::{Context, NOTES, Round, note, room, work};
use crate::fixture::{self, Guarded};

pub const TWINS: [&str; 2] = ["libone.so", "libtwo.so"];

/// Two libraries with different frames take turns, as a rule at one address.
pub fn libraries_in_turn(_: &Context) -> Round {
    let twins = [(TWINS[0], "-DFRAME=200", "-DNAME=one"), (TWINS[1], "-DFRAME=600", "-DNAME=two")]
        .map(|(file, frame, name)| {
            fixture::build("twin.c", file, &[frame, name, "-Wl,--build-id"])
        });
    Box::new(move || {
        for (twin, name) in twins.iter().zip(TWINS) {
            let (_room, _label) = (room(), Labels::new().with("library", name).enter());
            let library = twin.open();
            // Now and then one stays long enough for the collector to see it.
            if fastrand::u8(..50) == 0 {
                std::thread::sleep(Duration::from_millis(15));
            }
            library.function(c"twin")(work, 0);
            library.close();
        }
    })
}

struct RecordsOnDrop;

impl Drop for RecordsOnDrop {
    fn drop(&mut self) {
        NOTES.record(note());
    }
}

pub fn panics(_: &Context) -> Round {
    fixture::register_a_jit_frame();
    Box::new(|| {
        let caught = std::panic::catch_unwind(|| {
            let _in_mid_panic = RecordsOnDrop;
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(caught.is_err());
    })
}

pub fn exceptions(_: &Context) -> Round {
    extern "C-unwind" fn in_destructor() {
        NOTES.record(note());
    }
    fixture::register_a_jit_frame();
    let library = fixture::build("../torture/throw.cpp", "libthrow.so", &["-lstdc++"]).open();
    let throw_and_catch = library.function(c"throw_and_catch");
    Box::new(move || throw_and_catch(in_destructor, fastrand::usize(..8)))
}

pub fn backtraces(_: &Context) -> Round {
    Box::new(|| {
        let backtrace = Backtrace::force_capture();
        NOTES.record(note());
        if fastrand::u8(..) == 0 {
            let _room = room();
            black_box(backtrace.to_string());
        }
    })
}

/// On stacks that are unmapped and made anew, with and without a link back to the thread's own.
pub fn coroutines(_: &Context) -> Round {
    let library = fixture::frames(&[]);
    let [on_fiber, on_linked_stack] =
        [c"on_fiber", c"on_linked_stack"].map(|f| library.function(f));
    Box::new(move || {
        let _room = room();
        let stack = Guarded::new((256 + fastrand::usize(..5) * 64) << 10);
        on_fiber(work, stack.start);
        on_linked_stack(work, stack.end);
    })
}

pub fn generated(_: &Context) -> Round {
    let (page, function) = fixture::generated();
    Box::new(move || {
        // It pushes this where an unwinder that guesses will look for a return address.
        function(work, [page.start, page.end, fastrand::usize(..)][fastrand::usize(..3)]);
        black_box(&page);
    })
}

/// Registers that are random, or near code, or near stacks and guard pages.
pub fn garbage_registers(_: &Context) -> Round {
    let (words, mut random) = (Guarded::new(8192), fastrand::Rng::with_seed(1));
    Box::new(move || {
        let (words, mut context) = (&words, unsafe { std::mem::zeroed::<libc::ucontext_t>() });
        let (ours, theirs) = (work as *const () as usize, libc::qsort as *const () as usize);
        let near = [0, ours, theirs, words.start, words.end, &raw const context as usize, 1 << 47];
        let slot = words.start + 8 * random.usize(..1024);
        let mut value = || match random.usize(..=near.len()) {
            at if at == near.len() => random.usize(..),
            at => near[at].wrapping_add_signed(random.isize(-4096..4096) << random.u8(..4)),
        };
        context.uc_mcontext.gregs.fill_with(|| value() as i64);
        unsafe {
            *(slot as *mut usize) = value();
            NOTES.record_interrupted((&raw const context).cast(), note());
        }
        // Each is a new stack, which the reader of the trace must keep.
        work();
    })
}
