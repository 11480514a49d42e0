//! Finds the programs and libraries that were recorded. Since then, any path may have come to hold
//! another build, whose names and unwind tables would be wrong.
//!
//! A file is known by its build ID, at its path or in perf's cache. Where perf has noted no build ID, the
//! file at the path must have the recorded inode, and be older than the recording.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use foldhash::HashMap;
use linux_perf_data::linux_perf_event_reader::{CpuMode, Mmap2FileId, Mmap2Record, MmapRecord};
use stack_recorder::Profile;
use stack_recorder::profile::{LocationId, Mapping, MappingId};
use stack_recorder_profile::internal::other_tools::Samples;
use stack_recorder_profile::internal::symbols::{build_id_of, open_elf, symbolize_from_open_files};
use stack_recorder_profile::internal::{path_to_text, to_hex};

use super::header::Header;
use super::in_perf_cache;
use crate::outside::unwind::{CodeFile, VDSO, is_shared_memory, own_vdso};

/// What a record says about which file it has mapped.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(String),
    /// The generation is zero for a mapping that was there before perf.
    Inode {
        number: u64,
        generation: u64,
    },
    Unknown,
}

/// A record of a new mapping, of either version.
pub struct Mapped<'a> {
    pub process: i32,
    pub mode: CpuMode,
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub is_executable: bool,
    pub path: Cow<'a, [u8]>,
    pub identity: Identity,
}

impl<'a> Mapped<'a> {
    pub fn of_mmap(record: MmapRecord<'a>) -> Self {
        Self {
            process: record.pid,
            mode: record.cpu_mode,
            addresses: record.address..record.address.saturating_add(record.length),
            file_offset: record.page_offset,
            is_executable: record.is_executable,
            path: record.path.as_slice(),
            identity: Identity::Unknown,
        }
    }

