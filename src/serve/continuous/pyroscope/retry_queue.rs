//! The parts that Pyroscope has not accepted yet, and the order in which they are tried. A *part*
//! is the piece of a profile that goes in one request.
//!
//! Each call of `send` is one round, which tries each part at most once. A server that is down and
//! one that refuses a single part look alike until another part is tried.
//!
//! A part that fails goes to the back of the queue. The failure counts against the part only if the
//! server accepted another part in that round, so an outage of any length loses nothing.
//!
//! The next profile may join the queue as soon as the server has accepted any part, or else after
//! some rounds. The fuller the queue, the more rounds that takes, and meanwhile the samples add up
//! in the recorder.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::client::PushError;
use super::series::Part;
use crate::serve::continuous::sink::SinkError;
use crate::{Error, Profile};

/// The most parts that stay queued while the server accepts others. Each is a mebibyte at most.
const MAX_QUEUED_PARTS: usize = 64;

/// After this many rounds without a success, which take about 6 seconds, the next profile may join
/// the queue.
const ROUNDS_BEFORE_NEXT_PROFILE: u64 = 5;

/// `ROUNDS_BEFORE_NEXT_PROFILE` doubles for every this many queued parts, so a day's outage leaves
/// about 60 parts.
const PARTS_PER_DOUBLING: usize = 8;

/// A part is given up when it has failed in this many rounds in which another was accepted.
const MAX_REFUSALS: u32 = 5;

/// A profile's start, duration and totals, by which it is recognized when the uploader retries it.
type ProfileFingerprint = (Option<SystemTime>, Duration, Vec<i64>);

struct QueuedPart {
    part: Part,
    /// The sequence number of the part's profile.
    profile: u64,
    /// The rounds in which this part failed while another was accepted.
    refusals: u32,
}

#[derive(Default)]
pub(super) struct RetryQueue {
    parts: VecDeque<QueuedPart>,
    /// The sequence number of the latest profile.
    latest: u64,
    /// The latest profile's, for as long as the uploader may retry it.
    fingerprint: Option<ProfileFingerprint>,
    /// The calls of `send` since the latest profile was added.
    rounds: u64,
    /// Whether the server has accepted any part since the latest profile was added.
    has_accepted: bool,
    /// Why a part was dropped, until that has been logged or returned.
    unreported_loss: Option<SinkError>,
}

impl RetryQueue {
    /// Queues a profile's parts ahead of the older ones. Does nothing if this is a retry of the
    /// latest profile.
    pub fn add(
        &mut self,
        profile: &Profile,
        parts: impl FnOnce() -> Vec<Result<Vec<Part>, Error>>,
    ) {
        let fingerprint = Some((profile.start_time(), profile.duration(), profile.totals()));
        if self.fingerprint == fingerprint {
            return;
        }
        (self.fingerprint, self.rounds, self.has_accepted) = (fingerprint, 0, false);
        self.latest += 1;
        if let Some(unreported_loss) = self.unreported_loss.take() {
            log::error!("a part of a profile was not sent: {unreported_loss}");
        }
        let older = std::mem::take(&mut self.parts);
        for of_kind in parts() {
            let queued = |part| QueuedPart { part, profile: self.latest, refusals: 0 };
            match of_kind {
                Ok(parts) => self.parts.extend(parts.into_iter().map(queued)),
                Err(error) => self.unreported_loss = Some(SinkError::permanent(error)),
            }
        }
        self.parts.extend(older);
    }

    /// Runs one round, which tries each part at most once. The error is temporary while any part is
    /// left.
    pub fn send(
        &mut self,
        mut push: impl FnMut(&mut Part) -> Result<(), PushError>,
    ) -> Result<(), SinkError> {
        let (mut failed, mut failure, mut accepted) = (Vec::new(), None, false);
        while let Some(mut queued) = self.parts.pop_front() {
            let (error, ends_round) = match push(&mut queued.part) {
                Ok(()) => {
                    accepted = true;
                    continue;
                }
                // A part of an older profile has usually failed before, so its failure ends the
                // round.
                Err(PushError::Part(error)) => (error, queued.profile != self.latest),
                Err(PushError::Server(error)) => (error, true),
            };
            if error.retry_after.is_none() {
                self.unreported_loss = Some(error);
                continue;
            }
            failed.push(queued);
            failure = Some(error);
            if ends_round {
                break;
            }
        }
        self.rounds += 1;
        self.has_accepted |= accepted;

        if let Some(mut failure) = failure {
            failed.iter_mut().for_each(|queued| queued.refusals += u32::from(accepted));
            self.parts.extend(failed);
            self.drop_refused_parts(&failure);
            if !self.parts.is_empty() {
                failure.is_queued = self.can_take_next_profile();
                return Err(failure);
            }
        }
        self.fingerprint = None;
        self.unreported_loss.take().map_or(Ok(()), Err)
    }

    /// Drops the parts that have reached `MAX_REFUSALS`. If the server is up, also drops the oldest
    /// parts beyond `MAX_QUEUED_PARTS`, but none of the latest profile's.
    fn drop_refused_parts(&mut self, failure: &SinkError) {
        let count = self.parts.len();
        self.parts.retain(|queued| queued.refusals < MAX_REFUSALS);
        while self.has_accepted && self.parts.len() > MAX_QUEUED_PARTS {
            let profiles = self.parts.iter().map(|queued| queued.profile).zip(0..);
            match profiles.min() {
                Some((oldest, index)) if oldest != self.latest => self.parts.remove(index),
                _ => break,
            };
        }
        if self.parts.len() < count {
            self.unreported_loss = Some(SinkError::permanent(failure));
        }
    }

    fn can_take_next_profile(&self) -> bool {
        let has_latest = self.parts.iter().any(|queued| queued.profile == self.latest);
        let doublings = (self.parts.len() / PARTS_PER_DOUBLING).min(32);
        (self.has_accepted && self.parts.len() <= MAX_QUEUED_PARTS)
            || !has_latest
            || self.rounds >= ROUNDS_BEFORE_NEXT_PROFILE << doublings
    }
}
