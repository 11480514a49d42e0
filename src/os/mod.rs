//! What the library asks of the operating system. The platform is chosen here, once.
//!
//! Functions marked "Any context" take no lock, call no `malloc` and keep `errno`. The others must
//! not run in a signal handler.

#[cfg_attr(target_os = "linux", path = "descriptor_table_linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "descriptor_table_other.rs")]
mod descriptor_table;
#[cfg(target_os = "linux")]
mod errno;
#[cfg_attr(unix, path = "files_unix.rs")]
#[cfg_attr(not(unix), path = "files_other.rs")]
#[allow(dead_code, reason = "only the optional features have sockets")]
mod files;
#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "portable.rs")]
mod platform;
mod privileges;
mod process;
#[cfg(unix)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has thread IDs there"))]
mod status;
#[cfg_attr(
    all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")),
    path = "stay_loaded_glibc.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"))),
    path = "stay_loaded_other.rs"
)]
mod stay_loaded;
#[cfg_attr(unix, path = "threads_unix.rs")]
#[cfg_attr(not(unix), path = "threads_other.rs")]
mod threads;

pub(crate) use descriptor_table::unshare_descriptor_table;
#[cfg(target_os = "linux")]
pub use errno::KeptErrno;
pub(crate) use files::*;
pub(crate) use platform::*;
pub(crate) use privileges::has_gained_privileges;
pub use process::PerProcess;
pub(crate) use process::{Process, lock};
pub(crate) use stack_recorder_core::Thread;
#[cfg(tuned)]
pub(crate) use stack_recorder_core::engine::local_without_call;
pub(crate) use stack_recorder_core::engine::os::{
    ForkHook, map, thread_id, thread_is_gone, thread_name, unmap,
};
pub(crate) use stack_recorder_core::engine::{Local, local};
#[cfg(target_os = "linux")]
pub use status::innermost_thread_id;
#[cfg(unix)]
pub use status::status_field;
pub(crate) use stay_loaded::stay_loaded;
pub(crate) use threads::*;
