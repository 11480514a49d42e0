//! One unwind table of a file: its `.eh_frame` or its `.debug_frame`. Addresses are the file's own.
//!
//! framehop makes the steps. But where it has no rule, or one that it cannot evaluate, it follows the
//! frame pointer without saying so. So each rule is first read here, to learn whether framehop can be
//! trusted with it, and what it does with the frame pointer, which a blocked thread does not tell.

use std::ops::Range;
use std::rc::Rc;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    Unwinder, UnwinderNative,
};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, NativeEndian,
    Operation, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use stack_recorder::internal::unwind::{FrameLayout, FrameRegisters, LoadedSection, ProcessMemory};

use super::arch;

pub type Cache = CacheNative<MayAllocateDuringUnwind>;
type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// A section's address and its contents.
pub type Section = (u64, Rc<[u8]>);

/// How a table finds the caller at some address.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Rule {
    /// There is no caller.
    Root,
    /// framehop can do it.
    Plain { uses_fp: bool, saves_fp: bool },
    /// The caller's stack pointer is `plus` more than a word on the stack, as in OpenSSL's assembly and
    /// in the frames that GCC realigns. That word is at `offset` from the stack or frame pointer.
    Indirect { uses_fp: bool, offset: i64, plus: u64, saved_fp: SavedFp },
    /// It takes a register that we do not follow.
    Unusable,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SavedFp {
    Unchanged,
    /// At this offset from the caller's stack pointer.
    At(i64),
    /// Where the frame pointer points.
    AtFp,
}

pub struct Table {
    entries: Section,
    /// `.eh_frame_hdr`.
    header: Option<Section>,
    is_debug_frame: bool,
    /// Without a header: each function's start and the offset of its entry, in order.
    index: Vec<(u64, usize)>,
    unwinder: UnwinderNative<Rc<[u8]>, MayAllocateDuringUnwind>,
}

impl Table {
    /// `code` are the addresses that the table may describe.
    pub fn of_eh_frame(entries: Section, header: Option<Section>, code: Range<u64>) -> Self {
        let header = header.filter(is_sound_header);
        let span =
            |(address, bytes): &Section| *address..address.saturating_add(bytes.len() as u64);
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(span(&entries)),
            eh_frame: Some(entries.1.clone()),
            eh_frame_hdr_svma: header.as_ref().map(span),
            eh_frame_hdr: header.as_ref().map(|header| header.1.clone()),
            ..Default::default()
        };
        Self::new(entries, header, sections, code)
    }

    pub fn of_debug_frame(entries: Rc<[u8]>, code: Range<u64>) -> Self {
        let sections =
            ExplicitModuleSectionInfo { debug_frame: Some(entries.clone()), ..Default::default() };
        Self::new((0, entries), None, sections, code)
    }

    fn new(
        entries: Section,
        header: Option<Section>,
        mut sections: ExplicitModuleSectionInfo<Rc<[u8]>>,
        code: Range<u64>,
    ) -> Self {
        let (is_debug_frame, mut unwinder) = (sections.eh_frame.is_none(), UnwinderNative::new());
        // framehop counts from this in 32 bits. It drops the whole table for one entry that is lower, and
        // a linker leaves those of discarded functions at zero.
        let base = if u32::try_from(code.end).is_ok() { 0 } else { code.start };
        sections.base_svma = base;
        unwinder.add_module(Module::new(String::new(), base..code.end, base, sections));
        let mut table = Self { entries, header, is_debug_frame, index: Vec::new(), unwinder };
        table.index = match is_debug_frame {
            _ if table.header.is_some() => Vec::new(),
            true => index(&table.debug_frame(), &table.bases()),
            false => index(&table.eh_frame(), &table.bases()),
        };
        table
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.entries.0)
    }

    fn eh_frame(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.entries.1, NativeEndian);
        section.set_vendor(arch::DWARF_VENDOR);
        section
    }

    fn debug_frame(&self) -> DebugFrame<Bytes<'_>> {
        let mut section = DebugFrame::new(&self.entries.1, NativeEndian);
        section.set_vendor(arch::DWARF_VENDOR);
        section
    }

    /// The offset of the entry for the last function that starts at or before `address`.
    fn entry_before(&self, address: u64) -> Option<usize> {
        let Some((header_address, header)) = &self.header else {
            let before = self.index.partition_point(|&(start, _)| start <= address);
            return self.index[..before].last().map(|&(_, entry)| entry);
        };
        let bases = self.bases().set_eh_frame_hdr(*header_address);
        let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, 8).ok()?;
        let entry = header.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        entry.checked_sub(self.entries.0).map(|offset| offset as usize)
    }

    /// `None` if the table does not cover `address`.
    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        let entry = self.entry_before(address)?;
        match self.is_debug_frame {
            true => rule_at(&self.debug_frame(), &self.bases(), entry, address),
            false => rule_at(&self.eh_frame(), &self.bases(), entry, address),
        }
    }

    /// The caller by a [`Rule::Plain`]. `bias` is what the process adds to the file's addresses.
    pub fn step(
        &self,
        (frame, bias): (&FrameRegisters, u64),
        cache: &mut Cache,
        memory: &mut impl ProcessMemory,
    ) -> Option<FrameRegisters> {
        let pc = (frame.pc as u64).wrapping_sub(bias);
        let address = match frame.is_leaf {
            true => FrameAddress::from_instruction_pointer(pc),
            false => FrameAddress::from_return_address(pc)?,
        };
        let mut registers = arch::to_framehop(frame);
        let mut has_failed = false;
        let mut read = |at| {
            let word = memory.stack_word(at as usize);
            // In an epilogue, a register may be said to be below the stack pointer.
            has_failed |= word.is_none() && at as usize >= frame.sp;
            word.map(|word| word as u64).ok_or(())
        };
        let outcome = self.unwinder.unwind_frame(address, &mut registers, cache, &mut read);
        if has_failed {
            // framehop may have fallen back on the frame pointer, and would from now on.
            *cache = Cache::default();
            return None;
        }
        let pc = outcome.ok()??;
        let (sp, fp) = (registers.sp() as usize, Some(arch::fp_of(&registers) as usize));
        Some(FrameRegisters { pc: pc as usize, sp, fp, link: None, is_leaf: false })
    }

    /// Finds the frame pointer of the frame at `address` in the process, from the size of that frame.
    pub fn find_fp(
        &self,
        (address, sp, bias): (usize, usize, u64),
        memory: &mut impl ProcessMemory,
    ) -> Option<usize> {
        fn loaded((address, bytes): &Section, bias: u64) -> LoadedSection<'_> {
            LoadedSection { bytes, address: address.wrapping_add(bias) as usize }
        }
        let entries = (!self.is_debug_frame).then(|| loaded(&self.entries, bias))?;
        let header = self.header.as_ref().map(|header| loaded(header, bias));
        FrameLayout::from_tables(entries, header, address, memory)?.find_frame_pointer(sp, memory)
    }
}

