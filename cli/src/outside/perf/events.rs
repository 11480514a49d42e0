//! Opens the perf events, and reads their records in the order of their times.
//!
//! Each processor has a ring for each [`Role`], which all the sampled threads share. Samples are large,
//! so in a common ring they would crowd out the small records on which the totals depend.
#![expect(unsafe_code, reason = "the system call has no safe wrapper with these settings")]

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{SysconfVar, sysconf};
use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::record::{self, Record, SAMPLE_FIELDS};
use super::ring::{Ring, Taken};
use crate::outside::Settings;
use crate::outside::unwind::arch;

/// The most that the kernel copies of a stack, since a record's size has 16 bits.
const CLOCK_STACK_BYTES: u32 = 65_528;

/// Waits are sampled more often. A deeper stack is read from the thread while it is blocked.
const WAIT_STACK_BYTES: u32 = 32 << 10;

/// How many of a thread's waits are sampled in a second, on each processor. A thread that blocks less
/// often has all of them sampled. Copying the stack at every switch could double the cost of one.
const WAITS_PER_SECOND: u64 = 100;

/// The same for all the threads together, where the events belong to a processor.
const WAITS_PER_SECOND_OF_PROCESSOR: u64 = 2000;

/// A ring of this size holds the samples of a third of a second, or 80,000 switches.
const RING_BYTES: usize = 2 << 20;

/// The limits for the ring of the clock's samples, and for any ring where little memory may be locked.
const LARGEST_RING_BYTES: usize = 16 << 20;
const SMALLEST_RING_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Role {
    /// Every context switch, thread, name and mapping.
    Changes,
    /// A sample at each interval of CPU time.
    Clock,
    /// A sample at some context switches.
    Waits,
}

/// Whose records to get.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// Each child that this thread starts, from its `exec` on, and all that those start.
    ChildrenOf(u32),
    /// This thread, and all that it starts.
    Thread(u32),
    Cgroup(&'a File),
    Machine,
}

/// Where and when a record was written.
#[derive(Clone, Copy)]
pub struct Origin {
    pub role: Role,
    pub cpu: u32,
    pub time: u64,
    /// The ring had no room for another record after this one, so any that followed are lost.
    pub precedes_gap: bool,
}

struct Buffer {
    ring: Ring,
    role: Role,
    cpu: u32,
}

pub struct Events {
    interval: Duration,
    roles: &'static [Role],
    /// The rings are this many times smaller than they should be.
    shrinkage: usize,
    buffers: Vec<Buffer>,
    /// The events that write to the ring of another.
    others: Vec<OwnedFd>,
    scratch: Vec<u64>,
}

impl Role {
    fn largest_record(self) -> usize {
        // A path or a call chain adds less than this.
        let extra = 4200;
        match self {
            Self::Changes => extra,
            Self::Clock => CLOCK_STACK_BYTES as usize + extra,
            Self::Waits => WAIT_STACK_BYTES as usize + extra,
        }
    }
}

impl Events {
    pub fn new(settings: &Settings) -> Self {
        let roles = &[Role::Changes, Role::Clock, Role::Waits][..if settings.wall { 3 } else { 2 }];
        let (buffers, others, scratch) = Default::default();
        Self { interval: settings.interval, roles, shrinkage: 1, buffers, others, scratch }
    }

    /// Fails if we may not sample the kernel even on behalf of our own children. Without that, the time in
    /// system calls would go to the wrong stacks.
    pub fn check_permission(&self) -> io::Result<()> {
        let scope = Scope::ChildrenOf(std::process::id());
        Ok(open(self.attributes(Role::Clock, scope), scope, 0).map(drop)?)
    }

    /// Begins to get the records of `scope` too.
    pub fn open(&mut self, scope: Scope<'_>) -> io::Result<()> {
        let is_first = self.buffers.is_empty();
        loop {
            match self.open_on_each_processor(scope) {
                Err(Failure::Map(_))
                    if is_first && RING_BYTES / self.shrinkage > SMALLEST_RING_BYTES =>
                {
                    self.buffers.clear();
                    self.shrinkage *= 2;
                }
                Err(Failure::Map(error)) => {
                    let cure = "raise `ulimit -l`, or kernel.perf_event_mlock_kb";
                    return Err(io::Error::other(format!("cannot map a buffer ({error}): {cure}")));
                }
                Err(Failure::Open(error)) => return Err(error.into()),
                Ok(()) => return Ok(()),
            }
        }
    }

