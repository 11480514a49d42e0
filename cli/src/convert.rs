//! `stackrec convert`: merges its inputs, and writes them in any format.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use stack_recorder_profile::internal::Format;

use crate::failure::{Failure, Result};
use crate::input::Inputs;
use crate::output::{Output, Page, format_parser};
use crate::selection::Selection;
use crate::sources::Sources;

#[derive(Args)]
#[command(mut_arg("folders", |folders| folders.requires("source")))]
pub struct Convert {
    /// Where to write: a .pb.gz, .folded, .svg, .html, .json.gz (Firefox) or .pftrace file, or - for standard output
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    output: PathBuf,

    /// The format to write [default: by the extension, and pprof on standard output]
    #[arg(long, value_parser = format_parser())]
    format: Option<Format>,

    /// A flame graph's heading, or a Firefox profile's name [default: the program's name]
    #[arg(long, visible_alias = "profile-name")]
    title: Option<String>,

    /// Put the source around the sampled lines into a flame graph's page, for whoever gets the file
    #[arg(long)]
    source: bool,

    #[command(flatten)]
    sources: Sources,

    /// In a Firefox profile, merge threads of one name whose lives do not overlap
    #[arg(long)]
    reuse_threads: bool,

    /// In a Firefox profile, add a track for each processor
    #[arg(long)]
    per_cpu_threads: bool,

    #[command(flatten)]
    inputs: Inputs,

    #[command(flatten)]
    selection: Selection,
}

impl Convert {
    pub fn run(mut self) -> Result {
        let mut output = Output::new(&self.output, self.format)?;
        output.title = self.title.as_deref();
        (output.reuse_threads, output.per_cpu_threads) = (self.reuse_threads, self.per_cpu_threads);
        if (self.reuse_threads || self.per_cpu_threads) && output.format != Format::Firefox {
            let message =
                "--reuse-threads and --per-cpu-threads shape a timeline: write a .json.gz";
            return Err(Failure::Usage(message.into()));
        }
        let sources = self.source.then_some(&self.sources);
        if matches!(output.format, Format::Html | Format::Svg) {
            let loaded;
            (output.page, loaded) = Page::load(self.inputs, &self.selection, sources)?;
            return output.write(loaded);
        }
        if sources.is_some() {
            return Err(Failure::Usage("only a page can hold source: write a .html".into()));
        }
        if output.format == Format::Trace {
            if self.inputs.selects_or_compares() || !self.selection.is_empty() {
                let message = "traces are copied whole: to keep a part, write another format";
                return Err(Failure::Usage(message.into()));
            }
            return output.write_trace(&self.inputs);
        }
        self.inputs.trace.raw_samples = output.format == Format::Firefox;
        self.inputs.trace.thread_labels |= self.selection.needs_thread_labels();
        let mut loaded = self.inputs.load(output.purpose())?;
        self.selection.apply(&mut loaded, output.purpose())?;
        output.write(loaded)
    }
}
