//! Finds the records of perf.data where they lie, and puts them in the order of their times. perf writes
//! one processor's records after another's, so a sample may come before the mapping that it is in.

use std::io;

use linux_perf_data::linux_perf_event_reader::{RawData, RawEventRecord, RecordType};
use stack_recorder_profile::internal::other_tools::Samples;

use super::header::Header;
use super::{damaged, number_at};

/// The types of the records that perf adds to the kernel's.
pub mod kind {
    pub const ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const AUXTRACE: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// The kernel's records that are of use.
const WANTED: [RecordType; 9] = [
    RecordType::SAMPLE,
    RecordType::MMAP,
    RecordType::MMAP2,
    RecordType::COMM,
    RecordType::FORK,
    RecordType::EXIT,
    RecordType::LOST,
    RecordType::LOST_SAMPLES,
    RecordType::KSYMBOL,
];

const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub flags: u16,
    pub body: &'a [u8],
}

/// A record of the kernel's.
pub struct EventRecord<'a> {
    pub record: Record<'a>,
    /// A position in [`Header::events`].
    pub event: usize,
    time: u64,
}

/// The records in some bytes, as they are stored.
pub struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    fn split_off(&mut self, bytes: &'a [u8]) -> io::Result<Record<'a>> {
        let cut = io::ErrorKind::UnexpectedEof;
        let header = number_at::<8>(bytes, 0).ok_or(cut)?;
        let (kind, flags, size) = (header as u32, (header >> 32) as u16, (header >> 48) as usize);
        if size < HEADER_BYTES {
            return Err(damaged("a record that has no length"));
        }
        let body = bytes.get(HEADER_BYTES..size).ok_or(cut)?;
        // These two are followed by data that their size leaves out.
        let extra = match kind {
            kind::TRACING_DATA => number_at::<4>(body, 0),
            kind::AUXTRACE => number_at::<8>(body, 0),
            _ => None,
        };
        self.0 = bytes[size..].get(extra.unwrap_or(0) as usize..).ok_or(cut)?;
        Ok(Record { kind, flags, body })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = io::Result<Record<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = std::mem::take(&mut self.0);
        (!bytes.is_empty()).then(|| self.split_off(bytes))
    }
}

impl<'a> Record<'a> {
    /// The record for linux-perf-data to parse, as one of the event at this position.
    pub fn of_event(self, header: &Header, event: usize) -> RawEventRecord<'a> {
        let layout = header.events[event].layout;
        RawEventRecord::new(RecordType(self.kind), self.flags, RawData::Single(self.body), layout)
    }
}

/// The wanted records of `content` and of what was `unpacked` from it. Build IDs go into `header`.
pub fn in_order<'a>(
    header: &mut Header,
    content: &'a [u8],
    unpacked: Option<&'a [u8]>,
    samples: &mut Samples,
) -> io::Result<Vec<EventRecord<'a>>> {
    // perf's compressor may keep the end of the last record to itself.
    let is_whole = |it: &io::Result<_>| {
        !it.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
    };
    let unpacked = Records::new(unpacked.unwrap_or_default()).take_while(is_whole);
    let (mut records, mut time) = (Vec::new(), 0);
    for record in Records::new(&content[header.records.clone()]).chain(unpacked) {
        let record = record?;
        match record.kind {
            kind::BUILD_ID => {
                samples.charge(record.body.len() + 128)?;
                header.add_build_id(record.flags, record.body);
            }
            kind::AUXTRACE => samples.add_warning(
                "its hardware trace is left out; `perf script` can make samples of that",
            ),
            kind if WANTED.contains(&RecordType(kind)) => {
                // All events have their ID in the same place. perf's own records have the ID zero.
                let id = record.of_event(header, 0).id();
                let event = id.and_then(|id| header.event_ids.get(&id).copied()).unwrap_or(0);
                time = record.of_event(header, event).timestamp().unwrap_or(time);
                samples.charge(2 * size_of::<EventRecord<'_>>())?;
                records.push(EventRecord { record, event, time });
            }
            _ => {}
        }
    }
    records.sort_by_key(|record| record.time);
    Ok(records)
}
