//! The time that each thread has used and that no stack has been charged with yet.
//!
//! A handler finds its thread's account by the thread's ID, and trusts nothing that came with the
//! signal. It only ever *tries* the account's lock: if the sampler has that, the time simply waits
//! for the next signal. Slots are reused and never freed, so a late signal finds a valid one or none.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use super::super::{CPU, IDLE, STATE, WALL};
use super::lock::{Mutex, MutexGuard};
use super::plan::delay_in;
use super::state;
use crate::Stack;
use crate::expert::{PerProcess, now};

/// How long a wait lasts before it is idle. Few requests take longer, and most pools rest longer.
pub(super) const IDLE_AFTER: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Account {
    /// The thread's CPU time up to which `cpu` has been recorded, while that is on.
    pub cpu_since: Option<u64>,
    /// Wall-clock time in which rounds found the thread running.
    pub wall_owed: u64,
    /// Where the CPU timer last found the thread, and at what CPU time.
    pub last_run: Option<Stack>,
    pub last_run_clock: u64,
    /// While the interval timer is on.
    pub alarms: Option<Alarms>,
}

/// What the interval timer has found out about a thread.
pub(super) struct Alarms {
    /// The time up to which `wall` has been recorded.
    pub since: u64,
    /// The last stack and state, and when they were seen.
    pub last: Option<(Stack, &'static str)>,
    pub last_time: u64,
    /// [`Ledger::delays`] at that time.
    pub delays: u64,
    /// When the present wait turns idle.
    pub idle_from: u64,
    pub marks_idle: bool,
}

impl Account {
    /// Whether [`charge_running`](Self::charge_running) would record anything. Any context.
    pub fn is_due(&self, clock: u64) -> bool {
        self.wall_owed > 0 || self.cpu_since.is_some_and(|since| since < clock)
    }

    /// Records the CPU time up to `clock`, and the wall-clock time owed. Any context.
    pub fn charge_running(&mut self, stack: &Stack, clock: u64, when: u64) {
        if let Some(since) = &mut self.cpu_since
            && *since < clock
        {
            record_cpu(stack, clock - std::mem::replace(since, clock), when);
        }
        let owed = std::mem::take(&mut self.wall_owed);
        record_wall(stack, state::RUNNING, false, owed, when);
    }
}

impl Alarms {
    /// Records the time up to `end`. Any context.
    pub fn charge(&mut self, stack: &Stack, state: &'static str, end: u64) {
        let is_idle = self.marks_idle && self.since >= self.idle_from;
        record_wall(stack, state, is_idle, end.saturating_sub(self.since), end);
        self.since = self.since.max(end);
    }
}

/// Any context.
pub(super) fn record_cpu(stack: &Stack, time: u64, when: u64) {
    if let Some(event) = CPU.sample([time as i64]) {
        event.at(stack).ended(when).record();
    }
}

/// In a timeline a wait is a span, and running is a sample at one moment. Any context.
pub(super) fn record_wall(stack: &Stack, state: &str, is_idle: bool, time: u64, end: u64) {
    if time > 0
        && let Some(event) = WALL.sample([time as i64])
    {
        let labels = [(STATE, state.into()), (IDLE, "true".into())];
        let span = Duration::from_nanos(if state == state::RUNNING { 0 } else { time });
        event.at(stack).labels(&labels[..=is_idle.into()]).lasting(span).ended(end).record();
    }
}

#[derive(Default)]
pub(super) struct Slot {
    /// Zero while the slot is free.
    thread: AtomicU32,
    account: Mutex<Account>,
    next: OnceLock<Box<Slot>>,
}

impl Slot {
    pub fn lock(&self) -> MutexGuard<'_, Account> {
        self.account.lock()
    }

    pub fn close(&self) {
        let mut account = self.lock();
        self.thread.store(0, Relaxed);
        *account = Account::default();
    }
}

