//! The kinds that locks record. Any context.

use crate::{Kind, Unit};

/// The holder's side, recorded where a lock is released.
pub(super) static DELAYS: Kind<2> =
    Kind::new("lock_delay", [("contentions", Unit::Count), ("delay", Unit::Nanoseconds)]);

/// The waiter's side, recorded where a lock is requested.
pub(super) static WAITS: Kind<2> =
    Kind::new("lock_wait", [("waits", Unit::Count), ("wait", Unit::Nanoseconds)]);

/// The holder's stack, in the operation of the waiter. `Latency` subscribes to it.
pub(super) static BLOCKED: Kind<1> = Kind::new("blocked_by", [("blocked_by", Unit::Nanoseconds)]);
