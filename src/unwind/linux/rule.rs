//! How to get from a frame to its caller's, packed into one word. Any context.
//!
//! A rule gives the canonical frame address (CFA), which is the caller's stack pointer. The return
//! address is in the word below it.

use super::WORD;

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

/// From the low end: 32 bits of offset, 16 that place the saved frame pointer, 8 of addend (both in
/// words), and flags.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Rule(pub u64);

const FROM_SP: u64 = 1 << 56;
const FROM_FP: u64 = 1 << 57;
const INDIRECT: u64 = 1 << 58;
const FP_AT_FP: u64 = 1 << 59;
const UNLOADABLE: u64 = 1 << 62;
/// From the stack pointer and not indirect, in the bit that is cheapest to test.
const PLAIN: u64 = 1 << 63;

impl Rule {
    /// The caller cannot be found.
    pub const NONE: Rule = Rule(0);
    /// There is no caller.
    pub const ROOT: Rule = Rule(1 << 60);
    /// The caller was interrupted, and its registers are in the context at the stack pointer.
    pub const SIGNAL: Rule = Rule(1 << 61);

    /// CFA = `base` + `offset`. `None` if that is absurd or does not fit.
    pub fn offset_from(base: Base, offset: i64, fp: SavedFp) -> Option<Rule> {
        let rule = Self::pack(base, offset, fp).filter(|_| offset > 0 && fp != SavedFp::AtFp)?;
        Some(if base == Base::Sp { Rule(rule.0 | PLAIN) } else { rule })
    }

    /// CFA = the word at `base` + `offset`, plus `addend`: a frame that realigns or switches stacks.
    pub fn loaded_from(base: Base, offset: i64, addend: i64, fp: SavedFp) -> Option<Rule> {
        let addend = u8::try_from(words(u64::try_from(addend).ok()?)?).ok()?;
        let rule = Self::pack(base, offset, fp)?;
        (base == Base::Fp || fp != SavedFp::AtFp)
            .then_some(Rule(rule.0 | u64::from(addend) << 48 | INDIRECT))
    }

    fn pack(base: Base, offset: i64, fp: SavedFp) -> Option<Rule> {
        let base = match base {
            Base::Sp => FROM_SP,
            Base::Fp => FROM_FP,
        };
        let fp = match fp {
            SavedFp::Unchanged => 0,
            SavedFp::BelowCfa(bytes) => u64::from(u16::try_from(words(bytes)?).ok()?) << 32,
            SavedFp::AtFp => FP_AT_FP,
        };
        Some(Rule(u64::from(i32::try_from(offset).ok()? as u32) | fp | base))
    }

    /// Marks a rule that holds only while its module stays loaded.
    pub fn in_unloadable_module(self) -> Rule {
        Rule(self.0 | UNLOADABLE)
    }

    #[inline]
    pub fn is_unloadable(self) -> bool {
        self.0 & UNLOADABLE != 0
    }

    /// Whether this is [`Rule::ROOT`] or [`Rule::SIGNAL`], whichever is given.
    #[inline]
    pub fn is(self, kind: Rule) -> bool {
        self.0 & kind.0 != 0
    }

    /// Whether CFA = stack pointer + offset, as in most frames.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.0 & PLAIN != 0
    }

    /// The offset of such a rule, which is positive.
    #[inline]
    pub fn plain_offset(self) -> usize {
        self.0 as u32 as usize
    }

    /// Whether the frame pointer points at the caller's, with the return address above it.
    #[inline]
    pub fn is_standard_frame(self) -> bool {
        self.0 & !UNLOADABLE == const { FROM_FP | 2 << 32 | (2 * WORD as u64) }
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

    /// To be added with wrapping.
    #[inline]
    pub fn offset(self) -> usize {
        self.0 as i32 as usize
    }

    #[inline]
    pub fn addend(self) -> usize {
        (self.0 >> 48) as u8 as usize * WORD
    }

    /// How many bytes below the CFA the frame pointer is saved, or zero.
    #[inline]
    pub fn fp_below_cfa(self) -> usize {
        (self.0 >> 32) as u16 as usize * WORD
    }

    #[inline]
    pub fn saves_fp_at_fp(self) -> bool {
        self.0 & FP_AT_FP != 0
    }
}

fn words(bytes: u64) -> Option<u64> {
    bytes.is_multiple_of(WORD as u64).then_some(bytes / WORD as u64)
}
