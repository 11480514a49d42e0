//! How to get from a frame to its caller's, packed into one word. Any context.
//!
//! A rule gives the canonical frame address (CFA), which is the caller's stack pointer. The return
//! address and the caller's frame pointer are found from it.

use super::{WORD, arch};

/// The register that the CFA is computed from.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Base {
    Sp,
    Fp,
}

/// Where the caller's frame pointer is.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SavedFp {
    Unchanged,
    /// This many bytes below the CFA.
    BelowCfa(u64),
    /// Where this frame's own frame pointer points.
    AtFp,
}

/// Where the return address is.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SavedReturn {
    /// This many bytes below the CFA. Without a link register, that is always one word.
    BelowCfa(u64),
    /// Still in the link register.
    InLink,
}

/// The fields, from the low end:
///
/// | Bits | Field | Unit |
/// |---|---|---|
/// | `OFFSET_BITS` | The CFA's offset from its base register, signed | Bytes |
/// | 16 | How far below the CFA the frame pointer is saved, or zero | Words |
/// | Up to bit 54 | The addend of an *indirect* rule ([`Rule::loaded_from`]), or else the [return distance](Rule::return_distance) | Words |
/// | 9 | Flags | |
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Rule(pub u64);

/// Whether a call puts the return address in a register, and not on the stack.
pub const HAS_LINK: bool = arch::SIGNAL_LINK.is_some();

/// A 32-bit offset costs no instruction to extract. But with a link register the return address may
/// be anywhere in the frame, and its distance needs some of those bits.
const OFFSET_BITS: u32 = if HAS_LINK { 24 } else { 32 };
const EXTRA_SHIFT: u32 = OFFSET_BITS + 16;
const EXTRA_MASK: u64 = (IN_LINK >> EXTRA_SHIFT) - 1;

const IN_LINK: u64 = 1 << 55;
const FROM_SP: u64 = 1 << 56;
const FROM_FP: u64 = 1 << 57;
const INDIRECT: u64 = 1 << 58;
const FP_AT_FP: u64 = 1 << 59;
const UNLOADABLE: u64 = 1 << 62;
/// The CFA is the stack pointer plus whole words, and the return address is between the two. This is
/// the sign bit, which is the cheapest to test.
const PLAIN: u64 = 1 << 63;

impl Rule {
    /// The caller cannot be found.
    pub const NONE: Rule = Rule(0);
    /// No table covers the address, so `no_table` has to find the caller. It has no base register, so
    /// any other step fails on it, as on [`Rule::NONE`].
    pub const NO_TABLE: Rule = Rule(1);
    /// There is no caller.
    pub const ROOT: Rule = Rule(1 << 60);
    /// The caller was interrupted, and its registers are in the context at the stack pointer.
    pub const SIGNAL: Rule = Rule(1 << 61);

    /// CFA = `base` + `offset`. `None` if that is absurd or does not fit.
    pub fn offset_from(base: Base, offset: i64, fp: SavedFp, ret: SavedReturn) -> Option<Rule> {
        let (distance, flags) = match ret {
            SavedReturn::InLink if HAS_LINK && offset >= 0 => (0, IN_LINK),
            SavedReturn::BelowCfa(bytes) if offset > 0 && (HAS_LINK || bytes == WORD as u64) => {
                let is_plain = base == Base::Sp
                    && (offset as u64).is_multiple_of(WORD as u64)
                    && bytes <= offset as u64;
                (bytes.checked_sub(WORD as u64)?, if is_plain { PLAIN } else { 0 })
            }
            _ => return None,
        };
        Self::pack(base, offset, fp, distance, flags).filter(|_| fp != SavedFp::AtFp)
    }

    /// CFA = the word at `base` + `offset`, plus `addend`, and the return address is just below it:
    /// a frame that realigns or switches stacks.
    pub fn loaded_from(base: Base, offset: i64, addend: i64, fp: SavedFp) -> Option<Rule> {
        Self::pack(base, offset, fp, u64::try_from(addend).ok()?, INDIRECT)
            .filter(|_| base == Base::Fp || fp != SavedFp::AtFp)
    }

