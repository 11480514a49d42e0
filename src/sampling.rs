//! The setting that says which of a kind's events to keep. The draw itself is [`Rate::draw`], which
//! is inlined where an event is recorded. Nothing here runs in a signal handler.

pub(crate) use stack_recorder_core::engine::{Chance, Rate};

use crate::{Error, ErrorKind};

/// Which of a kind's events to keep. A kept event is scaled up to stand for the skipped ones.
///
/// ```
/// use stack_recorder::{Kind, Sampling, StackRecorder, Subscription, Unit};
///
/// static READS: Kind<2> = Kind::new("reads", [("reads", Unit::Count), ("read", Unit::Bytes)]);
///
/// // About one stack for each mebibyte of value 1, `read`.
/// let sampled = Subscription::new(&READS).sampling(Sampling::by_weight(1, 1 << 20));
/// let recorder = StackRecorder::builder().register(sampled).start()?;
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// The chance of an event of weight one.
    chance: f64,
    weight: Option<usize>,
}

impl Sampling {
    /// Every event. This is the default.
    pub const ALL: Self = Self::probability(1.0);

    /// One event in `n`, chosen at random.
    pub const fn one_in(n: u64) -> Self {
        Self::probability(1.0 / n as f64)
    }

    /// Each event with this probability, which must be above 0 and at most 1.
    pub const fn probability(probability: f64) -> Self {
        Self { chance: probability, weight: None }
    }

    /// One event for each `mean` of the value at index `value`, on average. An event that weighs
    /// `mean` or more is always kept, as it is. A negative value weighs its magnitude, and zero
    /// weighs one.
    pub const fn by_weight(value: usize, mean: u64) -> Self {
        Self { chance: 1.0 / mean as f64, weight: Some(value) }
    }

    /// The rate for a kind with this many values.
    pub(crate) fn rate(self, kind: &str, values: usize) -> Result<Rate, Error> {
        let invalid = |message| Err(Error::new(message).with_kind(ErrorKind::InvalidInput));
        if !(MIN_CHANCE..=1.0).contains(&self.chance) {
            return invalid(format!(
                "kind {kind:?} is sampled with a chance of {}: give a probability from 1e-15 to 1, \
                 or a count or mean from 1 to 1e15",
                self.chance
            ));
        }
        match self.weight {
            Some(index) if index >= values => invalid(format!(
                "kind {kind:?} is sampled by value {index}, but has only {values}: count from 0"
            )),
            weight => Ok(Rate::new(self.chance, weight)),
        }
    }
}

/// Below this, too few of a rate's 64 bits would be left to state it.
const MIN_CHANCE: f64 = 1e-15;
