//! The steps that an unwinder of other processes needs besides their unwind tables. All memory is read
//! through a [`ProcessMemory`], and nothing here allocates.

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EhFrameOffset, NativeEndian, UnwindSection};

use super::arch::{self, code};
use super::cfi::{self, Entries};
pub use super::frame_size::FrameLayout;
pub use super::instruction::Call;
use super::instruction::ReturnAddress;
pub use super::no_table::{Caller, FrameRegisters, step_without_table};
pub use super::process_memory::{Code, ProcessMemory, call_returning_to};
use super::{WORD, no_table};

/// A section of a file, and its address in the process.
#[derive(Clone, Copy, Debug)]
pub struct LoadedSection<'a> {
    /// All of the section.
    pub bytes: &'a [u8],
    /// Where the process has the first of them.
    pub address: usize,
}

impl FrameLayout {
    /// The layout of the frame at `address`: a program counter, or a return address minus one. `None`
    /// unless the table finds that frame's caller from the frame pointer.
    ///
    /// Without `eh_frame_hdr`, all of `eh_frame` is searched. This needs a large stack.
    pub fn from_tables(
        eh_frame: LoadedSection<'_>,
        eh_frame_hdr: Option<LoadedSection<'_>>,
        address: usize,
        memory: &mut impl ProcessMemory,
    ) -> Option<Self> {
        let mut section = EhFrame::new(eh_frame.bytes, NativeEndian);
        section.set_vendor(arch::DWARF_VENDOR);
        let bases = BaseAddresses::default().set_eh_frame(eh_frame.address as u64);
        let offset = match eh_frame_hdr {
            Some(index) => {
                let bases = bases.set_eh_frame_hdr(index.address as u64);
                let index = EhFrameHdr::new(index.bytes, NativeEndian).parse(&bases, WORD as u8);
                let fde =
                    index.ok()?.table()?.lookup(address as u64, &bases).ok()?.direct().ok()?;
                (fde as usize).checked_sub(eh_frame.address)?
            }
            None => {
                let fde = section.fde_for_address(&bases, address as u64, EhFrame::cie_from_offset);
                fde.ok()?.offset()
            }
        };
        let entries = Entries { section, fde: EhFrameOffset(offset), address: eh_frame.address };
        Self::new(&cfi::interpret(&entries, address)?, address, memory)
    }
}

/// The caller of a leaf that is in the PLT, for which some linkers write no table. `None` if it is not.
pub fn step_from_plt(frame: &FrameRegisters, memory: &mut impl ProcessMemory) -> Option<Caller> {
    let mut bytes = [0; code::BEFORE + code::AFTER];
    let start = frame.pc.checked_sub(code::BEFORE).filter(|_| frame.is_leaf)?;
    let length = memory.read_code(start, &mut bytes);
    let (before, after) = bytes.get(..length)?.split_at_checked(code::BEFORE)?;
    let place = match code::stub_rule(before, after)? {
        rule if rule.returns_by_link() => ReturnAddress::InLink,
        rule => ReturnAddress::AboveSp(rule.offset() - WORD),
    };
    no_table::return_by(place, frame, memory)
}

/// Whether `address` is the signal trampoline, to which a handler returns, or the byte before it.
pub fn is_signal_trampoline(address: usize, memory: &mut impl ProcessMemory) -> bool {
    let mut bytes = [0; code::AFTER];
    // The trampoline may be the last code in its mapping, and is one byte shorter than this.
    memory.read_code(address, &mut bytes) >= code::AFTER - 1 && code::is_trampoline(&bytes)
}

/// The frame that a signal interrupted, given the stack pointer of the signal trampoline's frame.
pub fn step_over_signal(sp: usize, memory: &mut impl ProcessMemory) -> Option<FrameRegisters> {
    let mut saved = |offset| memory.stack_word(sp.checked_add(offset)?);
    Some(FrameRegisters {
        pc: saved(arch::SIGNAL_PC)?,
        sp: saved(arch::SIGNAL_SP)?,
        fp: saved(arch::SIGNAL_FP),
        link: arch::SIGNAL_LINK.and_then(saved),
        is_leaf: true,
    })
}
