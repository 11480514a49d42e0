//! A large profile for the benchmarks.

use stack_recorder::Profile;
use stack_recorder::profile::{Label, Line, Mapping};

const FUNCTIONS: u64 = 2000;
/// Call sites in a function.
const CALLS: u64 = 3;

/// Distinct stacks of 16 to 48 frames, which are random walks down one call graph.
pub fn generate(samples: usize) -> Profile {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut builder = Profile::builder();
    let kind = builder.add_kind("cpu", [("samples", "count"), ("cpu", "nanoseconds")]).unwrap();
    let mapping = builder.add_mapping(Mapping::new("/bin/app", 0x1000..0x100_0000, 0, "c0de"));
    let sites: Vec<_> = (0..FUNCTIONS * CALLS)
        .map(|site| {
            let name = format!("app::module{}::function{}", site / 100, site / CALLS);
            let line = Line::new(&name).at("src/main.rs", site as i64);
            (builder.add_location(Some(mapping), 0x1000 + site * 16, &[line]), rng.u64(..FUNCTIONS))
        })
        .collect();
    let mut stack = Vec::new();
    for _ in 0..samples {
        let mut function = 0;
        stack.clear();
        for _ in 0..rng.usize(16..=48) {
            let (location, callee) = sites[(function * CALLS + rng.u64(..CALLS)) as usize];
            stack.push(location);
            function = callee;
        }
        stack.reverse();
        let (count, thread) = (rng.i64(1..20), Label::number("thread_id", rng.i64(1..9), ""));
        builder.add_sample(kind, &[count, count * 10_000_000], &stack, &[thread]).unwrap();
    }
    builder.build()
}
