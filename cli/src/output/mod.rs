//! The one place that writes results, to a file or to standard output.

mod page;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::Path;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use stack_recorder::format::{FirefoxProfile, FlameGraph};
use stack_recorder_profile::internal::{Format, write_atomically};

pub use self::page::Page;
use crate::failure::{Failure, Result, size_limit_hint};
use crate::input::{Inputs, LoadedInputs, Purpose};
use crate::terminal::{self, Progress};

/// Where a result goes, and in what format.
pub struct Output<'a> {
    /// `None` is standard output.
    file: Option<&'a Path>,
    pub format: Format,
    pub title: Option<&'a str>,
    pub page: Page<'a>,
    pub reuse_threads: bool,
    pub per_cpu_threads: bool,
    /// Tells the user how to get another sample type than the one that folded stacks hold.
    pub sample_type_hint: &'static str,
}

impl<'a> Output<'a> {
    /// Checks the arguments, so that a mistake shows before any long work.
    pub fn new(path: &'a Path, format: Option<Format>) -> Result<Self> {
        let file = Some(path).filter(|path| path.as_os_str() != "-");
        let format = match (format, file) {
            (Some(format), _) => format,
            (None, Some(file)) => Format::of(file)
                .map_err(|why| Failure::Usage(format!("{why}, or give --format")))?,
            (None, None) => Format::Pprof,
        };
        let binary = match format {
            Format::Pprof => Some("pprof"),
            Format::Firefox => Some("a Firefox profile"),
            Format::Trace => Some("a trace"),
            Format::Folded | Format::Svg | Format::Html => None,
        };
        if let Some(what) = binary.filter(|_| file.is_none() && io::stdout().is_terminal()) {
            let message = format!("{what} is not text: redirect it, or give --format folded");
            return Err(Failure::Usage(message));
        }
        Ok(Self {
            file,
            format,
            title: None,
            page: Page::default(),
            reuse_threads: false,
            per_cpu_threads: false,
            sample_type_hint: "-t chooses",
        })
    }

    pub fn purpose(&self) -> Purpose {
        if self.format == Format::Pprof { Purpose::Export } else { Purpose::Display }
    }

    pub fn write(&self, mut loaded: LoadedInputs) -> Result {
        if matches!(self.format, Format::Pprof | Format::Folded) {
            loaded.subtract_base()?;
        }
        let profile = &loaded.profile;
        match self.format {
            Format::Pprof => self.write_with(|out| profile.write_pprof_to(out))?,
            Format::Folded => self.write_with(|out| profile.write_folded_to(out))?,
            Format::Svg => self.write_graph(&loaded, FlameGraph::to_svg)?,
            Format::Html => self.write_graph(&loaded, FlameGraph::to_html)?,
            Format::Firefox => self.write_timeline(&loaded)?,
            Format::Trace => {
                return Err(Failure::Usage("sums cannot be made into a trace".into()));
            }
        }
        profile.warnings().iter().for_each(|warning| terminal::warning(warning));
        if let (Format::Folded, [_, _, ..], Some(chosen)) =
            (self.format, profile.sample_types(), profile.default_sample_type_index())
        {
            let name = profile.sample_types()[chosen].name();
            terminal::note(&format!(
                "folded stacks hold one sample type, here {name}: {}",
                self.sample_type_hint
            ));
        }
        Ok(())
    }

    /// Writes the inputs, which must be traces, as one.
    pub fn write_trace(&self, inputs: &Inputs) -> Result {
        // `write_with` takes only I/O errors, so the real error is passed around it in `joined`.
        let mut joined = Ok(Vec::new());
        let written = self.write_with(|out| {
            joined = inputs.join_traces(out);
            if joined.is_ok() { Ok(()) } else { Err(ErrorKind::Other.into()) }
        });
        let warnings = joined?;
        written.map(|()| warnings.iter().for_each(|warning| terminal::warning(warning)))
    }

    fn write_timeline(&self, LoadedInputs { profile, base, .. }: &LoadedInputs) -> Result {
        if base.is_some() {
            return Err(Failure::Usage("a timeline cannot show a change: leave out --base".into()));
        }
        let timeline = FirefoxProfile::new(profile)
            .reuse_threads(self.reuse_threads)
            .per_cpu_threads(self.per_cpu_threads);
        self.write_with(|out| self.title.map_or(timeline, |name| timeline.name(name)).write_to(out))
    }

    fn write_graph<'p>(
        &self,
        loaded: &'p LoadedInputs,
        draw: fn(&FlameGraph<'p>) -> String,
    ) -> Result {
        let mut graph = self.page.graph(loaded)?;
        if let Some(title) = self.title {
            graph = graph.title(title);
        }
        self.write_with(|out| out.write_all(draw(&graph).as_bytes()))
    }

    fn write_with(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
        let Some(file) = self.file else { return print(write) };
        let _progress = Progress::new(&format!("writing {}", file.display()));
        Ok(write_atomically(file, write)?)
    }
}

/// Parses the value of `--format`.
pub fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::NAMES.map(|(name, _)| name)).try_map(|given| {
        let named = Format::NAMES.into_iter().find(|&(name, _)| name == given);
        named.map(|(_, format)| format).ok_or("not a format")
    })
}

/// Writes to standard output.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).map_err(stdout_failure)
}

/// Writes text to standard output, with its styles only where they are wanted.
pub fn print_styled(text: &str) -> Result {
    anstream::stdout().lock().write_all(text.as_bytes()).map_err(stdout_failure)
}

fn stdout_failure(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::Failed(format!(
            "cannot write to standard output: {error}{}",
            size_limit_hint(&error)
        )),
    }
}
