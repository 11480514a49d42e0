//! The time that each thread has used and that no stack has been charged with yet.
//!
//! A handler finds its thread's account by the thread's ID, and trusts nothing that came with the
//! signal. It only ever *tries* the account's lock: if the sampler has that, it leaves its sample
//! beside the account. Slots are reused and never freed, so a late signal finds a valid one or none.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use super::alt_stack::Replacement;
use super::lock::{Mutex, MutexGuard};
use super::piece::Measure;
use super::plan::delay_in;
use super::recent::RecentSamples;
use crate::Stack;
use crate::expert::{PerProcess, now};

/// How long a wait lasts before it is idle. Few requests take longer, and most pools rest longer.
pub(super) const IDLE_AFTER: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Account {
    /// The thread's CPU time up to which `cpu` has been recorded, while that is on.
    pub cpu_since: Option<u64>,
    /// Wall-clock time in which rounds found the thread running, and when the last of it ended.
    pub wall_owed: u64,
    pub wall_owed_until: u64,
    /// When its CPU timer expires, while it has one.
    pub schedule: Option<Schedule>,
    /// Where a CPU timer last found the thread, and at what CPU time.
    pub last_run: Option<Stack>,
    pub last_run_clock: u64,
    /// The first sample since the sampler took this. Debts from before it are paid at its stack.
    pub next_run: Option<Stack>,
    /// The time up to which samples stand for it, and those that the rounds have not caught up with.
    pub sampled_until: u64,
    pub recent: RecentSamples,
    /// While the interval timer is on.
    pub alarms: Option<Alarms>,
    /// Whether the thread's alternate stack is known to hold a sample beside another handler.
    pub has_room: bool,
    /// The larger one that a handler has mapped for it.
    pub alt_stack: Option<Replacement>,
}

/// What a CPU timer's signal has found.
pub(super) struct Sample {
    pub thread: u32,
    pub stack: Stack,
    /// The thread's CPU time, and the time.
    pub clock: u64,
    pub when: u64,
}

/// The expiries of a CPU timer, on the thread's CPU clock.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub next: u64,
    pub interval: u64,
    /// The kernel's tick. It notices an expiry at the next one.
    pub tick: u64,
}

/// What the interval timer has found out about a thread.
pub(super) struct Alarms {
    /// The time up to which `wall` has been recorded.
    pub since: u64,
    /// The last stack and state, and when they were seen.
    pub last: Option<(Stack, &'static str)>,
    pub last_time: u64,
    /// As [`Account::next_run`].
    pub next: Option<(Stack, Measure)>,
    /// [`Accounts::delays`] at `last_time`.
    pub delays: u64,
    /// When the present wait turns idle.
    pub idle_from: u64,
    pub marks_idle: bool,
}

impl Account {
    /// Any context.
    pub fn sample(&mut self, Sample { stack, clock, when, .. }: Sample) {
        // A signal before the expiry is from a dump's timer, and so is no fair sample.
        if let Some(schedule) = self.schedule.as_mut().filter(|schedule| schedule.next <= clock) {
            let expiry = schedule.pass(clock);
            // A brief thread may get no other sample, so the first takes all that there is.
            let until = if self.last_run.is_some() { expiry } else { clock };
            let moment = when.saturating_sub(clock - until).max(self.sampled_until);
            Measure::Cpu.record(&stack, self.take_cpu(until), when);
            Measure::RUNNING.record(&stack, self.take_wall(moment), when);
            self.recent.add(&stack, self.sampled_until..moment);
            self.sampled_until = moment;
            if self.next_run.is_none() {
                self.next_run = Some(stack.clone());
            }
        }
        (self.last_run, self.last_run_clock) = (Some(stack), clock);
    }

    /// Whether there is anything to record up to this CPU time.
    pub fn is_due(&self, clock: u64) -> bool {
        self.wall_owed > 0 || self.cpu_since.is_some_and(|since| since < clock)
    }

    /// Any context.
    pub fn take_cpu(&mut self, clock: u64) -> u64 {
        match &mut self.cpu_since {
            Some(since) if *since < clock => clock - std::mem::replace(since, clock),
            _ => 0,
        }
    }

