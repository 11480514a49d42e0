//! The programs and libraries that the sampled processes have mapped.
//!
//! A file is opened as soon as it is known, and held open. So it can still be read when its process has
//! ended, its container is gone, or another file has taken its path. It is parsed when a stack first
//! passes through it.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use stack_recorder::profile::Mapping;
use stack_recorder_profile::internal::path_to_text;
use stack_recorder_profile::internal::symbols::{MapsEntry, open_elf};

use super::image::Image;
use super::rebuild;
use crate::outside::output::{MappingId, Stacks};
use crate::outside::procfs;

pub const VDSO: &str = "[vdso]";

/// A file's device, inode and path. The subvolumes of btrfs share their device and repeat inodes.
type Identity = ((u32, u32), u64, PathBuf);

pub struct CodeFile {
    /// As its processes know it.
    pub path: PathBuf,
    /// `None` if it could not be opened.
    pub file: Option<File>,
    /// Its size and the time of its last write, by which we notice that it was overwritten.
    version: Option<(u64, i64, i64)>,
    /// `None` until it is parsed, and `Some(None)` if that failed.
    image: RefCell<Option<Option<Rc<Image>>>>,
    /// Whether the image was used since [`Files::close_unused`].
    is_in_use: Cell<bool>,
    /// For each segment that has a frame, by its position: its mapping in the output, and what that
    /// adds to the file's addresses. All processes share these, wherever they have the file.
    mappings: RefCell<Vec<(usize, MappingId, u64)>>,
}

#[derive(Default)]
pub struct Files {
    by_identity: HashMap<Identity, Rc<CodeFile>>,
    /// The files that have frames, by their mappings in the output.
    by_mapping: HashMap<Mapping, Rc<CodeFile>>,
    /// For each path, the files without a build ID that have frames.
    without_build_id: HashMap<PathBuf, Vec<Rc<CodeFile>>>,
}

fn version(file: &File) -> Option<(u64, i64, i64)> {
    file.metadata().ok().map(|found| (found.len(), found.mtime(), found.mtime_nsec()))
}

impl CodeFile {
    pub fn new(path: &Path, file: Option<File>) -> Rc<Self> {
        let bytes = path.as_os_str().as_bytes();
        let path = OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into();
        let (image, is_in_use, mappings) = Default::default();
        let version = file.as_ref().and_then(version);
        Rc::new(Self { path, file, version, image, is_in_use, mappings })
    }

    /// The file, unless it was overwritten after it was opened.
    fn intact_file(&self) -> Option<&File> {
        self.file.as_ref().filter(|file| version(file) == self.version)
    }

    pub fn image(&self) -> Option<Rc<Image>> {
        self.is_in_use.set(true);
        let read = || Image::read(&self.path, self.intact_file()?).map(Rc::new);
        self.image.borrow_mut().get_or_insert_with(read).clone()
    }
}

impl Files {
    /// The file that the process of `thread` has mapped. `None` if that is generated code.
    pub fn open(&mut self, thread: u32, mapped: &MapsEntry) -> Option<Rc<CodeFile>> {
        let is_vdso = mapped.path == Path::new(VDSO);
        if mapped.inode == 0 && !is_vdso {
            return None;
        }
        let identity = (mapped.device, mapped.inode, mapped.path.clone());
        if let Some(known) = self.by_identity.get(&identity).filter(|it| it.intact_file().is_some())
        {
            return Some(known.clone());
        }
        let file = match is_vdso {
            true => rebuild::vdso(),
            false => match find(thread, mapped) {
                Some(path) => {
                    Some(open_elf(&path).ok()?).filter(|file| is_mapped(file.metadata(), mapped))
                }
                None if is_shared_memory(&mapped.path) => return None,
                None => rebuild::from_memory(thread, mapped),
            },
        };
        let file = CodeFile::new(&mapped.path, file);
        self.by_identity.insert(identity, file.clone());
        Some(file)
    }

    /// The output's mapping for a segment of `file`, and what that mapping adds to the file's addresses.
    /// If this is the segment's first frame, that is `bias`.
    pub fn mapping(
        &mut self,
        (file, image): (&Rc<CodeFile>, &Image),
        (position, bias): (usize, u64),
        stacks: &mut Stacks,
    ) -> (MappingId, u64) {
        let mut known = file.mappings.borrow_mut();
        if let Some(&(_, id, bias)) = known.iter().find(|known| known.0 == position) {
            return (id, bias);
        }
        let mut path = path_to_text(file.path.as_os_str().as_bytes());
        if image.build_id.is_empty() {
            // Only its path tells such a file from another, as from the same path in another container.
            let others = self.without_build_id.entry(file.path.clone()).or_default();
            if known.is_empty() {
                others.push(file.clone());
            }
            if let Some(earlier @ 1..) = others.iter().position(|other| Rc::ptr_eq(other, file)) {
                path += &format!(" ({})", earlier + 1);
            }
        }
        let segment = &image.segments[position];
        let addresses =
            segment.addresses.start.wrapping_add(bias)..segment.addresses.end.wrapping_add(bias);
        let mapping = Mapping::new(path, addresses, segment.file_offset, &*image.build_id);
        self.by_mapping.insert(mapping.clone(), file.clone());
        let id = stacks.add_mapping(mapping);
        known.push((position, id, bias));
        (id, bias)
    }

    /// The open file behind a mapping of the output.
    pub fn file_of(&self, mapping: &Mapping) -> Option<&File> {
        self.by_mapping.get(mapping)?.intact_file()
    }

    /// Frees what was parsed of the files that no stack has passed through since the last call. Closes
    /// those that no process has mapped and no frame is in.
    pub fn close_unused(&mut self) {
        self.by_identity.retain(|_, file| Rc::strong_count(file) > 1);
        for file in self.by_identity.values() {
            if !file.is_in_use.replace(false) {
                file.image.take();
            }
        }
    }
}

/// The devices are not compared, since overlayfs and btrfs report another one to `stat`.
fn is_mapped(found: std::io::Result<std::fs::Metadata>, mapped: &MapsEntry) -> bool {
    found.is_ok_and(|found| found.is_file() && found.ino() == mapped.inode)
}

/// A path by which we can read the very file that is mapped.
fn find(thread: u32, mapped: &MapsEntry) -> Option<PathBuf> {
    let MapsEntry { addresses, path, .. } = mapped;
    let paths = [
        procfs::in_root_of(thread, path),
        // These two reach a deleted file. The first takes `CAP_SYS_ADMIN`.
        format!("/proc/{thread}/map_files/{:x}-{:x}", addresses.start, addresses.end).into(),
        format!("/proc/{thread}/exe").into(),
        // The process may have ended.
        path.clone(),
    ];
    let is_readable =
        |path: &PathBuf| nix::unistd::eaccess(path, nix::unistd::AccessFlags::R_OK).is_ok();
    paths.into_iter().find(|path| is_mapped(path.metadata(), mapped) && is_readable(path))
}

/// Whether this is a name that the kernel makes up for memory, into which a JIT may write.
pub fn is_shared_memory(path: &Path) -> bool {
    let prefixes = ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"];
    prefixes.iter().any(|prefix| path.as_os_str().as_bytes().starts_with(prefix.as_bytes()))
}
