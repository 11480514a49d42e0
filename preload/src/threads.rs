//! Asks the kernel which of this process's threads are left. Only `is_gone` may run in a signal handler.

use std::fs;
use std::path::Path;

use stack_recorder::expert::OwnThread;
use stack_recorder::expert::os::{innermost_thread_id, status_field};

/// Whether the thread has ended, or the kernel refuses to say. Any context, but it changes `errno`.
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
    // gVisor has no `NSpid` line.
    let id =
        innermost_thread_id(&status).or_else(|| status_field(&status, "Pid:")?.parse().ok())?;
    Some(status_field(&status, "State:")?.starts_with('Z') || OwnThread::is_own(id))
}