    pub fn of_mmap2(record: Mmap2Record<'a>) -> Self {
        Self {
            process: record.pid,
            mode: record.cpu_mode,
            addresses: record.address..record.address.saturating_add(record.length),
            file_offset: record.page_offset,
            is_executable: record.protection & libc::PROT_EXEC as u32 != 0,
            path: record.path.as_slice(),
            identity: match record.file_id {
                Mmap2FileId::BuildId(id) => Identity::BuildId(to_hex(&id)),
                Mmap2FileId::InodeAndVersion(it) => {
                    Identity::Inode { number: it.inode, generation: it.inode_generation }
                }
            },
        }
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// Whether this is memory into which the process writes code, and no file.
    fn is_generated(&self) -> bool {
        let names = ["//anon", "[anon", "[heap]", "[stack"];
        names.iter().any(|name| self.path.starts_with(name.as_bytes()))
            || is_shared_memory(self.path())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Found {
    AtPath,
    InCache,
    No,
}

struct Module {
    code: Rc<CodeFile>,
    build_id: String,
    found: Found,
    /// What was mapped of it, by the offset in the file.
    parts: BTreeMap<u64, Part>,
}

/// All processes share one mapping of a part, at the addresses that it first had.
struct Part {
    addresses: Range<u64>,
    mapping: Option<MappingId>,
}

pub struct Modules<'a> {
    header: &'a Header,
    all: Vec<Module>,
    by_identity: HashMap<(Vec<u8>, Identity), usize>,
    by_code: HashMap<*const CodeFile, usize>,
}

impl<'a> Modules<'a> {
    pub fn new(header: &'a Header) -> Self {
        let (all, by_identity, by_code) = Default::default();
        Self { header, all, by_identity, by_code }
    }

    /// The file that was mapped. `None` for generated code.
    pub fn open(&mut self, mapped: &Mapped<'_>) -> Option<Rc<CodeFile>> {
        if mapped.is_generated() {
            return None;
        }
        let key = (mapped.path.to_vec(), mapped.identity.clone());
        let position = *self.by_identity.entry(key).or_insert_with(|| {
            let module = Module::find(mapped, self.header);
            self.by_code.insert(Rc::as_ptr(&module.code), self.all.len());
            self.all.push(module);
            self.all.len() - 1
        });
        let module = &mut self.all[position];
        let size = |addresses: &Range<u64>| addresses.end - addresses.start;
        let known = module.parts.get(&mapped.file_offset);
        if known.is_none_or(|known| size(&known.addresses) < size(&mapped.addresses)) {
            let part = Part { addresses: mapped.addresses.clone(), mapping: None };
            module.parts.insert(mapped.file_offset, part);
        }
        Some(module.code.clone())
    }

    /// The location at this offset in a file that [`open`](Self::open) gave.
    pub fn location(
        &mut self,
        file: &Rc<CodeFile>,
        offset: u64,
        samples: &mut Samples,
    ) -> io::Result<LocationId> {
        /// Parts overlap only where a program has patched its code, so the right one is near.
        const NEAREST_PARTS: usize = 256;

        let Module { code, build_id, found, parts } =
            &mut self.all[self.by_code[&Rc::as_ptr(file)]];
        let mut nearest = parts.range_mut(..=offset).rev().take(NEAREST_PARTS);
        let covering =
            nearest.find(|(start, it)| offset - **start < it.addresses.end - it.addresses.start);
        let Some((&start, part)) = covering else { return samples.add_location(None, offset, &[]) };
        if part.mapping.is_none() {
            let path = path_to_text(code.path.as_os_str().as_bytes());
            let mut mapping = Mapping::new(path, part.addresses.clone(), start, &**build_id);
            if *found == Found::No && build_id.is_empty() && code.path.is_absolute() {
                // This keeps any later lookup from trusting the file that is at the path now.
                mapping.has_functions = true;
                samples.add_warning(format!(
                    "{:?} (no build ID) lacks function names: the file here is missing or is not the \
                     one that was recorded. Give that one to --symbols, or record with --buildid-mmap",
                    mapping.path
                ));
            }
            part.mapping = Some(samples.add_mapping(mapping)?);
        }
        samples.add_location(part.mapping, part.addresses.start + (offset - start), &[])
    }

    /// Names the frames of the files that are only in perf's cache.
    pub fn add_names(&self, profile: &mut Profile) {
        let cached = self.all.iter().filter(|module| module.found == Found::InCache);
        let files = HashMap::from_iter(cached.map(|it| (&*it.build_id, it.code.file.as_ref())));
        if !files.is_empty() {
            symbolize_from_open_files(profile, |mapping| *files.get(&*mapping.build_id)?);
        }
    }
}

impl Module {
    fn find(mapped: &Mapped<'_>, header: &Header) -> Self {
        let is_vdso = mapped.path() == Path::new(VDSO);
        let at_path = || match is_vdso {
            // A 32-bit process has another one, at a low address.
            true => own_vdso().filter(|_| mapped.addresses.start > u32::MAX.into()),
            false => open_elf(mapped.path()).ok().filter(|_| mapped.path().is_absolute()),
        };
        let recorded = match &mapped.identity {
            Identity::BuildId(id) => Some(id),
            _ => header.build_ids.get(&*mapped.path),
        };
        let (file, found, build_id) = match recorded.filter(|id| !id.is_empty()) {
            Some(id) => {
                let has_id = |file: &File| build_id_of(file).is_ok_and(|its| its == *id);
                let cached =
                    || open_elf(&in_perf_cache(id, if is_vdso { "vdso" } else { "elf" })?).ok();
                match at_path().filter(has_id) {
                    Some(file) => (Some(file), Found::AtPath, id.clone()),
                    None => (cached().filter(has_id), Found::InCache, id.clone()),
                }
            }
            None => {
                let is_same = |file: &File| match is_vdso {
                    true => header.is_from_here,
                    false => is_unchanged(file, &mapped.identity, header),
                };
                let file = at_path().filter(is_same);
                let id = file.as_ref().and_then(|file| build_id_of(file).ok());
                (file, Found::AtPath, id.unwrap_or_default())
            }
        };
        let found = if file.is_some() { found } else { Found::No };
        let file = file.filter(|_| found == Found::InCache || header.has_copied_stacks());
        Self { code: CodeFile::new(mapped.path(), file), build_id, found, parts: BTreeMap::new() }
    }
}

/// Whether `file` is the one that was mapped, and has not been written since.
fn is_unchanged(file: &File, identity: &Identity, header: &Header) -> bool {
    let Ok(found) = file.metadata() else { return false };
    let is_same = match *identity {
        // A linker deletes its output and makes a new file, which often gets the same inode.
        Identity::Inode { number, generation } => {
            found.ino() == number
                && (generation == 0 || generation_of(file).is_none_or(|it| it == generation as u32))
        }
        _ => header.is_from_here,
    };
    is_same && header.written.zip(found.modified().ok()).is_none_or(|(recorded, it)| it <= recorded)
}

/// The number by which a file system tells the files that have had one inode apart.
#[expect(unsafe_code, reason = "the request has no safe wrapper")]
fn generation_of(file: &File) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    // SAFETY: the descriptor is open, and this request writes at most one `long` to its argument.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    (result == 0).then_some(generation as u32)
}
