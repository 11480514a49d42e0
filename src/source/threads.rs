//! [`Threads`]: where every thread is at this moment, as samples and as text.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::sampler::{STATE, SamplerHandle, SourceType, THREADS};
use crate::expert::Draft;
use crate::format::printable;
use crate::profile::Sample;
use crate::{Error, Profile, Source, StackRecorder, Subscription};

/// Each thread's stack at the moment that a profile is taken, as the sample type `threads`.
///
/// A value is the number of threads at that stack, and the label `state` is as for
/// [`Wall`](crate::Wall). It costs nothing between profiles, and wakes no blocked thread.
///
/// ```
/// use stack_recorder::Threads;
///
/// # if cfg!(target_os = "linux") {
/// // From a watchdog, say, that has seen no progress for a minute:
/// eprintln!("{}", Threads::dump()?);
/// # }
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// `start` fails on other systems than Linux.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until a recorder registers it"]
pub struct Threads(SamplerHandle);

impl Default for Threads {
    fn default() -> Self {
        Self(SamplerHandle::new(SourceType::Threads))
    }
}

impl Threads {
    /// The signal that samples running threads, as for [`Cpu::signal`](crate::Cpu::signal).
    pub fn signal(mut self, number: i32) -> Self {
        self.0.config.signal = Some(number);
        self
    }

    /// The name, state, labels and stack of every thread, as [`text`](Self::text). It needs no
    /// recorder, and disturbs none. It allocates, so it is not for a signal handler.
    ///
    /// # Errors
    /// If a recorder with `Threads` cannot start.
    pub fn dump() -> Result<String, Error> {
        let builder = StackRecorder::builder().register(Self::default()).thread_labels(true);
        Self::text(&builder.start()?.stop()?)
    }

    /// A profile's `threads` samples for a person to read. Threads with the same stack, state and
    /// labels are listed together, the largest group first. They have names if the recorder had
    /// [`thread_labels`](crate::Builder::thread_labels).
    ///
    /// # Errors
    /// If the profile has no such sample type.
    pub fn text(profile: &Profile) -> Result<String, Error> {
        let column = profile.sample_type_index("threads")?;
        let mut groups = BTreeMap::<String, Group>::new();
        for sample in profile.samples().filter(|sample| sample.values()[column] != 0) {
            let group = groups.entry(describe(sample)).or_default();
            group.count = group.count.saturating_add(sample.values()[column]);
            if let (Some(name), Some(id)) = (sample.label("thread_name"), sample.label("thread_id"))
            {
                group.names.push(format!("{} ({id})", printable(&name.to_string())));
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.count));

        let mut text = counted(profile.totals()[column]) + "\n";
        for warning in profile.warnings() {
            let _ = writeln!(text, "warning: {}", printable(warning));
        }
        for (description, Group { count, names }) in groups {
            let separator = if names.is_empty() { "" } else { ": " };
            let _ = write!(text, "\n{}{separator}{}\n", counted(count), names.join(", "));
            text += &description;
        }
        Ok(text)
    }
}

#[derive(Default)]
struct Group {
    count: i64,
    names: Vec<String>,
}

fn counted(threads: i64) -> String {
    format!("{threads} thread{}", if threads == 1 { "" } else { "s" })
}

/// All that is said of a thread but its name: a line of state and labels, then its frames.
fn describe(sample: Sample<'_>) -> String {
    let state = sample.label(STATE).map(|state| state.to_string());
    let labels =
        sample.labels().filter(|label| ![STATE, "thread_id", "thread_name"].contains(&label.key));
    let labels = labels.map(|label| format!("{}={}", label.key, label.value));
    let heading = state.into_iter().chain(labels).collect::<Vec<_>>().join(", ");

    let mut text = format!("  {}\n", printable(&heading));
    for frame in sample.frames() {
        let _ = writeln!(text, "    {}", printable(&frame.name()));
        let source = frame.source();
        if !source.file.is_empty() {
            let _ = writeln!(text, "        at {}:{}", printable(source.file), source.line);
        }
    }
    text
}

impl Source for Threads {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![Subscription::new(&THREADS)]
    }

    fn start(&mut self) -> Result<(), Error> {
        self.0.start()
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.0.before_profile(draft);
    }

    fn stop(&mut self) {
        self.0.stop();
    }
}
