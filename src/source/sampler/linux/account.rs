//! Each thread's *account*: the time that it has used and that has not been recorded at a stack
//! yet. The sampler's thread adds time at each *round*, its periodic pass over the threads, and the
//! thread's own signal handler records it. For `Wall::itimer()`, this file also forwards `SIGALRM`
//! to every thread. Functions that say "Any context" run in the handlers.
//!
//! Several recorders may run at once, and the time in an account is for all of them. When one
//! starts or makes a profile (a *checkpoint*), that time moves to a *backlog*, which holds what
//! each recorder has yet to receive. See the `clients` module.
//!
//! A handler finds its account by the thread's ID, and trusts no data that came with the signal. It
//! only *tries* the account's lock. If the sampler holds that, the handler leaves its sample in
//! [`Slot::deferred`]. Slots are reused and never freed, so a late signal finds either a valid slot
//! or none.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use super::alt_stack::LargerStack;
use super::lock::{Mutex, MutexGuard};
use super::plan::excess_delay;
use super::recent::RecentSamples;
use super::time_sample::TimeKind;
use crate::Stack;
use crate::expert::{PerProcess, now};

/// The nanoseconds after which a wait counts as idle. Few requests take longer, and most thread
/// pools rest for longer.
pub(super) const IDLE_AFTER: u64 = 1_000_000_000;

/// Times are in nanoseconds. A *clock* is a reading of the thread's CPU time, and all other times
/// are on the monotonic clock.
#[derive(Default)]
pub(super) struct Account {
    /// The clock up to which `cpu` has been recorded. `None` while `Cpu` is off.
    pub cpu_since: Option<u64>,
    /// Unrecorded wall-clock time in which rounds found the thread running, and when the last of it
    /// ended.
    pub wall_pending: u64,
    pub wall_pending_until: u64,
    /// When the thread's CPU timer expires. `None` while it has no timer.
    pub schedule: Option<Schedule>,
    /// The stack and the clock of the latest CPU sample.
    pub last_sample: Option<Stack>,
    pub last_sample_clock: u64,
    /// The stack of the first sample since the sampler last emptied this field. The sampler gives
    /// the time in the thread's backlogs to that stack.
    pub next_sample: Option<Stack>,
    /// The end of the wall-clock time that CPU samples have covered.
    pub sampled_until: u64,
    /// The samples that cover time which no round has accounted for yet.
    pub recent: RecentSamples,
    /// `Some` while the interval timer of `Wall::itimer()` is on.
    pub itimer: Option<ItimerAccount>,
    /// Whether the thread's alternate stack is known to be large enough for our handler on top of
    /// another.
    pub has_room: bool,
    /// The larger alternate stack that a handler has mapped for the thread.
    pub alt_stack: Option<LargerStack>,
}

/// What the handler of a CPU timer captures.
pub(super) struct CpuSample {
    pub thread: u32,
    pub stack: Stack,
    /// The thread's CPU time.
    pub clock: u64,
    /// The time on the monotonic clock.
    pub when: u64,
}

/// The expiries of a CPU timer, on the thread's CPU clock.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub next: u64,
    pub interval: u64,
    /// The nanoseconds between the kernel's ticks. The kernel notices an expiry at its next tick.
    pub tick: u64,
}

/// The part of an account that `Wall::itimer()` uses.
pub(super) struct ItimerAccount {
    /// The time up to which `wall` has been recorded.
    pub since: u64,
    /// The stack and the state at the last `SIGALRM`, and when that came.
    pub last: Option<(Stack, &'static str)>,
    pub last_time: u64,
    /// The first sample since the sampler last emptied this field. The thread's `wall` backlog goes
    /// to it.
    pub next: Option<(Stack, TimeKind)>,
    /// The value of [`Accounts::total_delay`] at `last_time`.
    pub total_delay: u64,
    /// When the current wait begins to count as idle.
    pub idle_from: u64,
    /// Whether any recorder wants idle waits to be labelled.
    pub marks_idle: bool,
}

impl Account {
    /// Records the pending CPU time and running time at the sample's stack. Any context.
    pub fn record_sample(&mut self, CpuSample { stack, clock, when, .. }: CpuSample) {
        // A signal before the expiry comes from the one-shot timer of a thread dump. It is not a
        // random sample, so it gets no time.
        if let Some(schedule) = self.schedule.as_mut().filter(|schedule| schedule.next <= clock) {
            let expiry_clock = schedule.advance(clock);
            // A short-lived thread may get no second sample, so the first takes all the time so
            // far.
            let until_clock = if self.last_sample.is_some() { expiry_clock } else { clock };
            // The same point on the monotonic clock, supposing that the thread has run without a
            // break since then, so that both clocks have advanced alike.
            let until_wall = when.saturating_sub(clock - until_clock).max(self.sampled_until);
            TimeKind::Cpu.record(&stack, self.take_cpu(until_clock), when);
            TimeKind::RUNNING.record(&stack, self.take_wall(until_wall), when);
            self.recent.add(&stack, self.sampled_until..until_wall);
            self.sampled_until = until_wall;
            if self.next_sample.is_none() {
                self.next_sample = Some(stack.clone());
            }
        }
        (self.last_sample, self.last_sample_clock) = (Some(stack), clock);
    }

