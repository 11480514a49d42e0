//! The one place that opens inputs: it reads, merges and symbolizes them.

mod open;

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::{Args, ValueHint};
use open::{Opened, Opener};
use stack_recorder::format::Reader;
use stack_recorder::{Error, Profile};

use crate::download::{self, Credentials, debuginfod};
use crate::failure::{Failure, Result};
use crate::terminal::Progress;
use crate::trace_options::{TraceOptions, is_from_trace};

/// Where `stackrec record` writes unless it is told otherwise.
const DEFAULT_FILE: &str = "stackrec.pb.gz";

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub struct Inputs {
    /// pprof, folded stacks, a trace, perf.data, perf script's text, or a gperftools or jemalloc profile, gzipped or not; - is standard input; may be a URL. Several are merged [default: stackrec.pb.gz]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,

    /// Show the change since this profile. Repeat it to merge several
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    base: Vec<PathBuf>,

    /// Name addresses from an unstripped binary, a debug file or a folder of them, by build ID
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    symbols: Vec<PathBuf>,

    /// Do not look for names in the programs and libraries that the profile mentions, nor on the servers in DEBUGINFOD_URLS
    #[arg(long)]
    no_local_symbols: bool,

    /// Refuse an input that is larger than this once decompressed. More than the default also lets small inputs expand further
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    size_limit: ByteSize,

    #[command(flatten)]
    pub trace: TraceOptions,
}

/// What the loaded profile is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A person will read it and sees only function names, so this machine's files are searched for
    /// missing ones.
    Display,
    /// It is written as pprof for other tools. That keeps addresses, so it changes only as the
    /// arguments say, unless its own format never has names.
    Export,
}

/// The inputs merged into one profile, and the `--base` files into another.
pub struct LoadedInputs {
    pub profile: Profile,
    pub base: Option<Profile>,
    /// What messages call the inputs.
    pub name: String,
    /// What messages call the `--base` files.
    pub base_name: Option<String>,
}

impl Inputs {
    /// The files that were named, or else the default one.
    fn files(&self) -> Result<Vec<PathBuf>> {
        match Path::new(DEFAULT_FILE) {
            _ if !self.files.is_empty() => Ok(self.files.clone()),
            default if default.exists() => Ok(vec![default.into()]),
            _ => Err(Failure::Usage(format!(
                "there is no {DEFAULT_FILE} here: name a FILE, or - for standard input, \
                 or make one with `stackrec record -- COMMAND`"
            ))),
        }
    }

    /// The options in force that keep only a part of the inputs, as a user would type them.
    pub fn description(&self) -> Vec<String> {
        self.trace.description()
    }

