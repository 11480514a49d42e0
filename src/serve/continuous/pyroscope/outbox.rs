//! The parts that Pyroscope has not accepted yet, and the order in which they are tried.
//!
//! A server that is down and one that refuses a single part look alike until another part is tried.
//! So a part that fails goes to the back, and the next profile is let in as soon as the server has
//! accepted anything, or after some rounds. Only the server's accepting other parts counts against
//! a part, so an outage of any length loses nothing. The fuller the outbox, the longer the next
//! profile waits, and meanwhile the intervals merge in the recorder.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::client::Rejection;
use super::series::Part;
use crate::serve::SinkError;
use crate::{Error, Profile};

/// The most parts that wait while the server accepts others. Each is a mebibyte at most.
const MAX_KEPT_PARTS: usize = 64;

/// After this many rounds without a success the next profile is let in. They take about 6 seconds.
const ROUNDS_FOR_A_PROFILE: u64 = 5;

/// That number doubles for each this many parts that wait, so a day's outage leaves about 60.
const PARTS_TO_DOUBLE: usize = 8;

/// A part is given up when it has failed in this many rounds in which another was accepted.
const MAX_REFUSALS: u32 = 5;

/// How a profile is known when it is offered again: by its start, its duration and its totals.
type Identity = (Option<SystemTime>, Duration, Vec<i64>);

struct Unsent {
    part: Part,
    /// The number of its profile.
    profile: u64,
    refusals: u32,
}

#[derive(Default)]
pub(super) struct Outbox {
    parts: VecDeque<Unsent>,
    /// The number of the latest profile, and its identity while it may be offered again.
    latest: u64,
    identity: Option<Identity>,
    /// Since the latest profile came: the calls of `send`, and whether any part was accepted.
    rounds: u64,
    has_accepted: bool,
    /// Why a part was given up, until that is reported.
    loss: Option<SinkError>,
}

impl Outbox {
    /// Puts a profile's parts ahead of the older ones, unless it is the latest profile again.
    pub fn add(
        &mut self,
        profile: &Profile,
        parts: impl FnOnce() -> Vec<Result<Vec<Part>, Error>>,
    ) {
        let identity = Some((profile.start_time(), profile.duration(), profile.totals()));
        if self.identity == identity {
            return;
        }
        (self.identity, self.rounds, self.has_accepted) = (identity, 0, false);
        self.latest += 1;
        if let Some(loss) = self.loss.take() {
            log::error!("a part of a profile was not sent: {loss}");
        }
        let older = std::mem::take(&mut self.parts);
        for of_kind in parts() {
            let unsent = |part| Unsent { part, profile: self.latest, refusals: 0 };
            match of_kind {
                Ok(parts) => self.parts.extend(parts.into_iter().map(unsent)),
                Err(error) => self.loss = Some(SinkError::permanent(error)),
            }
        }
        self.parts.extend(older);
    }

    /// One round: tries each part at most once. The error is temporary while any part is left.
    pub fn send(
        &mut self,
        mut push: impl FnMut(&mut Part) -> Result<(), Rejection>,
    ) -> Result<(), SinkError> {
        let (mut failed, mut failure, mut accepted) = (Vec::new(), None, false);
        while let Some(mut unsent) = self.parts.pop_front() {
            let (error, ends_round) = match push(&mut unsent.part) {
                Ok(()) => {
                    accepted = true;
                    continue;
                }
                // An older part has usually failed before, so one more failure of those is enough.
                Err(Rejection::Part(error)) => (error, unsent.profile != self.latest),
                Err(Rejection::Server(error)) => (error, true),
            };
            if error.retry_after.is_none() {
                self.loss = Some(error);
                continue;
            }
            failed.push(unsent);
            failure = Some(error);
            if ends_round {
                break;
            }
        }
        self.rounds += 1;
        self.has_accepted |= accepted;

        if let Some(mut failure) = failure {
            failed.iter_mut().for_each(|unsent| unsent.refusals += u32::from(accepted));
            self.parts.extend(failed);
            self.give_up_on_refused(&failure);
            if !self.parts.is_empty() {
                failure.is_kept = self.can_take_next_profile();
                return Err(failure);
            }
        }
        self.identity = None;
        self.loss.take().map_or(Ok(()), Err)
    }

    fn give_up_on_refused(&mut self, failure: &SinkError) {
        let count = self.parts.len();
        self.parts.retain(|unsent| unsent.refusals < MAX_REFUSALS);
        while self.has_accepted && self.parts.len() > MAX_KEPT_PARTS {
            let profiles = self.parts.iter().map(|unsent| unsent.profile).zip(0..);
            match profiles.min() {
                Some((oldest, index)) if oldest != self.latest => self.parts.remove(index),
                _ => break,
            };
        }
        if self.parts.len() < count {
            self.loss = Some(SinkError::permanent(failure));
        }
    }

    fn can_take_next_profile(&self) -> bool {
        let has_latest = self.parts.iter().any(|unsent| unsent.profile == self.latest);
        let doublings = (self.parts.len() / PARTS_TO_DOUBLE).min(32);
        (self.has_accepted && self.parts.len() <= MAX_KEPT_PARTS)
            || !has_latest
            || self.rounds >= ROUNDS_FOR_A_PROFILE << doublings
    }
}
