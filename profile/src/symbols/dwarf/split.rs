//! Finds the part of a unit that `-gsplit-dwarf` moved to a `.dwo` file, or `dwp` to a package.

use std::path::Path;

use gimli::{DwarfPackage, Reader as _, SectionId};

use super::Reader;
use super::sections::Storage;
use super::units::{Unit, Units};
use crate::profile::path::from_bytes;
use crate::symbols::locate::Files;

/// All the units of a `.dwo` file, and the one among them that completes a skeleton.
type SplitUnit<'data> = (Units<'data>, gimli::Unit<Reader<'data>>);

pub(super) struct SplitFiles<'data> {
    package: Option<DwarfPackage<Reader<'data>>>,
    /// Where the program or its debug file is.
    folder: &'data Path,
    storage: &'data Storage<'data>,
}

impl<'data> SplitFiles<'data> {
    pub fn new(files: &'data Files, storage: &'data Storage<'data>) -> Self {
        let package = files.dwarf_package.as_ref().and_then(|package| {
            let section = storage.sections_of(package, SectionId::dwo_name).ok()?;
            let mut empty = section(SectionId::DebugAbbrev).ok()?;
            empty.empty();
            DwarfPackage::load(section, empty).ok()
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
        let path = |text: Reader<'_>| Some(from_bytes(&text.to_slice().ok()?));
        let name = path(skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?)?;
        let build_folder = skeleton.comp_dir.and_then(path).unwrap_or_default();
        // The build's folder may have been moved, or the file shipped beside the program.
        let paths = [
            build_folder.join(&name),
            self.folder.join(&name),
            self.folder.join(name.file_name()?),
        ];
        paths.iter().find_map(|path| {
            let file = self.storage.open(path)?;
            let section = self.storage.sections_of(file, SectionId::dwo_name).ok()?;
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
    let units = Units::new(dwarf, &mut None).ok()?;
    let mut unit = (0..units.count()).find_map(|number| {
        units.parse(units.header(number).ok()?).ok().filter(|unit| unit.dwo_id == skeleton.dwo_id)
    })?;
    unit.copy_relocated_attributes(&skeleton);
    Some((units, unit))
}
