//! Asks the kernel to wake the sampler's thread on time. Only that thread runs this.
//!
//! A late *round* (the sampler's periodic pass over the threads) is biased. When every processor is
//! busy and the sampler cannot preempt, it runs only when one of the program's threads has just
//! blocked, and so finds that thread blocked too often. Also, a timer with slack tends to fire
//! together with one of the program's timers, just as that thread wakes.

/// The shortest time slice that the kernel grants. Since Linux 6.12, a thread with a shorter slice
/// than the running one's preempts it. It gets no larger share of the processor.
const SLICE_NANOS: u64 = 100_000;

/// The kernel's `struct sched_attr`, in its first version.
#[derive(Default)]
#[repr(C)]
struct SchedulingAttributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

/// Removes the calling thread's timer slack, and shortens its time slice. If the kernel refuses,
/// the only cost is some accuracy.
pub fn request_prompt_wakeups(may_have_seccomp_filter: bool) {
    _ = nix::sys::prctl::set_timerslack(1);
    // Hardened services often have a seccomp filter that kills the process for `sched_getattr` or
    // `sched_setattr`.
    if may_have_seccomp_filter {
        return;
    }
    let (mut attributes, size) =
        (SchedulingAttributes::default(), size_of::<SchedulingAttributes>());
    // SAFETY: the attributes are writable and readable, and have the size that is given.
    unsafe {
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, size, 0) == 0
            && attributes.policy == libc::SCHED_OTHER as u32
        {
            attributes.runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}
