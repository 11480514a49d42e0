//! Whether the process has more rights than whoever started it, and so must not trust its environment.
//! Not for signal handlers.

/// True for a program that is set-user-ID or set-group-ID, or whose file has capabilities.
#[cfg(target_os = "linux")]
pub(crate) fn has_gained_privileges() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// True for a program that is set-user-ID or set-group-ID.
#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn has_gained_privileges() -> bool {
    // SAFETY: these calls have no preconditions.
    unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() }
}

#[cfg(not(unix))]
pub(crate) fn has_gained_privileges() -> bool {
    false
}