    fn check_standard_input(&self) -> Result {
        match self.files.iter().chain(&self.base).filter(|path| is_standard_input(path)).count() {
            2.. => return Err(Failure::Usage("standard input can be read only once".into())),
            1 if std::io::stdin().is_terminal() => {
                return Err(Failure::Usage(
                    "standard input is a terminal: pipe a profile in".into(),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn credentials(&self) -> Result<Credentials> {
        Credentials::new(self.files.iter().chain(&self.base).filter_map(|path| download::url(path)))
    }

    pub fn load(&self, purpose: Purpose) -> Result<LoadedInputs> {
        self.check_standard_input()?;
        let files = self.files()?;
        let reader = Reader::new().size_limit(self.size_limit.as_u64());
        let reader = self.trace.configure(reader, files.len() > 1, purpose == Purpose::Display);
        let (credentials, has_local_symbols) = (self.credentials()?, !self.no_local_symbols);
        let opener = Opener { reader, credentials, has_local_symbols };
        let progress = Progress::new("reading");
        let inputs = self.merged(&files, &opener, &progress)?;
        let is_never_named = inputs.as_ref().is_some_and(|it| it.is_never_named);
        let mut profile = inputs.map(|it| it.profile).unwrap_or_default();
        let mut base = self.merged(&self.base, &opener, &progress)?.map(|it| it.profile);
        self.trace.warn_of_earlier_peak(&profile);

        progress.set("looking up names");
        for path in &self.symbols {
            // The base is often of another build, so one of the two may have no use for a file.
            let helps_base = base.as_mut().is_some_and(|base| base.symbolize_from(path).is_ok());
            profile.symbolize_from(path).or_else(|error| helps_base.then_some(()).ok_or(error))?;
        }
        let wants_names = purpose == Purpose::Display || is_never_named || is_from_trace(&profile);
        if !self.no_local_symbols && (wants_names || !self.symbols.is_empty()) {
            let profiles = [&mut profile].into_iter().chain(&mut base);
            for profile in profiles.filter(|profile| lacks_names(profile)) {
                profile.symbolize();
                progress.suspend(|| debuginfod::add_names(profile));
            }
        }

        let (name, base_name) = (name_of_all(&files).unwrap_or_default(), name_of_all(&self.base));
        Ok(LoadedInputs { profile, base, name, base_name })
    }

    /// Whether an option asks for less than the inputs hold, or for their change.
    pub fn selects_or_compares(&self) -> bool {
        !self.base.is_empty() || self.trace != TraceOptions::default()
    }

    /// Writes the inputs as one trace, and adds the names that they lack. Returns the warnings.
    pub fn join_traces(&self, out: &mut dyn Write) -> Result<Vec<String>> {
        self.check_standard_input()?;
        let reader = Reader::new().size_limit(self.size_limit.as_u64());
        let mut warnings = Vec::new();
        // Each `--symbols` path must match at least one trace. Its entry is `None` until it has been
        // tried, `Ok` once any trace has matched it, and otherwise the latest error.
        let mut outcomes: Vec<Option<std::result::Result<(), Error>>> =
            self.symbols.iter().map(|_| None).collect();
        for path in &self.files()? {
            let progress = Progress::new(&format!("copying {}", name(path)));
            let input: Box<dyn Read> = match download::url(path) {
                Some(url) => Box::new(download::open(url, &self.credentials()?)?),
                None if is_standard_input(path) => Box::new(std::io::stdin().lock()),
                None => Box::new(File::open(path).map_err(|error| {
                    Failure::Failed(format!("cannot read {}: {error}", name(path)))
                })?),
            };
            warnings.extend(
                reader
                    .copy_trace(&name(path), input, &mut *out, |profile| {
                        for (path, outcome) in self.symbols.iter().zip(&mut outcomes) {
                            let result = profile.symbolize_from(path).map(drop);
                            if !matches!(outcome, Some(Ok(()))) {
                                *outcome = Some(result);
                            }
                        }
                        if !self.no_local_symbols {
                            profile.symbolize();
                            progress.suspend(|| debuginfod::add_names(profile));
                        }
                    })
                    .map_err(|error| match kind_of_cause(&error) {
                        Some(ErrorKind::BrokenPipe) => Failure::ClosedPipe,
                        _ => error.into(),
                    })?,
            );
        }
        outcomes.into_iter().flatten().try_for_each(|outcome| outcome)?;
        Ok(warnings)
    }

    /// Reads and merges `paths`, with only one of them in memory beside the result. `None` if there
    /// are no paths.
    fn merged(
        &self,
        paths: &[PathBuf],
        opener: &Opener,
        progress: &Progress,
    ) -> Result<Option<Opened>> {
        let (mut merged, mut is_never_named) = (None::<Profile>, false);
        for (number, path) in (1..).zip(paths) {
            progress.set(&match paths.len() {
                1 => format!("reading {}", name(path)),
                count => format!("reading {number} of {count}: {}", name(path)),
            });
            let opened = opener.open(path)?;
            is_never_named |= opened.is_never_named;
            let profile = opened.profile;
            match &mut merged {
                None => merged = Some(profile),
                // A timeline would silently leave out the inputs that have only sums.
                Some(merged) if self.trace.raw_samples && are_trace_and_sums(merged, &profile) => {
                    let why = "a timeline cannot mix traces and sums: convert them apart";
                    return Err(Failure::Usage(format!("{}: {why}", name(path))));
                }
                Some(merged) => merged.merge(&profile).map_err(|error| {
                    Failure::Failed(format!("cannot merge {}: {error}", name(path)))
                })?,
            }
        }
        Ok(merged.map(|profile| Opened { profile, is_never_named }))
    }
}

impl LoadedInputs {
    /// Puts the inputs' name before an error about what they hold.
    pub fn input_error(&self, error: Error) -> Failure {
        Failure::Failed(format!("{}: {error}", self.name))
    }

    /// Replaces the profile with its change since the base, if there is one.
    pub fn subtract_base(&mut self) -> Result {
        if let Some(base) = self.base.take() {
            self.profile = self.profile.subtract(&base).map_err(|error| self.input_error(error))?;
        }
        Ok(())
    }
}

/// Whether one profile has samples with times, and the other has only sums.
fn are_trace_and_sums(one: &Profile, other: &Profile) -> bool {
    let has_times = |profile: &Profile| profile.raw_samples().next().is_some();
    let has_only_sums = |profile: &Profile| !has_times(profile) && profile.samples().len() > 0;
    has_times(one) && has_only_sums(other) || has_times(other) && has_only_sums(one)
}

fn kind_of_cause(error: &Error) -> Option<ErrorKind> {
    std::error::Error::source(error)?.downcast_ref().map(std::io::Error::kind)
}

/// Whether some location has no name, in a mapping that has not been symbolized.
fn lacks_names(profile: &Profile) -> bool {
    let unnamed = profile.locations().filter(|location| location.lines().len() == 0);
    unnamed.filter_map(|location| location.mapping()).any(|mapping| !mapping.has_functions)
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn name(path: &Path) -> String {
    match download::url(path) {
        Some(url) => download::name(url),
        None if is_standard_input(path) => "standard input".into(),
        None => path.display().to_string(),
    }
}

fn name_of_all(paths: &[PathBuf]) -> Option<String> {
    Some(match paths.split_first()? {
        (only, []) => name(only),
        (first, others) => format!("{} and {} more", name(first), others.len()),
    })
}
