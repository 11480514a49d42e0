//! Platforms on which other threads cannot be sampled. Nothing can join, so there is nothing to do.

use super::{Job, Request};
use crate::{Error, Stack};

pub(super) fn join(request: Request) -> Result<(), Error> {
    Err(Error::new(format!(
        "{} needs Linux on x86-64 or aarch64, and this is {} on {}: leave it out on this platform",
        request.job.name(),
        std::env::consts::OS,
        std::env::consts::ARCH
    )))
}

pub(super) fn leave(_: Request) {}

pub(super) fn flush() {}

pub(super) fn stacks() -> Vec<Stack> {
    Vec::new()
}

pub(super) fn warnings(_: Job, _since: u64) -> Vec<String> {
    Vec::new()
}
