//! Names addresses from the copies that a process saved of its deleted files.

use std::path::Path;

use super::binary::{Binary, Detail};
use super::locate::{Files, REPLACED, TOOK_TURNS};
use super::{Module, Resolved};
use crate::Profile;
use crate::profile::Mapping;

/// The extension of an empty file beside a copy, which says that several builds had its mapping.
pub const SEVERAL_BUILDS: &str = "several";

/// Names the addresses in those programs and libraries of which
/// `save_deleted_files` has put a copy in `folder`. The others
/// are left for [`Profile::symbolize`]. A mapping that several files without a build ID have had
/// gets a warning and no names.
pub fn symbolize_from_saved_files(profile: &mut Profile, folder: &Path) {
    profile.name_unnamed(|module, addresses| {
        let path = folder.join(file_name(&module));
        if path.with_extension(SEVERAL_BUILDS).exists() {
            return Some(Ok(nameless(&module, TOOK_TURNS)));
        }
        let Ok(copy) = Binary::open(&path) else {
            let is_lost = module.build_id.is_empty() && path.exists();
            return is_lost.then(|| Ok(nameless(&module, REPLACED)));
        };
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

/// No names, with a `detail` that keeps [`Profile::symbolize`] from taking them from whichever file is
/// at the module's path.
fn nameless(module: &Module<'_>, reason: &str) -> Resolved {
    let warning = format!("{module} lacks function names: {reason}. Link it with --build-id");
    Resolved { lines: Vec::new(), detail: Detail::Functions, warning: Some(warning) }
}

/// What the copy of a mapping's file is called. All processes with one build share one.
pub fn file_name(mapping: &Mapping) -> String {
    let is_hex = mapping.build_id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hex && !mapping.build_id.is_empty() {
        return format!("{}.elf", mapping.build_id);
    }
    let mut path = flate2::Crc::new();
    path.update(mapping.path.as_bytes());
    format!("{:x}-{:x}-{:x}.elf", mapping.start, mapping.limit, path.sum())
}
