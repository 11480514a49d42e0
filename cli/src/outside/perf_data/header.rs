//! What perf.data says before and after its records: the events, the machine and the build IDs.
//!
//! A file's header points to its records, and to a table of sections after them. What `perf record -o -`
//! writes has only records, the first of which hold the same sections. linux-perf-data trusts each length
//! and count in them, so they are checked here first.

use std::io::{self, Cursor};
use std::ops::Range;
use std::time::SystemTime;

use foldhash::HashMap;
use linux_perf_data::linux_perf_event_reader::constants::PERF_RECORD_MISC_BUILD_ID_SIZE;
use linux_perf_data::linux_perf_event_reader::{
    ClockId, PerfClock, PerfEventAttr, RecordParseInfo, SampleFormat,
};
use linux_perf_data::{Endianness, Feature, PerfFile, PerfFileReader};
use stack_recorder_profile::internal::to_hex;

use super::records::{Records, kind};
use super::{damaged, invalid, number_at, until_zero};

const PIPE_HEADER_BYTES: usize = 16;

/// Where a file's header has the offset and the size of its records, and a bit for each section.
const RECORDS_AT: usize = 40;
const FEATURES_AT: Range<usize> = 72..104;

/// The sizes that `perf_event_attr` has had. linux-perf-data skips what a larger one adds.
const ATTR_SIZES: [u64; 8] = [64, 72, 80, 96, 104, 112, 120, 128];

/// Where `perf_event_attr` has `read_format`.
const READ_FORMAT_AT: usize = 32;

/// In `perf_event_attr`'s own layout. linux-perf-data drops the bits that it does not know.
pub type ReadFormat = u64;

pub struct Event {
    pub name: String,
    pub attr: PerfEventAttr,
    pub layout: RecordParseInfo,
    pub read_format: ReadFormat,
}

pub struct Header {
    pub events: Vec<Event>,
    /// The position of the event that has each ID.
    pub event_ids: HashMap<u64, usize>,
    /// Where the records are.
    pub records: Range<usize>,
    pub is_compressed: bool,
    /// The processor, as `uname -m` names it.
    pub machine: String,
    /// Whether this machine has the host name and the kernel release of the one that recorded.
    pub is_from_here: bool,
    /// By path. perf lists only the files that it has seen samples in, and in a pipe none.
    pub build_ids: HashMap<Vec<u8>, String>,
    /// When the input was last written, if it is a file.
    pub written: Option<SystemTime>,
}

/// A feature and its content.
type Section<'a> = (Feature, &'a [u8]);

fn cut_short() -> io::Error {
    io::ErrorKind::UnexpectedEof.into()
}

impl Header {
    pub fn read(bytes: &[u8]) -> io::Result<Self> {
        let is_pipe = number_at::<8>(bytes, 8).ok_or_else(cut_short)? == PIPE_HEADER_BYTES as u64;
        let (records, sections) = match is_pipe {
            true => (PIPE_HEADER_BYTES..bytes.len(), sections_of_pipe(bytes)?),
            false => sections_of_file(bytes)?,
        };
        let section = |feature| sections.iter().rfind(|it| it.0 == feature).map(|it| it.1);
        if section(Feature::SIMPLEPERF_META_INFO).is_some() {
            return Err(invalid(
                "it is the perf.data of Android's simpleperf; convert it with pprof_proto_generator.py",
            ));
        } else if section(Feature::DIR_FORMAT).is_some() {
            return Err(invalid(
                "it is a part of what `perf record --threads` writes; convert the folder with `perf script`",
            ));
        } else if section(Feature::STAT).is_some() {
            return Err(invalid(
                "it is from `perf stat record`, and has no samples; use `perf record`",
            ));
        }
        let descriptions = section(Feature::EVENT_DESC).ok_or_else(|| {
            invalid(
                "it is perf.data that does not describe its events; convert it with `perf script`",
            )
        })?;
        let bad_events = || damaged("a damaged list of events");
        let read_formats = read_formats(descriptions).ok_or_else(bad_events)?;
        let file = match is_pipe {
            true => PerfFileReader::parse_pipe(bytes).map(|it| it.perf_file),
            false => PerfFileReader::parse_file(Cursor::new(bytes)).map(|it| it.perf_file),
        };
        let file = file.map_err(|error| {
            invalid(format!(
                "its events are not understood ({error}); convert it with `perf script`, or record it again"
            ))
        })?;
        if file.event_attributes().len() != read_formats.len() {
            return Err(bad_events());
        }
        let mut header = Self::of(&file, records, read_formats);
        let build_ids = Records::new(section(Feature::BUILD_ID).unwrap_or_default());
        build_ids.map_while(Result::ok).for_each(|it| header.add_build_id(it.flags, it.body));
        Ok(header)
    }

