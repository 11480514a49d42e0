//! Finds the files that describe a module, and makes sure that they are of the same build.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gimli::{EndianSlice, NativeEndian, Reader};
use object::{Object, ObjectSection};

use super::binary::{Binary, debug_sections, is_unsafe_to_open, read_build_id};
use super::compression::unpack_xz;
use super::module::{ADVICE, MissingFile, Module, describe_build};
use super::process;
use super::source::SymbolDetail;
use super::stamp::{Stamp, TriedPaths};
use crate::host::{host, with_private_descriptors};
use crate::profile::path::{from_bytes, to_bytes};
use crate::profile::to_hex;
use crate::{Error, ErrorKind};

/// Where distributions install debug files.
const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The files of one build of one module.
pub(super) struct Files {
    /// The program or library, or its debug file if that is all there is.
    pub binary: Binary,
    /// A file with more symbols or debug info than `binary` has.
    pub debug: Option<Binary>,
    /// DWARF that dwz moved out, to share it among a package's files.
    pub shared_dwarf: Option<Binary>,
    /// Split DWARF, packed into a `.dwp` file.
    pub dwarf_package: Option<Binary>,
    /// Set if `binary` only stands in for a missing file: the warning to give if an address gets no name.
    pub warning_if_unnamed: Option<String>,
    /// Every path at which these files were sought.
    pub tried: TriedPaths,
}

impl Files {
    /// The files of `module` on this machine.
    pub fn installed(module: &Module<'_>) -> Result<Self, Error> {
        let (path, tried) = (&module.file(), TriedPaths::default());
        let files =
            |binary, tried| Self::with_companions(binary, None, path, &FileIndex::default(), tried);
        let reason = match find_binary(module, path, &tried) {
            Ok(binary) => return Ok(files(binary, tried)),
            Err(reason) => reason,
        };
        // Other profilers keep the suffix that the kernel puts after the path of a deleted file.
        let without_suffix =
            module.path.strip_suffix(" (deleted)").filter(|_| !module.build_id.is_empty());
        let without_suffix = without_suffix.map(|text| from_bytes(&to_bytes(text)));
        let others = without_suffix.into_iter().chain(system_debug_file(&module.build_id));
        if let Some(binary) = open_with_build_id(others, &module.build_id, &tried) {
            return Ok(files(binary, tried));
        }
        let warning = format!("{module} lacks function names: {reason}. {ADVICE}");
        match host().loaded_exports(module) {
            Some(binary) => Ok(Self { warning_if_unnamed: Some(warning), ..files(binary, tried) }),
            None => Err(Error::new(warning).with_kind(ErrorKind::Io)),
        }
    }

    /// `binary`, which is or was at `binary_path`, and the files that go with it.
    pub fn of_binary(binary: Binary, binary_path: &Path) -> Self {
        Self::with_companions(
            binary,
            None,
            binary_path,
            &FileIndex::default(),
            TriedPaths::default(),
        )
    }

    /// A debug file of `module`, with the program or library if this machine has it. `fetch` is asked by
    /// build ID for shared DWARF that this machine lacks.
    pub fn of_debug_file(
        debug: Binary,
        module: &Module<'_>,
        fetch: impl FnOnce(&str) -> Option<Binary>,
    ) -> Self {
        let (path, tried) = (&module.file(), TriedPaths::default());
        let (binary, debug) = match find_binary(module, path, &tried) {
            Ok(binary) => (binary, Some(debug)),
            Err(_) => (debug, None),
        };
        let mut files = Self::with_companions(binary, debug, path, &FileIndex::default(), tried);
        if files.shared_dwarf.is_none() {
            let elf = files.most_detailed().elf().ok();
            let link = elf.and_then(|elf| elf.gnu_debugaltlink().ok().flatten());
            files.shared_dwarf = link.and_then(|(_, build_id)| fetch(&to_hex(build_id)));
        }
        files
    }

    /// Looks for the files that go with `binary`, which is or was at `binary_path`.
    fn with_companions(
        binary: Binary,
        debug: Option<Binary>,
        binary_path: &Path,
        index: &FileIndex,
        tried: TriedPaths,
    ) -> Self {
        if !binary.is_settled {
            tried.doubt();
        }
        let debug = match debug.as_ref().unwrap_or(&binary).detail {
            SymbolDetail::Lines => debug,
            known => find_debug_file(&binary, binary_path, known, &tried)
                .or(debug)
                .or_else(|| mini_debug_info(&binary)),
        };
        let best = debug.as_ref().unwrap_or(&binary);
        let shared_dwarf = find_shared_dwarf(best, index, &tried);
        // Each unit in a package is looked up by its own hash, so a stale package does no harm.
        let dwarf_package = [binary_path, &best.path].into_iter().find_map(|path| {
            let mut path = path.as_os_str().to_owned();
            path.push(".dwp");
            tried.open(path.as_ref(), Binary::open).ok()
        });
        Self { binary, debug, shared_dwarf, dwarf_package, warning_if_unnamed: None, tried }
    }

