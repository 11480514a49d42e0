//! Names the code that a process generates at run time, from the perf maps and jitdump files that it
//! writes.
//!
//! `growing_file` reads what was appended to a file, `perf_map` and `jitdump` parse it, and `history`
//! keeps every definition. A frame is recorded in a mapping whose `identity` says which definition of
//! its address was current, and is named from that mapping later. `runtimes` has the advice for code
//! that gets no names.

#![forbid(unsafe_code)]

mod growing_file;
mod history;
mod identity;
mod jitdump;
mod perf_map;
mod runtimes;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

pub use growing_file::FilePlace;
use growing_file::GrowingFile;
use history::{Definition, History};
use identity::Identity;
pub use identity::{CodeVersion, process_start_time};
use jitdump::ReadTimes;
use runtimes::Runtime;

use crate::{Error, Mapping, SymbolDetail, SymbolSource, Symbols};

/// Room for about 250,000 functions. A large Java service has a fifth of that.
const MEMORY_LIMIT: usize = 64 << 20;

/// How much of a file is in memory at a time. No line of a perf map is that long.
const CHUNK: usize = 256 << 10;

/// How much of a file one refresh reads, so that a huge file cannot hold up its caller for long.
const READ_LIMIT: usize = 1 << 30;

/// A process has one perf map, and a jitdump for each compiler in it.
const MAX_FILES: usize = 16;

/// A version's lowest bit is an index into `GeneratedCode::histories`, and the rest is a generation.
const JITDUMP: usize = 0;
const PERF_MAP: usize = 1;

/// The version of code that ran after reading had stopped. No generation is that high.
const UNKNOWN: CodeVersion = CodeVersion(u32::MAX);

/// A function that a process has generated or moved.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct CodeLoad<'a> {
    /// For a perf map, the time of the refresh before the one that read its line, or zero.
    pub time: u64,
    /// The thread that made it, by its ID in the process's own namespace. A perf map does not tell.
    pub thread_id: Option<u32>,
    /// Where its code is.
    pub addresses: Range<u64>,
    /// Its name, as the runtime wrote it.
    pub name: &'a str,
}

/// The generated code of one process. Times are nanoseconds on `CLOCK_MONOTONIC`.
///
/// Add its files, and [`refresh`](Self::refresh) now and then. Record each frame that is in no file with
/// the mapping from [`mapping_at`](Self::mapping_at), after a refresh that began later than the sample.
/// At the end, refresh once more and use this as a [`SymbolSource`].
pub struct GeneratedCode {
    identity: Identity,
    /// A jitdump has a parser, and a perf map needs none.
    files: Vec<(GrowingFile, Option<jitdump::Parser>)>,
    /// Some runtimes write both kinds of file. They are kept apart so that exact times and lines win.
    histories: [History; 2],
    /// How many definitions of each history `take_loads` has given.
    loads_taken: [usize; 2],
    refreshed: u64,
    /// From this time on, definitions were not read, for lack of memory.
    full_since: Option<u64>,
    runtime: Option<Runtime>,
    /// Whether a lookup has found no name for some address.
    has_unnamed: bool,
}

impl GeneratedCode {
    /// For the process with this ID, whose program began at `started` or a little later. What a file
    /// held before then is an earlier process's, and is ignored. See [`process_start_time`].
    pub fn new(process_id: u32, started: SystemTime) -> Self {
        Self {
            identity: Identity::new(process_id, started),
            files: Vec::new(),
            histories: Default::default(),
            loads_taken: [0; 2],
            refreshed: 0,
            full_since: None,
            runtime: None,
            has_unnamed: false,
        }
    }

    /// The ID of the process and the time that it started, if this is a mapping of generated code.
    pub fn process_of(mapping: &Mapping) -> Option<(u32, SystemTime)> {
        Identity::of_mapping(mapping).map(|(identity, _)| (identity.process_id, identity.started()))
    }

