//! An axum service under `wrk`: unprofiled, with four sources pushed to Pyroscope, and with pprof-rs.
//!
//! `cargo bench --features pyroscope --bench service`
//!
//! The three run as processes that take turns of one second, so that a change in the machine's speed
//! reaches them all alike. Between its turns a process is stopped, so that all of its profiler's
//! work falls in its own turns.

#[cfg(target_os = "linux")]
mod load;
#[path = "../measure/mod.rs"]
mod measure;
#[cfg(target_os = "linux")]
mod shop;

fn main() {
    #[cfg(target_os = "linux")]
    match &Vec::from_iter(std::env::args())[1..] {
        [serve, profiler, url] if serve == "serve" => shop::serve(profiler, url),
        _ => load::compare(),
    }
}
