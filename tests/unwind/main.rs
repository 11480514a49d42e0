//! Recorded stacks against libgcc's, through awkward frames and in hostile processes.
#![cfg(tuned)]
#![allow(clippy::undocumented_unsafe_blocks, reason = "the tests call C as its manual says")]

#[path = "../support/mod.rs"]
mod support;

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod exact;
mod fixture;
mod generated;
mod hosts;
mod junk;
mod libraries;
mod oracle;
mod signals;
#[cfg(target_arch = "x86_64")]
mod stepping;
