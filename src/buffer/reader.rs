//! The collector's side of the buffers. [`crate::buffer`] explains lanes, tables and how a table is
//! *retired* to get its memory back. Nothing here may run in a signal handler or an allocator.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use super::budget::{self, HOLDS, TABLES};
use super::clock::Clock;
use super::holds::{HoldReport, timers};
use super::lane::{self, Lane, LaneReader, Visitor};
use super::threads::{self, LANES, ThreadBuffers, ThreadLane};
use super::{CollectedSample, STACK_DEPTH, holds, operations, site, thread_name};
use crate::kind::DynKind;
use crate::os::{self, Thread};

type Visit<'a> = &'a mut dyn FnMut(&CollectedSample<'_>);

/// Reads every thread's buffers. A process has one.
#[derive(Default)]
pub(crate) struct BufferReader {
    /// The thread that has gone longest without a check of whether it has exited comes first.
    threads: VecDeque<ThreadReader>,
    clock: Clock,
    /// How much of `HOLDS` was still used after tables were last retired in order to free some.
    holds_kept: usize,
    /// When the threads are next to be told to check their names, on the clock of `os::now`.
    names_due: u64,
}

// SAFETY: the pointers lead to buffers that are shared by the protocol in `buffer`'s header,
// which lets any one thread at a time be the collector.
unsafe impl Send for BufferReader {}

/// The collector's state for one thread's buffers.
struct ThreadReader {
    buffers: NonNull<ThreadBuffers>,
    thread: Thread,
    lanes: [LaneReader; LANES],
}

impl ThreadReader {
    fn for_each_lane(
        &mut self,
        (clock, visit): (&Clock, Visit<'_>),
        mut read: impl FnMut(&mut LaneReader, &Lane, &mut Visitor<'_>),
    ) {
        let mut visitor = Visitor::new(self.thread, clock, visit);
        // SAFETY: only the reader frees the buffers, and it has not.
        let lanes = unsafe { &self.buffers.as_ref().lanes };
        for (reader, ThreadLane { lane, .. }) in self.lanes.iter_mut().zip(lanes) {
            if !reader.is_empty(lane) {
                read(reader, lane, &mut visitor);
            }
        }
    }

    fn is_gone(&self) -> bool {
        // SAFETY: only the reader frees the buffers, and it has not.
        let process = unsafe { self.buffers.as_ref() }.process;
        // If the ID has passed to a new thread, the buffers merely stay until that one is gone too.
        // Buffers that a `vfork` child set up have the child's ID, but its parent goes on using
        // them.
        os::thread_is_gone(self.thread.id()) && process == std::process::id()
    }
}

impl BufferReader {
    /// Sets the depth and the memory limit for what is recorded from now on. With a depth of zero,
    /// no new tables are made. Tables that exist keep their depth until they are retired.
    pub fn configure(&mut self, depth: usize, memory_limit: usize) {
        budget::set_limit(memory_limit);
        if STACK_DEPTH.swap(depth, Relaxed) == 0 {
            self.clock.start();
        }
    }

    /// Takes over the buffers of threads that have recorded for the first time, and calibrates the
    /// clock for the read that follows.
    fn adopt(&mut self) {
        self.threads.extend(threads::take_new().map(|buffers| {
            // SAFETY: the buffers are complete, and ours to free.
            let thread = unsafe { buffers.as_ref() }.thread;
            ThreadReader { buffers, thread, lanes: Default::default() }
        }));
        self.clock.calibrate();
    }

    fn for_each_lane(
        &mut self,
        visit: Visit<'_>,
        mut read: impl FnMut(&mut LaneReader, &Lane, &mut Visitor<'_>),
    ) {
        self.adopt();
        for thread in &mut self.threads {
            thread.for_each_lane((&self.clock, visit), &mut read);
        }
    }

    /// The collector's periodic work: reads the logs, retires tables if memory is short, and frees
    /// the buffers of threads that have exited. Sums are otherwise left where they are, so this
    /// costs next to nothing however much has been recorded.
    pub fn poll(&mut self, visit: Visit<'_>) {
        /// Checking whether a thread has exited is a system call. This many in a round cost about a
        /// thousandth of a core. Threads that have exited do not count, so the collector keeps up
        /// with any rate of exits.
        const LIVING_PER_ROUND: usize = 128;

        // A table keeps the sites and tallies that were made from its rows, even those that nothing
        // else uses, so retiring it can free part of `HOLDS`. That is tried only if use has grown
        // since the last try. Otherwise it would be repeated every round while many values are
        // really held.
        let room = HOLDS.limit().saturating_sub(self.holds_kept);
        let has_many_sites = HOLDS.is_tight() && HOLDS.used() > self.holds_kept + room / 4;
        let is_tight = has_many_sites || TABLES.is_tight();
        self.for_each_lane(visit, |reader, lane, visitor| {
            if (is_tight && reader.has_grown(lane))
                || reader.is_shallower_than(lane, super::depth())
            {
                reader.retire(lane, visitor);
            } else {
                reader.drain_logs(lane, visitor);
            }
        });
        self.free_gone_threads(LIVING_PER_ROUND, visit);
        self.recheck_names();
        if HOLDS.is_tight() {
            holds::trim();
            site::trim();
            operations::trim();
        }
        if has_many_sites || HOLDS.used() < self.holds_kept {
            self.holds_kept = HOLDS.used();
        }
    }

    /// Reports every value that was recorded before this call and not reported yet.
    pub fn drain(&mut self, visit: Visit<'_>) {
        // Open scopes go first. A scope that is closing meanwhile records the rest of its time in a
        // lane, where the next step finds it.
        timers::drain(visit);
        self.drain_lanes(visit);
    }

    /// Like [`drain`](Self::drain), but leaves the scopes that are still open.
    pub fn drain_lanes(&mut self, visit: Visit<'_>) {
        self.for_each_lane(visit, LaneReader::drain);
    }

    /// Like [`drain`](Self::drain), and gives back all the memory that can be had.
    pub fn drain_and_free(&mut self, visit: Visit<'_>) {
        timers::drain(visit);
        self.for_each_lane(visit, LaneReader::retire);
        self.free_gone_threads(usize::MAX, visit);
        for trim in [lane::trim_logs, holds::trim, site::trim, operations::trim, threads::trim] {
            trim();
        }
    }

    /// Reports the *levels*: the totals of the holds that have not been released. `kinds` are those
    /// that are on.
    pub fn read_levels(
        &self,
        kinds: impl Iterator<Item = &'static DynKind>,
        visit: &mut dyn FnMut(HoldReport<'_>),
    ) {
        holds::read_levels(kinds, visit);
    }

    /// Makes the threads check their names again. This goes by the clock rather than by rounds,
    /// because a trace makes the collector's rounds more frequent.
    fn recheck_names(&mut self) {
        let now = os::now();
        if now < self.names_due {
            return;
        }
        self.names_due = now + thread_name::INTERVAL;
        for thread in &self.threads {
            // SAFETY: only the reader frees the buffers, and it has not.
            let lanes = unsafe { &thread.buffers.as_ref().lanes };
            lanes.iter().for_each(|lane| lane.name.restart());
        }
    }

    /// Reads and frees the buffers of threads that have exited. Stops once it has met `most_living`
    /// that have not.
    fn free_gone_threads(&mut self, most_living: usize, visit: Visit<'_>) {
        let mut living = 0;
        for _ in 0..self.threads.len() {
            let Some(mut thread) = self.threads.pop_front() else { break };
            if thread.is_gone() {
                // SAFETY: the kernel says that the thread is gone, and it has left the list.
                unsafe {
                    thread.for_each_lane((&self.clock, visit), |reader, lane, to| {
                        reader.finish(lane, to)
                    });
                    threads::free(thread.buffers);
                }
            } else {
                self.threads.push_back(thread);
                living += 1;
                if living == most_living {
                    break;
                }
            }
        }
    }
}
