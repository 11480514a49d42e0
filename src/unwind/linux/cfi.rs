//! Reduces a module's DWARF call frame information (CFI) to the [`Rule`] for one address, which
//! says how to find the caller's stack pointer (the CFA) and the return address.
//!
//! Any context, but only on a scratch stack, because gimli needs a large one. Only the function's
//! own entry (FDE) and the common entry (CIE) that it refers to are copied out of the module, so
//! nothing dangles when a library is unloaded.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection,
    UnwindTableRow,
};

use super::WORD;
use super::arch::{self, code};
use super::modules::Image;
use super::rule::{Base, Rule, SavedFp, SavedReturn};

type Section<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

/// Keeps gimli off the heap.
struct Inline;

impl UnwindContextStorage<usize> for Inline {
    type Rules = [(Register, RegisterRule<usize>); 40];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// What the unwind tables say about one address, and about the function that it is in.
#[derive(Clone, Debug)]
pub struct UnwindInfo {
    pub rule: Rule,
    /// The function's instructions.
    pub function: Range<usize>,
    /// The first instruction at which the function's frame pointer has been set up.
    pub framed_from: usize,
    /// How many bytes below the CFA the frame is known to reach, judging by where it saves
    /// registers and by what it had reserved before `framed_from`.
    pub saved_bytes: usize,
}

/// Looks `address` up in the module's unwind tables. Where they have no entry, the machine code is
/// checked for a signal trampoline or a PLT stub.
///
/// `None` if the module's memory could not be read. That may be different next time, so it must not
/// be cached.
pub fn unwind_info(image: &Image, address: usize, buffer: &mut [u8]) -> Option<UnwindInfo> {
    if let Some(fde) = find_fde(image, address)?
        && let Some(copied) = copy_entries(image, fde, buffer)?
        && let Some(info) = interpret(&copied, address)
    {
        return Some(info);
    }
    let (mut before, mut after) = ([0; code::BEFORE], [0; code::AFTER]);
    image.read(address.wrapping_sub(code::BEFORE), &mut before)?;
    image.read(address, &mut after)?;
    let rule = match code::stub_rule(&before, &after) {
        _ if code::is_trampoline(&after) => Rule::SIGNAL,
        _ if image.is_loaders_entry(address) => Rule::ROOT,
        stub => stub.unwrap_or(Rule::NO_TABLE),
    };
    Some(UnwindInfo { rule, function: address..address, framed_from: address, saved_bytes: 0 })
}

fn read_u32(image: &Image, address: usize) -> Option<u32> {
    let mut bytes = [0; 4];
    image.read(address, &mut bytes)?;
    Some(u32::from_ne_bytes(bytes))
}

/// Searches `.eh_frame_hdr` for the FDE of the last function that starts at or before `address`.
/// Gives `Some(None)` if there is no such function, and `None` if memory could not be read.
fn find_fde(image: &Image, address: usize) -> Option<Option<usize>> {
    let Some(index) = &image.index else { return Some(None) };
    let field = |row: usize, column: usize| {
        let offset = read_u32(image, index.rows + row * 8 + column * 4)? as i32;
        Some(index.base.wrapping_add_signed(offset as isize))
    };
    let (mut low, mut high) = (0, index.count);
    while low < high {
        let middle = low.midpoint(high);
        if field(middle, 0)? <= address { low = middle + 1 } else { high = middle }
    }
    Some(if low == 0 { None } else { Some(field(low - 1, 1)?) })
}

/// An FDE in an `.eh_frame` section, which may be a copy of only that entry and its CIE.
pub struct Entries<'a> {
    pub section: Section<'a>,
    pub fde: EhFrameOffset,
    /// Where the section would start, for the FDE to be at its true address.
    pub address: usize,
}

/// Copies an FDE and its CIE into `buffer`. Gives `Some(None)` if the entries are malformed or too
/// long, and `None` if memory could not be read.
fn copy_entries<'a>(
    image: &Image,
    fde: usize,
    buffer: &'a mut [u8],
) -> Option<Option<Entries<'a>>> {
    // An entry starts with the length of the rest of it. In an FDE, the next field is the distance
    // back to the CIE.
    let link = fde.wrapping_add(4);
    let cie = link.wrapping_sub(read_u32(image, link)? as usize);
    let cie_length = read_u32(image, cie)? as usize + 4;
    let fde_length = read_u32(image, fde)? as usize + 4;
    if fde_length < 8 || cie_length + fde_length > buffer.len() {
        return Some(None);
    }
    let section = &mut buffer[..cie_length + fde_length];
    let (cie_copy, fde_copy) = section.split_at_mut(cie_length);
    image.read(cie, cie_copy)?;
    image.read(fde, fde_copy)?;
    // In the copy, the CIE is directly before the FDE.
    fde_copy[4..8].copy_from_slice(&(cie_length as u32 + 4).to_ne_bytes());
    let mut section = EhFrame::new(section, NativeEndian);
    section.set_vendor(arch::DWARF_VENDOR);
    Some(Some(Entries {
        section,
        fde: EhFrameOffset(cie_length),
        address: fde.wrapping_sub(cie_length),
    }))
}

