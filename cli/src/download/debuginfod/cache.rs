//! The folder of downloads that all debuginfod clients of a user share.
//!
//! A debug file is at `BUILD_ID/debuginfo`. An empty file there says that no server had it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use stack_recorder_profile::internal::symbols::{build_id_of, open_elf};
use stack_recorder_profile::internal::write_atomically;

use crate::terminal;

const VARIABLE: &str = "DEBUGINFOD_CACHE_PATH";

/// The file that says for how many seconds an empty file holds, and elfutils' default for that.
const MISS_SECONDS: (&str, u64) = ("cache_miss_s", 600);

pub struct Cache {
    /// `None` if the user has no home.
    folder: Option<PathBuf>,
    has_warned: bool,
}

pub enum Cached {
    File(File),
    NotOnServers,
}

impl Cache {
    pub fn from_environment() -> Self {
        let path = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let older = path("HOME").map(|home| home.join(".debuginfod_client_cache"));
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let folder = path(VARIABLE)
            .or(older.filter(|older| older.is_dir()))
            .or(caches.map(|caches| caches.join("debuginfod_client")));
        Self { folder, has_warned: false }
    }

    pub fn path(&self, build_id: &str) -> PathBuf {
        self.folder.as_deref().unwrap_or(Path::new("")).join(build_id).join("debuginfo")
    }

    /// `None` if the servers should be asked, which includes that the cached file is damaged.
    pub fn get(&self, build_id: &str) -> Option<Cached> {
        let (folder, path) = (self.folder.as_ref()?, self.path(build_id));
        let metadata = path.metadata().ok()?;
        if metadata.len() > 0 {
            let file = open_elf(&path).ok()?;
            return (build_id_of(&file).ok()? == build_id).then_some(Cached::File(file));
        }
        let seconds = fs::read_to_string(folder.join(MISS_SECONDS.0)).unwrap_or_default();
        let lifetime = Duration::from_secs(seconds.trim().parse().unwrap_or(MISS_SECONDS.1));
        let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
        (age < lifetime).then_some(Cached::NotOnServers)
    }

    /// A file without a name to download into, if possible on the cache's disk.
    pub fn temporary_file(&mut self) -> Option<File> {
        let in_cache = self.folder().and_then(tempfile::tempfile_in);
        in_cache.or_else(|_| tempfile::tempfile()).map_err(|error| self.warn(&error)).ok()
    }

    /// Stores a copy of `file`, and says whether that worked.
    pub fn insert(&mut self, build_id: &str, mut file: &File) -> bool {
        let path = self.path(build_id);
        let stored = self.clear(build_id).and_then(|()| {
            let copy = |out: &mut dyn io::Write| {
                file.rewind().and_then(|()| io::copy(&mut file, out)).map(drop)
            };
            write_atomically(&path, copy).map_err(io::Error::other)
        });
        stored.map_err(|error| self.warn(&error)).is_ok()
    }

    /// Notes that no server has this build. If that fails, the next command asks again.
    pub fn insert_miss(&self, build_id: &str) {
        // Another client may have fetched the file meanwhile, from a server that is not ours.
        if self.get(build_id).is_none() {
            let _ = self.clear(build_id).and_then(|()| File::create_new(self.path(build_id)));
        }
    }

    /// Makes the build's folder, and removes its old entry, which elfutils leaves write-protected.
    fn clear(&self, build_id: &str) -> io::Result<()> {
        create_private_folder(&self.folder()?.join(build_id))?;
        let _ = fs::remove_file(self.path(build_id));
        Ok(())
    }

    fn folder(&self) -> io::Result<&Path> {
        let folder = self.folder.as_deref().ok_or_else(|| io::Error::other("HOME is not set"))?;
        create_private_folder(folder).map(|()| folder)
    }

    fn warn(&mut self, error: &io::Error) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let cure = format!("set {VARIABLE} to a folder that you can write to");
            terminal::warning(&format!("cannot keep debug files: {error}; {cure}"));
        }
    }
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}
