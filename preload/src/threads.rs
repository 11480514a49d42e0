//! What the kernel tells of this process's threads.

use std::fs;
use std::path::Path;

use stack_recorder::expert::OwnThread;

/// The calling thread's ID. Any context.
pub fn current() -> u32 {
    // SAFETY: `gettid` has no arguments and no effects.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Any context, but it changes `errno`.
pub fn is_gone(thread: u32) -> bool {
    // SAFETY: signal 0 is never delivered.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, 0) != 0 }
}

/// Whether only the profiler's threads still run.
pub fn has_program_ended() -> bool {
    // Without `/proc` there is no telling. Recording must stop, or the process might never end.
    let Ok(tasks) = fs::read_dir("/proc/self/task") else { return true };
    tasks.map_while(Result::ok).all(|task| is_ours_or_dead(&task.path()).unwrap_or(false))
}

/// `None` if the thread has just gone. It may have started another that the listing has missed.
fn is_ours_or_dead(task: &Path) -> Option<bool> {
    let status = fs::read(task.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    // `/proc` numbers threads as the PID namespace that mounted it does, which may be an outer one.
    // `NSpid` ends with the ID in the thread's own. gVisor has no such line.
    let id = field("NSpid:").or_else(|| field("Pid:"))?.split_whitespace().last()?.parse().ok()?;
    Some(field("State:")?.trim_start().starts_with('Z') || OwnThread::is_own(id))
}