/// Whether a header has a table of entries that fits into it. gimli trusts their number.
fn is_sound_header((address, bytes): &Section) -> bool {
    let bases = BaseAddresses::default().set_eh_frame_hdr(*address);
    let header = EhFrameHdr::new(bytes, NativeEndian).parse(&bases, 8).ok();
    let rows = header.and_then(|header| header.table()?.iter(&bases).size_hint().1);
    rows.is_some_and(|rows| rows <= bytes.len())
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let (mut entries, mut index) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(S::cie_from_offset)
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn rule_at<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    entry: usize,
    address: u64,
) -> Option<Rule> {
    let entry = section.fde_from_offset(bases, entry.into(), S::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let operations = |expression: &UnwindExpression<usize>| {
        let (mut all, mut list) =
            (expression.get(section).ok()?.operations(entry.cie().encoding()), Vec::new());
        while let Some(operation) = all.next().ok()? {
            list.push(operation);
        }
        Some(list)
    };
    let is_followed = |register| register == arch::SP || register == arch::FP;

    match row.register(arch::RETURN_ADDRESS) {
        Some(RegisterRule::Undefined) => return Some(Rule::Root),
        Some(RegisterRule::Offset(_)) => {}
        None | Some(RegisterRule::SameValue) if arch::HAS_LINK => {}
        _ => return Some(Rule::Unusable),
    }
    let saved_fp = match row.register(arch::FP) {
        Some(RegisterRule::Offset(offset)) => SavedFp::At(offset),
        Some(RegisterRule::Expression(expression)) => match *operations(&expression)? {
            [Operation::RegisterOffset { register: arch::FP, offset: 0, .. }] => SavedFp::AtFp,
            _ => return Some(Rule::Unusable),
        },
        Some(RegisterRule::ValExpression(_)) => return Some(Rule::Unusable),
        _ => SavedFp::Unchanged,
    };
    let plain = |uses_fp| Rule::Plain { uses_fp, saves_fp: saved_fp != SavedFp::Unchanged };
    Some(match *row.cfa() {
        CfaRule::RegisterAndOffset { register, .. } if is_followed(register) => {
            plain(register == arch::FP)
        }
        CfaRule::RegisterAndOffset { .. } => Rule::Unusable,
        CfaRule::Expression(expression) => match *operations(&expression)? {
            [
                Operation::RegisterOffset { register, offset, .. },
                Operation::Deref { .. },
                ref rest @ ..,
            ] if is_followed(register) && !arch::HAS_LINK => {
                let plus = match *rest {
                    [] => 0,
                    [Operation::PlusConstant { value }] => value,
                    _ => return Some(Rule::Unusable),
                };
                Rule::Indirect { uses_fp: register == arch::FP, offset, plus, saved_fp }
            }
            // The PLT's expression takes only the stack pointer and the program counter.
            ref all if all.iter().all(is_arithmetic) => plain(false),
            _ => Rule::Unusable,
        },
    })
}

fn is_arithmetic(operation: &Operation<Bytes<'_>>) -> bool {
    match *operation {
        Operation::RegisterOffset { register, .. } => {
            register == arch::SP || register == arch::RETURN_ADDRESS
        }
        Operation::Deref { .. } | Operation::Register { .. } => false,
        // A jump could loop for ever.
        Operation::Skip { .. } | Operation::Bra { .. } => false,
        _ => true,
    }
}
