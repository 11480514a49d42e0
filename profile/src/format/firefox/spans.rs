//! Spans and instants, as the viewer's markers.

use foldhash::HashMap;
use fxprof_processed_profile::{
    CategoryHandle, MarkerFieldFlags, MarkerFieldFormat, MarkerLocations, Profile,
    StaticSchemaMarker, StaticSchemaMarkerField, StringHandle,
};

use super::entries::Entry;
use crate::LabelValue;
use crate::format::{PROCESS_ID, PROCESS_NAME, THREAD_ID, THREAD_NAME};
use crate::profile::RawSample;

/// Joins adjoining entries with the same thread, stack, kind and labels. For each resulting span or
/// instant, returns the index of its first entry and the end of its last.
pub(super) fn join_pieces(entries: &[Entry<'_>]) -> Vec<(usize, u64)> {
    let mut spans: Vec<(usize, u64)> = Vec::new();
    let mut by_end = HashMap::default();
    for (index, entry) in entries.iter().enumerate() {
        let is_marked = |raw: &RawSample<'_>| entry.end > entry.start || raw.timeline().is_markers;
        let Some(raw) = entry.raw.filter(is_marked) else { continue };
        let labels = Vec::from_iter(raw.labels());
        let mut key = (entry.start, entry.thread.id, entry.stack, raw.kind(), labels);
        let span = by_end.remove(&key).unwrap_or(spans.len());
        match spans.get_mut(span) {
            Some((_, end)) => *end = entry.end,
            None => spans.push((index, entry.end)),
        }
        if entry.end > entry.start {
            key.0 = entry.end;
            by_end.insert(key, span);
        }
    }
    spans
}

pub(super) struct Span {
    name: StringHandle,
    labels: StringHandle,
    category: CategoryHandle,
}

impl Span {
    pub fn new(raw: RawSample<'_>, category: CategoryHandle, out: &mut Profile) -> Self {
        let text = |key: &str| match raw.label(key)? {
            LabelValue::Text(text) => Some(text),
            LabelValue::Number(_) => None,
        };
        let timeline = raw.timeline();
        let is_shown_elsewhere = |key: &str| {
            [PROCESS_ID, PROCESS_NAME, THREAD_ID, THREAD_NAME].contains(&key)
                || timeline.title_label.as_deref() == Some(key)
        };
        let labels = raw.labels().filter(|label| !is_shown_elsewhere(label.key));
        let labels: Vec<_> =
            labels.map(|label| format!("{}={}", label.key, label.value_with_unit())).collect();
        let name = out.intern_string(&timeline.title(raw.kind(), text));
        Self { name, labels: out.intern_string(&labels.join(" ")), category }
    }
}

impl StaticSchemaMarker for Span {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "StackRecorderSpan";
    const LOCATIONS: MarkerLocations =
        MarkerLocations::MARKER_CHART.union(MarkerLocations::MARKER_TABLE);
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.labels}");
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.labels}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "labels",
        label: "Labels",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.labels
    }

    /// Never called, since the schema has no numeric field.
    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}
