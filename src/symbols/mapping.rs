//! Describes the modules that the unwinder has found as a profile's mappings.

use stack_recorder_profile::internal;

use crate::profile::{Mapping, to_hex};
use crate::unwind::{ModuleId, modules};

/// The mapping that a profile shows for a module of this process.
pub(crate) fn mapping_of(id: ModuleId) -> Option<Mapping> {
    let module = modules::get(id)?;
    let build_id = to_hex(&module.build_id);
    let (path, addresses) =
        (internal::path_to_text(module.path_bytes()), module.start..module.limit);
    Some(Mapping::new(path, addresses, module.file_offset, build_id))
}
