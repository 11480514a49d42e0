//! What `Wall`, `Cpu` and `Await` cost, beside pprof-rs and gperftools' profiler.
//!
//! `cargo bench --bench time -- [busy] [idle] [await]`

#[path = "../measure/mod.rs"]
mod measure;
#[cfg(tuned)]
mod peers;
mod tasks;
#[cfg(tuned)]
mod threads;

use measure::is_wanted;

fn main() {
    #[cfg(tuned)]
    {
        if threads::run_case() {
            return;
        }
        threads::report();
    }
    if is_wanted("await") {
        tasks::report();
    }
}
