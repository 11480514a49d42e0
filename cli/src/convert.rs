//! `stackrec convert`.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use crate::failure::Result;
use crate::input::Inputs;
use crate::output::{Format, Output};
use crate::selection::Selection;

#[derive(Args)]
pub struct Convert {
    /// Where to write: a .pb.gz, .folded, .svg or .html file, or - for standard output
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    output: PathBuf,

    /// The format to write [default: by the extension, and pprof on standard output]
    #[arg(long)]
    format: Option<Format>,

    /// A flame graph's heading [default: the program's name]
    #[arg(long)]
    title: Option<String>,

    #[command(flatten)]
    inputs: Inputs,

    #[command(flatten)]
    selection: Selection,
}

impl Convert {
    pub fn run(self) -> Result {
        let mut output = Output::new(&self.output, self.format)?;
        output.title = self.title.as_deref();
        let mut loaded = self.inputs.load(output.audience())?;
        self.selection.apply(&mut loaded, output.audience())?;
        output.write(loaded)
    }
}