    /// Whether there is anything to record up to this CPU time.
    pub fn has_pending(&self, clock: u64) -> bool {
        self.wall_pending > 0 || self.cpu_since.is_some_and(|since| since < clock)
    }

    /// Takes the CPU time that is unrecorded up to `clock`. Any context.
    pub fn take_cpu(&mut self, clock: u64) -> u64 {
        match &mut self.cpu_since {
            Some(since) if *since < clock => clock - std::mem::replace(since, clock),
            _ => 0,
        }
    }

    /// Takes the part of `wall_pending` that lies before `end`, on the monotonic clock.
    /// Any context.
    pub fn take_wall(&mut self, end: u64) -> u64 {
        let time = self.wall_pending.saturating_sub(self.wall_pending_until.saturating_sub(end));
        self.wall_pending -= time;
        time
    }
}

impl Schedule {
    /// Advances the schedule past a signal that came at `clock`. Returns the last expiry that the
    /// signal's stack accounts for. Any context.
    ///
    /// A sample gets the CPU time up to that expiry, and the rest, up to its signal, is left for
    /// the next sample. A long system call delays the signal until the call returns, so otherwise
    /// the call would gain half an interval from the code after it. On average the call's last
    /// kernel tick came half a tick before its end, and expiries after that tick do not belong to
    /// the call.
    fn advance(&mut self, clock: u64) -> u64 {
        let missed = |until: u64| until.saturating_sub(self.next) / self.interval * self.interval;
        let expiry = self.next + missed(clock.saturating_sub(self.tick / 2));
        self.next += missed(clock) + self.interval;
        expiry
    }
}

impl ItimerAccount {
    /// Records the time up to `end` at this stack and state. Any context.
    pub fn record(&mut self, stack: &Stack, state: &'static str, end: u64) {
        self.time_kind(state).record(stack, self.take(end), end);
    }

    /// The kind of the unrecorded time, given the thread's `state`. Any context.
    pub fn time_kind(&self, state: &'static str) -> TimeKind {
        TimeKind::Wall { state, is_idle: self.marks_idle && self.since >= self.idle_from }
    }

    /// Takes the time that is unrecorded up to `end`. Any context.
    pub fn take(&mut self, end: u64) -> u64 {
        let time = end.saturating_sub(self.since);
        self.since += time;
        time
    }
}

/// The place of one account in [`Accounts`].
#[derive(Default)]
pub(super) struct Slot {
    /// The ID of the thread that has the slot, or zero while it is free.
    thread: AtomicU32,
    account: Mutex<Account>,
    /// A sample that was taken while the account was locked. Whoever locks the account next records
    /// it.
    deferred: Mutex<Option<CpuSample>>,
    next: OnceLock<Box<Slot>>,
}

impl Slot {
    /// Waits for the account. Only the sampler's thread may call this.
    pub fn lock(&self) -> MutexGuard<'_, Account> {
        self.record_deferred(self.account.lock())
    }

    /// The account, unless the sampler is using it. Any context.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Account>> {
        Some(self.record_deferred(self.account.try_lock()?))
    }

    /// Records the deferred sample, if there is one. Any context.
    fn record_deferred<'a>(&self, mut account: MutexGuard<'a, Account>) -> MutexGuard<'a, Account> {
        let deferred = self.deferred.try_lock().and_then(|mut deferred| deferred.take());
        // The slot may have passed to another thread since a late handler left the sample.
        let is_for_thread = |it: &CpuSample| it.thread == self.thread.load(Relaxed);
        if let Some(sample) = deferred.filter(is_for_thread) {
            account.record_sample(sample);
        }
        account
    }

    /// Keeps a sample that was taken while the account was locked.
    ///
    /// This tends to happen to the samples that matter most. A long `mmap` blocks the sampler's
    /// thread at its next page fault, perhaps with the account locked, until the very moment at
    /// which that call is sampled. Any context.
    pub fn defer(&self, sample: CpuSample) {
        if let Some(mut deferred) = self.deferred.try_lock() {
            deferred.get_or_insert(sample);
        }
    }

    /// Empties the account, and frees the slot for another thread.
    pub fn close(&self) {
        let mut account = self.lock();
        self.thread.store(0, Relaxed);
        std::mem::take(&mut *account).alt_stack.into_iter().for_each(LargerStack::free_with_thread);
    }
}

