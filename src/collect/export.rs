//! Turns a recorder's stores into a profile of addresses and mappings.

use std::time::Duration;

use foldhash::HashMap;
use stack_recorder_profile::internal;

use super::packed::RowId;
use super::store::Store;
use super::sums::process_of;
use crate::Error;
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::labels::encoding::{Decoded, Value};
use crate::labels::profile_label;
use crate::profile::{KindId, Label, LocationId, MappingId, ProfileBuilder, RawDetail, saturate};
use crate::symbols::{generated, mapping_of};
use crate::unwind::encoding::{self, DecodedFrame, ModuleRef};
use crate::unwind::modules;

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
    let (locations, mappings, positions, stack) = Default::default();
    let mut exporter = Exporter { builder, kinds, locations, mappings, positions, stack };
    // Viewers take the first mapping for the program.
    modules::main_program().and_then(|module| exporter.mapping(ModuleRef::Own(module)));
    let [mut accumulated, mut levels] = [accumulated, levels]
        .map(|store| Source { store, locations: vec![None; store.sums.unwound().len()] });
    exporter.add_sums(&mut accumulated)?;
    exporter.add_sums(&mut levels)?;
    exporter.add_raw_samples(&mut accumulated)?;
    internal::apply_payload_labels(builder);
    Ok(())
}

/// A store, and the location of each of its unwound frames that a sample has needed so far.
struct Source<'a> {
    store: &'a Store,
    locations: Vec<Option<LocationId>>,
}

struct Exporter<'a> {
    builder: &'a mut ProfileBuilder,
    kinds: &'a [(&'static DynKind, KindId)],
    locations: HashMap<DecodedFrame<'a>, LocationId>,
    mappings: HashMap<ModuleRef<'a>, Option<MappingId>>,
    /// Room for one stack.
    positions: Vec<usize>,
    stack: Vec<LocationId>,
}

impl<'a> Exporter<'a> {
    fn add_sums(&mut self, source: &mut Source<'a>) -> Result<(), Error> {
        let store = source.store;
        for row in store.sums.rows() {
            let values = store.sums.values(row).map(saturate);
            if values != [0; MAX_VALUES] {
                let width = store.sums.partial_key(row).kind.width();
                self.add(source, row, |builder, kind, stack, labels| {
                    builder.add_sample(kind, &values[..width], stack, labels)
                })?;
            }
        }
        Ok(())
    }

    fn add_raw_samples(&mut self, source: &mut Source<'a>) -> Result<(), Error> {
        let store = source.store;
        let began = |raw: &super::store::RawRecord| {
            raw.moment.end.saturating_sub(raw.moment.duration).max(store.start.0)
        };
        let mut in_order: Vec<_> = store.raw.iter().collect();
        in_order.sort_by_key(|raw| began(raw));
        for raw in in_order {
            let mut detail = RawDetail::default();
            detail.time = Duration::from_nanos(began(raw) - store.start.0);
            detail.duration = Duration::from_nanos(raw.moment.end.saturating_sub(began(raw)));
            detail.thread_id = raw.thread.id();
            detail.thread_name = raw.thread.name();
            detail.cpu = raw.moment.cpu;
            detail.payload = store.payloads.get(raw.payload);
            self.add(source, raw.row, |builder, kind, stack, labels| {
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

    /// Turns the row's kind, stack and labels into the builder's, and calls `add` with them.
    fn add(
        &mut self,
        source: &mut Source<'a>,
        row: RowId,
        add: impl FnOnce(&mut ProfileBuilder, KindId, &[LocationId], &[Label<'_>]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let sums = &source.store.sums;
        let key = sums.partial_key(row);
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
        sums.read_unwound(row, &mut self.positions);
        // A stack with neither is decoded too, to `[lost]`.
        if !key.frames.is_empty() || self.positions.is_empty() {
            for frame in encoding::decode(key.frames) {
                let location = self.location(frame);
                self.stack.push(location);
            }
        }
        for at in 0..self.positions.len() {
            let position = self.positions[at];
            let location = *source.locations[position]
                .get_or_insert_with(|| self.location(sums.unwound()[position].into()));
            self.stack.push(location);
        }
        let labels = decoded.labels.iter().map(|(key, value)| profile_label(key, value));
        add(self.builder, kind, &self.stack, &labels.collect::<Vec<_>>())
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
                ModuleRef::Generated(version) => generated::mapping_of(version)?,
                ModuleRef::Described(entry) => entry.to_mapping()?,
            }))
        })
    }
}
