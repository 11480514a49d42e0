//! Keeps the files of the process's modules open while any recorder runs.
//!
//! The files are opened in the profiler's own table of descriptors. If the system gives no such table,
//! no file is kept.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use stack_recorder_profile::internal::symbols::{is_unsafe_to_open, loaded_file, open_elf};

use crate::background::{Descriptor, FileThreads, OwnThread, with_own_descriptors};
use crate::os::{PerProcess, lock};
use crate::unwind::modules::{self, KnownModule, ModuleId};

/// How many files of unloaded libraries stay open, since an open file keeps its space on the disk.
/// A library's file is only kept if some stack has passed through it.
const MAX_UNLOADED: usize = 16;

/// The open files may number at most the limit on descriptors divided by this.
const LIMIT_DIVISOR: usize = 4;

static CURRENT: PerProcess<Mutex<Weak<OpenFiles>>> = PerProcess::new();

/// The open files of the process's modules. All recorders share one value, and the files are closed
/// when the last recorder drops it.
pub(crate) struct OpenFiles {
    /// How many entries of the module table `update` has looked at.
    seen: AtomicUsize,
    /// The value of [`modules::scan_count`] at the last update.
    scans: AtomicUsize,
    /// This is locked only on a thread that has the profiler's descriptors, so that the lock's holder
    /// never has to wait for another thread.
    kept: Mutex<KeptFiles>,
    /// What [`save_deleted_files`](super::save_deleted_files) has done so far.
    pub(super) saved: Mutex<SaveProgress>,
    /// The pool's threads keep the profiler's table of descriptors alive.
    _pool: Arc<FileThreads>,
}

/// The modules for which [`save_deleted_files`](super::save_deleted_files) has done each of its jobs.
#[derive(Default)]
pub(super) struct SaveProgress {
    /// `claim_name` has run.
    pub claimed: HashSet<ModuleId>,
    /// `save` has run.
    pub copied: HashSet<ModuleId>,
    /// `has_two_builds` has given an answer.
    pub compared: HashSet<ModuleId>,
}

impl OpenFiles {
    /// The value that running recorders share, or a new one. Either way it is brought up to date.
    pub fn hold() -> Arc<Self> {
        let mut current = lock(CURRENT.get());
        let held = current.upgrade().unwrap_or_else(|| {
            let (seen, scans, kept, saved) = Default::default();
            Arc::new(Self { seen, scans, kept, saved, _pool: FileThreads::get() })
        });
        *current = Arc::downgrade(&held);
        drop(current);
        held.open_and_close();
        held
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        lock(CURRENT.get()).upgrade()
    }

    /// Opens and closes files for the libraries that were loaded and unloaded since the last call.
    pub fn update() {
        Self::current().inspect(|current| current.open_and_close());
    }

    fn open_and_close(&self) {
        let has_new = modules::all_after(self.seen.load(Relaxed)).next().is_some();
        if !has_new && modules::scan_count() == self.scans.load(Relaxed) {
            return;
        }
        // The count is read first, so that the next update sees a scan that ends after this point.
        let (scans, scanned) = (modules::scan_count(), modules::last_scanned());
        with_own_descriptors(|| {
            let mut kept = lock(&self.kept);
            let seen = self.seen.load(Relaxed);
            let mut new: Vec<_> = modules::all_after(seen).collect();
            self.seen.store(seen + new.len(), Relaxed);
            self.scans.store(scans, Relaxed);
            if OwnThread::has_own_descriptors() {
                let is_scanned: HashSet<_> = scanned.iter().map(|module| module.id).collect();
                // What was unloaded before the first recorder started has no part in its profiles.
                new.retain(|module| {
                    // `update` checks the scanned ones itself.
                    !is_scanned.contains(&module.id) && (seen > 0 || module.is_loaded())
                });
                kept.update(&scanned, &new);
            }
        });
    }

    /// Gives `work` the module's file: the one that was kept, or else one that is opened now.
    pub(crate) fn with_file<R: Send>(
        module: &KnownModule,
        work: impl Fn(&File) -> io::Result<R> + Sync,
    ) -> io::Result<R> {
        let kept = Self::current().and_then(|current| {
            let kept = lock(&current.kept);
            let file = kept.get(FileKey::of(module))?;
            // The open file may have been overwritten in place, so it is checked again.
            file.with(|file| check(module, file).and_then(|()| work(file))).ok()
        });
        kept.map_or_else(|| work(&open(module)?), Ok)
    }
}