/// Runs the FDE's instructions up to `address`. `None` if the FDE does not cover `address`, or is
/// malformed.
pub fn interpret(entries: &Entries, address: usize) -> Option<UnwindInfo> {
    let bases = BaseAddresses::default().set_eh_frame(entries.address as u64);
    let section = &entries.section;
    let fde = section.fde_from_offset(&bases, entries.fde, EhFrame::cie_from_offset).ok()?;
    if !fde.contains(address as u64) {
        return None;
    }
    let mut context = UnwindContext::<usize, Inline>::new_in();
    let mut rows = fde.rows(section, &bases, &mut context).ok()?;
    let (mut framed_from, mut reserved) = (address, 0);
    loop {
        let row = rows.next_row().ok()??;
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register: arch::DWARF_FP, .. } => {
                framed_from = framed_from.min(row.start_address() as usize);
            }
            CfaRule::RegisterAndOffset { offset, .. } if framed_from == address => {
                reserved = offset as usize;
            }
            _ => {}
        }
        if !row.contains(address as u64) {
            continue;
        }
        let rule = if fde.is_signal_trampoline() {
            Rule::SIGNAL
        } else {
            let evaluate = |code| evaluate(code, section, fde.cie().encoding(), address);
            reduce(row, evaluate).unwrap_or(Rule::NONE)
        };
        let depths = row.registers().map(|(_, rule)| match rule {
            RegisterRule::Offset(offset @ ..0) => offset.unsigned_abs() as usize,
            _ => 0,
        });
        let function = fde.initial_address() as usize..fde.end_address() as usize;
        let saved_bytes = depths.fold(reserved, usize::max);
        return Some(UnwindInfo { rule, function, framed_from, saved_bytes });
    }
}

/// Packs a row of the unwind table into a rule. `None` if the row needs a register that a walk does
/// not track.
fn reduce(
    row: &UnwindTableRow<usize, Inline>,
    evaluate: impl Fn(UnwindExpression<usize>) -> Option<Value>,
) -> Option<Rule> {
    let ret = match row.register(arch::DWARF_RETURN) {
        Some(RegisterRule::Undefined) => return Some(Rule::ROOT),
        None | Some(RegisterRule::SameValue) => SavedReturn::InLink,
        Some(RegisterRule::Offset(offset @ ..0)) => SavedReturn::BelowCfa(offset.unsigned_abs()),
        Some(_) => return None,
    };
    let fp = match row.register(arch::DWARF_FP) {
        None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => SavedFp::Unchanged,
        Some(RegisterRule::Offset(offset @ ..0)) => SavedFp::BelowCfa(offset.unsigned_abs()),
        Some(RegisterRule::Expression(code)) if evaluate(code)? == Value::Sum(Base::Fp, 0) => {
            SavedFp::AtFp
        }
        Some(_) => return None,
    };
    let cfa = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Value::Sum(base(register)?, offset),
        CfaRule::Expression(code) => evaluate(code)?,
    };
    match cfa {
        // On aarch64, between popping a frame and authenticating the return address, LLVM's tables
        // still say that registers are saved on the stack. In truth they have been restored, and a
        // signal may have overwritten the slots.
        Value::Sum(Base::Sp, 0) if arch::SIGNAL_LINK.is_some() => {
            Rule::offset_from(Base::Sp, 0, SavedFp::Unchanged, SavedReturn::InLink)
        }
        Value::Sum(base, offset) => Rule::offset_from(base, offset, fp, ret),
        Value::Loaded(base, offset, addend) if ret == SavedReturn::BelowCfa(WORD as u64) => {
            Rule::loaded_from(base, offset, addend, fp)
        }
        _ => None,
    }
}

fn base(register: Register) -> Option<Base> {
    match register {
        arch::DWARF_SP => Some(Base::Sp),
        arch::DWARF_FP => Some(Base::Fp),
        _ => None,
    }
}

/// The value of an expression, in terms of the registers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Constant(i64),
    /// A register plus an offset.
    Sum(Base, i64),
    /// The word at such a sum, plus an addend.
    Loaded(Base, i64, i64),
}

impl Value {
    fn plus(self, n: i64) -> Value {
        match self {
            Value::Constant(value) => Value::Constant(value.wrapping_add(n)),
            Value::Sum(base, offset) => Value::Sum(base, offset.wrapping_add(n)),
            Value::Loaded(base, at, addend) => Value::Loaded(base, at, addend.wrapping_add(n)),
        }
    }
}

/// Evaluates an expression for a known program counter and unknown other registers. It knows the
/// operations of PLT entries, of gcc's realigned frames and of OpenSSL's assembly.
fn evaluate(
    code: UnwindExpression<usize>,
    section: &Section,
    encoding: gimli::Encoding,
    pc: usize,
) -> Option<Value> {
    use Value::{Constant, Loaded, Sum};

    let mut operations = code.get(section).ok()?.operations(encoding);
    let mut stack = [Constant(0); 4];
    let mut depth = 0;
    while let Some(operation) = operations.next().ok()? {
        let (operands, result) = match (operation, &stack[..depth]) {
            (Operation::UnsignedConstant { value }, _) => (0, Constant(value as i64)),
            (Operation::SignedConstant { value }, _) => (0, Constant(value)),
            (Operation::RegisterOffset { register: arch::DWARF_PC, offset, .. }, _) => {
                (0, Constant(pc as i64).plus(offset))
            }
            (Operation::RegisterOffset { register, offset, .. }, _) => {
                (0, Sum(base(register)?, offset))
            }
            (Operation::Deref { size: 8, .. }, &[.., Sum(base, at)]) => (1, Loaded(base, at, 0)),
            (Operation::PlusConstant { value }, &[.., a]) => (1, a.plus(value as i64)),
            (Operation::Plus, &[.., a, Constant(b)]) => (2, a.plus(b)),
            (Operation::And, &[.., Constant(a), Constant(b)]) => (2, Constant(a & b)),
            (Operation::Ge, &[.., Constant(a), Constant(b)]) => (2, Constant((a >= b).into())),
            (Operation::Shl, &[.., Constant(a), Constant(b @ 0..64)]) => (2, Constant(a << b)),
            _ => return None,
        };
        depth -= operands;
        *stack.get_mut(depth)? = result;
        depth += 1;
    }
    stack[..depth].last().copied()
}
