//! Stacks that must equal libgcc's, frame for frame.

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::{Barrier, OnceLock};

use crate::fixture::{self, Callback, Function, Guarded};
use crate::oracle::{self, DEPTH, TRUNCATED, assert_exact_repeatedly, check};
use crate::support::isolated;

/// Takes the path that the digits of `path` spell, through functions of different frame sizes.
#[inline(never)]
fn descend<const SIZE: usize>(path: u64) {
    const NEXT: [fn(u64); 4] = [descend::<8>, descend::<9>, descend::<200>, descend::<5000>];
    let mut bytes = [0u8; SIZE];
    black_box(&mut bytes);
    if path == 0 {
        check()
    } else {
        NEXT[path as usize % 4](path / 4)
    }
    black_box(&mut bytes);
}

/// More than a table uses shortcuts for, so that the later records unwind what has changed.
#[test]
fn many_stacks_that_share_a_leaf_and_a_stack_pointer() {
    isolated(|| assert_exact_repeatedly(|| (0..1536).for_each(descend::<8>)));
}

#[test]
fn sixty_four_threads_that_learn_the_same_rules_at_once() {
    isolated(|| {
        let (recorder, barrier) = (oracle::start(), Barrier::new(64));
        std::thread::scope(|scope| {
            for thread in 0..64 {
                let barrier = &barrier;
                scope.spawn(move || {
                    barrier.wait();
                    (0..20).for_each(|n| descend::<8>(thread * 20 + n));
                });
            }
        });
        oracle::assert_exact(&recorder);
    });
}

#[test]
fn through_libc() {
    unsafe extern "C" fn compare(a: *const c_void, b: *const c_void) -> i32 {
        check();
        unsafe { *a.cast::<i32>() - *b.cast::<i32>() }
    }
    isolated(|| {
        assert_exact_repeatedly(|| {
            let mut numbers = [5, 3, 8, 1, 9, 2, 7, 4];
            unsafe { libc::qsort(numbers.as_mut_ptr().cast(), numbers.len(), 4, Some(compare)) };
        });
    });
}

#[test]
fn through_frames_whose_size_varies() {
    isolated(|| {
        let library = fixture::frames(&[]);
        let functions = [c"with_alloca", c"with_two_allocas", c"realigned", c"like_openssl"]
            .map(|name| library.function(name));
        assert_exact_repeatedly(|| {
            for function in functions {
                (16..1024).step_by(16).for_each(|size| function(check, size));
            }
        });
    });
}

/// Two stacks have the same stack pointer at the leaf, and the first leaves its return addresses in
/// what is then the second's `alloca`. Only the saved frame pointer tells them apart.
#[test]
fn stale_return_addresses_inside_an_alloca_are_not_believed() {
    static WITH_ALLOCA: OnceLock<Function> = OnceLock::new();
    extern "C-unwind" fn deeper(call: Callback, size: usize) {
        // Keeps the stale address out of reach of whatever runs between two turns.
        black_box(&mut [0u8; 1024]);
        WITH_ALLOCA.get().unwrap()(call, size);
        black_box(());
    }
    isolated(|| {
        let with_alloca =
            *WITH_ALLOCA.get_or_init(|| fixture::frames(&[]).function(c"with_alloca"));
        let deep = (deeper as Function, 16);
        let turns =
            (1024..1536).step_by(16).flat_map(|size| [deep, deep, deep, (with_alloca, size)]);
        let turns: Vec<_> = turns.collect();
        assert_exact_repeatedly(|| {
            // One call site for both, so that the stacks are alike from here on up.
            for &(function, size) in black_box(&turns) {
                function(check, size);
            }
        });
    });
}

#[test]
fn through_code_that_keeps_data_in_the_frame_pointer() {
    isolated(|| {
        let with_spare_fp = fixture::frames(&[]).function(c"with_spare_fp");
        assert_exact_repeatedly(|| {
            [0, 8, usize::MAX].iter().for_each(|&n| with_spare_fp(check, n))
        });
    });
}

#[test]
fn through_a_panic() {
    struct CheckOnDrop;
    impl Drop for CheckOnDrop {
        fn drop(&mut self) {
            check();
        }
    }
    isolated(|| {
        assert_exact_repeatedly(|| {
            std::panic::set_hook(Box::new(|_| check()));
            let caught = std::panic::catch_unwind(|| {
                let _guard = CheckOnDrop;
                panic!("planted");
            });
            drop(std::panic::take_hook());
            assert!(caught.is_err());
        });
    });
}

#[test]
fn from_a_switched_stack_back_to_the_threads_own() {
    isolated(|| {
        let on_linked_stack = fixture::frames(&[]).function(c"on_linked_stack");
        // One is mapped before the thread's stack and one after, so that they lie on either side.
        let earlier = Guarded::new(16 << 20);
        let run = move || {
            let later = Guarded::new(16 << 20);
            for stack in [&earlier, &later] {
                assert_exact_repeatedly(|| on_linked_stack(check, stack.end));
            }
        };
        std::thread::Builder::new().stack_size(16 << 20).spawn(run).unwrap().join().unwrap();
    });
}

#[test]
fn recursion_past_the_limit_ends_in_truncated() {
    #[inline(never)]
    fn recurse(levels: usize) {
        if levels == 0 {
            check()
        } else {
            recurse(black_box(levels - 1))
        }
        black_box(());
    }
    isolated(|| {
        let recorder = oracle::start();
        (0..3).for_each(|_| (DEPTH - 60..DEPTH + 5).chain([2000]).for_each(recurse));
        let mut expected = oracle::Counts::new();
        for (mut callers, count) in oracle::take_expected() {
            if callers.len() >= DEPTH {
                callers.truncate(DEPTH - 1);
                callers.push(TRUNCATED);
            }
            *expected.entry(callers).or_default() += count;
        }
        assert!(expected.keys().any(|callers| callers.len() == DEPTH - 1), "none fits exactly");
        oracle::assert_same(&oracle::counts(&recorder.stop().unwrap(), 1), &expected);
    });
}
