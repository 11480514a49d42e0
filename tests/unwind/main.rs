//! Recorded stacks against libgcc's, through awkward frames and in hostile processes.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "the tests call C as its manual says")]

#[path = "../support/mod.rs"]
mod support;

mod exact;
mod fixture;
mod hosts;
mod junk;
mod libraries;
mod oracle;
mod signals;
