//! Single steps without a table, in a made-up x86-64 process, and the steps for other processes.

use crate::unwind::other_process::*;
use crate::unwind::platform::{arch, inspect, memory, modules};

/// Where the made-up process has a page of each kind of code, and its stack.
const WITH_TABLE: usize = 0x1_0000;
const WITHOUT_TABLE: usize = 0x2_0000;
const GENERATED: usize = 0x3_0000;
const SP: usize = 0x9_0000;

/// Each page has `call rax` before the first of these offsets, and no call before the second.
const AFTER_CALL: usize = 0x800;
const AFTER_NO_CALL: usize = 0x900;

struct Process {
    code: Vec<u8>,
    stack: Vec<usize>,
}

impl Process {
    fn new(stack: &[usize]) -> Self {
        let mut process = Self { code: vec![0xcc; GENERATED + 4096], stack: stack.into() };
        for page in [WITH_TABLE, WITHOUT_TABLE, GENERATED] {
            process.put(page + AFTER_CALL - 2, b"\xff\xd0");
        }
        process
    }

    fn put(&mut self, address: usize, code: &[u8]) {
        self.code[address..][..code.len()].copy_from_slice(code);
    }

    /// The caller's address and how many words higher its stack pointer is. The frame pointer is `fp`
    /// words above the stack pointer.
    fn step(&mut self, pc: usize, fp: usize, is_leaf: bool) -> Option<(usize, usize)> {
        let frame = FrameRegisters { pc, sp: SP, fp: Some(SP + 8 * fp), link: None, is_leaf };
        step_without_table(&frame, self).map(|it| (it.registers.pc, (it.registers.sp - SP) / 8))
    }
}

impl ProcessMemory for Process {
    fn stack_word(&mut self, address: usize) -> Option<usize> {
        self.stack.get(address.checked_sub(SP)? / 8).copied()
    }

    fn read_code(&mut self, address: usize, buffer: &mut [u8]) -> usize {
        std::io::Read::read(&mut self.code.get(address..).unwrap_or_default(), buffer).unwrap()
    }

    fn code_at(&mut self, address: usize) -> Option<Code> {
        match address & !4095 {
            WITH_TABLE | WITHOUT_TABLE => Some(Code::File),
            GENERATED => Some(Code::Generated),
            _ => None,
        }
    }

    fn has_table(&mut self, address: usize) -> bool {
        address & !4095 == WITH_TABLE
    }
}

#[test]
fn a_return_address_must_be_code_and_in_a_file_follow_a_call() {
    for (saved_fp, address, is_believed) in [
        (SP + 64, GENERATED + AFTER_NO_CALL, true),
        (SP + 64, WITH_TABLE + AFTER_CALL, true),
        (SP + 64, WITHOUT_TABLE + AFTER_CALL, true),
        (SP + 64, WITH_TABLE + AFTER_NO_CALL, false),
        (SP + 64, WITHOUT_TABLE + AFTER_NO_CALL, false),
        (SP + 64, SP + 64, false),
        // The first frame of a goroutine.
        (0, WITHOUT_TABLE + AFTER_NO_CALL, true),
    ] {
        let caller = Process::new(&[7, saved_fp, address]).step(GENERATED, 1, false);
        assert_eq!(caller, is_believed.then_some((address, 3)), "{address:x}");
    }
}

#[test]
fn a_record_above_the_true_return_address_is_refused() {
    let after_call = WITH_TABLE + AFTER_CALL;
    assert_eq!(Process::new(&[7, after_call, SP + 64, after_call]).step(GENERATED, 2, false), None);
}

#[test]
fn a_leaf_without_a_frame_keeps_its_caller() {
    let (caller, outer) = (GENERATED + 0x105, GENERATED + AFTER_CALL);
    let process = &mut Process::new(&[caller, SP + 64, outer]);
    // `call GENERATED + 0x200`
    process.put(caller - 5, b"\xe8\xfb\0\0\0");
    assert_eq!(process.step(GENERATED + 0x300, 1, true), Some((caller, 1)));
    // With a prologue in between, that return address is a stale one.
    process.put(GENERATED + 0x27e, b"\x55\x48\x89\xe5");
    assert_eq!(process.step(GENERATED + 0x300, 1, true), Some((outer, 3)));
    // HotSpot's poll before a `ret`
    process.put(GENERATED + 0x300, b"\x49\x3b\xa7\x40\x03\0\0\x0f\x87\x01\0\0\0\xc3");
    assert_eq!(process.step(GENERATED + 0x300, 1, true), Some((caller, 1)));
}

#[test]
fn only_a_leaf_can_be_in_a_prologue() {
    let (stale, caller) = (GENERATED + AFTER_NO_CALL, GENERATED + AFTER_CALL);
    let process = &mut Process::new(&[stale, SP + 64, caller]);
    process.put(GENERATED, b"\x55\x48\x89\xe5");
    assert_eq!(process.step(GENERATED, 1, false), Some((caller, 3)));
}

#[test]
fn the_plt_and_a_signals_frame_are_left_by_their_code_alone() {
    let process = &mut Process::new(&Vec::from_iter(100..200));
    process.put(WITHOUT_TABLE + 16, b"\xff\x25\0\0\0\0");
    let leaf =
        FrameRegisters { pc: WITHOUT_TABLE + 16, sp: SP, fp: None, link: None, is_leaf: true };
    let caller = step_from_plt(&leaf, process).unwrap().registers;
    assert_eq!((caller.pc, caller.sp), (100, SP + 8));

    process.put(WITH_TABLE + 16, b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05");
    assert_eq!([16, 17].map(|at| is_signal_trampoline(WITH_TABLE + at, process)), [true, false]);
    assert_eq!(step_over_signal(SP, process).unwrap().pc, 100 + arch::SIGNAL_PC / 8);
}

#[test]
fn a_frame_pointer_is_found_from_a_files_sections() {
    modules::refresh();
    // After `push rbp; mov rbp, rsp`
    let address = arch::call_on_stack as *const () as usize + 4;
    assert!(inspect::has_unwind_table(address));
    let image = modules::last_at(address).unwrap().image;
    let index = image.index.as_ref().unwrap();
    let section = |address: usize, length: usize| {
        let mut bytes = vec![0; length];
        let pages = bytes.chunks_mut(4096).zip((address..).step_by(4096));
        pages.for_each(|(page, address)| _ = memory::read_some(address, page));
        LoadedSection { bytes: bytes.leak(), address }
    };
    let header = section(index.base, index.rows - index.base + index.count * 8);
    let number =
        |at: usize| i32::from_ne_bytes(header.bytes[at..][..4].try_into().unwrap()) as isize;
    let start = (index.base + 4).wrapping_add_signed(number(4));
    let last = (16..header.bytes.len()).step_by(8).map(number).max().unwrap();
    let eh_frame = section(start, index.base.wrapping_add_signed(last) + 4096 - start);

    for header in [Some(header), None] {
        let process = &mut Process::new(&[SP + 64, 7, 7, WITH_TABLE + AFTER_CALL]);
        let layout = FrameLayout::from_tables(eh_frame, header, address, process).unwrap();
        assert_eq!(layout.find_frame_pointer(SP, process), Some(SP + 16));
    }
}
