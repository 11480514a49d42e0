//! The plain data that a [`Writer`](super::Writer) is given.

use std::time::SystemTime;

use crate::{FrameRule, Label, Mapping, Timeline};

/// What a recording says about itself, before its first sample.
#[derive(Clone, Debug)]
pub struct Header {
    /// When the recording began, in nanoseconds on the clock of its samples.
    pub start: u64,
    /// The same moment by the calendar, which relates recordings to one another.
    pub start_date: SystemTime,
    /// The process that is recorded. [`Writer::add_process`](super::Writer::add_process) adds others.
    pub process: Process,
    /// The executable of that process, which comes first among a profile's mappings.
    pub program: Option<Mapping>,
    /// The kinds that samples can have.
    pub kinds: Vec<Kind>,
    /// The sample type that viewers show first.
    pub default_sample_type: String,
    /// What whoever symbolizes the stacks should know about their frames.
    pub frame_rules: Vec<FrameRule>,
    /// Whether readers label each sample with its thread, without being asked to.
    pub thread_labels: bool,
}

/// A process whose threads have samples.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// The system's ID for it.
    pub id: u32,
    /// The program and as many of its arguments as the trace should hold. The last part of the
    /// program's path is the name of the process.
    pub command_line: Vec<Vec<u8>>,
}

/// A kind of sample.
#[derive(Clone, Debug, Default)]
pub struct Kind {
    /// Its name.
    pub name: String,
    /// The name and the unit of each of its values.
    pub sample_types: Vec<(String, String)>,
    /// How its samples appear on a timeline.
    pub timeline: Timeline,
}

/// The thread of a sample.
#[derive(Clone, Copy, Debug)]
pub struct Thread<'a> {
    /// The ID of its process.
    pub process_id: u32,
    /// The system's ID for it, which no other thread in the recording has at the same time.
    pub id: u32,
    /// Its name at the time of the sample.
    pub name: &'a str,
}

/// Values at a stack and a time.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// An index into [`Header::kinds`].
    pub kind: usize,
    /// `None` if the thread is not known.
    pub thread: Option<Thread<'a>>,
    /// Stands for the stack. See [`Resolver`].
    pub stack: &'a [u64],
    /// Stands for the labels, and is empty if there are none. See [`Resolver`].
    pub labels: &'a [u64],
    /// One value for each of the kind's sample types.
    pub values: &'a [i64],
    /// When it happened or, if it has a duration, when it ended.
    pub end: u64,
    /// What the values are, and so what `end` means.
    pub origin: Origin<'a>,
}

/// What the values of a [`Sample`] are.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// One event.
    Event {
        /// How long it lasted, in nanoseconds. Zero for an instant.
        duration: u64,
        /// It is the time so far of a span that is still open, so another piece will follow.
        is_open: bool,
        /// The processor that the thread ran on.
        cpu: Option<u32>,
        /// The application's own bytes.
        payload: &'a [u8],
    },
    /// The sum of earlier events whose times are not known.
    Sum,
    /// A change in a level, such as the bytes in use. A reader adds up all the changes before the end
    /// of its time range.
    LevelChange,
}

/// Consecutive frames of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frames<'a> {
    /// Addresses in one mapping. The writer looks the mapping up once for all of them.
    Addresses {
        /// Leaf first. Each is symbolized as it is, so give a return address minus one.
        addresses: &'a [u64],
        /// The mapping that holds them, if that is known.
        mapping: Option<&'a Mapping>,
    },
    /// One frame that is only a name, such as `[lost]`.
    Name(&'a str),
}

/// Says what the stacks and labels of samples are.
///
/// Most samples repeat an earlier stack. So a [`Sample`] has only words that stand for its stack and
/// for its labels, in any encoding that the caller likes, and the writer asks for their meaning when
/// it first sees them. Equal words must mean the same throughout a recording.
pub trait Resolver {
    /// Calls `add` with the frames of the stack, leaf first.
    fn frames(&mut self, stack: &[u64], add: &mut dyn FnMut(Frames<'_>));

    /// Calls `add` with each label.
    fn labels(&mut self, labels: &[u64], add: &mut dyn FnMut(Label<'_>));
}
