//! Finds the part of a unit that `-gsplit-dwarf` moved to a `.dwo` file, or `dwp` to a package.

use std::path::Path;

use gimli::{DwarfPackage, SectionId};

use super::Reader;
use super::sections::{Storage, reader};
use super::units::{Unit, Units};
use crate::profile::path::from_bytes;
use crate::symbols::locate::Files;

/// All the units of a `.dwo` file, and the one among them that completes a skeleton.
type SplitUnit<'data> = (Units<'data>, gimli::Unit<Reader<'data>>);

pub(super) struct SplitFiles<'data> {
    package: Option<DwarfPackage<Reader<'data>>>,
    /// Where the program or its debug file is.
    folder: &'data Path,
    storage: &'data Storage,
}

impl<'data> SplitFiles<'data> {
    pub fn new(files: &'data Files, storage: &'data Storage) -> Self {
        let package = files.dwarf_package.as_ref().and_then(|package| {
            let elf = package.elf().ok()?;
            let section = |id: SectionId| storage.section(&elf, id.dwo_name());
            DwarfPackage::load(section, reader(&elf, &[])).ok()
        });
        let folder = files.most_detailed().path.parent().unwrap_or(Path::new(""));
        Self { package, folder, storage }
    }

    /// The rest of `skeleton`. `None` if the unit was not split, or if its other part cannot be found.
    pub fn unit_of(&self, skeleton: Unit<'_, 'data>) -> Option<SplitUnit<'data>> {
        let id = skeleton.dwo_id?;
        let packed = self.package.as_ref().and_then(|it| it.find_cu(id, skeleton.dwarf).ok()?);
        if let Some(found) = packed.and_then(|dwarf| find_unit(skeleton, dwarf)) {
            return Some(found);
        }
        let name = from_bytes(&skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?);
        let build_folder = from_bytes(skeleton.comp_dir.as_deref().unwrap_or_default());
        // The build's folder may have been moved, or the file shipped beside the program.
        let paths = [
            build_folder.join(&name),
            self.folder.join(&name),
            self.folder.join(name.file_name()?),
        ];
        paths.iter().find_map(|path| {
            let elf = self.storage.open(path)?.elf().ok()?;
            let section = |id: SectionId| self.storage.section(&elf, id.dwo_name());
            let mut dwarf = gimli::Dwarf::load(section).ok()?;
            dwarf.make_dwo(skeleton.dwarf);
            find_unit(skeleton, dwarf)
        })
    }
}

/// The unit in `dwarf` that has the skeleton's ID. A file from another build has none.
fn find_unit<'data>(
    skeleton: Unit<'_, 'data>,
    dwarf: gimli::Dwarf<Reader<'data>>,
) -> Option<SplitUnit<'data>> {
    let units = Units::new(dwarf).ok()?;
    let mut unit = units.headers().find_map(|header| {
        units.dwarf.unit(*header).ok().filter(|unit| unit.dwo_id == skeleton.dwo_id)
    })?;
    unit.copy_relocated_attributes(&skeleton);
    Some((units, unit))
}
