//! All sources at 1 kHz against loads that break profilers. `docs/torture.md` has the settings.
//!
//! A test's process is the `supervisor`, and runs a copy of itself as the `worker`, which runs the
//! `loads` under one of the `profilers`.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "the tests call C as its manual says")]

#[allow(dead_code, reason = "the tests of unwinding use the rest")]
#[path = "../unwind/fixture.rs"]
mod fixture;
mod loads;
mod profilers;
mod settings;
mod supervisor;
#[path = "../support/mod.rs"]
mod support;
mod worker;

use std::alloc::System;

use settings::{Profiler, Role, Settings};
use stack_recorder::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator<System> = Allocator::new(System);

fn torture(settings: impl FnOnce() -> Settings) {
    match Role::of_this_process() {
        None => supervisor::run(&settings()),
        Some(role) => worker::run(role, &Settings::from_environment()),
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn every_load_at_once() {
    torture(Settings::from_environment);
}

#[test]
fn in_a_process_that_runs_pprof_rs() {
    let loads = loads::named("locks,tasks");
    torture(|| Settings { seconds: 2.0, cores: 0.5, profiler: Profiler::Both, loads });
}

#[test]
fn signals_that_interrupt_records_cost_no_stack() {
    let loads = loads::named("signals,garbage,locks");
    torture(|| Settings { seconds: 2.0, cores: 1.0, profiler: Profiler::Ours, loads });
}
