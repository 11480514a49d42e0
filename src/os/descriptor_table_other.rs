//! Systems on which all the threads of a process share one table of file descriptors.

/// Returns false, since no thread can leave the table.
///
/// # Safety
/// This version has no preconditions.
pub(crate) unsafe fn unshare_descriptor_table() -> bool {
    false
}