    /// The stamp of each file that there is, the binary's first.
    pub fn stamps(&self) -> [Option<Stamp>; 4] {
        let others = [&self.debug, &self.shared_dwarf, &self.dwarf_package];
        let [debug, shared, package] = others.map(|file| file.as_ref()?.stamp);
        [self.binary.stamp, debug, shared, package]
    }

    /// The debug file if there is one, and otherwise the binary.
    pub fn most_detailed(&self) -> &Binary {
        self.debug.as_ref().unwrap_or(&self.binary)
    }
}

/// The [stamp](Binary::stamp) of the program or library itself. `None` if that cannot be read.
pub(super) fn stamp_of_binary(module: &Module<'_>) -> Option<Option<Stamp>> {
    let find = || find_binary(module, &module.file(), &TriedPaths::default());
    with_private_descriptors(|| find().ok().map(|binary| binary.stamp))
}

/// The program or library itself, or the reason why it cannot be read.
fn find_binary(module: &Module<'_>, path: &Path, tried: &TriedPaths) -> Result<Binary, String> {
    if module.is_vdso() {
        let image = process::vdso().ok_or("this system has no vDSO")?;
        let binary = Binary::from_image(path, image).map_err(|cause| cause.to_string())?;
        let is_this_process = module.build_id.is_empty() && module.start == image.as_ptr() as u64;
        return if is_this_process { Ok(binary) } else { check_build_id(binary, &module.build_id) };
    }
    let open = || match is_unsafe_to_open(path) {
        true => Err(io::Error::other("its path names one of the program's descriptors")),
        false => tried.open(path, Binary::open),
    };
    let at_path = || match open() {
        Ok(binary) => check_build_id(binary, &module.build_id),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err("the file is missing".into()),
        Err(cause) => Err(cause.to_string()),
    };
    let mapped = || process::loaded_file(module.start, module.file_offset);
    if !module.build_id.is_empty() {
        return at_path().or_else(|reason| match host().loaded_file(module) {
            Some(found) => found.map_err(|_| reason),
            None => {
                let exact_paths = mapped().map(|file| file.exact_paths).unwrap_or_default();
                open_with_build_id(exact_paths, &module.build_id, tried).ok_or(reason)
            }
        });
    }

    // With no build ID to compare, only this process can tell that a file has been replaced.
    if let Some(found) = host().loaded_file(module) {
        return found.map_err(|reason| reason.to_string());
    }
    let is_same_path = |file: &process::LoadedFile| {
        file.path == path || path.canonicalize().is_ok_and(|path| path == file.path)
    };
    let Some(file) = mapped().filter(is_same_path) else { return at_path() };
    let binary = file.exact_paths.iter().find_map(|path| Binary::open(path).ok());
    binary.ok_or_else(|| MissingFile::Replaced.to_string())
}

fn check_build_id(binary: Binary, build_id: &str) -> Result<Binary, String> {
    if binary.build_id.eq_ignore_ascii_case(build_id) {
        return Ok(binary);
    }
    Err(format!("the file here is another build, with {}", describe_build(&binary.build_id)))
}

/// The first of `paths` that has this build ID.
fn open_with_build_id(
    paths: impl IntoIterator<Item = PathBuf>,
    build_id: &str,
    tried: &TriedPaths,
) -> Option<Binary> {
    let mut binaries = paths.into_iter().filter_map(|path| tried.open(&path, Binary::open).ok());
    binaries.find(|binary| binary.build_id.eq_ignore_ascii_case(build_id))
}

/// Where the system would keep the debug file of this build.
fn system_debug_file(build_id: &str) -> Option<PathBuf> {
    let is_hex = build_id.len() > 2 && build_id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id = is_hex.then(|| build_id.to_ascii_lowercase())?;
    Some(format!("{SYSTEM_DEBUG_FOLDER}/.build-id/{}/{}.debug", &id[..2], &id[2..]).into())
}