impl Drop for OpenFiles {
    fn drop(&mut self) {
        let files = std::mem::take(&mut *lock(&self.kept)).files;
        if !files.is_empty() {
            with_own_descriptors(|| drop(files));
        }
    }
}

/// Equal for modules that are known to come from the same file, wherever they were loaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FileKey {
    BuildId(&'static [u8]),
    /// Without a build ID, two different files may have the same first page.
    Module(ModuleId),
}

impl FileKey {
    fn of(module: &KnownModule) -> Self {
        match module.build_id() {
            [] => Self::Module(module.id),
            build_id => Self::BuildId(build_id),
        }
    }
}

#[derive(Default)]
struct KeptFiles {
    /// The files of the libraries that were unloaded longest ago come first.
    files: Vec<(FileKey, Descriptor<File>)>,
    /// The modules that were loaded at the last update. Opening their files is not tried again.
    tried: HashSet<ModuleId>,
}

impl KeptFiles {
    fn get(&self, key: FileKey) -> Option<&Descriptor<File>> {
        self.files.iter().find(|(other, _)| *other == key).map(|(_, file)| file)
    }

    /// `scanned` is what the last scan found, and `new` what has become known since the last update.
    fn update(&mut self, scanned: &[&'static KnownModule], new: &[&'static KnownModule]) {
        let current = || scanned.iter().chain(new).copied();
        let loaded: Vec<_> = current().filter(|module| module.is_loaded()).collect();
        let in_use: HashSet<_> = loaded.iter().copied().map(FileKey::of).collect();
        let with_frames = modules::all_after(0).filter(|module| module.has_frames());
        let sampled: HashSet<_> = with_frames.map(FileKey::of).collect();
        let is_wanted = |key: &FileKey| in_use.contains(key) || sampled.contains(key);

        // Files are closed before as well as after opening new ones, to make room under the limit.
        self.files.retain(|(key, _)| is_wanted(key));
        self.close_oldest_unloaded(&in_use);
        for module in current() {
            let key = FileKey::of(module);
            if is_wanted(&key)
                && self.tried.insert(module.id)
                && self.get(key).is_none()
                && self.files.len() < descriptor_limit() / LIMIT_DIVISOR
                && let Ok(file) = Descriptor::open(|| open(module))
            {
                self.files.push((key, file));
            }
        }
        self.close_oldest_unloaded(&in_use);
        self.tried = loaded.iter().map(|module| module.id).collect();
    }

    fn close_oldest_unloaded(&mut self, in_use: &HashSet<FileKey>) {
        self.files.sort_by_key(|(key, _)| in_use.contains(key));
        let unloaded = self.files.partition_point(|(key, _)| !in_use.contains(key));
        self.files.drain(..unloaded.saturating_sub(MAX_UNLOADED));
    }
}

fn descriptor_limit() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_OPEN_MAX) }).unwrap_or(usize::MAX)
}

/// Opens the module's file by any path that still leads to it.
fn open(module: &KnownModule) -> io::Result<File> {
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
    let mapped = module.is_loaded().then(|| loaded_file(code.start, code.file_offset));
    let Some(mapped) = mapped.flatten() else { return by_name() };
    // Without a build ID, a path may lead to another file, so the paths that the kernel vouches for
    // are used instead. The one other name to try is a descriptor, such as that of a memfd.
    let descriptor = Some(module.opened_as())
        .filter(|name| name.starts_with("/proc") || name.starts_with("/dev/fd"));
    let mut paths = mapped.exact_paths.iter().map(Path::new).chain(descriptor);
    paths.find_map(|path| open_at(module, path).ok()).ok_or(ErrorKind::NotFound.into())
}

/// Opens `path` if it is the module's file.
pub(super) fn open_at(module: &KnownModule, path: &Path) -> io::Result<File> {
    if is_unsafe_to_open(path) {
        return Err(ErrorKind::NotFound.into());
    }
    let file = open_elf(path)?;
    check(module, &file).map(|()| file)
}

/// Fails unless the file has the bytes by which the module is recognized in memory.
fn check(module: &KnownModule, file: &File) -> io::Result<()> {
    let mut fingerprint = vec![0; module.image.fingerprint.len()];
    file.read_exact_at(&mut fingerprint, module.image.fingerprint_file_offset)?;
    if fingerprint == module.image.fingerprint {
        Ok(())
    } else {
        Err(io::Error::other("it is another build"))
    }
}
