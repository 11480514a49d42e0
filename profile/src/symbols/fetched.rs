//! Names addresses from debug files that the caller fetches by build ID. Nothing here uses the network.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;

use super::binary::Binary;
use super::locate::Files;
use super::lookup::look_up_in;
use super::module::Module;
use super::source::{SymbolSource, Symbols};
use crate::{Error, Location, Mapping, Profile};

/// Names what [`Profile::symbolize`] has left unnamed. `fetch` gets a build ID in hexadecimal, and gives
/// that build's debug file with a path for messages. It is asked only about files in which a sample has
/// an address without a name, and about the files that dwz made of their shared DWARF.
pub fn symbolize_from_fetched_files(
    profile: &mut Profile,
    fetch: impl FnMut(&str) -> Option<(PathBuf, File)>,
) {
    let wanted = wanted_builds(profile);
    if !wanted.is_empty() {
        profile.symbolize_with_files(&mut FetchedFiles { wanted, fetch });
    }
}

fn wanted_builds(profile: &Profile) -> HashSet<String> {
    // The profile of a trace's addresses has no samples, and each of its locations is from one.
    let mut is_used = vec![profile.samples().len() == 0; profile.locations().len()];
    for location in profile.samples().flat_map(|sample| sample.locations()) {
        is_used[location.id().index()] = true;
    }
    let lacks_name = |at: &Location<'_>| is_used[at.id().index()] && at.lines().len() == 0;
    let mappings = profile.locations().filter(lacks_name).filter_map(|at| at.mapping());
    let mappings = mappings.filter(|it| !it.has_functions && Module(it).is_file());
    mappings.map(|it| it.build_id.clone()).filter(|build_id| !build_id.is_empty()).collect()
}

struct FetchedFiles<F> {
    wanted: HashSet<String>,
    fetch: F,
}

impl<F: FnMut(&str) -> Option<(PathBuf, File)>> SymbolSource for FetchedFiles<F> {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let Some(module) = mapping.filter(|it| self.wanted.contains(&it.build_id)).map(Module)
        else {
            return Ok(None);
        };
        let mut fetch = |build_id: &str| {
            let (path, file) = (self.fetch)(build_id)?;
            let binary = Binary::read(&path, &file).ok()?;
            binary.build_id.eq_ignore_ascii_case(build_id).then_some(binary)
        };
        let Some(debug) = fetch(&module.build_id) else { return Ok(None) };
        look_up_in(&Files::of_debug_file(debug, &module, fetch), &module, addresses).map(Some)
    }
}