    fn of(file: &PerfFile, records: Range<usize>, read_formats: Vec<ReadFormat>) -> Self {
        let described = file.event_attributes();
        let events = described.iter().zip(read_formats).map(|(event, read_format)| Event {
            name: event.name().unwrap_or_default().into(),
            attr: event.attr,
            layout: RecordParseInfo::new(&event.attr, Endianness::LittleEndian),
            read_format,
        });
        let ids = described.iter().enumerate();
        let is_ours = |name: &str, recorded: Option<&str>| {
            let ours = std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
            ours.is_ok_and(|ours| Some(ours.trim_end()) == recorded)
        };
        Self {
            events: events.collect(),
            event_ids: ids.flat_map(|(at, it)| it.ids().iter().map(move |&id| (id, at))).collect(),
            records,
            is_compressed: file.features().has_feature(Feature::COMPRESSED),
            machine: file.arch().ok().flatten().unwrap_or_default().into(),
            is_from_here: is_ours("hostname", file.hostname().ok().flatten())
                && is_ours("osrelease", file.os_release().ok().flatten()),
            build_ids: HashMap::default(),
            written: None,
        }
    }

    /// Whether some event's samples have copies of their stacks, as with `--call-graph dwarf`.
    pub fn has_copied_stacks(&self) -> bool {
        self.events.iter().any(|it| it.attr.sample_format.contains(SampleFormat::STACK_USER))
    }

    pub fn has_monotonic_times(&self) -> bool {
        matches!(self.events[0].attr.clock, PerfClock::ClockId(ClockId::Monotonic))
    }

    /// Takes a record of a process ID, 20 bytes of build ID, its length, three spare bytes and a path.
    /// linux-perf-data's own list gives the kernel the build ID of any compressed module.
    pub fn add_build_id(&mut self, flags: u16, body: &[u8]) {
        let Some((id, path)) = body.get(4..).and_then(|it| it.split_first_chunk::<24>()) else {
            return;
        };
        let length = match flags & PERF_RECORD_MISC_BUILD_ID_SIZE {
            // Older versions of perf fill a shorter ID up with zeros.
            0 => id[..20].iter().rposition(|&byte| byte != 0).map_or(0, |at| at / 4 * 4 + 4),
            _ => usize::from(id[20]).min(20),
        };
        self.build_ids.insert(until_zero(path).into(), to_hex(&id[..length]));
    }
}

/// The range that the offset and the size at `at` describe.
fn range_at(bytes: &[u8], at: usize) -> io::Result<Range<usize>> {
    let number = |at| number_at::<8>(bytes, at).map(|it| it as usize).ok_or_else(cut_short);
    let (start, size) = (number(at)?, number(at + 8)?);
    let end = start.checked_add(size).filter(|&end| end <= bytes.len());
    Ok(start..end.ok_or_else(cut_short)?)
}

fn sections_of_file(bytes: &[u8]) -> io::Result<(Range<usize>, Vec<Section<'_>>)> {
    let bits = bytes.get(FEATURES_AT).ok_or_else(cut_short)?;
    let records = range_at(bytes, RECORDS_AT)?;
    if records.is_empty() {
        return Err(invalid(
            "`perf record` has not finished writing it; end perf with Ctrl-C, or record again if it was killed",
        ));
    }
    let features = (0..bits.len() * 8).filter(|bit| bits[bit / 8] & (1 << (bit % 8)) != 0);
    let section = |(position, feature): (usize, usize)| {
        Ok((Feature(feature as u32), &bytes[range_at(bytes, records.end + 16 * position)?]))
    };
    let sections = features.enumerate().map(section).collect::<io::Result<Vec<_>>>()?;
    // Each section is copied, so they must not overlap each other.
    if sections.iter().map(|it| it.1.len()).sum::<usize>() > bytes.len() - records.len() {
        return Err(damaged("a damaged header"));
    }
    Ok((records, sections))
}

fn sections_of_pipe(bytes: &[u8]) -> io::Result<Vec<Section<'_>>> {
    /// As many as a file can have, and as many events again.
    const MAX_RECORDS: usize = 1024;

    let mut sections = Vec::new();
    for (count, record) in Records::new(&bytes[PIPE_HEADER_BYTES..]).enumerate() {
        let record = record?;
        match (record.kind, number_at::<4>(record.body, 0).zip(record.body.get(8..))) {
            _ if count > MAX_RECORDS => return Err(damaged("a damaged header")),
            (kind::FEATURE, Some((feature, rest))) => {
                sections.push((Feature(feature as u32), rest))
            }
            (kind::FEATURE | kind::ATTR, _) => {}
            _ => return Ok(sections),
        }
    }
    Err(cut_short())
}

/// Walks the descriptions of the events. `None` if a count or a length in them is wrong.
///
/// The section has their number and the size of an attribute. Each is then an attribute, its number of
/// IDs, the length of its name, the name and the IDs.
fn read_formats(section: &[u8]) -> Option<Vec<ReadFormat>> {
    let (count, attr_bytes) = (number_at::<4>(section, 0)?, number_at::<4>(section, 4)?);
    let (mut rest, mut formats) = (&section[8..], Vec::new());
    for _ in 0..count {
        let (attr, after) = rest.split_at_checked(attr_bytes as usize)?;
        let size = number_at::<4>(attr, 4)?;
        if !ATTR_SIZES.contains(&size.min(128)) || size > attr_bytes {
            return None;
        }
        formats.push(number_at::<8>(attr, READ_FORMAT_AT)?);
        let (ids, name_bytes) = (number_at::<4>(after, 0)?, number_at::<4>(after, 4)?);
        rest = after.get((8 + name_bytes + 8 * ids) as usize..)?;
    }
    Some(formats)
}