    /// Whether a file that a process has mapped is a jitdump. A runtime maps it to make itself known.
    pub fn is_jitdump(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"jit-") && name.ends_with(b".dump")
    }

    /// Adds a perf map, which need not exist yet. A path that was added before is ignored.
    pub fn add_perf_map(&mut self, place: FilePlace) {
        self.add(GrowingFile::new(place), None);
    }

    /// Adds a jitdump, which need not exist yet. A path that was added before is ignored.
    pub fn add_jitdump(&mut self, place: FilePlace) {
        self.add(GrowingFile::new(place), Some(jitdump::Parser::default()));
    }

    fn add(&mut self, file: GrowingFile, parser: Option<jitdump::Parser>) {
        let is_new = self.files.iter().all(|(known, _)| known.path() != file.path());
        if is_new && self.files.len() < MAX_FILES {
            self.files.push((file, parser));
        }
    }

    /// Notes a program or library that the process has mapped, from which its runtime is recognized.
    pub fn note_mapped_file(&mut self, path: &Path) {
        let runtime = path.file_name().and_then(|name| Runtime::of_file(name.to_str()?));
        self.runtime = self.runtime.into_iter().chain(runtime).min();
    }

    /// Reads what has been added to the files. `now` is the time just before this call.
    pub fn refresh(&mut self, now: u64) {
        let times = ReadTimes { previous: self.refreshed, now };
        self.refreshed = now;
        for (file, parser) in &mut self.files {
            if self.full_since.is_none() {
                match read(file, parser, self.identity.started(), times, &mut self.histories) {
                    Ok(()) => {}
                    Err(Stop::Full) => self.full_since = Some(times.previous),
                    Err(Stop::Problem(problem)) => file.problem = Some(problem),
                }
            }
        }
    }

    /// Which definition `address` had at `time`. If it had none yet, this stands for its first.
    pub fn version_at(&self, address: u64, time: u64) -> CodeVersion {
        if self.full_since.is_some_and(|since| time >= since) {
            return UNKNOWN;
        }
        // A line of a perf map seems older than it is. If it is newer all the same, the jitdump is behind.
        let definitions = [PERF_MAP, JITDUMP]
            .into_iter()
            .filter_map(|source| Some((source, self.histories[source].at(address, time)?)));
        match definitions.max_by_key(|(_, definition)| definition.time) {
            // So that a frame keeps its version when its first definition is read.
            Some((source, definition)) if !self.is_first(address, source, definition) => {
                CodeVersion(definition.generation << 1 | source as u32)
            }
            _ => CodeVersion::default(),
        }
    }

    /// Whether version zero of `address` stands for this definition, which is from this source.
    fn is_first(&self, address: u64, source: usize, definition: &Definition) -> bool {
        definition.replaced_at(address).is_none()
            && (source == JITDUMP || self.histories[JITDUMP].at(address, u64::MAX).is_none())
    }

    /// The mapping, named `[jit ID]`, in which to record the addresses that have this version.
    pub fn mapping(&self, version: CodeVersion) -> Mapping {
        self.identity.mapping(version)
    }

    /// The mapping in which to record a frame that was at `address` at `time`.
    pub fn mapping_at(&self, address: u64, time: u64) -> Mapping {
        self.mapping(self.version_at(address, time))
    }

    /// The functions that were read since the last call. If the process writes a jitdump, its perf map
    /// is taken to repeat that.
    pub fn take_loads(&mut self) -> impl Iterator<Item = CodeLoad<'_>> {
        let counts = self.histories.each_ref().map(|history| history.definitions().len());
        let source = if counts[JITDUMP] > 0 { JITDUMP } else { PERF_MAP };
        let taken = std::mem::replace(&mut self.loads_taken, counts)[source];
        let history = &self.histories[source];
        history.definitions()[taken..].iter().map(|definition| CodeLoad {
            time: definition.time,
            thread_id: definition.thread_id,
            addresses: definition.addresses.clone(),
            name: history.name(definition),
        })
    }

    /// The files that the process has written.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(|(file, _)| file.is_in_use()).map(|(file, _)| file.path())
    }

    /// Deletes the files in [`paths`](Self::paths), unless others have taken their places.
    ///
    /// # Errors
    ///
    /// For the first that cannot be deleted. The rest are still tried.
    pub fn remove_files(&self) -> Result<(), Error> {
        let remove = |(file, _): &(GrowingFile, _)| {
            file.remove().map_err(|cause| {
                let message = format!("cannot delete {:?}: {cause}", file.path());
                Error::new(message).with_kind(crate::ErrorKind::Io).caused_by(cause)
            })
        };
        self.files.iter().map(remove).fold(Ok(()), Result::and)
    }

    /// Why generated code lacks names, and what to do about it. `None` if the files were read in full.
    pub fn hint(&self) -> Option<String> {
        let problem = |(file, _): &(GrowingFile, _)| {
            Some(format!("cannot read {:?}: {}", file.path(), file.problem.as_ref()?))
        };
        if self.full_since.is_some() {
            let limit = MEMORY_LIMIT >> 20;
            Some(format!("the names of its generated code need more than the limit of {limit} MiB"))
        } else if let Some(problem) = self.files.iter().find_map(problem) {
            Some(problem)
        } else if self.paths().next().is_none() {
            let advice = self.runtime.map_or(runtimes::GENERAL_HINT, Runtime::hint);
            Some(format!("no file names its generated code. {advice}"))
        } else {
            None
        }
    }

    fn definition(&self, address: u64, version: CodeVersion) -> Option<(&History, &Definition)> {
        let in_history = |source: usize| {
            let history = &self.histories[source];
            Some((history, history.of_generation(address, version.0 >> 1)?))
        };
        match version.0 {
            0 => in_history(JITDUMP).or_else(|| in_history(PERF_MAP)),
            bits => in_history(bits as usize & 1),
        }
    }
}

