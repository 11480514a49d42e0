//! Tells, without opening them, whether the files that a lookup read are still the same, and whether
//! those that it missed are still missing.

use std::cell::{Cell, RefCell};
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::HashMap;

use super::process;

/// A file's times move in ticks of the kernel's clock, which are at most half as long as this.
const TICK: Duration = Duration::from_millis(20);

/// The same for a file system whose times are whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(3);

/// One version of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    device_and_inode: (u64, u64),
    size: u64,
    /// Since the epoch.
    changed: Duration,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let (device_and_inode, changed) = process::identity_and_change(file);
        Self { device_and_inode, size: file.len(), changed }
    }

    fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    /// Whether another write from now on is certain to change the stamp.
    pub fn is_settled(&self) -> bool {
        let tick = if self.changed.subsec_nanos() == 0 { COARSE_TICK } else { TICK };
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .is_ok_and(|it| it.abs_diff(self.changed) > tick)
    }
}

/// The paths that lookups have tried, and what was at each.
#[derive(Default)]
pub(super) struct TriedPaths {
    stamps: RefCell<HashMap<PathBuf, Option<Stamp>>>,
    /// Another lookup might get another result, even if all stamps are the same.
    is_in_doubt: Cell<bool>,
}

impl TriedPaths {
    /// Calls `open`, and notes what was at `path` just before.
    pub fn open<T>(&self, path: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let stamp = Stamp::at(path);
        self.note(path.to_owned(), stamp);
        let is_settled = stamp.is_none_or(|stamp| stamp.is_settled());
        let opened = open(path);
        // A lack of memory or of descriptors passes.
        let may_pass = |cause: &io::Error| {
            cause.raw_os_error().is_some() && cause.kind() != ErrorKind::PermissionDenied
        };
        if !is_settled || (stamp.is_some() && opened.as_ref().is_err_and(may_pass)) {
            self.doubt();
        }
        opened
    }

    /// Makes [`are_unchanged`](Self::are_unchanged) false for good.
    pub fn doubt(&self) {
        self.is_in_doubt.set(true);
    }

    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.get()
    }

    /// Moves the paths of a later lookup here.
    pub fn append(&mut self, later: &Self) {
        later.stamps.take().into_iter().for_each(|(path, stamp)| self.note(path, stamp));
        *self.is_in_doubt.get_mut() |= later.is_in_doubt();
    }

    pub fn are_unchanged(&self) -> bool {
        !self.is_in_doubt() && self.stamps.borrow().iter().all(|(at, was)| Stamp::at(at) == *was)
    }

    pub fn bytes(&self) -> usize {
        let stamps = self.stamps.borrow();
        let paths: usize = stamps.keys().map(PathBuf::capacity).sum();
        paths + stamps.capacity() * size_of::<(PathBuf, Option<Stamp>)>()
    }

    fn note(&self, path: PathBuf, stamp: Option<Stamp>) {
        if self.stamps.borrow_mut().insert(path, stamp).is_some_and(|earlier| earlier != stamp) {
            self.doubt();
        }
    }
}
