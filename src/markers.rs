//! Named instants and spans, for an application to annotate its timeline with. They may be recorded
//! in a signal handler.

use crate::{Kind, Source, Subscription, Timeline, Timer, Unit};

static MARKERS: Kind<2> =
    Kind::new("markers", [("markers", Unit::Count), ("marked", Unit::Nanoseconds)]);

const NAME_LABEL: &str = "marker";

/// Named instants and spans, which a [trace](crate::Builder::trace_file) shows on their threads.
///
/// A marker is a sample like any other, at its caller's stack and with its name in the label
/// `marker`. So a profile counts them in `markers`, and sums the time of spans in `marked`. Until a
/// recorder registers this source, a marker costs one load and one branch.
///
/// ```
/// use stack_recorder::{Markers, StackRecorder};
///
/// let recorder = StackRecorder::builder()
///     .register(Markers::default())
///     .trace_file(std::env::temp_dir().join("markers.pftrace"))
///     .start()?;
///
/// Markers::instant("cache cleared");
/// let span = Markers::span("compaction");
/// // ...
/// drop(span);
///
/// assert_eq!(recorder.stop()?.total("markers"), Some(2));
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Markers {}

impl Markers {
    /// Marks this moment. Any context.
    #[inline(always)]
    pub fn instant(name: &str) {
        if let Some(event) = MARKERS.sample([1, 0]) {
            event.labels(&[(NAME_LABEL, name.into())]).record();
        }
    }

    /// Marks the time until the guard drops. Spans may overlap, and may end on another thread. One
    /// that never ends shows up to the last flush. Any context.
    #[inline(always)]
    pub fn span(name: &str) -> Timer {
        match MARKERS.sample([1, 0]) {
            Some(event) => event.labels(&[(NAME_LABEL, name.into())]).time(),
            None => Timer::default(),
        }
    }
}

impl Source for Markers {
    fn subscriptions(&self) -> Vec<Subscription> {
        let timeline = Timeline::default().markers().title_label(NAME_LABEL);
        vec![Subscription::new(&MARKERS).timeline(timeline)]
    }
}
