//! The threads that have slept for long, which the rounds (the sampler's periodic passes) watch as
//! a group instead of polling each. Only the sampler's thread runs this.
//!
//! The process's CPU clock is the exact sum of the clocks of its threads, live and ended. So if the
//! *unseen* CPU time, which is that clock less every thread's known time, has not changed, then no
//! sleeper has run. That test is a *check*. Only when it fails is each sleeper's clock read, which is
//! a *scan*.
//!
//! A check is not free: the kernel adds up the threads, at about a sixth of the cost of a scan. (It
//! would keep a running total if a timer were set on the process's clock. But then the program's own
//! readings of that clock would advance only at ticks.) So both are spaced by the number of sleepers.
//!
//! A check can fail although no sleeper has run, as when a thread has ended. It can also be
//! disturbed. The kernel sums each thread's time as of its last tick, context switch or clock
//! reading, so any of those adds to the unseen time if it comes between our reading of that thread
//! and the sum. Either costs only a scan.

use super::clients::Clients;
use super::round::Round;
use super::thread::SampledThread;

/// Up to this many threads, every round polls them all, so that each wake-up is seen at once.
pub(super) const FEW_THREADS: usize = 100;

/// The nanoseconds between two checks, and the least mean time between two scans, for each thread.
/// With cold caches a check takes about 170 ns a thread and a scan 1,100, so they use up to a fifth
/// and a half of a percent of a core.
const CHECK_GAP_PER_THREAD: u64 = 100_000;
const SCAN_GAP_PER_THREAD: u64 = 200_000;

/// After a calm period, this many scans may come early.
const SCAN_BURST: u64 = 3;

/// The most nanoseconds until a wake-up is noticed, however many sleepers there are.
const MAX_GAP: u64 = 200_000_000;

/// A thread becomes a sleeper once it has slept for this many gaps. The end of its wait is then
/// placed to within half a gap, which is a 32nd of the wait.
const GAPS_ASLEEP: u64 = 16;

/// Two readings of the unseen time are equal if they are within this many nanoseconds. They differ
/// by the time that the sampler itself takes from one system call to the next. A thread that has slept
/// for long takes more than this to wake and to sleep again. Should one take less, its time still adds
/// up from check to check, and its periodic checks find it within ten seconds.
const TOLERANCE: u64 = 2_000;

/// How many readings a check may take. The later ones find warm caches, so they are several times as
/// fast, and less likely to be disturbed.
const READINGS: usize = 3;

#[derive(Default)]
pub(super) struct Sleepers {
    threads: Vec<SampledThread>,
    /// The sum of their CPU times.
    cpu_time: u64,
    /// The unseen time for as long as no sleeper runs.
    expected: Option<i64>,
    /// The time up to which the checks and scans have shown that none of `threads` has run.
    asleep_until: u64,
    /// From when the next scan can be afforded. There is no use in a check before then.
    next_scan: u64,
    /// The earliest time at which a sleeper needs a full round's periodic checks.
    next_due: u64,
    /// Whether a check has failed, or been skipped, since `take_failed_check`.
    has_failed_check: bool,
    /// Whether the nesting guard had any of the program's handlers when `threads` were last asked
    /// about it, and whether any of them needed it. `None` if they have changed since then.
    needs_guard: Option<(bool, bool)>,
}

impl Sleepers {
    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    pub fn len(&self) -> usize {
        self.threads.len()
    }

    /// The sum of the sleepers' CPU times, as they were last read.
    pub fn cpu_time(&self) -> u64 {
        self.cpu_time
    }

    /// The time up to which no sleeper has run or ended.
    pub fn asleep_until(&self) -> u64 {
        self.asleep_until
    }

    /// Takes the threads that have slept for long enough out of `awake`.
    pub fn admit(&mut self, awake: &mut Vec<SampledThread>, round: &Round<'_>) {
        let count = awake.len() + self.len();
        if count <= FEW_THREADS || round.plan.itimer.is_some() {
            return;
        }
        let (check_gap, scan_gap) = gaps(count);
        let gap = if self.next_scan > round.now { scan_gap } else { check_gap };
        let least_sleep = GAPS_ASLEEP * gap.max(2 * round.plan.round_interval().unwrap_or(0));
        let may_join = |thread: &mut SampledThread| {
            thread.is_asleep(least_sleep, self.asleep_until) && thread.checks_due() > round.now
        };
        for thread in awake.extract_if(.., may_join) {
            self.cpu_time += thread.clock;
            self.next_due = self.next_due.min(thread.checks_due());
            self.threads.push(thread);
            self.needs_guard = None;
        }
    }

    /// Moves every sleeper to `awake`. Those that stay asleep are admitted again by the next round.
    pub fn release_all(&mut self, awake: &mut Vec<SampledThread>) {
        self.release(awake, |_| true);
    }

