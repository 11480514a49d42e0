//! What only the running process can add to symbolization: the files of its own modules, even after
//! they were deleted, the names of its generated code, and a cache that lasts while it profiles. The
//! lookup itself is in `stack-recorder-profile`.
//!
//! Nothing here may run in a signal handler.

mod cache;
#[cfg_attr(not(tuned), path = "generated/portable.rs")]
pub(crate) mod generated;
mod host;
#[cfg_attr(not(tuned), path = "loaded/portable.rs")]
mod loaded;
mod mapping;
#[cfg(not(tuned))]
mod system;

pub(crate) use cache::{NameCache, hold_name_cache};
pub(crate) use host::install_host;
pub(crate) use loaded::OpenFiles;
pub use loaded::save_deleted_files;
pub(crate) use mapping::mapping_of;
pub use stack_recorder_profile::internal::symbols::symbolize_from_saved_files;
pub(crate) use stack_recorder_profile::internal::symbols::{
    branch_points, own_frames, sleeps, timeouts,
};

/// Whether [`add_names`] could have anything to do.
pub(crate) fn may_add_names(symbolize: bool) -> bool {
    symbolize || generated::may_have_frames()
}

/// Names generated code, and with `symbolize` everything else too.
pub(crate) fn add_names(profile: &mut crate::Profile, symbolize: bool) {
    generated::name(profile);
    if symbolize {
        profile.symbolize();
    }
}
