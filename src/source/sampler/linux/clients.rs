//! The sampler's clients, and the time that goes to only some of them. A *client* is one recorder's
//! `Wall`, `Cpu` or `Threads`, and several recorders may run at once. Only the sampler's thread
//! runs this.
//!
//! At any moment, some time has passed whose stack is not known yet: a running thread's time since
//! its last sample, and every thread's time since the last round, the sampler's periodic pass. A
//! recorder that takes a profile needs that time now, and a recorder that starts must never get it.
//! If the sampler recorded it at that moment for everybody, one recorder would change where
//! another's time goes.
//!
//! So the sampler makes a *checkpoint*. The recorder that takes the profile gets an estimate at
//! once. For each of the others the time enters a [`Backlog`], and later goes to the stack that it
//! would have gone to anyway. Time after the checkpoint is again recorded once for all.
//!
//! ```text
//!                  last sample         A takes a profile          next sample
//!   the thread  ───────●──────────────────────┃────────────────────────●───────▶
//!   A gets             │ at once, by estimate ┃      recorded for      │
//!   B gets             │ later, from a backlog┃       everybody        │
//! ```

use std::ops::Range;

use super::super::client::{Client, ClientId, SourceType};
use super::time_sample::{TimeKind, TimeSample};
use crate::Stack;
use crate::expert::{Outlet, now};

#[derive(Default)]
pub(super) struct Clients {
    all: Vec<Entry>,
    /// The time of the latest checkpoint of `Wall`. Earlier time is sent to each client separately.
    wall_checkpoint: u64,
    /// Samples for all clients, which wait for `record_batch`.
    batch: Vec<TimeSample>,
}

struct Entry {
    client: Client,
    /// The client gets no more wall-clock time from before this. Either it has had that time, or it
    /// had not started.
    served_until: u64,
    /// The samples that are for this client alone. Recording them runs the recorder's filters,
    /// which are the user's code, so a recorder's thread must do it and not the sampler's.
    outbox: Vec<TimeSample>,
    /// Until this time, only the client itself may empty its outbox.
    held_until: u64,
}

/// Samples for one recorder, and the outlet that records them there.
pub(super) type Delivery = (Outlet, Vec<TimeSample>);

impl Clients {
    pub fn add(&mut self, client: Client) {
        self.all.push(Entry {
            served_until: client.since,
            client,
            outbox: Vec::new(),
            held_until: 0,
        });
    }