/// The number of hash buckets. With ten thousand threads, each has about ten slots.
const BUCKETS: usize = 1024;

/// The accounts of one process, in a hash table by thread ID that handlers search without a lock.
/// It also holds what the handlers of the interval timer share.
pub(super) struct Accounts {
    process: u32,
    buckets: Box<[OnceLock<Box<Slot>>]>,
    /// Whether a handler may forward `SIGALRM` to the other threads.
    may_forward: AtomicBool,
    /// How many handlers are forwarding `SIGALRM` at this moment.
    forwarding: AtomicU32,
    /// The interval timer's interval, when it last fired, and the sum of its excess delays: of each
    /// gap between two firings, the part beyond two intervals (see [`excess_delay`]).
    interval: AtomicU64,
    last_fired: AtomicU64,
    total_delay: AtomicU64,
}

impl Default for Accounts {
    fn default() -> Self {
        Self {
            process: std::process::id(),
            buckets: (0..BUCKETS).map(|_| OnceLock::new()).collect(),
            may_forward: AtomicBool::new(false),
            forwarding: AtomicU32::new(0),
            interval: AtomicU64::new(0),
            last_fired: AtomicU64::new(0),
            total_delay: AtomicU64::new(0),
        }
    }
}

/// The last result of [`Accounts::get`], for handlers. They cannot call `get`, which may allocate.
static CURRENT: AtomicPtr<Accounts> = AtomicPtr::new(ptr::null_mut());

impl Accounts {
    pub fn get() -> &'static Self {
        static ACCOUNTS: PerProcess<Accounts> = PerProcess::new();
        let accounts = ACCOUNTS.get();
        CURRENT.store(ptr::from_ref(accounts).cast_mut(), Release);
        accounts
    }

    /// The accounts of this process. `None` in a forked child that has not started sampling.
    /// Any context.
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or from `get`, whose values are never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }.filter(|it| it.process == std::process::id())
    }

    /// Assigns a slot to a new thread. Only the sampler's thread may call this.
    pub fn open(&self, thread: u32) -> &Slot {
        let mut link = &self.buckets[thread as usize % BUCKETS];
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
        let is_for_thread = |slot: &&Slot| slot.thread.load(Relaxed) == thread;
        let slot = slots(&self.buckets[thread as usize % BUCKETS]).find(is_for_thread)?;
        Some((slot, slot.try_lock().filter(|_| is_for_thread(&slot))))
    }

    pub fn allow_forwarding(&self) {
        self.may_forward.store(true, SeqCst);
    }

    /// Notes that the interval timer starts now, with this interval in nanoseconds.
    pub fn note_itimer_start(&self, interval: u64) {
        self.interval.store(interval, Relaxed);
        self.last_fired.store(now(), Relaxed);
    }

    /// The sum of the interval timer's [`excess_delay`]s so far. Any context.
    pub fn total_delay(&self) -> u64 {
        self.total_delay.load(SeqCst)
    }

    /// Once this returns, no handler forwards another `SIGALRM`.
    pub fn forbid_forwarding(&self) {
        self.may_forward.store(false, SeqCst);
        while self.forwarding.load(SeqCst) != 0 {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Sends `SIGALRM` to every sampled thread except `me`, and adds to `total_delay` if the timer
    /// fired late. Any context, if the caller saves and restores `errno`.
    pub fn forward_alarm(&self, me: u32) {
        let now = now();
        let pause = now.saturating_sub(self.last_fired.swap(now, Relaxed));
        self.total_delay.fetch_add(excess_delay(pause, self.interval.load(Relaxed)), SeqCst);
        self.forwarding.fetch_add(1, SeqCst);
        if self.may_forward.load(SeqCst) {
            for slot in self.buckets.iter().flat_map(slots) {
                let thread = slot.thread.load(Relaxed);
                if thread != 0 && thread != me {
                    // SAFETY: the signal has our handler, and reaches only this process.
                    unsafe { libc::syscall(libc::SYS_tgkill, self.process, thread, libc::SIGALRM) };
                }
            }
        }
        self.forwarding.fetch_sub(1, SeqCst);
    }
}

/// Any context.
fn slots(list: &OnceLock<Box<Slot>>) -> impl Iterator<Item = &Slot> {
    std::iter::successors(list.get(), |slot| slot.next.get()).map(Box::as_ref)
}
