//! The sampler on platforms where other threads cannot be sampled. `add_client` always fails, so
//! the other functions have nothing to do.

use super::client::{Client, ProfileCall, SourceType};
use crate::expert::Draft;
use crate::{Error, ErrorKind, Stack};

pub(super) fn before_start(_: SourceType) {}

pub(super) fn add_client(client: Client) -> Result<(), Error> {
    Err(Error::new(format!(
        "{} needs Linux on x86-64 or aarch64, and this is {} on {}: leave it out on this platform",
        client.config.source.name(),
        std::env::consts::OS,
        std::env::consts::ARCH
    ))
    .with_kind(ErrorKind::Unsupported))
}

pub(super) fn remove_client(_: &Client) {}

pub(super) fn flush(_: &Client) {}

pub(super) fn before_profile(_: &Client, _: ProfileCall, _: &mut Draft<'_>) {}

pub(super) fn stacks_of(_: Vec<u32>) -> Vec<Stack> {
    Vec::new()
}