    pub fn remove(&mut self, id: ClientId) {
        self.all.retain(|entry| entry.client.id != id);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Client> + Clone {
        self.all.iter().map(|entry| &entry.client)
    }

    pub fn of_type(&self, source: SourceType) -> impl Iterator<Item = ClientId> {
        self.iter().filter(move |client| client.config.source == source).map(|client| client.id)
    }

    pub fn served_until(&self, id: ClientId) -> u64 {
        let entry = self.all.iter().find(|entry| entry.client.id == id);
        entry.map_or(u64::MAX, |entry| entry.served_until)
    }

    /// Notes a checkpoint of `Wall` at `time`. `served` is the client that has been given all its
    /// time up to then, if there is one.
    pub fn note_wall_checkpoint(&mut self, time: u64, served: Option<ClientId>) {
        self.wall_checkpoint = time;
        for entry in self.all.iter_mut().filter(|entry| Some(entry.client.id) == served) {
            entry.served_until = time;
        }
    }

    /// Splits a span of wall-clock time at the latest checkpoint. Returns the later part, which is
    /// for everybody, and as much of the earlier part as each client still lacks.
    pub fn split_at_checkpoint(
        &self,
        span: Range<u64>,
    ) -> (Range<u64>, Vec<(ClientId, Range<u64>)>) {
        let checkpoint = self.wall_checkpoint.clamp(span.start, span.end.max(span.start));
        let walls = self
            .all
            .iter()
            .filter(|entry| matches!(entry.client.config.source, SourceType::Wall(_)));
        let parts =
            walls.map(|entry| (entry.client.id, span.start.max(entry.served_until)..checkpoint));
        (checkpoint..span.end.max(checkpoint), parts.filter(|(_, part)| !part.is_empty()).collect())
    }

    /// Keeps a sample for all clients until the next full round or request. The sampler wakes with
    /// cold caches, so a round's first record costs many times as much as each further one.
    pub fn add_to_batch(&mut self, sample: TimeSample) {
        self.batch.push(sample);
    }

    pub fn record_batch(&mut self) {
        self.batch.drain(..).for_each(|sample| sample.record());
    }

    /// Puts samples in one client's outbox. They are dropped if the client has stopped.
    pub fn send(&mut self, id: ClientId, samples: impl IntoIterator<Item = TimeSample>) {
        if let Some(entry) = self.all.iter_mut().find(|entry| entry.client.id == id) {
            entry.outbox.extend(samples);
        }
    }

    /// Keeps other clients from delivering this client's outbox while it makes a snapshot. The
    /// snapshot has an estimate of the time up to now, so a delivery before it is complete would
    /// count that time twice.
    pub fn hold_deliveries(&mut self, id: ClientId) {
        /// Far longer than a snapshot takes. There is a limit so that the outbox does not grow
        /// forever if the client makes no more requests.
        const MAX_HOLD_NANOS: u64 = 60_000_000_000;
        for entry in self.all.iter_mut().filter(|entry| entry.client.id == id) {
            entry.held_until = now() + MAX_HOLD_NANOS;
        }
    }

    /// Empties every outbox that is not held, and those of the `asking` clients, whose thread
    /// delivers them all.
    pub fn take_deliveries(&mut self, asking: &[ClientId]) -> Vec<Delivery> {
        let is_free = |entry: &Entry| asking.contains(&entry.client.id) || entry.held_until < now();
        let waiting =
            self.all.iter_mut().filter(|entry| !entry.outbox.is_empty() && is_free(entry));
        waiting
            .map(|entry| (entry.client.outlet.clone(), std::mem::take(&mut entry.outbox)))
            .collect()
    }
}

/// Time from before a checkpoint that has no stack yet, for each client that has not been given it.
#[derive(Default)]
pub(super) struct Backlog(Vec<BacklogEntry>);

struct BacklogEntry {
    client: ClientId,
    time: u64,
    /// When the latest part of that time ended.
    end: u64,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, client: ClientId, time: u64, end: u64) {
        match self.0.iter_mut().find(|entry| entry.client == client) {
            Some(entry) => (entry.time, entry.end) = (entry.time + time, end),
            None if time > 0 => self.0.push(BacklogEntry { client, time, end }),
            None => {}
        }
    }

    pub fn time_for(&self, client: ClientId) -> u64 {
        self.0.iter().find(|entry| entry.client == client).map_or(0, |entry| entry.time)
    }

    pub fn remove(&mut self, client: ClientId) {
        self.0.retain(|entry| entry.client != client);
    }

    /// Empties the backlog: sends each client its time, divided evenly among `stacks`.
    pub fn drain_to(&mut self, time_kind: TimeKind, stacks: &[Stack], clients: &mut Clients) {
        for BacklogEntry { client, time, end } in self.0.drain(..) {
            clients.send(client, divide_among(stacks, time_kind, time, end));
        }
    }
}

/// Divides `time` evenly among the stacks, to the nanosecond.
pub(super) fn divide_among(
    stacks: &[Stack],
    time_kind: TimeKind,
    time: u64,
    end: u64,
) -> impl Iterator<Item = TimeSample> {
    let count = stacks.len() as u64;
    let samples = (0..).zip(stacks).map(move |(at, stack)| {
        let time = time / count + u64::from(at < time % count);
        TimeSample { time_kind, stack: stack.clone(), time, end }
    });
    samples.filter(|sample| sample.time > 0)
}
