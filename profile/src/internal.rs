//! What `stack-recorder` and `stackrec` need from this crate, and no other user does.
//!
//! These items may change in any release, which is why those crates ask for this exact version.

use crate::{Profile, ProfileBuilder};

pub use crate::host::{Host, install_host};
pub use crate::profile::parts::to_hex;
pub use crate::profile::path::to_text as path_to_text;
pub use crate::profile::saturate;

/// Tables that give each distinct entry a number.
pub mod table {
    pub use crate::profile::table::{Lists, Rows, Strings};
}

/// What a writer of traces shares with their reader.
pub mod perfetto {
    pub use crate::format::perfetto::{
        Addresses, LEVEL, MARKERS, NO_THREAD, SIGNATURE, STATE_CLEARED, SUMMED, VERSION, message,
        span_title,
    };
}

/// What a [`Host`] needs to find the files of loaded modules, and a recorder to shape its stacks.
pub mod symbols {
    pub use crate::symbols::binary::{Binary, Detail, is_unsafe_to_open, open_elf};
    pub use crate::symbols::demangle::demangle;
    pub use crate::symbols::locate::{REPLACED, TOOK_TURNS};
    pub use crate::symbols::lookup::{Resolved, SourceLine};
    pub use crate::symbols::process::{LoadedFile, loaded_file};
    pub use crate::symbols::saved::{SEVERAL_BUILDS, file_name, symbolize_from_saved_files};
    pub use crate::symbols::{deadlines, forks, own_frames};
}

/// Gives each raw sample of the heap the size of its block, from its payload.
pub fn restore_block_sizes(builder: &mut ProfileBuilder) {
    builder.restore_block_sizes();
}

/// The name that [`ProfileBuilder::set_default_sample_type`] was given, or empty.
pub fn default_sample_type(profile: &Profile) -> &str {
    &profile.header.default_sample_type
}
