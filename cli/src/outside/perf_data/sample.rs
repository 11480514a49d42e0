//! Parses a sample. linux-perf-data does that, except for the counters that `-e '{a,b}:S'` puts into
//! each sample, whose layouts it confuses. Those are read here, and cut out before it sees them.

use linux_perf_data::linux_perf_event_reader::{
    EventRecord, RawData, RawEventRecord, RecordType, SampleFormat, SampleRecord,
};
use perf_event_open_sys::bindings as perf;

use super::header::{Event, ReadFormat};
use super::number_at;
use super::records::Record;

/// The fields of one word each with which a sample begins.
const WORDS: SampleFormat = SampleFormat::IDENTIFIER
    .union(SampleFormat::IP)
    .union(SampleFormat::TID)
    .union(SampleFormat::TIME)
    .union(SampleFormat::ADDR)
    .union(SampleFormat::ID)
    .union(SampleFormat::STREAM_ID)
    .union(SampleFormat::CPU)
    .union(SampleFormat::PERIOD);

/// The fields after the counters, up to the last that we use.
const STACKS: SampleFormat = SampleFormat::CALLCHAIN
    .union(SampleFormat::RAW)
    .union(SampleFormat::BRANCH_STACK)
    .union(SampleFormat::REGS_USER)
    .union(SampleFormat::STACK_USER);

/// The running total of the event with this ID.
pub struct Counter {
    pub id: u64,
    pub value: u64,
}

/// `None` if the sample is damaged. `copy` is room for a sample that has counters.
pub fn parse<'a>(
    Record { flags, mut body, .. }: Record<'a>,
    event: &Event,
    copy: &'a mut Vec<u8>,
) -> Option<(SampleRecord<'a>, Vec<Counter>)> {
    let (mut layout, mut counters) = (event.layout, Vec::new());
    let start = 8 * layout.sample_format.intersection(WORDS).bits().count_ones() as usize;
    if layout.sample_format.contains(SampleFormat::READ) {
        let (before, rest) = body.split_at_checked(start)?;
        let after = read_counters(rest, event.read_format, &mut counters)?;
        copy.clear();
        copy.extend_from_slice(before);
        copy.extend_from_slice(after);
        body = copy;
    }
    layout.sample_format &= WORDS.union(STACKS);
    // linux-perf-data multiplies the length of the call chain without a check.
    if layout.sample_format.contains(SampleFormat::CALLCHAIN) {
        number_at::<8>(body, start).filter(|&length| length < body.len() as u64)?;
    }
    match RawEventRecord::new(RecordType::SAMPLE, flags, RawData::Single(body), layout).parse() {
        Ok(EventRecord::Sample(sample)) => Some((sample, counters)),
        _ => None,
    }
}

/// Reads `struct read_format` of `perf_event_open(2)`, and gives what follows it.
fn read_counters<'a>(
    bytes: &'a [u8],
    format: ReadFormat,
    counters: &mut Vec<Counter>,
) -> Option<&'a [u8]> {
    let words = |flags: u32| (format & u64::from(flags)).count_ones() as usize;
    let times = words(perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING);
    let after_value = words(perf::PERF_FORMAT_ID | perf::PERF_FORMAT_LOST);
    // A group has the times once, after its size. A lone counter has them after its value.
    let (count, mut at, gap) = match words(perf::PERF_FORMAT_GROUP) {
        0 => (1, 0, times),
        _ => (number_at::<8>(bytes, 0)?, 1 + times, 0),
    };
    for _ in 0..count {
        let value = number_at::<8>(bytes, 8 * at)?;
        if words(perf::PERF_FORMAT_ID) > 0 {
            counters.push(Counter { id: number_at::<8>(bytes, 8 * (at + 1 + gap))?, value });
        }
        at += 1 + gap + after_value;
    }
    bytes.get(8 * at..)
}