    fn pack(base: Base, offset: i64, fp: SavedFp, extra: u64, flags: u64) -> Option<Rule> {
        let base = match base {
            Base::Sp => FROM_SP,
            Base::Fp => FROM_FP,
        };
        let fp = match fp {
            SavedFp::Unchanged => 0,
            SavedFp::BelowCfa(bytes) => words(bytes, u16::MAX.into())? << OFFSET_BITS,
            SavedFp::AtFp => FP_AT_FP,
        };
        let extra = words(extra, EXTRA_MASK)? << EXTRA_SHIFT;
        let rule = Rule(offset as u64 & ((1 << OFFSET_BITS) - 1) | fp | extra | base | flags);
        (rule.offset() == offset as usize).then_some(rule)
    }

    /// Marks a rule that is valid only while its module stays loaded.
    pub fn in_unloadable_module(self) -> Rule {
        Rule(self.0 | UNLOADABLE)
    }

    #[inline]
    pub fn is_unloadable(self) -> bool {
        self.0 & UNLOADABLE != 0
    }

    #[inline]
    pub fn lacks_table(self) -> bool {
        self.0 & !UNLOADABLE == Self::NO_TABLE.0
    }

    /// Whether this is [`Rule::ROOT`] or [`Rule::SIGNAL`], whichever is given.
    #[inline]
    pub fn is(self, kind: Rule) -> bool {
        self.0 & kind.0 != 0
    }

    /// Whether CFA = stack pointer + offset, with the return address on the stack, as in most frames.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.0 & PLAIN != 0
    }

    /// The offset of a [plain](Self::is_plain) rule, which is positive.
    #[inline]
    pub fn plain_offset(self) -> usize {
        (self.0 & const { (1 << OFFSET_BITS) - 1 }) as usize
    }

    /// Whether the frame pointer points at the caller's, with the return address above it.
    #[inline]
    pub fn is_standard_frame(self) -> bool {
        self.0 & !UNLOADABLE == const { FROM_FP | 2 << OFFSET_BITS | (2 * WORD as u64) }
    }

    #[inline]
    pub fn base(self) -> Option<Base> {
        match self.0 & (FROM_SP | FROM_FP) {
            FROM_FP => Some(Base::Fp),
            FROM_SP => Some(Base::Sp),
            _ => None,
        }
    }

    #[inline]
    pub fn is_indirect(self) -> bool {
        self.0 & INDIRECT != 0
    }

    /// The signed offset from the base register, to be added with `wrapping_add`.
    #[inline]
    pub fn offset(self) -> usize {
        ((self.0 << (64 - OFFSET_BITS)) as isize >> (64 - OFFSET_BITS)) as usize
    }

    #[inline]
    pub fn addend(self) -> usize {
        (self.0 >> EXTRA_SHIFT & EXTRA_MASK) as usize * WORD
    }

    /// How many bytes lie between the return address and the CFA.
    #[inline]
    pub fn return_distance(self) -> usize {
        if HAS_LINK && !self.is_indirect() { self.addend() } else { 0 }
    }

    #[inline]
    pub fn returns_by_link(self) -> bool {
        HAS_LINK && self.0 & IN_LINK != 0
    }

    /// How many bytes below the CFA the frame pointer is saved, or zero.
    #[inline]
    pub fn fp_below_cfa(self) -> usize {
        (self.0 >> OFFSET_BITS) as u16 as usize * WORD
    }

    #[inline]
    pub fn saves_fp_at_fp(self) -> bool {
        self.0 & FP_AT_FP != 0
    }
}

/// `bytes` as a number of words. `None` unless that is a whole number, and at most `most`.
fn words(bytes: u64, most: u64) -> Option<u64> {
    Some(bytes / WORD as u64).filter(|&words| words <= most && words * WORD as u64 == bytes)
}
