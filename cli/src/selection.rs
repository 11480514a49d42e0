//! The options that narrow and reshape a profile, which all commands share.

use clap::Args;
use regex::Regex;
use stack_recorder::profile::{Frame, SlowerThan};
use stack_recorder::{Contention, Error, Heap, Profile, Source};

use crate::failure::Result;
use crate::input::{LoadedInputs, Purpose};
use crate::label_filter::{LabelFilter, LabelMatcher};
use crate::terminal::{self, Progress};

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// Keep only these sample types, such as cpu or alloc_space
    #[arg(short = 't', long = "sample-type", value_name = "NAME", value_delimiter = ',')]
    pub sample_types: Vec<String>,

    /// Keep only the sample types of this kind, or of heap or contention
    #[arg(long, value_name = "NAME")]
    kind: Option<String>,

    /// Keep samples with a frame whose function, source file or library matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,

    /// Leave out samples with a frame that matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,

    /// Remove matching frames from stacks, and keep the samples
    #[arg(long, value_name = "REGEX")]
    hide: Option<Regex>,

    /// Keep samples with a label that matches: text, patterns with commas between them, or a range such
    /// as 4kb:1mb. Repeat it to require several
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<LabelFilter>,

    /// Keep samples of the operations that took this long, such as 40ms, or are above a percentile, such
    /// as p99
    #[arg(long, value_name = "TIME|pN")]
    pub slower_than: Option<SlowerThan>,

    /// Keep samples of the threads with this name or ID
    #[arg(long, value_name = "NAME|ID")]
    thread: Option<String>,

    /// Keep one turn of each recursion
    #[arg(long)]
    fold_recursion: bool,

    /// Keep one turn of a recursion at the root, where deep stacks were cut off
    #[arg(long)]
    fold_recursive_prefix: bool,
}

impl LoadedInputs {
    /// The profile, and then its base if there is one.
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        [&self.profile].into_iter().chain(&self.base)
    }
}

impl Selection {
    /// Whether no option was given.
    pub fn is_empty(&self) -> bool {
        let patterns = [&self.focus, &self.ignore, &self.hide];
        patterns.iter().all(|pattern| pattern.is_none())
            && (self.sample_types.is_empty() && self.labels.is_empty())
            && (self.kind.is_none() && self.thread.is_none() && self.slower_than.is_none())
            && !(self.fold_recursion || self.fold_recursive_prefix)
    }

    /// The options that leave out or reshape samples, each as it would be typed in a shell. The choice
    /// of sample types is not among them, since it changes no number.
    pub fn description(&self) -> Vec<String> {
        let patterns = [("focus", &self.focus), ("ignore", &self.ignore), ("hide", &self.hide)];
        let patterns =
            patterns.into_iter().filter_map(|(name, it)| Some((name, it.as_ref()?.to_string())));
        let with_values = patterns
            .chain(self.labels.iter().map(|label| ("label", label.to_string())))
            .chain(self.slower_than.map(|limit| ("slower-than", limit.to_string())))
            .chain(self.thread.clone().map(|thread| ("thread", thread)));
        let switches = [
            (self.fold_recursion, "--fold-recursion"),
            (self.fold_recursive_prefix, "--fold-recursive-prefix"),
        ];
        let switches =
            switches.into_iter().filter(|&(is_on, _)| is_on).map(|(_, name)| name.into());
        with_values
            .map(|(name, value)| format!("--{name} {}", quoted(&value)))
            .chain(switches)
            .collect()
    }

    /// Whether an option selects by thread, so that samples need their thread labels.
    pub fn needs_thread_labels(&self) -> bool {
        let is_thread_key = |key: &str| ["thread_name", "thread_id"].contains(&key);
        self.thread.is_some() || self.labels.iter().any(|label| is_thread_key(&label.key))
    }

    /// Applies the options to the profile and its base, except for `--sample-type`, whose names it
    /// only checks.
    pub fn narrow(&self, loaded: &mut LoadedInputs, purpose: Purpose) -> Result {
        let progress = Progress::new("selecting");
        let had_samples = loaded.profile.samples().len() > 0;
        let labels = self.label_matchers(loaded);
        // This comes first, since a percentile needs the counts of operations.
        if let Some(limit) = self.slower_than {
            let slow =
                |profile: &Profile| profile.slower_than(limit).map_err(|it| loaded.input_error(it));
            (loaded.profile, loaded.base) =
                (slow(&loaded.profile)?, loaded.base.as_ref().map(slow).transpose()?);
        }
        if let Some(kind) = &self.kind {
            loaded.profile =
                keep_kind(&loaded.profile, kind).map_err(|error| loaded.input_error(error))?;
        }
        for name in &self.sample_types {
            loaded.profile.sample_type_index(name).map_err(|error| loaded.input_error(error))?;
        }
        let mut warnings = Vec::new();
        for profile in [&mut loaded.profile].into_iter().chain(&mut loaded.base) {
            if purpose == Purpose::Display {
                warnings.extend(apply_drop_frames(profile).err());
            }
            self.filter(profile, &labels);
        }
        drop(progress);
        labels.iter().filter_map(|label| label.remark.as_deref()).for_each(terminal::note);
        warnings.iter().for_each(|warning| terminal::warning(warning));
        if had_samples && loaded.profile.samples().len() == 0 {
            terminal::warning(&format!("no sample in {} matches the selection", loaded.name));
        }
        Ok(())
    }

