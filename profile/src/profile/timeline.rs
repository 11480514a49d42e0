//! [`Timeline`]: how the samples of one kind appear on a timeline.

use super::Profile;

/// How the samples of one kind appear on a timeline: in a Perfetto trace, in the Firefox Profiler,
/// and as [raw samples](crate::Profile::raw_samples). It never changes a sum.
///
/// By default every sample is a stack on its thread, and a sample with a duration is also a slice
/// that has the name of its kind. A recorder takes this from `Subscription::timeline`, and a trace
/// holds it in its header. A pprof file has no times, and does not hold it.
///
/// ```
/// use stack_recorder_profile::Timeline;
///
/// // Each sample marks a moment or a span, and is shown under the text of its label `phase`.
/// let phases = Timeline::default().markers().title_label("phase");
/// assert_ne!(phases, Timeline::default());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Timeline {
    pub(crate) is_markers: bool,
    pub(crate) title_label: Option<String>,
    pub(crate) state_label: Option<String>,
    pub(crate) joins_spans: bool,
    pub(crate) has_provisional_spans: bool,
    pub(crate) running_time: Option<String>,
    pub(crate) payload_label: Option<String>,
}

impl Timeline {
    /// The samples annotate the timeline, and do not measure the program. A sample without a duration
    /// is shown as an instant, and the Firefox Profiler gets no track of the kind's stacks.
    ///
    /// The kind's first value should count the markers. Perfetto shows no instant where it is zero,
    /// as it is in the last piece of a span that was written in pieces.
    pub fn markers(self) -> Self {
        Self { is_markers: true, ..self }
    }

    /// A slice or an instant is titled with the text of this label, in place of the kind's name.
    pub fn title_label(self, key: impl Into<String>) -> Self {
        Self { title_label: Some(key.into()), ..self }
    }

    /// The text of this label follows the kind's name in a title, as in `wall: blocked in futex`.
    /// A [`title_label`](Self::title_label) takes precedence.
    pub fn state_label(self, key: impl Into<String>) -> Self {
        Self { state_label: Some(key.into()), ..self }
    }

    /// The source records a long wait as several spans, without knowing which is the last. Perfetto
    /// then shows adjoining spans with the same stack and labels as one slice, as the Firefox
    /// Profiler does for every kind.
    pub fn join_spans(self) -> Self {
        Self { joins_spans: true, ..self }
    }

    /// The source records time at a provisional stack, and later moves it with a negative sample.
    ///
    /// Such samples must have zero as their first value, and Perfetto shows no slice for them. A
    /// reader leaves the spans of a stack out of the raw samples if they add up to zero.
    pub fn provisional_spans(self) -> Self {
        Self { has_provisional_spans: true, ..self }
    }

    /// In a sample without a duration, this sample type is the nanoseconds for which the thread ran.
    /// The Firefox Profiler draws the thread's activity from it. Otherwise each sample counts there
    /// as one millisecond.
    pub fn running_time(self, sample_type: impl Into<String>) -> Self {
        Self { running_time: Some(sample_type.into()), ..self }
    }

    /// This numeric label is rounded, so that samples share their sums, and a payload of eight bytes
    /// is its exact value as a little-endian `i64`. A raw sample gets the exact value in the label,
    /// and has no payload.
    pub fn payload_label(self, key: impl Into<String>) -> Self {
        Self { payload_label: Some(key.into()), ..self }
    }

    /// The title of a slice or an instant of `kind`. `text_of` looks up one of the sample's labels.
    pub(crate) fn title<'a>(
        &self,
        kind: &str,
        text_of: impl Fn(&str) -> Option<&'a str>,
    ) -> String {
        let text = |key: &Option<String>| text_of(key.as_deref()?);
        match (text(&self.title_label), text(&self.state_label)) {
            (Some(title), _) => title.into(),
            (None, Some(state)) => format!("{kind}: {state}"),
            (None, None) => kind.into(),
        }
    }
}

/// The timeline of a kind that has declared none.
static DEFAULT: Timeline = Timeline {
    is_markers: false,
    title_label: None,
    state_label: None,
    joins_spans: false,
    has_provisional_spans: false,
    running_time: None,
    payload_label: None,
};

impl Profile {
    /// How the samples of the kind with this name appear on a timeline.
    pub fn timeline(&self, kind: &str) -> &Timeline {
        self.header.timelines.get(kind).unwrap_or(&DEFAULT)
    }

    /// Moves the exact value of each [`Timeline::payload_label`] from the raw samples' payloads to
    /// their labels.
    pub(crate) fn apply_payload_labels(&mut self) {
        let mut labels = Vec::new();
        for row in &mut self.raw.rows {
            let Ok(value) = self.raw.payloads.get(row.payload).try_into() else { continue };
            let timeline = self.header.timelines.get(self.strings.get(row.kind));
            let Some(key) = timeline.and_then(|it| it.payload_label.as_deref()) else { continue };
            self.label_sets.get(row.labels).clone_into(&mut labels);
            if let Some(label) = labels.iter_mut().find(|label| self.strings.get(label.key) == key)
            {
                label.number = label.number.and(Some(i64::from_le_bytes(value)));
                (row.labels, row.payload) = (self.label_sets.intern(&labels), 0);
            }
        }
        self.label_sets.drop_index();
    }
}

#[cfg(feature = "firefox")]
impl<'a> super::RawSample<'a> {
    /// How the samples of its kind appear on a timeline.
    pub(crate) fn timeline(&self) -> &'a Timeline {
        self.profile.timeline(self.kind())
    }
}
