//! Transforms that choose among a profile's sample types and samples.

use super::copy::Copier;
use super::{Frame, Label, Profile, RawSample, Sample, missing};
use crate::Error;
use crate::LabelValue;

/// # Transforms
///
/// Each gives a new profile, so they chain. Samples that become equal are summed, and those with only
/// zeros are left out. Raw samples are chosen and changed by the same rule as the sums.
///
/// ```
/// # let mut builder = stack_recorder_profile::Profile::builder();
/// # let kind = builder.add_kind("writes", [("written", "bytes")])?;
/// # let stack = ["std::io::Write::write_all", "app::save"].map(|n| builder.add_named_location(n));
/// # builder.add_sample(kind, &[4096], &stack, &[])?;
/// # let profile = builder.build();
/// let saves = profile
///     .keep_kind("writes")?
///     .filter_by_frame(|frame| frame.name() == "app::save")
///     .hide_frames(|frame| frame.name().starts_with("std::"));
/// assert_eq!(saves.total("written"), Some(4096));
/// # Ok::<(), stack_recorder_profile::Error>(())
/// ```
impl Profile {
    /// Keeps the sample types and raw samples of one kind.
    ///
    /// # Errors
    ///
    /// If there is no such kind. The message lists those that exist.
    pub fn keep_kind(&self, kind: &str) -> Result<Profile, Error> {
        let columns: Vec<usize> = self.columns_of(kind).collect();
        if let Some(unseen) = self.header.unseen.iter().find(|of| of.kind == kind)
            && columns.is_empty()
        {
            return Err(self.no_totals(&unseen.name));
        }
        if columns.is_empty() && self.raw_samples().all(|raw| raw.kind() != kind) {
            let mut kinds: Vec<&str> = self.sample_types().iter().map(|t| t.kind()).collect();
            kinds.retain(|kind| !kind.is_empty());
            kinds.dedup();
            return Err(missing("kind", kind, kinds.into_iter()));
        }
        Ok(self.keep_columns(&columns, |other| other == kind))
    }

    /// Keeps these sample types, in this order, and the raw samples that have one of them. One that was
    /// recorded but has no [`total`](Self::total) has none in the result either.
    ///
    /// # Errors
    ///
    /// If one does not exist. The message lists those that do.
    pub fn keep_sample_types(&self, names: &[impl AsRef<str>]) -> Result<Profile, Error> {
        let mut columns = Vec::new();
        for name in names.iter().filter(|name| self.unseen(name.as_ref()).is_none()) {
            let column = self.sample_type_index(name.as_ref())?;
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        let types = self.sample_types();
        let mut kept =
            self.keep_columns(&columns, |kind| columns.iter().any(|&at| types[at].kind == kind));
        kept.header.unseen.retain(|of| names.iter().any(|name| name.as_ref() == of.name));
        Ok(kept)
    }

    /// Keeps the samples for which `keep` is true. It is also asked about each raw sample, which
    /// it sees as a [`Sample`] with only that event's values.
    #[must_use]
    pub fn filter(&self, mut keep: impl FnMut(Sample<'_>) -> bool) -> Profile {
        self.choose(|_, sample| keep(sample))
    }

    /// Keeps the samples with a frame for which `matches` is true.
    #[must_use]
    pub fn filter_by_frame(&self, mut matches: impl FnMut(Frame<'_>) -> bool) -> Profile {
        let wanted: Vec<bool> = self.locations().map(|at| at.frames().any(&mut matches)).collect();
        self.filter(|sample| sample.locations().any(|at| wanted[at.id().index()]))
    }

    /// Keeps the samples that have this label.
    #[must_use]
    pub fn filter_by_label(&self, label: Label<'_>) -> Profile {
        self.filter(|sample| sample.labels().any(|own| own == label))
    }

    /// Keeps the samples of the threads with this name or, in decimal, this ID. A [`Sample`] is
    /// matched by its labels `thread_name` and `thread_id`, and is left out if it has neither.
    #[must_use]
    pub fn filter_by_thread(&self, thread: &str) -> Profile {
        let id = thread.parse::<i64>().ok();
        let names_it = |label: Label<'_>| match (label.key, label.value) {
            ("thread_name" | "thread_id", LabelValue::Text(text)) => text == thread,
            ("thread_id", LabelValue::Number(value)) => Some(value) == id,
            _ => false,
        };
        self.choose(|raw, sample| match raw {
            Some(raw) => raw.thread_name() == thread || Some(i64::from(raw.thread_id())) == id,
            None => sample.labels().any(names_it),
        })
    }

    /// Gives every sample this label in place of any with its key, to tell profiles apart once they
    /// are merged.
    #[must_use]
    pub fn with_label(&self, label: Label<'_>) -> Profile {
        self.copy_all(None, Some(label))
    }

    fn choose(&self, mut keep: impl FnMut(Option<RawSample<'_>>, Sample<'_>) -> bool) -> Profile {
        self.derive(|to| {
            let mut copier = Copier::new(self, to);
            copier.samples(i64::saturating_add, |sample| keep(None, sample));
            copier.raw_samples(0, |raw, sample| keep(Some(raw), sample));
        })
    }

    pub(super) fn keep_columns(
        &self,
        columns: &[usize],
        keep_kind: impl Fn(&str) -> bool,
    ) -> Profile {
        self.derive(|to| {
            let header = &mut to.header;
            header.sample_types =
                columns.iter().map(|&at| self.sample_types()[at].clone()).collect();
            let mut known = header.sample_types.iter().chain(&header.unseen);
            if known.all(|kept| kept.name != header.default_sample_type) {
                header.default_sample_type.clear();
            }
            let mut copier = Copier::new(self, to);
            for (old, new) in copier.columns.iter_mut().enumerate() {
                *new = columns.iter().position(|&kept| kept == old);
            }
            copier.samples(i64::saturating_add, |_| true);
            copier.raw_samples(0, |raw, _| keep_kind(raw.kind()));
        })
    }
}
