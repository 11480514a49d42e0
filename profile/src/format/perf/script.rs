//! Reads the text of `perf script`. Its frames keep the names that perf gave them, and no addresses.

use std::io::{self, BufRead};

use foldhash::HashMap;

use super::line::{Frame, Header, SourceLine};
use super::samples::{Sample, Samples, Task};
use crate::format::error::invalid_data;
use crate::format::lines::{damaged_line, for_each_line};
use crate::format::{Reader, folded};
use crate::profile::table::{Lists, Strings};
use crate::symbols::demangle::demangle;
use crate::{Line, LocationId, Mapping, Profile};

/// What perf prints for a symbol or a file that it does not know.
const UNKNOWN: &str = "[unknown]";

/// How the lines that `--show-task-events` and its like add name their records.
const RECORD: &str = "PERF_RECORD_";

/// The kernel keeps 15 bytes of a thread's name, so a far longer one is some other text.
const MAX_NAME_BYTES: usize = 256;

/// As in pprof, a location has at most this many inlined calls.
const MAX_INLINED: usize = 4096;

/// `--header` prints comments. A thread's name may start with `#` too, but hardly with `# `.
fn is_comment(line: &str) -> bool {
    line == "#" || line.starts_with("# ")
}

/// Whether `head` is the start of such text, and could not be that of folded stacks.
pub(in crate::format) fn is_start(head: &str) -> bool {
    let lines = || head.lines().map(str::trim_end).filter(|it| !it.is_empty() && !is_comment(it));
    let has_sample = |line: &str| {
        let Header { time, has_ids, event, frame, .. } = Header::parse(line, true);
        let is_in_chain = line.starts_with("\t ") || line.starts_with("\tffff");
        time.is_some() && (has_ids || !event.is_empty())
            || (is_in_chain || frame.is_some()) && Frame::parse(frame.unwrap_or(line)).is_some()
    };
    // The last line of `head` may be cut, so it shows nothing unless it is the only one.
    let whole_lines = lines().count().saturating_sub(usize::from(!head.ends_with('\n'))).max(1);
    lines().take(2).any(has_sample) && !lines().take(whole_lines).all(folded::is_line)
}

/// A frame of the sample that is being read. Its texts are numbers in [`Script::texts`].
#[derive(Clone, Copy)]
struct FrameRow {
    address: u64,
    symbol: u32,
    file: u32,
    source: u32,
    line: u32,
    is_inlined: bool,
}

struct Script {
    samples: Samples,
    events: HashMap<String, usize>,
    /// Whether the first header had IDs, and a time. The others have the same fields.
    fields: Option<(bool, bool)>,
    /// The name of each process's main thread.
    process_names: HashMap<u32, String>,
    sample: Option<Sample>,
    /// Whether the sample's header had no frame, so that the lines under it are its call chain.
    is_in_chain: bool,
    frames: Vec<FrameRow>,
    /// Whether the last line was a frame, which a source line may follow.
    is_after_frame: bool,
    has_source_lines: bool,
    texts: Strings,
    /// Each location as its file, and then the symbol, source and line of each of its frames.
    location_keys: Lists<u32>,
    locations: HashMap<u32, LocationId>,
    lost: u64,
}

pub(in crate::format) fn read(
    text: impl BufRead,
    reader: &Reader,
    stored_bytes: u64,
) -> io::Result<Profile> {
    let mut script = Script {
        samples: Samples::new(reader, stored_bytes),
        events: HashMap::default(),
        fields: None,
        process_names: HashMap::default(),
        sample: None,
        is_in_chain: false,
        frames: Vec::new(),
        is_after_frame: false,
        has_source_lines: false,
        texts: Strings::default(),
        location_keys: Lists::default(),
        locations: HashMap::default(),
        lost: 0,
    };
    let warning = for_each_line(text, |number, line| script.take(number, line.trim_ascii_end()))?;
    if script.ends_inside_frame() {
        return Err(invalid_data("it ends in the middle of a frame; run `perf script` again"));
    }
    script.end_sample()?;
    let Script { mut samples, lost, .. } = script;
    samples.note_lost(lost);
    warning.into_iter().for_each(|warning| samples.add_warning(warning));
    samples.finish()
}

impl Script {
    fn take(&mut self, number: u64, line: &str) -> io::Result<()> {
        let damaged = || damaged_line(number, line, "a sample or a frame of `perf script`");
        let was_after_frame = std::mem::take(&mut self.is_after_frame);
        if line.is_empty() || is_comment(line) {
            return self.end_sample();
        }
        if line.starts_with('\t') {
            // With `-F ip,sym`, a call chain has an empty line for its header.
            if !self.is_in_chain {
                self.begin_sample(&Header::default())?;
            }
            return self.add_frame(Frame::parse(line).ok_or_else(damaged)?);
        }

        let header = Header::parse(line, self.fields.is_none_or(|(has_ids, _)| has_ids));
        // The tabs of a call chain may have become spaces.
        if self.is_in_chain
            && line.starts_with("   ")
            && header.time.is_none()
            && header.event.is_empty()
            && let Some(frame) = Frame::parse(line)
        {
            return self.add_frame(frame);
        }
        if let Some(source) = SourceLine::parse(line).filter(|_| was_after_frame) {
            return self.add_source(source);
        }
        if let Some((_, record)) = line.split_once(RECORD).filter(|_| header.frame.is_none()) {
            let lost = record.strip_prefix("LOST lost ").and_then(|count| count.parse().ok());
            self.lost = self.lost.saturating_add(lost.unwrap_or(0));
            return self.end_sample();
        }
        let fields = (header.has_ids, header.time.is_some());
        if *self.fields.get_or_insert(fields) != fields || header.name.len() > MAX_NAME_BYTES {
            return Err(damaged());
        }
        self.begin_sample(&header)?;
        header.frame.and_then(Frame::parse).map_or(Ok(()), |frame| self.add_frame(frame))
    }