    /// Applies every option.
    pub fn apply(&self, loaded: &mut LoadedInputs, purpose: Purpose) -> Result {
        self.narrow(loaded, purpose)?;
        if !self.sample_types.is_empty() {
            loaded.profile = loaded.profile.keep_sample_types(&self.sample_types)?;
        }
        Ok(())
    }

    /// Applies `--label` and `--thread` alone, to a part of the inputs.
    pub fn by_labels(&self, part: Profile, loaded: &LoadedInputs) -> Profile {
        self.filter_labels(part, &self.label_matchers(loaded))
    }

    /// The profile and its base get the same matchers, so that a value means the same in both.
    fn label_matchers(&self, loaded: &LoadedInputs) -> Vec<LabelMatcher<'_>> {
        self.labels.iter().map(|label| label.matcher(loaded.profiles())).collect()
    }

    fn filter_labels(&self, profile: Profile, labels: &[LabelMatcher<'_>]) -> Profile {
        let profile = labels.iter().fold(profile, |profile, label| label.apply(&profile));
        self.thread.iter().fold(profile, |profile, thread| profile.filter_by_thread(thread))
    }

    fn filter(&self, profile: &mut Profile, labels: &[LabelMatcher<'_>]) {
        if let Some(pattern) = &self.focus {
            *profile = profile.filter_by_frame(|frame| matches(pattern, frame));
        }
        if let Some(pattern) = &self.ignore {
            let ignored = profile.locations().map(|at| at.frames().any(|f| matches(pattern, f)));
            let ignored: Vec<bool> = ignored.collect();
            *profile =
                profile.filter(|sample| !sample.locations().any(|at| ignored[at.id().index()]));
        }
        *profile = self.filter_labels(std::mem::take(profile), labels);
        if let Some(pattern) = &self.hide {
            *profile = profile.hide_frames(|frame| matches(pattern, frame));
        }
        if self.fold_recursion {
            *profile = profile.fold_recursion();
        }
        if self.fold_recursive_prefix {
            *profile = profile.fold_recursive_prefix();
        }
    }
}

/// The text as one word of a shell's.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=:,./@%".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Keeps one kind. As in `record --kinds`, `heap` and `contention` each stand for both kinds of
/// that source.
fn keep_kind(profile: &Profile, kind: &str) -> std::result::Result<Profile, Error> {
    profile.keep_kind(kind).or_else(|missing| {
        let subscriptions = match kind {
            "heap" => Heap::default().subscriptions(),
            "contention" => Contention::default().subscriptions(),
            _ => Vec::new(),
        };
        let belongs_to_source = |name: &str| {
            subscriptions.iter().any(|subscription| subscription.kind().name() == name)
        };
        let kept = profile.sample_types().iter().filter(|of| belongs_to_source(of.kind()));
        match Vec::from_iter(kept.map(|of| of.name())) {
            names if names.is_empty() => {
                // A type that can be kept, though it is no column, has no totals. Its error says why.
                let first = subscriptions.first().and_then(|it| it.kind().sample_types().last());
                let unseen = first.filter(|(name, _)| profile.keep_sample_types(&[name]).is_ok());
                Err(unseen.and_then(|of| profile.sample_type_index(of.0).err()).unwrap_or(missing))
            }
            names => profile.keep_sample_types(&names),
        }
    })
}

fn matches(pattern: &Regex, frame: Frame<'_>) -> bool {
    let library = frame.location().mapping().map_or("", |mapping| &mapping.path);
    let name = frame.name();
    let texts = [&*name, frame.source().file, library];
    texts.iter().any(|text| !text.is_empty() && pattern.is_match(text))
}

/// Applies the profile's `drop_frames` and `keep_frames` patterns, with which heap profilers such
/// as tcmalloc ask viewers to leave out their own functions.
fn apply_drop_frames(profile: &mut Profile) -> std::result::Result<(), String> {
    if profile.drop_frames_pattern().is_empty() {
        return Ok(());
    }
    let anchored = |pattern: &str| {
        Regex::new(&format!("^(?:{pattern})$"))
            .map_err(|_| "the profile's pattern for frames to drop is invalid, so all are shown")
    };
    let (drop, keep) =
        (anchored(profile.drop_frames_pattern())?, anchored(profile.keep_frames_pattern())?);
    *profile = profile.prune_frames(|frame| {
        let name = without_parameters(frame.source().function);
        drop.is_match(name) && !keep.is_match(name)
    });
    Ok(())
}

/// A C++ function's name without its parameter list.
fn without_parameters(name: &str) -> &str {
    let opens_list = |&at: &usize| {
        let is_call_operator = name[..at].ends_with("operator") && name[at..].starts_with("()");
        !is_call_operator && !name[at..].starts_with("(anonymous namespace)")
    };
    name.match_indices('(').map(|(at, _)| at).find(opens_list).map_or(name, |at| &name[..at])
}