/// Looks in the places where gdb looks, for a debug file with more detail than `known`.
fn find_debug_file(
    binary: &Binary,
    binary_path: &Path,
    known: SymbolDetail,
    tried: &TriedPaths,
) -> Option<Binary> {
    let link = binary.elf().ok()?.gnu_debuglink().ok().flatten();
    let mut paths = Vec::from_iter(system_debug_file(&binary.build_id));
    if let Some((name, _)) = link {
        let name = &from_bytes(name);
        let real_path = binary_path.canonicalize().ok().filter(|real| real != binary_path);
        for folder in
            [Some(binary_path), real_path.as_deref()].into_iter().filter_map(|p| p?.parent())
        {
            let mirror =
                Path::new(SYSTEM_DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            paths.extend([folder.join(name), folder.join(".debug").join(name), mirror.join(name)]);
        }
    }
    paths.iter().filter_map(|path| tried.open(path, Binary::open).ok()).find(|debug| {
        debug.detail > known
            && debug.build_id == binary.build_id
            && (!binary.build_id.is_empty() || link.is_some_and(|(_, crc)| crc == debug.crc()))
    })
}

/// The symbols that Fedora and related distributions leave in a stripped file, as a compressed ELF file of their
/// own. It lists only the functions that are not exported.
fn mini_debug_info(binary: &Binary) -> Option<Binary> {
    let packed = binary.elf().ok()?.section_by_name(".gnu_debugdata")?.data().ok()?;
    let unpacked = Binary::from_image(&binary.path, &unpack_xz(packed).ok()?).ok()?;
    (unpacked.detail > binary.detail).then_some(unpacked)
}

/// The file into which dwz moved a part of the DWARF of `debug`.
fn find_shared_dwarf(debug: &Binary, index: &FileIndex, tried: &TriedPaths) -> Option<Binary> {
    let gnu_link = debug.elf().ok()?.gnu_debugaltlink().ok()?;
    let (name, id) = gnu_link.or_else(|| debug_sup_link(debug))?;
    let hex = to_hex(id);
    let real_path = debug.path.canonicalize().unwrap_or_default();
    let linked = real_path.parent().unwrap_or(&real_path).join(from_bytes(name));
    // DWARF 5's `.debug_sup` gives the shared file no build ID, so it is listed among those without one.
    let key = if gnu_link.is_some() { hex.as_str() } else { "" };
    let listed = index.0.get(key).into_iter().flatten().cloned();
    let paths = [linked].into_iter().chain(listed).chain(system_debug_file(&hex));
    paths.filter_map(|path| tried.open(&path, Binary::open).ok()).find(|shared| {
        shared.build_id == hex || debug_sup_link(shared).is_some_and(|found| found == (&[], id))
    })
}

/// The file name and the checksum in `.debug_sup`, which is DWARF 5's form of `.gnu_debugaltlink`.
/// The shared file has the same checksum, and no name.
fn debug_sup_link(file: &Binary) -> Option<(&[u8], &[u8])> {
    let elf = file.elf().ok()?;
    let section = debug_sections(&elf, ".debug_sup").next()?.data().ok()?;
    // A version of two bytes and a flag come first.
    let mut rest = EndianSlice::new(section.get(3..)?, NativeEndian);
    let name = rest.read_null_terminated_slice().ok()?;
    let length = rest.read_uleb128().ok()?;
    Some((name.slice(), rest.slice().get(..length as usize)?))
}

/// The ELF files that a user has pointed at, by build ID.
#[derive(Default)]
pub(super) struct FileIndex(HashMap<String, Vec<PathBuf>>);

impl FileIndex {
    /// Lists one file, or all that are in a folder and below it.
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut index = Self::default();
        if !path.is_dir() {
            index.0.insert(read_build_id(path)?, vec![path.to_owned()]);
            return Ok(index);
        }
        let mut folders = vec![path.to_owned()];
        fs::read_dir(path)?;
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                // Links to folders are not followed, since they may form a loop.
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(entry.path());
                } else if let Ok(build_id) = read_build_id(&entry.path()) {
                    index.0.entry(build_id).or_default().push(entry.path());
                }
            }
        }
        index.0.values_mut().for_each(|paths| paths.sort());
        Ok(index)
    }

    pub fn build_ids(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The files with the build ID of `module` or, if it has none, with its file name.
    pub fn files_of(&self, module: &Module<'_>) -> Option<Files> {
        let mut paths: Vec<&PathBuf> = if module.build_id.is_empty() {
            let path = module.file();
            let name = path.file_name()?;
            let is_named = |path: &&PathBuf| {
                path.file_name() == Some(name)
                    || (path.file_stem() == Some(name)
                        && path.extension() == Some("debug".as_ref()))
            };
            self.0.values().flatten().filter(is_named).collect()
        } else {
            self.0.get(&module.build_id.to_ascii_lowercase())?.iter().collect()
        };
        paths.sort();
        let mut binaries: Vec<Binary> =
            paths.into_iter().filter_map(|path| Binary::open(path).ok()).collect();
        if binaries.iter().any(|binary| binary.build_id != binaries[0].build_id) {
            return None; // Several builds have that name.
        }
        binaries.sort_by_key(|binary| binary.detail);
        let mut binaries = binaries.into_iter();
        let (binary, debug) = (binaries.next()?, binaries.next_back());
        let binary_path = binary.path.clone();
        Some(Files::with_companions(binary, debug, &binary_path, self, TriedPaths::default()))
    }
}
