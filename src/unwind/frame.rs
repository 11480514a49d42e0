//! The plain data that a walk produces, the same on every platform. Any context.

use std::num::NonZeroU16;
use std::path::PathBuf;

/// Names a [`Module`] of this process for the life of the process. IDs count up from 1.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub(crate) struct ModuleId(pub(super) NonZeroU16);

impl ModuleId {
    /// The highest ID. A [`Frame`] has a version of generated code in place of a higher one.
    pub(super) const LAST: u16 = 0xbfff;

    /// A small number that no other module has.
    #[cfg(tuned)]
    pub fn index(self) -> usize {
        self.0.get().into()
    }
}

/// The executable mapping of a program or library, as pprof describes one.
#[derive(Clone, PartialEq, Eq, Debug)]
pub(crate) struct Module {
    /// An absolute path, or `[vdso]`.
    pub path: PathBuf,
    /// Empty if the file has none.
    pub build_id: Vec<u8>,
    /// The first address, on a page boundary.
    pub start: u64,
    /// The address after the last, on a page boundary.
    pub limit: u64,
    /// Where in the file `start` is mapped from.
    pub file_offset: u64,
}

impl Module {
    pub fn path_bytes(&self) -> &[u8] {
        self.path.as_os_str().as_encoded_bytes()
    }
}

/// A frame that the unwinder found in this process: an address to look up, in the low 48 bits, and
/// the ID of its module, in the high 16. In generated code those bits are zero, until the collector
/// puts a [version](Self::with_version) there.
///
/// The address is a return address minus one, so that it lies inside the call instruction, or else
/// an exact program counter. Linux gives a process no address of more than 48 bits unless `mmap` is
/// asked for one. Frames that do not fit in a word, such as the kernel's, are entries in
/// [`encoding`](super::encoding).
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(transparent)]
pub(crate) struct Frame(u64);

impl Frame {
    /// Ends a stack that was cut short.
    pub const TRUNCATED: Frame = Frame(u64::MAX);

    /// The high bits for version zero, and for one that does not fit.
    const FIRST_VERSION: u16 = ModuleId::LAST + 1;
    const NO_VERSION: u16 = u16::MAX - 1;

    pub(super) const ADDRESS_MASK: u64 = (1 << 48) - 1;

    pub(super) fn new(address: usize, module: Option<ModuleId>) -> Frame {
        let id = module.map_or(0, |id| id.0.get());
        Frame(address as u64 & Self::ADDRESS_MASK | u64::from(id) << 48)
    }

    #[inline]
    pub const fn address(self) -> u64 {
        self.0 & Self::ADDRESS_MASK
    }

    /// `None` for an address in no known module, and for [`Frame::TRUNCATED`].
    #[inline]
    pub fn module(self) -> Option<ModuleId> {
        match (self.0 >> 48) as u16 {
            id @ ..=ModuleId::LAST => NonZeroU16::new(id).map(ModuleId),
            _ => None,
        }
    }

    /// Whether it is only an address, with neither a module nor a version.
    #[cfg(tuned)]
    #[inline]
    pub fn is_bare(self) -> bool {
        self.0 >> 48 == 0
    }

    /// This address in generated code, with a number that says which of its successive definitions is
    /// meant. A number that does not fit becomes `u32::MAX`.
    #[cfg(tuned)]
    pub fn with_version(self, version: u32) -> Frame {
        let bits =
            (u64::from(Self::FIRST_VERSION) + u64::from(version)).min(Self::NO_VERSION.into());
        Frame(self.address() | bits << 48)
    }

    pub fn version(self) -> Option<u32> {
        match (self.0 >> 48) as u16 {
            Self::NO_VERSION => Some(u32::MAX),
            bits @ Self::FIRST_VERSION..Self::NO_VERSION => {
                Some((bits - Self::FIRST_VERSION).into())
            }
            _ => None,
        }
    }

    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    #[inline]
    pub const fn from_bits(bits: u64) -> Frame {
        Frame(bits)
    }

    #[inline]
    pub fn as_bits(frames: &[Frame]) -> &[u64] {
        // SAFETY: a frame is a transparent `u64`.
        unsafe { std::slice::from_raw_parts(frames.as_ptr().cast(), frames.len()) }
    }

    #[inline]
    pub(super) fn from_words(words: &[u64]) -> &[Frame] {
        // SAFETY: a frame is a transparent `u64`.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), words.len()) }
    }
}

/// A hash of a stack. It is built from the root, so that a stack's hash leads to those of the stacks
/// inside it. Equal hashes prove nothing, and its bits need mixing before they pick a bucket.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(transparent)]
pub(crate) struct StackHash(pub u64);

impl StackHash {
    pub const EMPTY: Self = Self(1);

    /// `words` are leaf first.
    #[inline]
    pub fn of(words: &[u64]) -> Self {
        Self::EMPTY.with_callees(words)
    }

    /// `words` are leaf first.
    #[inline]
    pub fn with_callees(self, words: &[u64]) -> Self {
        words.iter().rfold(self, |hash, &word| hash.with_callee(word))
    }

    /// The product does not wait for the hash so far, so a run of frames takes two cycles each.
    #[inline(always)]
    pub fn with_callee(self, word: u64) -> Self {
        Self(self.0.rotate_left(23).wrapping_add(word.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }
}
