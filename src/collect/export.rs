//! Turns a recorder's stores into a profile of addresses and mappings.

use std::time::Duration;

use foldhash::HashMap;
use stack_recorder_profile::internal;

use super::store::Store;
use super::sums::{SumKey, process_of};
use crate::Error;
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::labels::encoding::{Decoded, Value};
use crate::profile::{KindId, Label, LocationId, MappingId, ProfileBuilder, RawDetail, saturate};
use crate::symbols::mapping_of;
use crate::unwind::encoding::{self, DecodedFrame, ModuleRef};
use crate::unwind::{Frame, modules};

/// Adds what has accumulated to a builder that has the kinds. Also adds `levels`: what is in this
/// profile alone, such as the holds at the time `end` on the monotonic clock.
pub(crate) fn export(
    builder: &mut ProfileBuilder,
    kinds: &[(&'static DynKind, KindId)],
    (accumulated, levels): (&Store, &Store),
    end: u64,
) -> Result<(), Error> {
    let (start, date) = accumulated.start;
    builder.set_start_time(date).set_duration(Duration::from_nanos(end.saturating_sub(start)));
    for warning in
        accumulated.warnings().chain(levels.warnings()).chain(accumulated.label_warning())
    {
        builder.add_warning(warning);
    }
    let (unwound, locations, mappings, stack) = Default::default();
    let mut exporter = Exporter { builder, kinds, unwound, locations, mappings, stack };
    // Viewers take the first mapping for the program.
    modules::main_program().and_then(|module| exporter.mapping(ModuleRef::Own(module)));
    exporter.add_sums(accumulated)?;
    exporter.add_sums(levels)?;
    exporter.add_raw_samples(accumulated)?;
    internal::apply_payload_labels(builder);
    Ok(())
}

struct Exporter<'a> {
    builder: &'a mut ProfileBuilder,
    kinds: &'a [(&'static DynKind, KindId)],
    /// The unwinder's frames are nearly all, and are looked up as words, without being decoded.
    unwound: HashMap<Frame, LocationId>,
    locations: HashMap<DecodedFrame<'a>, LocationId>,
    mappings: HashMap<ModuleRef<'a>, Option<MappingId>>,
    stack: Vec<LocationId>,
}

impl<'a> Exporter<'a> {
    fn add_sums(&mut self, store: &'a Store) -> Result<(), Error> {
        let mut room = Vec::new();
        for row in store.sums.rows() {
            let values = store.sums.values(row).map(saturate);
            if values != [0; MAX_VALUES] {
                let key = store.sums.key(row, &mut room);
                self.add(&key, store.sums.entries(row), |builder, kind, stack, labels| {
                    builder.add_sample(kind, &values[..key.kind.width()], stack, labels)
                })?;
            }
        }
        Ok(())
    }

    fn add_raw_samples(&mut self, store: &'a Store) -> Result<(), Error> {
        let began = |raw: &super::store::RawRecord| {
            raw.moment.end.saturating_sub(raw.moment.duration).max(store.start.0)
        };
        let mut in_order: Vec<_> = store.raw.iter().collect();
        in_order.sort_by_key(|raw| began(raw));
        let mut room = Vec::new();
        for raw in in_order {
            let mut detail = RawDetail::default();
            detail.time = Duration::from_nanos(began(raw) - store.start.0);
            detail.duration = Duration::from_nanos(raw.moment.end.saturating_sub(began(raw)));
            detail.thread_id = raw.thread.id();
            detail.thread_name = raw.thread.name();
            detail.cpu = raw.moment.cpu;
            detail.payload = store.payloads.get(raw.payload);
            let key = store.sums.key(raw.row, &mut room);
            self.add(&key, store.sums.entries(raw.row), |builder, kind, stack, labels| {
                builder.add_raw_sample(
                    kind,
                    store.raw_values.get(raw.values),
                    stack,
                    labels,
                    &detail,
                )
            })?;
        }
        Ok(())
    }

    /// Turns the key's kind, stack and labels into the builder's, and calls `add` with them.
    /// `entries` are those at the leaf of the key's stack.
    fn add(
        &mut self,
        key: &SumKey<'_>,
        entries: &'a [u64],
        add: impl FnOnce(&mut ProfileBuilder, KindId, &[LocationId], &[Label<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(&(_, kind)) = self.kinds.iter().find(|(kind, _)| kind.is(key.kind)) else {
            return Ok(());
        };
        let mut decoded = Decoded::new(key.labels);
        if let Some(id) = key.thread.process_id() {
            decoded.set("process_id".into(), Value::Number(id.into()));
        }
        if key.thread != process_of(key.thread) {
            decoded.set("thread_id".into(), Value::Number(key.thread.id().into()));
            decoded.set("thread_name".into(), Value::Text(key.thread.name().into()));
        }
        self.stack.clear();
        let unwound = encoding::split(key.frames).1;
        // A stack with neither is decoded too, to `[lost]`.
        if !entries.is_empty() || unwound.is_empty() {
            for frame in encoding::decode(entries) {
                let location = self.location(frame);
                self.stack.push(location);
            }
        }
        for &frame in unwound {
            let location = self.unwound_location(frame);
            self.stack.push(location);
        }
        let labels = decoded.labels.iter().map(|(key, value)| match value {
            Value::Text(text) => Label::text(key, text),
            Value::Number(number) => Label::number(key, *number, ""),
        });
        add(self.builder, kind, &self.stack, &labels.collect::<Vec<_>>())
    }

    fn unwound_location(&mut self, frame: Frame) -> LocationId {
        if let Some(&known) = self.unwound.get(&frame) {
            return known;
        }
        let location = self.location(frame.into());
        self.unwound.insert(frame, location);
        location
    }

    fn location(&mut self, frame: DecodedFrame<'a>) -> LocationId {
        if let Some(&known) = self.locations.get(&frame) {
            return known;
        }
        let location = match frame {
            DecodedFrame::Name(name) => self.builder.add_named_location(name),
            DecodedFrame::Address(address, module) => {
                let mapping = module.and_then(|module| self.mapping(module));
                self.builder.add_location(mapping, address, &[])
            }
        };
        self.locations.insert(frame, location);
        location
    }

    fn mapping(&mut self, module: ModuleRef<'a>) -> Option<MappingId> {
        *self.mappings.entry(module).or_insert_with(|| {
            Some(self.builder.add_mapping(match module {
                ModuleRef::Own(id) => mapping_of(id)?,
                ModuleRef::Described(entry) => entry.to_mapping()?,
            }))
        })
    }
}
