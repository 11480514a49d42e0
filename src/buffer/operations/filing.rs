//! Turns the cells that a sample refers to into its labels. Any context.

use stack_recorder_profile::internal::latency::{self, bucket};

use super::{Name, OperationCell};
use crate::hash::mix;
use crate::labels::encoding::{write_label, write_nanoseconds};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Outcome {
    Finished,
    Cancelled,
    /// It has not ended, and its latency is its age so far.
    Running,
}

/// The labels of one operation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Filed {
    pub name: &'static Name,
    bucket: u64,
    outcome: Outcome,
}

impl Filed {
    #[inline(always)]
    pub fn new(name: &'static Name, latency: u64, outcome: Outcome) -> Self {
        Self { name, bucket: bucket(latency), outcome }
    }

    /// A hash of these labels on top of others. It is never zero.
    #[inline(always)]
    pub fn hash_with(&self, others: u64) -> u64 {
        let own = self.bucket << 2 | self.outcome as u64;
        mix(mix(others, self.name.stack_hash.0), own) | 1
    }

    pub fn write(&self, out: &mut dyn FnMut(u64)) {
        self.write_as(latency::OWN, out);
    }

    fn write_as(&self, keys: latency::Keys, out: &mut dyn FnMut(u64)) {
        write_label(keys.operation, (*self.name.text).into(), out);
        write_nanoseconds(keys.latency, self.bucket, out);
        match self.outcome {
            Outcome::Finished => {}
            Outcome::Cancelled => write_label(keys.outcome, latency::CANCELLED.into(), out),
            Outcome::Running => write_label(keys.outcome, latency::RUNNING.into(), out),
        }
    }
}

/// Which labels a recorder wants on the samples of one kind.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub operations: bool,
    pub durations: bool,
}

impl Wanted {
    pub const ALL: Self = Self { operations: true, durations: true };
}

/// The labels that a sample has got from its cells so far. They are filed from the innermost outwards.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Filing {
    duration: Option<u64>,
    operation: Option<Filed>,
    outer: Option<Filed>,
}

impl Filing {
    pub const NONE: Self = Self { duration: None, operation: None, outer: None };

    /// Files `next` and the cells around it, and gives the first that is still open. With `now`, an
    /// open one is filed under its age, so there is none left.
    #[inline]
    pub fn advance<'a>(
        &mut self,
        mut next: Option<&'a OperationCell>,
        wanted: Wanted,
        now: Option<u64>,
    ) -> Option<&'a OperationCell> {
        while let Some(cell) = next {
            next = cell.outer();
            if !if cell.name().is_some() { wanted.operations } else { wanted.durations } {
                continue;
            }
            let Some((end, outcome)) = cell.end().or(now.map(|now| (now, Outcome::Running))) else {
                return Some(cell);
            };
            let elapsed = end.saturating_sub(cell.start());
            match cell.name().map(|name| Filed::new(name, elapsed, outcome)) {
                None => self.duration = Some(bucket(elapsed)),
                filed if self.operation.is_none() => {
                    self.operation = filed;
                    // An operation that outlives the one that began it is no part of that one.
                    next = next.filter(|outer| outer.end().is_none_or(|(its, _)| its >= end));
                }
                filed => (self.outer, next) = (filed, None),
            }
        }
        None
    }

    /// Gives `out` the words of the labels that are wanted.
    pub fn write(&self, wanted: Wanted, out: &mut dyn FnMut(u64)) {
        if let Some(duration) = self.duration.filter(|_| wanted.durations) {
            write_nanoseconds(latency::DURATION, duration, out);
        }
        if wanted.operations {
            self.operation.inspect(|filed| filed.write(out));
            self.outer.inspect(|filed| filed.write_as(latency::OUTER, out));
        }
    }
}
