//! Systems on which all the threads of a process share one table of file descriptors.

/// Gives false, since no thread can leave the table.
///
/// # Safety
/// None is needed here.
pub(crate) unsafe fn leave_descriptor_table() -> bool {
    false
}
