//! A connection pool that declares and records its own kinds, and knows nothing of the engine.
#![allow(missing_docs, reason = "tests/record/library.rs shows what each item is for")]

use std::hint::black_box;

use stack_recorder_core::{Hold, Kind, LabelScope, Labels, Stack, Timer, Unit};

pub static SENT: Kind<1> = Kind::new("sent", [("sent", Unit::Bytes)]);
pub static OPEN: Kind<1> = Kind::new("connections", [("open", Unit::Count)]);
pub static QUERIES: Kind<2> =
    Kind::new("queries", [("queries", Unit::Count), ("querying", Unit::Nanoseconds)]);

#[derive(Debug)]
pub struct Connection {
    pub opened_at: Stack,
    _open: Hold,
}

#[inline(never)]
pub fn enter_pool(name: &str) -> LabelScope {
    Labels::new().with("pool", name).enter()
}

#[inline(never)]
pub fn connect() -> Connection {
    Connection { opened_at: Stack::capture(), _open: OPEN.hold([1]) }
}

#[inline(never)]
pub fn send(bytes: i64) {
    SENT.record([bytes]);
}

/// Charges the code that opened the connection.
#[inline(never)]
pub fn send_keepalive(connection: &Connection) {
    SENT.record_at(&connection.opened_at, [1]);
}

#[inline(never)]
pub fn begin_query() -> Timer {
    black_box(QUERIES.time())
}