    fn open_on_each_processor(&mut self, scope: Scope<'_>) -> Result<(), Failure> {
        let count = sysconf(SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(1) as u32;
        for (cpu, &role) in
            (0..count).flat_map(|cpu| self.roles.iter().map(move |role| (cpu, role)))
        {
            let event = match open(self.attributes(role, scope), scope, cpu) {
                // The processor is offline.
                Err(Errno::ENODEV) if cpu > 0 => continue,
                other => other.map_err(Failure::Open)?,
            };
            if let Some(shared) = self.buffers.iter().find(|it| (it.cpu, it.role) == (cpu, role)) {
                // SAFETY: both are descriptors of perf events, and this request takes no pointer.
                let result = unsafe {
                    ioctls::SET_OUTPUT(event.as_raw_fd(), shared.ring.event().as_raw_fd())
                };
                Errno::result(result).map_err(Failure::Open)?;
                self.others.push(event);
            } else {
                let ring = Ring::new(event, self.ring_bytes(role)).map_err(Failure::Map)?;
                self.buffers.push(Buffer { ring, role, cpu });
            }
        }
        Ok(())
    }

    fn ring_bytes(&self, role: Role) -> usize {
        let speedup = Duration::from_millis(10).div_duration_f64(self.interval) as usize;
        let factor = if role == Role::Clock { speedup.next_power_of_two() } else { 1 };
        let bytes = (RING_BYTES * factor).min(LARGEST_RING_BYTES) / self.shrinkage;
        // With room for fewer records, it would always seem full.
        bytes.max((2 * role.largest_record()).next_power_of_two())
    }

    fn attributes(&self, role: Role, scope: Scope<'_>) -> perf_event_attr {
        let mut attributes = perf_event_attr {
            type_: perf::PERF_TYPE_SOFTWARE,
            size: size_of::<perf_event_attr>() as u32,
            sample_type: SAMPLE_FIELDS,
            sample_regs_user: arch::SAMPLED,
            clockid: libc::CLOCK_MONOTONIC,
            ..Default::default()
        };
        let is_of_threads = matches!(scope, Scope::ChildrenOf(_) | Scope::Thread(_));
        attributes.set_use_clockid(1);
        attributes.set_sample_id_all(1);
        attributes.set_inherit(is_of_threads.into());
        if let Scope::ChildrenOf(_) = scope {
            attributes.set_disabled(1);
            attributes.set_enable_on_exec(1);
        }
        match role {
            Role::Changes => {
                attributes.config = perf::PERF_COUNT_SW_DUMMY.into();
                attributes.set_context_switch(1);
                attributes.set_task(1);
                attributes.set_comm(1);
                attributes.set_comm_exec(1);
                attributes.set_mmap(1);
                attributes.set_mmap2(1);
            }
            Role::Clock => {
                attributes.config = perf::PERF_COUNT_SW_CPU_CLOCK.into();
                attributes.sample_period = self.interval.as_nanos() as u64;
                attributes.sample_stack_user = CLOCK_STACK_BYTES;
                attributes.set_exclude_idle(1);
            }
            Role::Waits => {
                attributes.config = perf::PERF_COUNT_SW_CONTEXT_SWITCHES.into();
                attributes.set_freq(1);
                attributes.sample_freq =
                    if is_of_threads { WAITS_PER_SECOND } else { WAITS_PER_SECOND_OF_PROCESSOR };
                attributes.sample_stack_user = WAIT_STACK_BYTES;
                attributes.set_exclude_callchain_user(1);
            }
        }
        attributes
    }

    /// Calls `handle` with each record up to the time `until`, which must have passed, oldest first.
    ///
    /// A record is complete before anything that it has caused can happen, on whichever processor. So
    /// if a record is among these, its causes are too.
    pub fn read(&mut self, until: u64, mut handle: impl FnMut(Option<Record<'_>>, Origin)) {
        let mut next = BinaryHeap::new();
        for (index, buffer) in self.buffers.iter_mut().enumerate() {
            buffer.ring.refresh(buffer.role.largest_record());
            next.extend(buffer.ring.next_time().map(|time| Reverse((time, index))));
        }
        while let Some(Reverse((time, index))) = next.pop().filter(|first| first.0.0 <= until) {
            let Buffer { ring, role, cpu } = &mut self.buffers[index];
            let Some(Taken { words, precedes_gap, next_time }) = ring.read(&mut self.scratch)
            else {
                continue;
            };
            handle(record::parse(words), Origin { role: *role, cpu: *cpu, time, precedes_gap });
            next.extend(next_time.map(|time| Reverse((time, index))));
        }
        for Buffer { ring, role, .. } in &mut self.buffers {
            // It may have filled up meanwhile.
            ring.refresh(role.largest_record());
            ring.release();
        }
    }
}

enum Failure {
    Open(Errno),
    Map(io::Error),
}

fn open(mut attributes: perf_event_attr, scope: Scope<'_>, cpu: u32) -> nix::Result<OwnedFd> {
    let (whose, flags) = match scope {
        Scope::ChildrenOf(thread) | Scope::Thread(thread) => (thread as i32, 0),
        Scope::Cgroup(folder) => (folder.as_raw_fd(), perf::PERF_FLAG_PID_CGROUP),
        Scope::Machine => (-1, 0),
    };
    let flags = (flags | perf::PERF_FLAG_FD_CLOEXEC).into();
    // SAFETY: the attributes are initialized and have the size that they state. A descriptor that the
    // call returns is new, so nothing else owns it.
    unsafe {
        let result = perf_event_open(&mut attributes, whose, cpu as i32, -1, flags);
        Errno::result(result).map(|event| OwnedFd::from_raw_fd(event))
    }
}
