//! Merges what several processes recorded, and saves it as one profile or one trace.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use stack_recorder::format::Reader;
use stack_recorder::profile::Label;
use stack_recorder::{Error, Profile};
use stack_recorder_profile::internal::{Format, human_value, write_atomically};

use super::peak::{self, LargestPeak};
use crate::download::debuginfod;
use crate::failure::{Failure, Result};
use crate::input::LoadedInputs;
use crate::output::Output;
use crate::terminal::{self, Progress};

/// The merged recordings of all the processes. If one cannot be added, it gets a warning and the
/// others are still saved.
pub struct Results<'a> {
    path: &'a Path,
    format: Format,
    merged: Merged<'a>,
    /// The profiles that came without function names, merged. They are symbolized together, so that
    /// a library which many processes share is read only once.
    unsymbolized: Option<Profile>,
    is_empty: bool,
}

enum Merged<'a> {
    Profile(Box<Profile>, Box<Output<'a>>),
    /// The traces so far, one after another in a temporary file.
    Trace(File),
}

impl<'a> Results<'a> {
    /// Checks the path, so that a mistake shows before anything is recorded.
    pub fn new(path: &'a Path) -> Result<Self> {
        let is_stdout = path.as_os_str() == "-";
        let format =
            if is_stdout { Format::Pprof } else { Format::of(path).map_err(Failure::Usage)? };
        let merged = if format == Format::Trace {
            Merged::Trace(temporary_file()?)
        } else {
            let mut output = Output::new(path, Some(format))?;
            output.sample_type_hint = "a .pb.gz keeps them all";
            Merged::Profile(Box::default(), output.into())
        };
        let unwritable = |why: &dyn std::fmt::Display| {
            Failure::Failed(format!("cannot write {}: {why}; choose another -o", path.display()))
        };
        if path.is_dir() {
            return Err(unwritable(&"it is a folder"));
        }
        // Check that the folder is writable. A pipe or a device needs no such check, since it is
        // written directly and not through a temporary file.
        if !is_stdout && (path.is_file() || !path.exists()) {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            let probe = tempfile::tempfile_in(folder.unwrap_or(Path::new(".")));
            probe.map_err(|error| unwritable(&error.kind()))?;
        }
        Ok(Self { path, format, merged, unsymbolized: None, is_empty: true })
    }

    /// Whether the output is a timeline, which can be made only from traces. Other outputs can be
    /// made from traces or from profiles.
    pub fn needs_traces(&self) -> bool {
        matches!(self.format, Format::Trace | Format::Firefox)
    }

    /// Adds one process's profile, with the same process labels that samples from a trace get.
    pub fn add_profile(&mut self, id: u32, name: &str, profile: &Profile) {
        let profile = profile.with_label(Label::number("process_id", id.into(), ""));
        let profile = profile.with_label(Label::text("process_name", name));
        let has_names = profile.mappings().iter().any(|mapping| mapping.has_functions);
        if has_names
            || merge_concurrent(self.unsymbolized.get_or_insert_default(), &profile).is_err()
        {
            self.merge(&format!("process {id}"), profile);
        }
    }

    /// Adds a trace, which may be cut short and lack function names. Messages call it by `name`.
    pub fn add_trace(&mut self, name: &str, trace: impl Read) {
        let reader = Reader::new().size_limit(u64::MAX);
        let added = match &self.merged {
            Merged::Trace(all) => reader.copy_trace(name, trace, all, symbolize).map(|warnings| {
                warnings.iter().for_each(|warning| terminal::warning(warning));
                self.is_empty = false;
            }),
            Merged::Profile(..) => {
                let reader = reader.raw_samples(self.needs_traces()).thread_labels(true);
                let profile = reader.process_labels(0).read_from(name, trace);
                profile.map(|profile| self.merge(name, profile))
            }
        };
        added.unwrap_or_else(|error| terminal::warning(&error.to_string()));
    }

    /// Adds what a sampler has recorded from outside. Returns whether that was anything.
    pub fn add_sampled(&mut self, sampled: Result<Option<File>>) -> bool {
        let trace = sampled.map_err(Failure::report).ok().flatten();
        trace.map(|trace| self.add_trace("the recording", trace)).is_some()
    }

    fn merge(&mut self, name: &str, mut profile: Profile) {
        let Merged::Profile(merged, _) = &mut self.merged else { return };
        symbolize(&mut profile);
        match merge_concurrent(merged, &profile) {
            Ok(()) => self.is_empty = false,
            Err(error) => terminal::warning(&format!("{name} is left out: {error}")),
        }
    }

