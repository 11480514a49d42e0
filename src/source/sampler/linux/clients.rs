//! The recorders that the sampler serves, and the time that is owed to only some of them.
//!
//! At any moment some time has passed whose stack is not known yet: a running thread's since its last
//! sample, and every thread's since the last round. A recorder that takes a profile needs that time
//! now, and one that starts must never get it. If the sampler placed it then, for everybody, one
//! recorder would move another's values. So such a moment is a *cut*, which changes nothing for the
//! others: they get the same time later, at the stack that it would have gone to anyway.
//!
//! ```text
//!                  last sample         A takes a profile          next sample
//!   the thread  ───────●──────────────────────┃────────────────────────●───────▶
//!   A gets             │ at once, by estimate ┃      recorded for      │
//!   B gets             │ later, as a `Debt`   ┃       everybody        │
//! ```

use std::ops::Range;

use super::super::{Client, ClientId, Job};
use super::piece::{Measure, Piece};
use crate::Stack;
use crate::expert::{Outlet, now};

#[derive(Default)]
pub(super) struct Clients {
    all: Vec<Entry>,
    /// The time of the latest cut of `wall`. Earlier time is never recorded for everybody.
    wall_cut: u64,
}

struct Entry {
    client: Client,
    /// It has, or must not get, the waits before this time.
    served_until: u64,
    /// What is its alone. This runs the recorder's filters, so the sampler's thread cannot deliver it.
    outbox: Vec<Piece>,
    /// Until this time, only the client itself may empty its outbox.
    held_until: u64,
}

/// The pieces that are one recorder's alone.
pub(super) type Delivery = (Outlet, Vec<Piece>);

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

    pub fn with_job(&self, job: Job) -> impl Iterator<Item = ClientId> {
        self.iter().filter(move |client| client.request.job == job).map(|client| client.id)
    }

    pub fn served_until(&self, id: ClientId) -> u64 {
        let entry = self.all.iter().find(|entry| entry.client.id == id);
        entry.map_or(u64::MAX, |entry| entry.served_until)
    }

    /// Notes a cut of `wall`, and the client that was given its time up to there, if any was.
    pub fn cut_wall(&mut self, time: u64, served: Option<ClientId>) {
        self.wall_cut = time;
        for entry in self.all.iter_mut().filter(|entry| Some(entry.client.id) == served) {
            entry.served_until = time;
        }
    }

    /// Divides a span of wall-clock time into the part for everybody, and the earlier parts that are
    /// for one client each.
    pub fn divide(&self, span: Range<u64>) -> (Range<u64>, Vec<(ClientId, Range<u64>)>) {
        let cut = self.wall_cut.clamp(span.start, span.end.max(span.start));
        let walls =
            self.all.iter().filter(|entry| matches!(entry.client.request.job, Job::Wall(_)));
        let parts = walls.map(|entry| (entry.client.id, span.start.max(entry.served_until)..cut));
        (cut..span.end.max(cut), parts.filter(|(_, part)| !part.is_empty()).collect())
    }

    pub fn send(&mut self, id: ClientId, pieces: impl IntoIterator<Item = Piece>) {
        if let Some(entry) = self.all.iter_mut().find(|entry| entry.client.id == id) {
            entry.outbox.extend(pieces);
        }
    }

    /// Notes that a snapshot shows the client's time up to now. If that time were delivered before
    /// the snapshot is complete, it would be in there twice.
    pub fn hold_deliveries(&mut self, id: ClientId) {
        /// Far longer than a snapshot takes. If the client asks for nothing more, its outbox must
        /// not grow for good.
        const HOLD: u64 = 60_000_000_000;
        for entry in self.all.iter_mut().filter(|entry| entry.client.id == id) {
            entry.held_until = now() + HOLD;
        }
    }

    /// Empties the outboxes, for the thread of the client that is `asking` to deliver.
    pub fn take_deliveries(&mut self, asking: Option<ClientId>) -> Vec<Delivery> {
        let is_free = |entry: &Entry| Some(entry.client.id) == asking || entry.held_until < now();
        let waiting =
            self.all.iter_mut().filter(|entry| !entry.outbox.is_empty() && is_free(entry));
        waiting
            .map(|entry| (entry.client.outlet.clone(), std::mem::take(&mut entry.outbox)))
            .collect()
    }
}

/// Time from before a cut that waits for a stack, for each client that has not had it.
#[derive(Default)]
pub(super) struct Debts(Vec<Debt>);

struct Debt {
    client: ClientId,
    time: u64,
    /// When the latest part of it ended.
    end: u64,
}

impl Debts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, client: ClientId, time: u64, end: u64) {
        match self.0.iter_mut().find(|debt| debt.client == client) {
            Some(debt) => (debt.time, debt.end) = (debt.time + time, end),
            None if time > 0 => self.0.push(Debt { client, time, end }),
            None => {}
        }
    }

    pub fn owed_to(&self, client: ClientId) -> u64 {
        self.0.iter().find(|debt| debt.client == client).map_or(0, |debt| debt.time)
    }

    pub fn cancel(&mut self, client: ClientId) {
        self.0.retain(|debt| debt.client != client);
    }

    /// Sends each client its time, shared evenly among the stacks.
    pub fn pay(&mut self, measure: Measure, stacks: &[Stack], clients: &mut Clients) {
        for Debt { client, time, end } in self.0.drain(..) {
            clients.send(client, share_among(stacks, measure, time, end));
        }
    }
}

/// Divides `time` evenly among the stacks, to the nanosecond.
pub(super) fn share_among(
    stacks: &[Stack],
    measure: Measure,
    time: u64,
    end: u64,
) -> impl Iterator<Item = Piece> {
    let count = stacks.len() as u64;
    let pieces = (0..).zip(stacks).map(move |(at, stack)| {
        let time = time / count + u64::from(at < time % count);
        Piece { measure, stack: stack.clone(), time, end }
    });
    pieces.filter(|piece| piece.time > 0)
}
