//! A sample at every instruction, by x86-64's trap flag.

use std::ffi::c_void;
use std::hint::black_box;

use libc::{SIGTRAP, siginfo_t};

use crate::fixture::{self, Function};
use crate::oracle::{self, HITS};
use crate::signals::record_interrupted;
use crate::support::isolated;

extern "C-unwind" fn nothing() {}

/// Calls `function` with the trap flag set, which raises `SIGTRAP` after every instruction.
#[inline(never)]
fn single_step(function: Function) {
    #[unsafe(naked)]
    extern "C" fn flip_trap_flag() {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "pushfq",
            ".cfi_adjust_cfa_offset 8",
            "xor qword ptr [rsp], 0x100",
            "popfq",
            ".cfi_adjust_cfa_offset -8",
            "ret",
            ".cfi_endproc",
        )
    }
    flip_trap_flag();
    function(nothing, 100);
    flip_trap_flag();
    black_box(());
}

fn mapping_names(profile: &stack_recorder::Profile) -> Vec<&str> {
    let leaves = profile.samples().filter_map(|sample| sample.locations().next()?.mapping());
    leaves.map(|mapping| mapping.file_name()).collect()
}

#[test]
fn at_every_instruction_of_prologues_the_plt_and_the_vdso() {
    extern "C" fn check_interrupted(_: i32, _: *mut siginfo_t, context: *mut c_void) {
        unsafe { HITS.record_interrupted(context, [1]) };
        // The first caller is the trampoline.
        oracle::expect(oracle::callers_of(check_interrupted as *const () as usize).split_off(1));
    }
    isolated(|| {
        let library = fixture::frames(&[]);
        let functions = [c"through_plt_and_vdso", c"with_two_allocas", c"with_spare_fp"]
            .map(|name| library.function(name));
        // Binds the PLT's entries.
        functions.iter().for_each(|function| function(nothing, 100));
        oracle::handle(SIGTRAP, 0, check_interrupted);
        let recorder = oracle::start();
        functions.into_iter().for_each(single_step);
        let profile = recorder.stop().unwrap();
        oracle::assert_same(&oracle::counts(&profile, 0), &oracle::take_expected());
        let names = mapping_names(&profile);
        assert!(["[vdso]", "libframes.so"].iter().all(|name| names.contains(name)), "{names:?}");
    });
}

/// libgcc gives up here, so the stacks are only checked to reach the root.
#[test]
fn at_every_instruction_of_a_plt_without_unwind_tables() {
    isolated(|| {
        let library = fixture::frames(&["-Wl,--no-ld-generated-unwind-info,-z,now"]);
        let function = library.function(c"through_plt_and_vdso");
        oracle::handle(SIGTRAP, 0, record_interrupted);
        let recorder = oracle::start();
        single_step(function);
        let stacks = oracle::counts(&recorder.stop().unwrap(), 0);
        assert!(stacks.len() > 20, "{} stacks", stacks.len());
        for stack in stacks.keys() {
            assert_eq!(stack.last(), Some(&oracle::root()), "{stack:x?}");
        }
    });
}
