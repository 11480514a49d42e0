//! Keeps the files of the process's modules open while any recorder runs.
//!
//! The descriptors are in the profiler's own table. Where there is none, no file is kept.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use crate::collect::own::{Descriptor, OwnThread, Pool, with_own_descriptors};
use crate::os::{PerProcess, lock};
use crate::symbols::binary::open_elf;
use crate::symbols::process;
use crate::unwind::modules::{self, Known, ModuleId};

/// An open file keeps its space on the disk, so only this many are kept for unloaded libraries.
const MAX_UNLOADED: usize = 16;

/// The files take at most one in this many of the descriptors that our table may have.
const SHARE_OF_LIMIT: usize = 4;

static CURRENT: PerProcess<Mutex<Weak<OpenFiles>>> = PerProcess::new();

/// Each recorder holds the process's one, and the files are closed with the last.
pub(crate) struct OpenFiles {
    /// How many modules have been dealt with.
    seen: AtomicUsize,
    /// The oldest first. It is locked only on a thread that has the descriptors, so that the holder
    /// never waits for another.
    files: Mutex<Vec<(&'static Known, Descriptor<File>)>>,
    /// The modules that [`save_deleted_files`](super::save_deleted_files) has dealt with.
    pub(super) saved: Mutex<HashSet<ModuleId>>,
    /// Keeps the table alive.
    _pool: Arc<Pool>,
}

impl OpenFiles {
    pub fn hold() -> Arc<Self> {
        let mut current = lock(CURRENT.get());
        let held = current.upgrade().unwrap_or_else(|| {
            let (seen, files, saved) = Default::default();
            Arc::new(Self { seen, files, saved, _pool: Pool::get() })
        });
        *current = Arc::downgrade(&held);
        drop(current);
        held.open_new();
        held
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        lock(CURRENT.get()).upgrade()
    }

    /// Opens the files of the modules that have become known since the last call.
    pub fn update() {
        Self::current().inspect(|current| current.open_new());
    }

    fn open_new(&self) {
        if modules::all_after(self.seen.load(Relaxed)).next().is_none() {
            return;
        }
        with_own_descriptors(|| {
            let mut files = lock(&self.files);
            let seen = self.seen.load(Relaxed);
            let new: Vec<_> = modules::all_after(seen).collect();
            self.seen.store(seen + new.len(), Relaxed);
            if !OwnThread::has_own_descriptors() {
                return;
            }
            // What was unloaded before the first recorder started has no part in its profiles.
            let is_wanted = |module: &&Known| seen > 0 || module.is_loaded();
            for module in new.into_iter().filter(is_wanted) {
                let is_open = files.iter().any(|(other, _)| has_same_file(module, other));
                if !is_open
                    && files.len() < descriptor_limit() / SHARE_OF_LIMIT
                    && let Ok(file) = Descriptor::open(|| open(module))
                {
                    files.push((module, file));
                }
            }
            let mut unloaded = 0;
            files.reverse();
            files.retain(|(module, _)| {
                let is_loaded = module.is_loaded();
                unloaded += usize::from(!is_loaded);
                is_loaded || unloaded <= MAX_UNLOADED
            });
            files.reverse();
        });
    }

    /// Gives `work` the module's file: the one that was kept, or else one that is opened now.
    pub(super) fn with_file<R: Send>(
        module: &Known,
        work: impl Fn(&File) -> io::Result<R> + Sync,
    ) -> io::Result<R> {
        let kept = Self::current().and_then(|current| {
            let files = lock(&current.files);
            let (_, file) = files.iter().find(|(other, _)| has_same_file(module, other))?;
            // It may have been overwritten in place.
            file.with(|file| check(module, file).and_then(|()| work(file))).ok()
        });
        kept.map_or_else(|| work(&open(module)?), Ok)
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        let files = std::mem::take(&mut *lock(&self.files));
        if !files.is_empty() {
            with_own_descriptors(|| drop(files));
        }
    }
}

/// Without a build ID, two files may well begin alike.
fn has_same_file(one: &Known, other: &Known) -> bool {
    one.id == other.id || (!one.build_id().is_empty() && one.build_id() == other.build_id())
}

fn descriptor_limit() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }).unwrap_or(usize::MAX)
}

/// Opens the module's file by any path that still leads to it.
fn open(module: &Known) -> io::Result<File> {
    if !module.path().is_absolute() {
        return Err(ErrorKind::NotFound.into());
    }
    let by_name =
        || open_at(module, module.path()).or_else(|_| open_at(module, module.opened_as()));
    let by_build_id = || (!module.build_id().is_empty()).then(by_name)?.ok();
    if let Some(file) = by_build_id() {
        return Ok(file);
    }
    let code = module.describe();
    let mapped = module.is_loaded().then(|| process::loaded_file(code.start, code.file_offset));
    let Some(mapped) = mapped.flatten() else { return by_name() };
    // The kernel's word counts for more than a name, unless that names a descriptor of the program's.
    let descriptor = module.opened_as();
    let descriptor =
        ["/proc", "/dev/fd"].iter().any(|it| descriptor.starts_with(it)).then_some(descriptor);
    let mut paths = mapped.handles.iter().map(Path::new).chain(descriptor);
    paths.find_map(|path| open_at(module, path).ok()).ok_or(ErrorKind::NotFound.into())
}

/// Opens `path` if it is the module's file.
pub(super) fn open_at(module: &Known, path: &Path) -> io::Result<File> {
    let file = open_elf(path)?;
    check(module, &file).map(|()| file)
}

/// Whether the file has the bytes by which the module is recognized in memory.
fn check(module: &Known, file: &File) -> io::Result<()> {
    let mut mark = vec![0; module.image.mark.len()];
    file.read_exact_at(&mut mark, module.image.mark_file_offset)?;
    if mark == module.image.mark { Ok(()) } else { Err(io::Error::other("it is another build")) }
}
