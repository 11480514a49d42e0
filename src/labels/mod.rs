//! The engine's side of labels: hashing those of a single record, which may run in a signal handler,
//! and taking labels and operations from `tracing` and `tower`.
//! [`Labels`](crate::Labels) and their encoding are in `stack-recorder-core`.

#[cfg(feature = "tower")]
mod tower;
#[cfg(feature = "tracing")]
mod tracing;

use std::hash::{Hash, Hasher};

pub(crate) use stack_recorder_core::engine::{LabelStack, OwnLabels, encoding, labels_from_words};

#[cfg(feature = "tower")]
pub use self::tower::{OperationLayer, OperationService};
#[cfg(feature = "tracing")]
pub use self::tracing::LabelLayer;
use crate::profile::Label;
use crate::{LabelValue, hash};

/// A decoded label as a profile has it.
pub(crate) fn profile_label<'a>(key: &'a str, value: &'a encoding::Value) -> Label<'a> {
    match *value {
        encoding::Value::Text(ref text) => Label::text(key, text),
        encoding::Value::Number(number) => Label::number(key, number, ""),
        encoding::Value::Nanoseconds(number) => Label::number(key, number, "nanoseconds"),
    }
}

/// The hash of `outer` with a record's own labels on top. Any context.
#[inline]
pub(crate) fn hash_with(outer: u64, own: OwnLabels<'_>) -> u64 {
    let OwnLabels { list, is_static } = own;
    if list.is_empty() {
        return outer;
    }
    if is_static {
        // A static slice never changes, so its address and length stand for its contents.
        return hash::mix(outer, list.as_ptr().addr() as u64 ^ (list.len() as u64) << 48) | 1;
    }
    hash_text(outer, list)
}

/// Any context.
#[inline(never)]
fn hash_text(outer: u64, labels: &[(&str, LabelValue<'_>)]) -> u64 {
    let mut hasher = hash::hasher();
    outer.hash(&mut hasher);
    for &(key, value) in labels {
        encoding::count_if_oversized(key, value);
        (key, value).hash(&mut hasher);
    }
    hasher.finish() | 1
}