/// Keeps the lists to ten slots with ten thousand threads.
const LISTS: usize = 1024;

/// The accounts of one process.
pub(super) struct Ledger {
    process: u32,
    lists: Box<[OnceLock<Box<Slot>>]>,
    allows_alarms: AtomicBool,
    /// How many handlers are passing an alarm on.
    alarming: AtomicU32,
    /// The timer's interval, when it last fired, and the sum of its delays.
    interval: AtomicU64,
    fired: AtomicU64,
    delays: AtomicU64,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            process: std::process::id(),
            lists: (0..LISTS).map(|_| OnceLock::new()).collect(),
            allows_alarms: AtomicBool::new(false),
            alarming: AtomicU32::new(0),
            interval: AtomicU64::new(0),
            fired: AtomicU64::new(0),
            delays: AtomicU64::new(0),
        }
    }
}

/// For handlers, which must not make a ledger.
static CURRENT: AtomicPtr<Ledger> = AtomicPtr::new(ptr::null_mut());

impl Ledger {
    pub fn get() -> &'static Self {
        static LEDGER: PerProcess<Ledger> = PerProcess::new();
        let ledger = LEDGER.get();
        CURRENT.store(ptr::from_ref(ledger).cast_mut(), Release);
        ledger
    }

    /// `None` in a forked child that has not started sampling. Any context.
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or to a ledger, and those are never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }.filter(|it| it.process == std::process::id())
    }

    /// For the sampler, under its lock.
    pub fn open(&self, thread: u32) -> &Slot {
        let mut link = &self.lists[thread as usize % LISTS];
        loop {
            let slot = link.get_or_init(Box::default);
            if slot.thread.compare_exchange(0, thread, Relaxed, Relaxed).is_ok() {
                return slot;
            }
            link = &slot.next;
        }
    }

    /// The thread's account, if it has one and nobody is using it. Any context.
    pub fn try_account(&self, thread: u32) -> Option<MutexGuard<'_, Account>> {
        let is_its = |slot: &&Slot| slot.thread.load(Relaxed) == thread;
        let slot = slots(&self.lists[thread as usize % LISTS]).find(is_its)?;
        slot.account.try_lock().filter(|_| is_its(&slot))
    }

    pub fn allow_alarms(&self) {
        self.allows_alarms.store(true, SeqCst);
    }

    pub fn expect_alarms(&self, interval: u64) {
        self.interval.store(interval, Relaxed);
        self.fired.store(now(), Relaxed);
    }

    /// How late the timer's alarms have been, in all. Any context.
    pub fn delays(&self) -> u64 {
        self.delays.load(SeqCst)
    }

    /// Once this returns, no handler sends another alarm.
    pub fn forbid_alarms(&self) {
        self.allows_alarms.store(false, SeqCst);
        while self.alarming.load(SeqCst) != 0 {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Sends `SIGALRM` to every thread but this one. Any context, but sets `errno`.
    pub fn alarm_others(&self, me: u32) {
        let now = now();
        let pause = now.saturating_sub(self.fired.swap(now, Relaxed));
        self.delays.fetch_add(delay_in(pause, self.interval.load(Relaxed)), SeqCst);
        self.alarming.fetch_add(1, SeqCst);
        if self.allows_alarms.load(SeqCst) {
            for slot in self.lists.iter().flat_map(slots) {
                let thread = slot.thread.load(Relaxed);
                if thread != 0 && thread != me {
                    // SAFETY: the signal has our handler, and reaches only this process.
                    unsafe { libc::syscall(libc::SYS_tgkill, self.process, thread, libc::SIGALRM) };
                }
            }
        }
        self.alarming.fetch_sub(1, SeqCst);
    }
}

/// Any context.
fn slots(list: &OnceLock<Box<Slot>>) -> impl Iterator<Item = &Slot> {
    std::iter::successors(list.get(), |slot| slot.next.get()).map(Box::as_ref)
}
