//! Names the code that this process generates, from its own perf map and jitdump files.
//!
//! Nothing is read until a walk has met such code. From then on the collector calls [`refresh`] before
//! it reads the buffers, and [`with_versions`] on each stack that it reads. That marks each generated
//! frame with the definition that its address had at the time, by which [`name`] names it later.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use stack_recorder_profile::internal::generated::{
    CodeVersion, FilePlace, GeneratedCode, process_start_time,
};

use crate::Profile;
use crate::background::with_own_descriptors;
use crate::os::{self, PerProcess, lock};
use crate::profile::Mapping;
use crate::unwind::{Frame, encoding, executable};

/// The list of mappings is read this often even if no walk asks, to find a new jitdump and to forget
/// code that was unmapped. In nanoseconds.
const MAPS_INTERVAL: u64 = 1_000_000_000;

/// With very many mappings, reading their list is slow. It may take one part in this many of the time.
const MAPS_SHARE: u64 = 100;

/// A record that is this many nanoseconds newer than the last read of the files has them read again.
const LATE_RECORD: u64 = 1_000_000;

/// A forked child has its own, since it writes its own files.
static CURRENT: PerProcess<Mutex<Weak<Shared>>> = PerProcess::new();

/// `None` until a walk has met generated code.
type Shared = Mutex<Option<State>>;

struct State {
    code: GeneratedCode,
    /// Whether the process has written a file that names its code.
    has_files: bool,
    jitdumps: Vec<PathBuf>,
    /// On the monotonic clock: the list of mappings is not read before the first, and is after the second.
    maps_allowed: u64,
    maps_due: u64,
    /// When the files were last read.
    refreshed: u64,
}

/// Keeps the names for as long as a recorder runs. All recorders share them.
pub(crate) struct Hold {
    _shared: Arc<Shared>,
}

impl Hold {
    pub fn new() -> Self {
        let mut current = lock(CURRENT.get());
        let held = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&held);
        Self { _shared: held }
    }
}

/// Calls `use_state` if a recorder runs and generated code has been met.
fn with_state<R>(use_state: impl FnOnce(&mut State) -> R) -> Option<R> {
    if !executable::has_met_generated() {
        return None;
    }
    let shared = lock(CURRENT.get_if_made()?).upgrade()?;
    let mut state = lock(&shared);
    Some(use_state(state.get_or_insert_with(|| with_own_descriptors(State::new))))
}

impl State {
    fn new() -> Self {
        let id = std::process::id();
        let started = process_start_time(id).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut code = GeneratedCode::new(id, started);
        code.add_perf_map(own_file(format!("/tmp/perf-{id}.map").into()));
        let mut state = Self {
            code,
            has_files: false,
            jitdumps: Vec::new(),
            maps_allowed: 0,
            maps_due: 0,
            refreshed: 0,
        };
        state.refresh(true);
        state
    }

    fn refresh(&mut self, is_urgent: bool) {
        let now = os::now();
        let is_due = || executable::take_request() || now >= self.maps_due;
        if is_urgent || (now >= self.maps_allowed && is_due()) {
            self.read_maps();
            self.maps_allowed = now + (os::now() - now) * MAPS_SHARE;
            self.maps_due = now + MAPS_INTERVAL;
        }
        self.code.refresh(now);
        self.refreshed = now;
        self.has_files |= self.code.paths().next().is_some();
    }

    fn read_maps(&mut self) {
        executable::refresh(|entry| {
            if GeneratedCode::is_jitdump(&entry.path) && !self.jitdumps.contains(&entry.path) {
                self.code.add_jitdump(own_file(entry.path.clone()));
                self.jitdumps.push(entry.path.clone());
            } else if entry.is_executable {
                self.code.note_mapped_file(&entry.path);
            }
        });
    }

    fn with_version(&self, frame: Frame, time: u64) -> Frame {
        // Any other address in no module is junk.
        match self.has_files || executable::contains(frame.address() as usize) {
            true => frame.with_version(self.code.version_at(frame.address(), time).0),
            false => frame,
        }
    }
}

fn own_file(path: PathBuf) -> FilePlace {
    // SAFETY: `geteuid` has no preconditions.
    FilePlace::new(path, unsafe { libc::geteuid() })
}

/// Reads what the process has added to its files, and gives whether it has any. With `is_urgent`, the
/// list of mappings is read too, however recently it was.
pub(crate) fn refresh(is_urgent: bool) -> bool {
    let refresh = |state: &mut State| {
        with_own_descriptors(|| state.refresh(is_urgent));
        state.has_files
    };
    with_state(refresh).unwrap_or(false)
}

/// A copy of the stack in which each generated frame has the version that its address had at `time`, or
/// has now. `None` if there is no such frame.
#[inline]
pub(crate) fn with_versions(stack: &[u64], time: Option<u64>) -> Option<Vec<u64>> {
    if executable::has_met_generated() { with_versions_slow(stack, time) } else { None }
}

#[inline(never)]
fn with_versions_slow(stack: &[u64], time: Option<u64>) -> Option<Vec<u64>> {
    let (entries, frames) = encoding::split(stack);
    frames.iter().find(|frame| frame.is_bare())?;
    with_state(|state| {
        let is_late = |time: u64| time > state.refreshed + LATE_RECORD;
        if state.has_files && time.is_some_and(is_late) && is_late(os::now()) {
            with_own_descriptors(|| state.refresh(false));
        }
        let time = time.unwrap_or(u64::MAX);
        let word = |&frame: &Frame| match frame.is_bare() {
            true => state.with_version(frame, time).to_bits(),
            false => frame.to_bits(),
        };
        entries.iter().copied().chain(frames.iter().map(word)).collect()
    })
}

/// The mapping that a profile shows for generated frames with this version.
pub(crate) fn mapping_of(version: u32) -> Option<Mapping> {
    with_state(|state| state.code.mapping(CodeVersion(version)))
}

/// Whether [`name`] could have anything to do.
pub(crate) fn may_have_frames() -> bool {
    executable::has_met_generated()
}

/// Names the profile's generated frames. This cannot be left for later, as other symbols can, since the
/// files do not outlast the machine's `/tmp` and have no build ID.
pub(crate) fn name(profile: &mut Profile) {
    if profile.mappings().iter().any(|mapping| GeneratedCode::process_of(mapping).is_some()) {
        with_state(|state| profile.symbolize_with(&mut state.code));
    }
}

/// The jitdump files that a running recorder has found this process to write.
pub fn jitdump_paths() -> Vec<PathBuf> {
    with_state(|state| state.jitdumps.clone()).unwrap_or_default()
}
