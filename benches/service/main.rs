//! The CPU that an axum service spends on a request, with our sources on and pushed to Pyroscope.
//!
//! `cargo bench --features pyroscope --bench service [-- SECONDS [REQUESTS_A_SECOND] [PART] [SET...] [pprof-rs]]`
//!
//! The service is a process of its own, and is offered requests at a fixed rate. The cost has two parts,
//! which are added up:
//!
//! - `workers`: what the service's own threads lose. That is a small difference between large numbers,
//!   and the machine's speed drifts by far more. So short turns with and without the profiler alternate
//!   in one process, where not even the layout of memory differs.
//! - `threads`: what the profiler's threads use, pushes included. That needs no comparison, so it is
//!   read from their clocks while one recorder runs on, as it would in production.
//!
//! A `SET` is some of `wall`, `cpu`, `contention`, `heap`, `await`, `latency` and `flight`, joined by `+`.
//! Each set gets a figure of its own. By default there are seven sets.
//!
//! By default it runs for 520 seconds at 20,000 requests a second. `threads` takes at least 32 seconds
//! for each set.
//! `pprof-rs` adds that profiler to the turns.

#[cfg(target_os = "linux")]
mod compare;
#[cfg(target_os = "linux")]
mod estimate;
#[cfg(target_os = "linux")]
mod load;
#[path = "../measure/mod.rs"]
mod measure;
#[cfg(target_os = "linux")]
mod profilers;
#[cfg(target_os = "linux")]
mod shop;

fn main() {
    #[cfg(target_os = "linux")]
    match &Vec::from_iter(std::env::args())[1..] {
        [serve, url] if serve == "serve" => profilers::obey(&shop::start(), url),
        arguments => compare::run(arguments),
    }
}