    /// Takes the part of the wall-clock time owed that lies before this moment. Any context.
    pub fn take_wall(&mut self, moment: u64) -> u64 {
        let time = self.wall_owed.saturating_sub(self.wall_owed_until.saturating_sub(moment));
        self.wall_owed -= time;
        time
    }
}

impl Schedule {
    /// Moves past a signal that came at this CPU time, and gives the last expiry that its stack
    /// stands for. Any context.
    ///
    /// A sample is worth whole intervals. If it took the time up to its signal, a long system call,
    /// which delays the signal until it returns, would gain half an interval from its successor. The
    /// call's last tick came half a tick before its end on average, and no later expiry is the call's.
    fn pass(&mut self, clock: u64) -> u64 {
        let missed = |until: u64| until.saturating_sub(self.next) / self.interval * self.interval;
        let expiry = self.next + missed(clock.saturating_sub(self.tick / 2));
        self.next += missed(clock) + self.interval;
        expiry
    }
}

impl Alarms {
    /// Records the time up to `end`. Any context.
    pub fn charge(&mut self, stack: &Stack, state: &'static str, end: u64) {
        self.measure(state).record(stack, self.take(end), end);
    }

    /// Any context.
    pub fn measure(&self, state: &'static str) -> Measure {
        Measure::Wall { state, is_idle: self.marks_idle && self.since >= self.idle_from }
    }

    /// Any context.
    pub fn take(&mut self, end: u64) -> u64 {
        let time = end.saturating_sub(self.since);
        self.since += time;
        time
    }
}

#[derive(Default)]
pub(super) struct Slot {
    /// Zero while the slot is free.
    thread: AtomicU32,
    account: Mutex<Account>,
    /// A sample that found the account locked. Whoever locks it next takes the sample.
    missed: Mutex<Option<Sample>>,
    next: OnceLock<Box<Slot>>,
}

impl Slot {
    pub fn lock(&self) -> MutexGuard<'_, Account> {
        self.catch_up(self.account.lock())
    }

    /// The account, unless the sampler is using it. Any context.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Account>> {
        Some(self.catch_up(self.account.try_lock()?))
    }

    /// Any context.
    fn catch_up<'a>(&self, mut account: MutexGuard<'a, Account>) -> MutexGuard<'a, Account> {
        let missed = self.missed.try_lock().and_then(|mut missed| missed.take());
        // The slot may have passed to another thread since a late handler left it there.
        let is_its = |it: &Sample| it.thread == self.thread.load(Relaxed);
        if let Some(sample) = missed.filter(is_its) {
            account.sample(sample);
        }
        account
    }

    /// Keeps a sample that found the account locked. That is likely just when it matters: a long
    /// `mmap` holds up the sampler at its next new page, until the moment of that call's sample.
    /// Any context.
    pub fn leave_for_later(&self, sample: Sample) {
        if let Some(mut missed) = self.missed.try_lock() {
            missed.get_or_insert(sample);
        }
    }

    pub fn close(&self) {
        let mut account = self.lock();
        self.thread.store(0, Relaxed);
        std::mem::take(&mut *account).alt_stack.into_iter().for_each(Replacement::free_with_thread);
    }
}

/// Keeps the lists to ten slots with ten thousand threads.
const LISTS: usize = 1024;

/// The accounts of one process.
pub(super) struct Accounts {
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

impl Default for Accounts {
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

/// For handlers, which must not make one.
static CURRENT: AtomicPtr<Accounts> = AtomicPtr::new(ptr::null_mut());

impl Accounts {
    pub fn get() -> &'static Self {
        static ACCOUNTS: PerProcess<Accounts> = PerProcess::new();
        let accounts = ACCOUNTS.get();
        CURRENT.store(ptr::from_ref(accounts).cast_mut(), Release);
        accounts
    }

    /// `None` in a forked child that has not started sampling. Any context.
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or from `get`, whose values are never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }.filter(|it| it.process == std::process::id())
    }

    /// For the sampler's thread alone.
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

    /// The calling thread's slot, and its account unless the sampler is using that. Any context.
    pub fn find(&self, thread: u32) -> Option<(&Slot, Option<MutexGuard<'_, Account>>)> {
        let is_its = |slot: &&Slot| slot.thread.load(Relaxed) == thread;
        let slot = slots(&self.lists[thread as usize % LISTS]).find(is_its)?;
        Some((slot, slot.try_lock().filter(|_| is_its(&slot))))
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