    /// Moves the sleepers that need a full round's periodic checks to `awake`.
    pub fn release_due(&mut self, awake: &mut Vec<SampledThread>, now: u64) {
        if now >= self.next_due {
            self.release(awake, |thread| thread.checks_due() <= now);
            self.next_due = self.threads.iter().map(|it| it.checks_due()).min().unwrap_or(u64::MAX);
        }
    }

    /// Moves the sleepers that have ended to `awake`. They count as alive until the time `counted`,
    /// when the number of threads was still right.
    pub fn release_ended(&mut self, awake: &mut Vec<SampledThread>, counted: u64) {
        let first = awake.len();
        self.release(awake, |thread| thread.read_clock().is_none());
        awake[first..].iter_mut().for_each(|thread| thread.note_alive_until(counted));
    }

    fn release(
        &mut self,
        awake: &mut Vec<SampledThread>,
        mut leaves: impl FnMut(&SampledThread) -> bool,
    ) {
        let mut at = self.threads.len();
        while at > 0 {
            at -= 1;
            if leaves(&self.threads[at]) {
                let mut thread = self.threads.swap_remove(at);
                thread.note_asleep_until(self.asleep_until);
                self.cpu_time -= thread.clock;
                self.needs_guard = None;
                awake.push(thread);
            }
        }
    }

    /// Whether this round should call [`check`](Self::check).
    pub fn is_check_due(&self, round: &Round<'_>) -> bool {
        let due = (self.asleep_until + gaps(self.len()).0).max(self.next_scan);
        !self.is_empty() && (round.now >= due || round.latest_next() >= self.asleep_until + MAX_GAP)
    }

    /// Says whether all the sleepers are known to have slept until this round. If not, the caller must
    /// [`scan`](Self::scan). `read_unseen` reads the clocks of all other threads, and then the
    /// process's.
    pub fn check(&mut self, round: &Round<'_>, mut read_unseen: impl FnMut() -> i64) -> bool {
        let mut least = i64::MAX;
        for _ in 0..READINGS {
            let unseen = read_unseen();
            // A lower reading fails too. It shows that `expected` came from a disturbed one, which
            // could have hidden a wake-up.
            if self.expected.is_some_and(|expected| unseen.abs_diff(expected) <= TOLERANCE) {
                // The sum lacks a thread that woke after the last tick and is still running.
                self.asleep_until = self.asleep_until.max(round.now.saturating_sub(round.tick));
                return true;
            }
            least = least.min(unseen);
        }
        self.has_failed_check |= self.expected.replace(least).is_some();
        false
    }

    /// Notes that a check would cost more than it could save. The caller must [`scan`](Self::scan).
    pub fn skip_check(&mut self) {
        self.has_failed_check = true;
    }

    /// Whether the unseen time may have changed since the last call.
    pub fn take_failed_check(&mut self) -> bool {
        std::mem::take(&mut self.has_failed_check)
    }

    /// Reads every sleeper's clock, and moves those that have run or ended to `awake`.
    pub fn scan(&mut self, awake: &mut Vec<SampledThread>, now: u64) {
        let (scan_gap, mut found) = (gaps(self.len()).1, 0);
        self.release(awake, |thread| {
            let used = thread.read_clock().map(|clock| clock - thread.clock);
            found += used.unwrap_or(0);
            used != Some(0)
        });
        self.expected = self.expected.map(|expected| expected - found as i64);
        self.asleep_until = now;
        let earliest = now.saturating_sub(SCAN_BURST * scan_gap);
        self.next_scan = (self.next_scan.max(earliest) + scan_gap).min(now + scan_gap);
    }

    /// Whether the nesting guard must stay enabled for any sleeper.
    pub fn keeps_guard_enabled(&mut self, round: &Round<'_>) -> bool {
        let each = self.threads.iter_mut().map(|thread| thread.keeps_guard_enabled(round));
        let guards_program = round.nesting.guards_program();
        self.needs_guard.take_if(|(then, _)| *then != guards_program);
        let ask = || (guards_program, each.fold(false, |any, this| any | this));
        self.needs_guard.get_or_insert_with(ask).1
    }

    /// Records each sleeper's wait as far as it is known.
    pub fn flush(&mut self, clients: &mut Clients) {
        for thread in &mut self.threads {
            thread.note_asleep_until(self.asleep_until);
            thread.flush(clients);
        }
    }
}

/// The nanoseconds between two checks of this many threads, and between two scans.
fn gaps(threads: usize) -> (u64, u64) {
    let gap = |each: u64| (threads as u64 * each).min(MAX_GAP);
    (gap(CHECK_GAP_PER_THREAD), gap(SCAN_GAP_PER_THREAD))
}
