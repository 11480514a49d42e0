//! Declaring kinds of sample. The methods that record one are in [`crate::record`].

use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use crate::Error;
use crate::os::{PerProcess, lock};
use crate::sampling::{Gate, Rate};

/// The most values that one kind can have.
pub(crate) const MAX_VALUES: usize = 8;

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
/// use stack_recorder::{Kind, Unit};
///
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
/// use stack_recorder::{Kind, Unit};
///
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
        Self(DynKind::declare(name, &sample_types))
    }

    /// Whether a recorder has this kind on, for skipping work that only a record needs.
    /// Any context.
    #[inline(always)]
    pub fn is_enabled(&'static self) -> bool {
        self.0.is_enabled()
    }
}

impl<const N: usize> From<&'static Kind<N>> for &'static DynKind {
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
/// use stack_recorder::{DynKind, StackRecorder};
///
/// let config = String::from("queries: scanned rows");
/// let (name, value) = config.split_once(": ").unwrap();
/// let queries = DynKind::new(name, &[value.split_once(' ').unwrap()])?;
///
/// let recorder = StackRecorder::builder().register(queries).start()?;
/// queries.record(&[1200]);
/// println!("{}", recorder.stop()?);
/// # Ok::<(), stack_recorder::Error>(())
/// ```
// The fields that every record reads come first, well away from the counters that threads write.
#[repr(C)]
pub struct DynKind {
    pub(crate) gate: Gate,
    detail: AtomicU8,
    /// Counts the times that the kind has gone off. A hold from an earlier period is not shown.
    pub(crate) period: AtomicU32,
    len: usize,
    name: &'static str,
    sample_types: [(&'static str, Unit); MAX_VALUES],
    pub(crate) holds: Holds,
    pub(crate) losses: Losses,
}

// The C header reads a kind's first word inline.
const _: () = assert!(std::mem::offset_of!(DynKind, gate) == 0);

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
        static MADE: PerProcess<Mutex<Vec<&DynKind>>> = PerProcess::new();

        if !(1..=MAX_VALUES).contains(&sample_types.len()) {
            return Err(Error::new(format!(
                "kind {name:?} has {} values: give it from 1 to {MAX_VALUES}",
                sample_types.len()
            )));
        }
        let mut made = lock(MADE.get());
        let same = |kind: &&&Self| {
            let names = kind.sample_types().iter().map(|(name, unit)| (*name, unit.name()));
            kind.name == name && names.eq(sample_types.iter().copied())
        };
        if let Some(kind) = made.iter().find(same) {
            return Ok(kind);
        }
        let keep = |text: &str| &*text.to_owned().leak();
        let unit = |name: &str| {
            let mut known = [Unit::Count, Unit::Bytes, Unit::Nanoseconds].into_iter();
            known.find(|unit| unit.name() == name).unwrap_or_else(|| Unit::Other(keep(name)))
        };
        let types: Vec<_> = sample_types.iter().map(|(name, of)| (keep(name), unit(of))).collect();
        let kind = Box::leak(Box::new(Self::declare(keep(name), &types)));
        made.push(kind);
        Ok(kind)
    }

    pub(crate) const fn declare(name: &'static str, types: &[(&'static str, Unit)]) -> Self {
        let mut sample_types = [("", Unit::Count); MAX_VALUES];
        sample_types.split_at_mut(types.len()).0.copy_from_slice(types);
        Self {
            gate: Gate::closed(),
            detail: AtomicU8::new(Detail::None as u8),
            period: AtomicU32::new(0),
            len: types.len(),
            name,
            sample_types,
            holds: Holds {
                bytes: AtomicUsize::new(0),
                reserve: AtomicPtr::new(std::ptr::null_mut()),
                untracked: AtomicU64::new(0),
                unseen_scopes: AtomicU64::new(0),
            },
            losses: Losses {
                values: [const { AtomicI64::new(0) }; MAX_VALUES],
                counts: [const { AtomicU64::new(0) }; Loss::ALL.len()],
            },
        }
    }

    /// The kind's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The name and unit of each value.
    #[inline]
    pub fn sample_types(&self) -> &[(&'static str, Unit)] {
        &self.sample_types[..self.len]
    }

    /// Whether a recorder has this kind on. Any context.
    #[inline(always)]
    pub fn is_enabled(&'static self) -> bool {
        self.gate.rate() != Rate::OFF
    }

    /// The number of values. Any context.
    #[inline(always)]
    pub(crate) fn width(&self) -> usize {
        self.len
    }

    /// Whether some recorder wants at least this much of each record. Any context.
    #[inline(always)]
    pub(crate) fn wants(&self, detail: Detail) -> bool {
        self.detail.load(Relaxed) >= detail as u8
    }

    pub(crate) fn want(&self, detail: Detail) {
        self.detail.store(detail as u8, Relaxed);
    }

    /// Whether the two are one kind. Kinds that merely look alike are not. Any context.
    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for DynKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name).field(&self.sample_types()).finish()
    }
}

/// How much is kept of each record beside its sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    None,
    /// Its own values and payload.
    Record,
    /// Its time and processor too.
    Moment,
}

/// What [`crate::buffer::holds`] keeps for each kind.
pub(crate) struct Holds {
    /// About the memory of its sites, tallies, keyed holds and open scopes.
    pub bytes: AtomicUsize,
    /// The tally for holds that have lost their stacks. Null until the kind is first turned on.
    pub reserve: AtomicPtr<()>,
    /// Holds that were left out since the kind was turned on.
    pub untracked: AtomicU64,
    /// Timed scopes that are open now, and had no memory to show it.
    pub unseen_scopes: AtomicU64,
}

/// A way in which a record falls short of what was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    Labels,
    Stack,
    Detail,
    CutPayload,
    WrongWidth,
}

impl Loss {
    pub const ALL: [Self; 5] =
        [Self::Labels, Self::Stack, Self::Detail, Self::CutPayload, Self::WrongWidth];
}

/// What a kind's records could not put in a buffer. It needs no memory, so it cannot run out.
pub(crate) struct Losses {
    values: [AtomicI64; MAX_VALUES],
    counts: [AtomicU64; Loss::ALL.len()],
}

impl Losses {
    /// Any context.
    #[cold]
    pub fn count(&self, loss: Loss) {
        self.counts[loss as usize].fetch_add(1, Relaxed);
    }

    /// Keeps the values, from index `first` on, of a record that has lost its stack. Any context.
    #[cold]
    pub fn add(&self, values: &[i64], first: usize) {
        self.count(Loss::Stack);
        for (sum, &value) in self.values.iter().zip(values).skip(first) {
            let _ = sum.fetch_update(Relaxed, Relaxed, |sum| Some(sum.saturating_add(value)));
        }
    }

    /// Takes the values, and the count of each of [`Loss::ALL`].
    pub fn take(&self) -> ([i64; MAX_VALUES], [u64; Loss::ALL.len()]) {
        let values = self.values.each_ref().map(|sum| sum.swap(0, Relaxed));
        (values, self.counts.each_ref().map(|count| count.swap(0, Relaxed)))
    }
}
