//! Declares kinds of sample. The methods that record one are in [`crate::record`], and may run in a
//! signal handler. Only [`DynKind::new`] allocates.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{fmt, ptr};

use crate::kind_state::{KindState, MAX_VALUES};
use crate::sampling::Rate;
use crate::{Error, ErrorKind};

/// What a value measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// A number of things.
    Count,
    /// An amount of data.
    Bytes,
    /// An amount of time.
    Nanoseconds,
    /// A unit of your own, such as `"rows"`.
    Other(&'static str),
}

impl Unit {
    /// The unit's name in a profile.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Bytes => "bytes",
            Self::Nanoseconds => "nanoseconds",
            Self::Other(name) => name,
        }
    }
}

/// A kind of sample with `N` values, from 1 to 8. Each value is one sample type of the profile.
///
/// Until a recorder registers it, recording costs one load and one branch, so a library can declare
/// kinds that most of its users never turn on.
///
/// ```
/// # use stack_recorder_core::{Kind, Unit};
/// static WRITES: Kind<2> = Kind::new("writes", [("writes", Unit::Count), ("written", Unit::Bytes)]);
///
/// fn write(data: &[u8]) {
///     WRITES.record([1, data.len() as i64]);
/// }
/// ```
///
/// A kind must be a `static`. Each use of a `const` would be a new kind that nobody registered, so
/// that does not compile:
///
/// ```compile_fail,E0716
/// # use stack_recorder_core::{Kind, Unit};
/// const WRITES: Kind<1> = Kind::new("writes", [("writes", Unit::Count)]);
/// WRITES.record([1]);
/// ```
#[derive(Debug)]
#[repr(transparent)]
pub struct Kind<const N: usize>(pub(crate) DynKind);

impl<const N: usize> Kind<N> {
    /// Declares a kind by its name, and the name and unit of each of its values.
    pub const fn new(name: &'static str, sample_types: [(&'static str, Unit); N]) -> Self {
        const { assert!(N >= 1 && N <= MAX_VALUES, "a kind has from 1 to 8 values") };
        Self(declare_kind(name, &sample_types))
    }

    /// The kind's name.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.0.name()
    }

    /// The name and unit of each value.
    pub fn sample_types(&self) -> &[(&'static str, Unit)] {
        self.0.sample_types()
    }

    /// Whether a recorder has this kind on, for skipping work that only a record needs.
    /// Any context.
    #[inline(always)]
    pub fn is_enabled(&'static self) -> bool {
        self.0.is_enabled()
    }
}

impl<const N: usize> From<&'static Kind<N>> for &'static DynKind {
    #[inline]
    fn from(kind: &'static Kind<N>) -> Self {
        &kind.0
    }
}

/// A kind whose names and number of values are known only at run time. Every [`Kind`] converts to
/// one.
///
/// Its methods take a slice of values. If that has the wrong length, missing values are zero, extra
/// ones are left out, and the profile carries a warning.
///
/// ```
/// # use stack_recorder::{DynKind, StackRecorder};
/// let config = String::from("queries: scanned rows");
/// let (name, value) = config.split_once(": ").unwrap();
/// let queries = DynKind::new(name, &[value.split_once(' ').unwrap()])?;
///
/// let recorder = StackRecorder::builder().register(queries).start()?;
/// queries.record(&[1200]);
/// println!("{}", recorder.stop()?);
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[repr(C)]
pub struct DynKind {
    pub(crate) state: KindState,
    name: &'static str,
    sample_types: [(&'static str, Unit); MAX_VALUES],
}

// The C header reads a kind's first word inline.
const _: () = assert!(std::mem::offset_of!(DynKind, state.gate) == 0);

/// The kinds that [`DynKind::new`] has made, newest first. The list only grows and has no lock, so a
/// forked child can use it whatever its parent's threads were doing.
static DYNAMIC_KINDS: AtomicPtr<Listed> = AtomicPtr::new(ptr::null_mut());

struct Listed {
    kind: DynKind,
    older: Option<&'static Listed>,
}

impl DynKind {
    /// Makes a kind from its name, and the name and unit of each of its values. Viewers know the
    /// units `"count"`, `"bytes"` and `"nanoseconds"`.
    ///
    /// A kind lasts as long as the process. Asking for the same names again gives the same kind,
    /// so reloading a configuration leaks nothing.
    ///
    /// # Errors
    /// If there are no values, or more than 8.
    pub fn new(name: &str, sample_types: &[(&str, &str)]) -> Result<&'static Self, Error> {
        if !(1..=MAX_VALUES).contains(&sample_types.len()) {
            let count = sample_types.len();
            let message =
                format!("kind {name:?} has {count} values: give it from 1 to {MAX_VALUES}");
            return Err(Error::new(message).with_kind(ErrorKind::InvalidInput));
        }
        let has_these_names = |kind: &&Self| {
            let names = kind.sample_types().iter().map(|(name, unit)| (*name, unit.name()));
            kind.name == name && names.eq(sample_types.iter().copied())
        };
        let mut unlisted = None;
        loop {
            let head = DYNAMIC_KINDS.load(Acquire);
            // SAFETY: an entry is complete before it is listed, and is never freed afterwards.
            let newest = unsafe { head.as_ref() };
            let listed = std::iter::successors(newest, |entry| entry.older);
            if let Some(kind) = listed.map(|entry| &entry.kind).find(has_these_names) {
                return Ok(kind);
            }
            let kind = unlisted.take().unwrap_or_else(|| Self::with_leaked(name, sample_types));
            let entry = Box::into_raw(Box::new(Listed { kind, older: newest }));
            if DYNAMIC_KINDS.compare_exchange(head, entry, AcqRel, Acquire).is_err() {
                // SAFETY: the entry was not listed, so no other thread has seen it.
                unlisted = Some(unsafe { Box::from_raw(entry) }.kind);
            }
        }
    }

    /// A kind that has leaked copies of these names.
    fn with_leaked(name: &str, sample_types: &[(&str, &str)]) -> Self {
        let leak = |text: &str| &*text.to_owned().leak();
        let unit = |name: &str| {
            let mut known = [Unit::Count, Unit::Bytes, Unit::Nanoseconds].into_iter();
            known.find(|unit| unit.name() == name).unwrap_or_else(|| Unit::Other(leak(name)))
        };
        let types: Vec<_> = sample_types.iter().map(|(name, of)| (leak(name), unit(of))).collect();
        declare_kind(leak(name), &types)
    }

    /// The kind's name.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The name and unit of each value.
    #[inline]
    pub fn sample_types(&self) -> &[(&'static str, Unit)] {
        &self.sample_types[..self.state.width]
    }

    /// Whether a recorder has this kind on. Any context.
    #[inline(always)]
    pub fn is_enabled(&'static self) -> bool {
        self.state.gate.rate() != Rate::OFF
    }
}

/// A kind with at most [`MAX_VALUES`] values, which may be none.
pub const fn declare_kind(name: &'static str, types: &[(&'static str, Unit)]) -> DynKind {
    let mut sample_types = [("", Unit::Count); MAX_VALUES];
    sample_types.split_at_mut(types.len()).0.copy_from_slice(types);
    DynKind { state: KindState::new(types.len()), name, sample_types }
}

impl fmt::Debug for DynKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name).field(&self.sample_types()).finish()
    }
}