/// Why a file was not read to its end.
enum Stop {
    Full,
    Problem(String),
}

fn read(
    file: &mut GrowingFile,
    parser: &mut Option<jitdump::Parser>,
    started: SystemTime,
    times: ReadTimes,
    histories: &mut [History; 2],
) -> Result<(), Stop> {
    let Some(mut unread) = file.open_if_changed(started) else { return Ok(()) };
    if let Some(parser) = parser.as_mut().filter(|_| unread.is_at_start()) {
        *parser = jitdump::Parser::default();
    }
    let mut chunk = Vec::new();
    for _ in 0..READ_LIMIT / CHUNK {
        if histories.iter().map(History::bytes).sum::<usize>() > MEMORY_LIMIT {
            return Err(Stop::Full);
        }
        unread.peek(CHUNK, &mut chunk).map_err(|error| Stop::Problem(error.to_string()))?;
        let used = match parser {
            Some(parser) => parser.parse(&chunk, unread.len(), times, &mut histories[JITDUMP]),
            None => {
                let used = perf_map::parse(&chunk, times.previous, &mut histories[PERF_MAP]);
                (used > 0 || chunk.len() < CHUNK).then_some(used as u64)
            }
        };
        match used {
            None => return Err(Stop::Problem("it is corrupt".into())),
            Some(0) => return Ok(()),
            Some(used) => unread.advance(used),
        }
    }
    Err(Stop::Problem("it is too large".into()))
}

impl SymbolSource for GeneratedCode {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let Some((_, version)) =
            mapping.and_then(Identity::of_mapping).filter(|(it, _)| *it == self.identity)
        else {
            return Ok(None);
        };
        let mut symbols = Symbols::new(SymbolDetail::Partial);
        let mut named = 0;
        for &address in addresses {
            if let Some((history, definition)) = self.definition(address, version) {
                symbols.insert(address, &[history.line(definition, address)]);
                named += 1;
            }
        }
        // While an address lacks a name, a later lookup may find more in the files.
        if named < addresses.len() {
            self.has_unnamed = true;
        } else if self.histories[JITDUMP].has_lines() {
            symbols.detail = SymbolDetail::Lines;
        } else {
            symbols.detail = SymbolDetail::Functions;
        }
        // Each answer replaces the warning of the one before, which may be of another version.
        symbols.warning = self.hint().filter(|_| self.has_unnamed);
        Ok(Some(symbols))
    }
}

impl fmt::Debug for GeneratedCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GeneratedCode").field("identity", &self.identity).finish_non_exhaustive()
    }
}
