//! Brings the header of an older trace up to the current version of the format, so that the rest of
//! the reader knows only that version.

use crate::Timeline;
use crate::format::perfetto::message::{Kind, Recording};

/// Adds what the header's version left unsaid.
pub(super) fn migrate(header: &mut Recording) {
    if header.version < 2 {
        for kind in &mut header.kinds {
            kind.timeline = Some(version_1_timeline(kind).into());
        }
    }
}

/// Version 1 had no `Timeline` in its header. Its writer and its readers went by these names.
fn version_1_timeline(kind: &Kind) -> Timeline {
    let timeline = Timeline::default().state_label("state");
    let timeline = match kind.name.as_str() {
        "markers" => timeline.markers().title_label("marker"),
        "wall" => timeline.join_spans(),
        "await" => timeline.join_spans().provisional_spans(),
        "allocations" => timeline.payload_label("bytes"),
        _ => timeline,
    };
    match kind.sample_types.iter().rfind(|of| matches!(of.name.as_str(), "cpu" | "wall")) {
        Some(sample_type) => timeline.running_time(&sample_type.name),
        None => timeline,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::perfetto::message::SampleType;

    fn migrated(version: u32, name: &str, sample_type: &str) -> Timeline {
        let sample_types = vec![SampleType { name: sample_type.into(), unit: String::new() }];
        let kinds = vec![Kind { name: name.into(), sample_types, ..Kind::default() }];
        let mut header = Recording { version, kinds, ..Recording::default() };
        migrate(&mut header);
        header.kinds.remove(0).timeline.unwrap_or_default().into()
    }

    #[test]
    fn only_version_1_gives_names_a_meaning() {
        let state = || Timeline::default().state_label("state");
        for (name, sample_type, expected) in [
            ("markers", "marked", state().markers().title_label("marker")),
            ("wall", "wall", state().join_spans().running_time("wall")),
            ("await", "await", state().join_spans().provisional_spans()),
            ("allocations", "alloc_space", state().payload_label("bytes")),
            ("own_timer", "cpu", state().running_time("cpu")),
            ("writes", "written", state()),
        ] {
            assert_eq!(migrated(1, name, sample_type), expected, "{name}");
            assert_eq!(migrated(2, name, sample_type), Timeline::default(), "{name}");
        }
    }
}