    fn begin_sample(&mut self, header: &Header<'_>) -> io::Result<()> {
        self.end_sample()?;
        let &Header { name, process, thread, cpu, time, period, .. } = header;
        let event = match self.events.get(header.event) {
            Some(&event) => event,
            None => {
                let event = self.samples.add_event(header.event)?;
                *self.events.entry(header.event.into()).or_insert(event)
            }
        };
        if let Some(process) = process.filter(|_| process == thread) {
            name.clone_into(self.process_names.entry(process).or_default());
        }
        let process_name = process.and_then(|id| self.process_names.get(&id)).map_or("", |it| it);
        let task =
            self.samples.add_task(Task { process, process_name, thread, thread_name: name })?;
        self.sample = Some(Sample { event, task, period, time, cpu });
        self.is_in_chain = header.frame.is_none();
        Ok(())
    }

    fn add_text(&mut self, text: &str) -> io::Result<u32> {
        let known = self.texts.len();
        let id = self.texts.intern(text);
        self.samples.charge(if id >= known { text.len() + 16 } else { 0 }).map(|()| id)
    }

    fn add_frame(&mut self, frame: Frame<'_>) -> io::Result<()> {
        let (symbol, file) = (self.add_text(frame.symbol)?, self.add_text(frame.file)?);
        let (source, is_inlined) = (self.add_text("")?, frame.is_inlined);
        let address = u64::from_str_radix(frame.address, 16).unwrap_or_default();
        if self.frames.len() == self.frames.capacity() {
            self.samples.charge(self.frames.len() * size_of::<FrameRow>())?;
        }
        self.frames.push(FrameRow { address, symbol, file, source, line: 0, is_inlined });
        self.is_after_frame = true;
        Ok(())
    }

    fn add_source(&mut self, source: SourceLine<'_>) -> io::Result<()> {
        let (file, line) = source.place.unwrap_or_default();
        let file = self.add_text(file)?;
        if let Some(frame) = self.frames.last_mut() {
            (frame.source, frame.line) = (file, line.try_into().unwrap_or(0));
            frame.is_inlined |= source.is_inlined;
        }
        self.has_source_lines = true;
        Ok(())
    }

    /// Whether the last line is a frame that lacks the file which the other frames have.
    fn ends_inside_frame(&self) -> bool {
        let lacks_file = |it: &FrameRow| self.texts.get(it.file).is_empty() && !it.is_inlined;
        let has_file = |&key: &u32| !self.texts.get(self.location_keys.get(key)[0]).is_empty();
        self.is_after_frame
            && !self.has_source_lines
            && self.frames.last().is_some_and(lacks_file)
            && (!self.frames.iter().all(lacks_file) || self.locations.keys().any(has_file))
    }

    fn end_sample(&mut self) -> io::Result<()> {
        self.is_in_chain = false;
        let mut frames = std::mem::take(&mut self.frames);
        if let Some(sample) = self.sample.take()
            && self.samples.selects(&sample)?
        {
            let calls =
                frames.chunk_by(|inner, outer| inner.is_inlined && inner.address == outer.address);
            let stack = calls.flat_map(|call| call.chunks(MAX_INLINED)).map(|it| self.location(it));
            let stack = stack.collect::<io::Result<Vec<_>>>()?;
            self.samples.add(&sample, &stack)?;
        }
        frames.clear();
        self.frames = frames;
        Ok(())
    }

    /// The location of `frames`, which are at one address, innermost first.
    fn location(&mut self, frames: &[FrameRow]) -> io::Result<LocationId> {
        let outermost = frames[frames.len() - 1];
        if self.texts.get(outermost.symbol).is_empty() && self.texts.get(outermost.file).is_empty()
        {
            return self.samples.add_location(None, outermost.address, &[]);
        }
        let lines = frames.iter().flat_map(|frame| [frame.symbol, frame.source, frame.line]);
        let key = Vec::from_iter([outermost.file].into_iter().chain(lines));
        let key_id = self.location_keys.intern(&key);
        if let Some(&location) = self.locations.get(&key_id) {
            return Ok(location);
        }
        self.samples.charge(4 * key.len() + 64)?;

        // Without addresses, nothing more can be looked up in the file.
        let path = Some(self.texts.get(outermost.file)).filter(|it| !["", UNKNOWN].contains(it));
        let mapping =
            path.map(|path| Mapping { has_functions: true, ..Mapping::new(path, 0..0, 0, "") });
        let names = Vec::from_iter(frames.iter().map(|frame| match self.texts.get(frame.symbol) {
            "" | UNKNOWN => mapping.as_ref().map_or(UNKNOWN.into(), |it| {
                format!("[unknown in {}]", it.file_name().trim_matches(['[', ']']))
            }),
            symbol => without_hash(&demangle(symbol)).to_owned(),
        }));
        let lines = Vec::from_iter(frames.iter().zip(&names).map(|(frame, name)| {
            Line::new(name).at(self.texts.get(frame.source), frame.line.into())
        }));
        let mapping = mapping.map(|mapping| self.samples.add_mapping(mapping)).transpose()?;
        let location = self.samples.add_location(mapping, 0, &lines)?;
        self.locations.insert(key_id, location);
        Ok(location)
    }
}

/// Some versions of perf leave the hash on the name of a Rust function.
fn without_hash(name: &str) -> &str {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|it| it.is_ascii_hexdigit());
    name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name)
}
