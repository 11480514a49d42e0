//! What the benchmarks share: clocks, interleaved rounds, and the table of results.
#![allow(dead_code, reason = "each benchmark uses a different part")]

/// A clock's reading.
pub fn seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The CPU seconds that the calling thread has used.
pub fn thread_cpu() -> f64 {
    seconds(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// The CPU seconds that the process has used.
pub fn process_cpu() -> f64 {
    seconds(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Nanoseconds of this thread's CPU for each of `count` calls.
#[inline(always)]
pub fn nanoseconds_each(count: usize, mut call: impl FnMut(usize)) -> f64 {
    let began = thread_cpu();
    for number in 0..count {
        call(number);
    }
    (thread_cpu() - began) * 1e9 / count as f64
}

/// The middle one of some figures.
pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Runs the cases in turn, `rounds` times over, so that a change in the machine's speed reaches
/// them all alike. Gives the median of each.
pub fn interleaved<const N: usize>(
    rounds: usize,
    mut cases: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let figures: Vec<[f64; N]> = (0..rounds).map(|_| cases.each_mut().map(|case| case())).collect();
    std::array::from_fn(|case| median(figures.iter().map(|round| round[case]).collect()))
}

/// Whether the command line leaves this part of a benchmark in: `cargo bench --bench NAME -- PART`.
pub fn is_wanted(part: &str) -> bool {
    let mut names = std::env::args().skip(1).filter(|word| !word.starts_with('-')).peekable();
    names.peek().is_none() || names.any(|name| name == part)
}

/// Starts a Markdown table.
pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
