//! Feeds the trace's [`Writer`]: turns the engine's kinds, threads, stacks and labels into the plain
//! data that it takes.

use std::time::SystemTime;

use foldhash::HashMap;
use stack_recorder_profile::format::perfetto::{self, Frames, Origin, Resolver, Writer};

use crate::collect::{SumKey, Unseen, WhyUnseen};
use crate::kind::{DynKind, KindInternals};
use crate::labels::encoding::Decoded;
use crate::labels::profile_label;
use crate::os::Thread;
use crate::profile::{FrameRule, Label, Mapping, Timeline};
use crate::symbols::{generated, mapping_of};
use crate::unwind::encoding::{self, DecodedFrame, ModuleRef};
use crate::unwind::{ModuleId, modules};

/// What a trace says about its recorder and process.
#[derive(Clone)]
pub(crate) struct Header {
    pub kinds: Vec<(&'static DynKind, Timeline)>,
    /// An entry for each of `kinds`.
    pub why_unseen: Vec<Option<WhyUnseen>>,
    pub default_sample_type: String,
    pub frame_rules: Vec<FrameRule>,
    pub thread_labels: bool,
    pub command_line: Vec<Vec<u8>>,
    /// If not, samples are added up in place, and the output must be an `Output::Sums`.
    pub has_times: bool,
}

pub(super) struct TraceFeed {
    pub writer: Writer,
    /// In the order of the writer's header.
    kinds: Vec<&'static DynKind>,
    why_unseen: Vec<Option<WhyUnseen>>,
    /// What the trace says so far.
    unseen: Unseen,
    process_id: u32,
    /// The thread of the last sample, and its name. `Thread::name` validates UTF-8, and samples come in
    /// runs from one thread.
    last_thread: (Thread, String),
    resolver: WordResolver,
}

/// A kind as the header of a trace describes it.
pub(crate) fn trace_kind(kind: &DynKind, timeline: &Timeline) -> perfetto::Kind {
    let types = kind.sample_types().iter();
    perfetto::Kind {
        name: kind.name().into(),
        sample_types: types.map(|&(name, unit)| (name.into(), unit.name().into())).collect(),
        timeline: timeline.clone(),
    }
}

impl TraceFeed {
    /// Begins the trace. `start` is on the monotonic clock, and `start_date` is the same moment.
    pub fn new(
        header: &Header,
        (start, start_date): (u64, SystemTime),
        table_limit: usize,
    ) -> Self {
        let describe = |(kind, timeline): &(&DynKind, Timeline)| trace_kind(kind, timeline);
        let process_id = std::process::id();
        let plain = perfetto::Header {
            start,
            start_date,
            process: perfetto::Process {
                id: process_id,
                command_line: header.command_line.clone(),
            },
            program: modules::main_program().and_then(mapping_of),
            kinds: header.kinds.iter().map(describe).collect(),
            default_sample_type: header.default_sample_type.clone(),
            frame_rules: header.frame_rules.clone(),
            thread_labels: header.thread_labels,
        };
        Self {
            writer: Writer::new(plain, table_limit),
            kinds: header.kinds.iter().map(|&(kind, _)| kind).collect(),
            why_unseen: header.why_unseen.clone(),
            unseen: Unseen::default(),
            process_id,
            last_thread: (Thread::UNKNOWN, String::new()),
            resolver: WordResolver::default(),
        }
    }

    /// Adds a sample that ended at `end`, unless its kind is not in the trace.
    pub fn add(&mut self, key: &SumKey<'_>, values: &[i64], end: u64, origin: Origin<'_>) {
        let Some(kind) = self.index_of(key.kind) else { return };
        let (last_thread, name) = &mut self.last_thread;
        if *last_thread != key.thread {
            *last_thread = key.thread;
            key.thread.name().clone_into(name);
        }
        let thread = (key.thread != Thread::UNKNOWN).then(|| perfetto::Thread {
            process_id: key.thread.process_id().unwrap_or(self.process_id),
            id: key.thread.id(),
            name,
        });
        let (stack, labels) = (key.frames, key.labels);
        let sample = perfetto::Sample { kind, thread, stack, labels, values, end, origin };
        self.writer.add_sample(&sample, &mut self.resolver);
    }

    /// Adds values that are in an earlier trace to the running totals that Perfetto shows.
    pub fn add_to_totals(&mut self, kind: &DynKind, values: &[i64]) {
        if let Some(kind) = self.index_of(kind) {
            self.writer.add_to_totals(kind, values);
        }
    }

    /// Writes which kinds are unseen, if that has changed.
    pub fn update_unseen(&mut self) {
        let unseen = Unseen::now(&self.why_unseen);
        if unseen != self.unseen {
            self.writer.set_unseen(&unseen.kinds, unseen.warnings.clone());
            self.unseen = unseen;
        }
    }

    fn index_of(&self, kind: &DynKind) -> Option<usize> {
        self.kinds.iter().position(|known| known.is(kind))
    }
}

/// Decodes the words in which the buffers store stacks and labels.
#[derive(Default)]
struct WordResolver {
    /// Making a `Mapping` allocates, so each module's is made once.
    mappings: HashMap<ModuleId, Option<Mapping>>,
    /// The consecutive addresses in one module that the writer has not been given yet.
    addresses: Vec<u64>,
}

impl WordResolver {
    /// Gives the writer `addresses`, which are in `module`, if there are any.
    fn pass_addresses(&mut self, module: Option<ModuleRef<'_>>, add: &mut dyn FnMut(Frames<'_>)) {
        if self.addresses.is_empty() {
            return;
        }
        let mapping = match module {
            Some(ModuleRef::Own(id)) => &*self.mappings.entry(id).or_insert_with(|| mapping_of(id)),
            Some(ModuleRef::Generated(version)) => &generated::mapping_of(version),
            Some(ModuleRef::Described(entry)) => &entry.to_mapping(),
            None => &None,
        };
        add(Frames::Addresses { addresses: &self.addresses, mapping: mapping.as_ref() });
        self.addresses.clear();
    }
}

impl Resolver for WordResolver {
    fn frames(&mut self, stack: &[u64], add: &mut dyn FnMut(Frames<'_>)) {
        let mut module = None;
        encoding::decode(stack).for_each(|frame| match frame {
            DecodedFrame::Address(address, its_module) => {
                if its_module != module {
                    self.pass_addresses(module, add);
                    module = its_module;
                }
                self.addresses.push(address);
            }
            DecodedFrame::Name(name) => {
                self.pass_addresses(module, add);
                add(Frames::Name(name));
            }
        });
        self.pass_addresses(module, add);
    }

    fn labels(&mut self, labels: &[u64], add: &mut dyn FnMut(Label<'_>)) {
        for (key, value) in &Decoded::new(labels).labels {
            add(profile_label(key, value));
        }
    }
}
