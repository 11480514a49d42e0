//! Names addresses from the copies that a process saved of its deleted files.

use std::path::Path;

use super::binary::{Binary, Detail};
use super::locate::Files;
use crate::Profile;
use crate::profile::Mapping;

/// Names the addresses in those programs and libraries of which
/// [`save_deleted_files`](crate::expert::save_deleted_files) has put a copy in `folder`. The others
/// are left for [`Profile::symbolize`].
pub fn symbolize_from_saved_files(profile: &mut Profile, folder: &Path) {
    profile.name_unnamed(|module, addresses| {
        let copy = Binary::open(&folder.join(file_name(&module))).ok()?;
        let files = (copy.build_id == module.build_id).then(|| Files::at(copy, &module.file()))?;
        Some(module.resolve_in(&files, addresses).map(|mut resolved| {
            // Nothing else could tell that the file which is at the path now is another.
            if module.build_id.is_empty() {
                resolved.detail = resolved.detail.max(Detail::Functions);
            }
            resolved
        }))
    });
}

/// What the copy of a mapping's file is called. All processes with one build share one.
pub(super) fn file_name(mapping: &Mapping) -> String {
    let is_hex = mapping.build_id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hex && !mapping.build_id.is_empty() {
        return format!("{}.elf", mapping.build_id);
    }
    let mut path = flate2::Crc::new();
    path.update(mapping.path.as_bytes());
    format!("{:x}-{:x}.elf", mapping.start, path.sum())
}
