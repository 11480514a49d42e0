//! What the library asks of the operating system. The platform is chosen here, once.
//!
//! Functions marked "Any context" take no lock, call no `malloc` and keep `errno`.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "not_unix.rs")]
mod family;
#[cfg_attr(unix, path = "files_unix.rs")]
#[cfg_attr(not(unix), path = "files_other.rs")]
#[allow(dead_code, reason = "only the optional features have sockets")]
mod files;
#[cfg_attr(
    all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")),
    path = "pin_glibc.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"))),
    path = "pin_other.rs"
)]
mod pin;
#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "portable.rs")]
mod platform;
mod process;
#[cfg_attr(target_os = "linux", path = "table_linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "table_other.rs")]
mod table;

pub(crate) use family::*;
pub(crate) use files::*;
pub(crate) use pin::stay_loaded;
pub(crate) use platform::*;
pub use process::PerProcess;
pub(crate) use process::{Process, lock};
pub(crate) use stack_recorder_core::Thread;
pub(crate) use stack_recorder_core::engine::local;
pub(crate) use stack_recorder_core::engine::os::{
    ForkHook, map, thread_id, thread_is_gone, thread_name, unmap,
};
pub(crate) use table::leave_descriptor_table;