    fn merge_unsymbolized(&mut self) {
        if let Some(unsymbolized) = self.unsymbolized.take() {
            self.merge("a process", unsymbolized);
        }
    }

    /// The merged profile. `None` if nothing was added, or the output is a trace.
    pub fn profile(&mut self) -> Option<&mut Profile> {
        self.merge_unsymbolized();
        match &mut self.merged {
            Merged::Profile(profile, _) if !self.is_empty => Some(profile),
            _ => None,
        }
    }

    /// The merged traces, read as a profile. `None` if nothing was added, or the output is not a
    /// trace.
    pub fn trace_as_profile(&mut self) -> Option<Profile> {
        let Merged::Trace(all) = &mut self.merged else { return None };
        all.rewind().ok()?;
        let profile = Reader::new().size_limit(u64::MAX).read_from("the trace", &*all);
        all.seek(io::SeekFrom::End(0)).ok().and(profile.ok()).filter(|_| !self.is_empty)
    }

    /// Writes the file, and says what is in it and how to see it.
    pub fn save(mut self) -> Result {
        self.merge_unsymbolized();
        if self.is_empty {
            return Err(Failure::Failed("nothing was recorded, so nothing is saved".into()));
        }
        let name = self.path.display().to_string();
        let contents = match self.merged {
            Merged::Trace(mut all) => {
                let _progress = Progress::new(&format!("writing {name}"));
                let copy = |out: &mut dyn io::Write| {
                    all.rewind().and_then(|()| io::copy(&mut all, out)).map(drop)
                };
                write_atomically(self.path, copy)?;
                "a timeline for ui.perfetto.dev".into()
            }
            Merged::Profile(profile, output) => {
                let totals = totals(&profile, self.format);
                output.write(LoadedInputs {
                    profile: *profile,
                    base: None,
                    name: name.clone(),
                    base_name: None,
                })?;
                totals
            }
        };
        terminal::note(&match self.format {
            _ if name == "-" => return Ok(()),
            Format::Firefox => format!("saved {contents}: load {name} at profiler.firefox.com"),
            Format::Svg | Format::Html => format!("saved {contents}: open {name} in a browser"),
            _ => format!("saved {contents}: see `stackrec view {name}`"),
        });
        Ok(())
    }
}

/// Adds names from this machine's files, and then from debuginfod servers.
fn symbolize(profile: &mut Profile) {
    profile.symbolize();
    debuginfod::add_names(profile);
}

/// Merges the profiles of processes that ran at the same time. The duration is from the first start
/// to the last end, not the sum.
fn merge_concurrent(merged: &mut Profile, other: &Profile) -> std::result::Result<(), Error> {
    let end_of = |profile: &Profile| profile.start_time().map(|at| at + profile.duration());
    let end = end_of(merged).max(end_of(other));
    merged.merge(other)?;
    let whole = end.zip(merged.start_time()).and_then(|(end, at)| end.duration_since(at).ok());
    let mut builder = std::mem::take(merged).into_builder();
    builder.set_duration(whole.unwrap_or_default());
    *merged = builder.build();
    Ok(())
}

/// The totals of the sample types that `format` keeps, as text. Of the peaks it gives the largest.
fn totals(profile: &Profile, format: Format) -> String {
    let is_kept = |at| format != Format::Folded || Some(at) == profile.default_sample_type_index();
    let totals = profile.sample_types().iter().zip(profile.totals()).enumerate();
    let peak = LargestPeak::of(profile).and_then(|peak| peak.profile.total(peak::SAMPLE_TYPE));
    let totals = totals.filter(|&(at, _)| is_kept(at)).filter_map(|(_, (of, total))| {
        let total = match of.name() {
            peak::SAMPLE_TYPE => peak.unwrap_or(total),
            "peak_objects" => return None,
            _ => total,
        };
        Some(format!("{} {}", of.name(), human_value(total, of.unit())))
    });
    match totals.collect::<Vec<_>>() {
        totals if totals.is_empty() => "a profile without totals".into(),
        totals => totals.join(", "),
    }
}

/// An anonymous temporary file, which disappears when it is closed.
pub fn temporary_file() -> Result<File> {
    tempfile::tempfile().map_err(|error| {
        Failure::Failed(format!("cannot make a temporary file: {error}; set TMPDIR"))
    })
}
