//! What `stack-recorder` and `stackrec` need from this crate, and no other user does.
//!
//! These items may change in any release, which is why those crates ask for this exact version.

use crate::{Profile, ProfileBuilder};

/// The name and the top file of this crate, by which a recorder recognizes its frames.
pub const CRATE_ROOT: (&str, &str) = crate::CRATE_ROOT;

pub use crate::format::extension::Format;
pub use crate::format::file::write_atomically;
pub use crate::format::text::{escape_html, human_total, human_value, printable};
pub use crate::format::thread_dump::thread_dump;
pub use crate::host::{Host, install_host};
pub use crate::profile::parts::to_hex;
pub use crate::profile::path::to_text as path_to_text;
pub use crate::profile::saturate;
pub use crate::profile::wholes::{Wholes, absolute_sum};

/// The default view, in which a runtime's frames count towards the user's function.
pub mod view {
    pub use crate::profile::top::{Charge, NO_STACK, function_name, line_name};
    use crate::{Frame, Profile, SampleType};

    /// Where each of the profile's samples goes, in their order.
    pub fn charges(profile: &Profile) -> Vec<Charge> {
        profile.charges()
    }

    /// Whether a frame is the user's code, and not a runtime's or the system's.
    pub fn is_users(frame: Frame<'_>) -> bool {
        frame.is_users()
    }

    /// Why a sample type may have no samples.
    pub fn why_empty(sample_type: &SampleType) -> &'static str {
        sample_type.why_empty()
    }
}

/// The names of the code that a process generates, from its perf map and its jitdump files.
#[cfg(target_os = "linux")]
pub mod generated {
    pub use crate::symbols::generated::{
        CodeLoad, CodeVersion, FilePlace, GeneratedCode, process_start_time,
    };
}

/// The labels of operations, and the buckets of their latency.
pub mod latency {
    pub use crate::profile::latency::{
        CANCELLED, DURATION, ID, Keys, OUTER, OWN, RUNNING, START_TIME, bucket,
    };
}

/// The labels of tasks, and the text that lists them.
pub mod task_dump {
    pub use crate::format::task_dump::{BRANCH_SET, STATE, WAITED, task_dump};
}

/// What `stackrec` needs to read perf.data, and to name the frames of other tools' files.
pub mod other_tools {
    pub use crate::format::perf::data::{
        cannot_read, check_size, is_gzipped, is_perf_data, unpack,
    };
    pub use crate::format::perf::samples::{Sample, Samples, Task, TaskId};
    pub use crate::symbols::unidentified::lacks_build_ids;
}

/// Tables that give each distinct entry a number.
pub mod table {
    pub use crate::profile::table::{Lists, Rows, Strings};
}

/// What a [`Host`] needs to find the files of loaded modules, and a recorder to shape its stacks.
pub mod symbols {
    pub use crate::symbols::binary::{Binary, build_id_of, is_unsafe_to_open, open_elf};
    pub use crate::symbols::cache::NameCache;
    pub use crate::symbols::debug_frame::debug_frame;
    pub use crate::symbols::fetched::symbolize_from_fetched_files;
    pub use crate::symbols::function_ranges::FunctionRanges;
    pub use crate::symbols::go::{GoFrame, GoTable};
    pub use crate::symbols::held::{OpenFiles, symbolize_from_open_files};
    pub use crate::symbols::module::MissingFile;
    #[cfg(target_os = "linux")]
    pub use crate::symbols::process::maps::{MapsEntry, read_maps};
    pub use crate::symbols::process::{LoadedFile, loaded_file};
    pub use crate::symbols::saved::{
        SEVERAL_BUILDS_EXTENSION, saved_file_name, symbolize_from_saved_files,
    };
    pub use crate::symbols::{branch_points, own_frames, sleeps, timeouts};
}

/// Gives raw samples the exact values of their [`payload_label`](crate::Timeline::payload_label)s.
pub fn apply_payload_labels(builder: &mut ProfileBuilder) {
    builder.apply_payload_labels();
}

/// Removes the totals of kinds whose source could not see what they measure.
pub fn withhold_kinds(profile: &mut Profile, kinds: &[&str]) {
    profile.withhold_kinds(kinds);
}
