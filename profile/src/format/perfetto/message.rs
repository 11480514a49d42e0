//! The messages of `proto/trace.proto`, which says what their fields mean.

use prost::Message;

use super::PACKET_FIELD;

/// The tags of `Packet::extension` and `Extension::signed_values`.
pub(super) const EXTENSION_FIELD: u32 = 2040;
pub(super) const SIGNED_VALUES_FIELD: u32 = 4;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(bool, tag = "41")]
    pub state_cleared: bool,
    #[prost(bytes = "vec", optional, tag = "50")]
    pub deflated_packets: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "133")]
    pub zstd_packets: Option<Vec<u8>>,
    #[prost(message, optional, tag = "59")]
    pub defaults: Option<Defaults>,
    #[prost(message, optional, tag = "60")]
    pub track: Option<Track>,
    #[prost(message, optional, tag = "61")]
    pub module_symbols: Option<ModuleSymbols>,
    #[prost(message, optional, tag = "66")]
    pub sample: Option<PerfSample>,
    #[prost(message, optional, tag = "2040")]
    pub extension: Option<Extension>,
}

impl Packet {
    /// Appends the packet to a trace.
    pub fn append_to(&self, trace: &mut Vec<u8>) {
        prost::encoding::message::encode(PACKET_FIELD, self, trace);
    }

