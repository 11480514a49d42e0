//! The kinds that the sampler records, and the keys of the labels that it adds. Any context.

use crate::{Kind, Unit};

pub(in crate::source) static WALL: Kind<1> = Kind::new("wall", [("wall", Unit::Nanoseconds)]);
pub(in crate::source) static CPU: Kind<1> = Kind::new("cpu", [("cpu", Unit::Nanoseconds)]);
pub(in crate::source) static THREADS: Kind<1> = Kind::new("threads", [("threads", Unit::Count)]);

/// The label that says whether a thread is running or blocked.
pub(in crate::source) const STATE: &str = "state";
/// The label on a long wait. It is set only while some recorder uses `Wall::skip_idle`.
pub(in crate::source) const IDLE: &str = "idle";
