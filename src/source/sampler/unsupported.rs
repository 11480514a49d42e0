//! Platforms on which other threads cannot be sampled. Nothing can join, so there is nothing to do.

use super::{Client, ClientId, Job, Occasion};
use crate::Error;
use crate::expert::Draft;

pub(super) fn before_join(_: Job) {}

pub(super) fn join(client: Client) -> Result<(), Error> {
    Err(Error::new(format!(
        "{} needs Linux on x86-64 or aarch64, and this is {} on {}: leave it out on this platform",
        client.request.job.name(),
        std::env::consts::OS,
        std::env::consts::ARCH
    )))
}

pub(super) fn leave(_: ClientId) {}

pub(super) fn flush(_: ClientId) {}

pub(super) fn complete(_: &Client, _: Occasion, _: &mut Draft<'_>) {}