    /// The packet's extension, which is added if it has none yet.
    pub fn extension_mut(&mut self) -> &mut Extension {
        self.extension.get_or_insert_default()
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Interned {
    #[prost(message, repeated, tag = "5")]
    pub function_names: Vec<InternedString>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = "16")]
    pub build_ids: Vec<InternedString>,
    #[prost(message, repeated, tag = "17")]
    pub mapping_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = "19")]
    pub mappings: Vec<Mapping>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct InternedString {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub text: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub build_id: u64,
    #[prost(uint64, tag = "3")]
    pub start_offset: u64,
    #[prost(uint64, tag = "4")]
    pub start: u64,
    #[prost(uint64, tag = "5")]
    pub end: u64,
    #[prost(uint64, tag = "6")]
    pub load_bias: u64,
    #[prost(uint64, repeated, packed = "false", tag = "7")]
    pub path: Vec<u64>,
    #[prost(uint64, tag = "8")]
    pub exact_offset: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Frame {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub function_name: u64,
    #[prost(uint64, tag = "3")]
    pub mapping: u64,
    #[prost(uint64, optional, tag = "4")]
    pub relative_pc: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Callstack {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub frames: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct PerfSample {
    #[prost(uint32, optional, tag = "1")]
    pub cpu: Option<u32>,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub callstack: u64,
    #[prost(uint64, optional, tag = "6")]
    pub timebase_count: Option<u64>,
    #[prost(uint64, repeated, packed = "false", tag = "7")]
    pub follower_counts: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Defaults {
    #[prost(message, optional, tag = "12")]
    pub counters: Option<Counters>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Counters {
    #[prost(message, optional, tag = "1")]
    pub timebase: Option<Timebase>,
    #[prost(message, repeated, tag = "4")]
    pub followers: Vec<Follower>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Timebase {
    #[prost(string, tag = "10")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Follower {
    #[prost(string, tag = "4")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Track {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    pub parent: u64,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<Counter>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Process {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub command_line: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "6")]
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Thread {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(int64, tag = "2")]
    pub tid: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Counter {
    #[prost(int32, tag = "3")]
    pub unit: i32,
    #[prost(bytes = "vec", tag = "6")]
    pub unit_name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Label>,
    #[prost(int32, tag = "9")]
    pub r#type: i32,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(bytes = "vec", tag = "23")]
    pub name: Vec<u8>,
    #[prost(int64, optional, tag = "30")]
    pub counter_value: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Label {
    #[prost(int64, optional, tag = "4")]
    pub number: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub text: Option<Vec<u8>>,
    #[prost(bytes = "vec", tag = "10")]
    pub key: Vec<u8>,
    /// Of the number. Perfetto's `DebugAnnotation`, whose other fields these are, has no such tag.
    #[prost(bytes = "vec", tag = "1000")]
    pub unit: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ModuleSymbols {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub addresses: Vec<AddressSymbols>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct AddressSymbols {
    #[prost(uint64, optional, tag = "1")]
    pub relative_pc: Option<u64>,
    #[prost(message, repeated, tag = "2")]
    pub lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Line {
    #[prost(bytes = "vec", tag = "1")]
    pub function: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub file: Vec<u8>,
    #[prost(uint32, tag = "3")]
    pub line: u32,
    #[prost(bytes = "vec", tag = "2040")]
    pub system_name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Extension {
    #[prost(uint64, tag = "1")]
    pub labels: u64,
    #[prost(uint64, tag = "2")]
    pub payload: u64,
    #[prost(uint64, tag = "3")]
    pub duration: u64,
    #[prost(sint64, repeated, tag = "4")]
    pub signed_values: Vec<i64>,
    #[prost(uint32, tag = "5")]
    pub sample_flags: u32,
    #[prost(message, optional, tag = "6")]
    pub new_labels: Option<LabelSet>,
    #[prost(message, optional, tag = "7")]
    pub new_payload: Option<InternedString>,
    #[prost(uint32, optional, tag = "8")]
    pub kind: Option<u32>,
    #[prost(uint32, tag = "9")]
    pub symbol_detail: u32,
    #[prost(message, optional, tag = "10")]
    pub recording: Option<Recording>,
    #[prost(message, optional, tag = "11")]
    pub checkpoint: Option<Checkpoint>,
    #[prost(bytes = "vec", tag = "12")]
    pub producer: Vec<u8>,
    #[prost(message, optional, tag = "13")]
    pub unseen: Option<Unseen>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Unseen {
    #[prost(uint32, repeated, packed = "false", tag = "1")]
    pub kinds: Vec<u32>,
    #[prost(string, repeated, tag = "2")]
    pub warnings: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct LabelSet {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(message, repeated, tag = "2")]
    pub labels: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Recording {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(uint32, tag = "2")]
    pub oldest_reader: u32,
    #[prost(uint64, tag = "3")]
    pub unix_time: u64,
    #[prost(message, repeated, tag = "4")]
    pub kinds: Vec<Kind>,
    #[prost(string, tag = "5")]
    pub default_sample_type: String,
    #[prost(bool, tag = "6")]
    pub thread_labels: bool,
    #[prost(message, optional, tag = "7")]
    pub program: Option<Program>,
    #[prost(string, repeated, tag = "8")]
    pub frame_rules: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Kind {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub sample_types: Vec<SampleType>,
    #[prost(message, optional, tag = "3")]
    pub timeline: Option<Timeline>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Timeline {
    #[prost(bool, tag = "1")]
    pub is_markers: bool,
    #[prost(string, optional, tag = "2")]
    pub title_label: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub state_label: Option<String>,
    #[prost(bool, tag = "4")]
    pub joins_spans: bool,
    #[prost(bool, tag = "5")]
    pub has_provisional_spans: bool,
    #[prost(string, optional, tag = "6")]
    pub running_time: Option<String>,
    #[prost(string, optional, tag = "7")]
    pub payload_label: Option<String>,
}

impl From<crate::Timeline> for Timeline {
    fn from(timeline: crate::Timeline) -> Self {
        Self {
            is_markers: timeline.is_markers,
            title_label: timeline.title_label,
            state_label: timeline.state_label,
            joins_spans: timeline.joins_spans,
            has_provisional_spans: timeline.has_provisional_spans,
            running_time: timeline.running_time,
            payload_label: timeline.payload_label,
        }
    }
}

impl From<Timeline> for crate::Timeline {
    fn from(timeline: Timeline) -> Self {
        Self {
            is_markers: timeline.is_markers,
            title_label: timeline.title_label,
            state_label: timeline.state_label,
            joins_spans: timeline.joins_spans,
            has_provisional_spans: timeline.has_provisional_spans,
            running_time: timeline.running_time,
            payload_label: timeline.payload_label,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct SampleType {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub unit: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Program {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub start: u64,
    #[prost(uint64, tag = "4")]
    pub end: u64,
    #[prost(uint64, tag = "5")]
    pub file_offset: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Checkpoint {
    #[prost(string, repeated, tag = "1")]
    pub warnings: Vec<String>,
    #[prost(bool, tag = "2")]
    pub is_last: bool,
}
