//! `stackrec slow`: prints each operation's percentiles, and why the slow ones were slow.

use clap::Args;
use stack_recorder::format::SlowReport;

use crate::failure::{Failure, Result};
use crate::input::{Inputs, Purpose};
use crate::output;
use crate::selection::Selection;
use crate::terminal;

#[derive(Args)]
#[command(mut_arg("slower_than", |arg| arg.help(
    "Compare the operations that took this long, such as 40ms or p99, with the rest [default: p99]"
)))]
pub struct Slow {
    /// Functions for each sample type; 0 is all
    #[arg(short = 'n', long, value_name = "ROWS", default_value = "5")]
    limit: usize,

    #[command(flatten)]
    inputs: Inputs,

    #[command(flatten)]
    selection: Selection,
}

impl Slow {
    pub fn run(mut self) -> Result {
        let mut loaded = self.inputs.load(Purpose::Display)?;
        if loaded.base.is_some() {
            let why = "slow compares the slow operations with the rest, and so takes no --base";
            return Err(Failure::Usage(why.into()));
        }
        let slower_than = self.selection.slower_than.take();
        // The operations' own samples have no frames, and must outlast any selection by those or by type.
        let mut operations = ["operations", "latency", "slowest"].to_vec();
        operations.retain(|name| loaded.profile.total(name).is_some());
        let counts =
            self.selection.by_labels(loaded.profile.keep_sample_types(&operations)?, &loaded);
        self.selection.apply(&mut loaded, Purpose::Display)?;
        let others = loaded.profile.sample_types().iter().map(|of| of.name());
        let others = Vec::from_iter(others.filter(|name| !operations.contains(name)));
        let mut profile = loaded.profile.keep_sample_types(&others)?;
        profile.merge(&counts)?;

        let report = SlowReport::new(&profile).map_err(|error| loaded.input_error(error))?;
        let report = report.rows(if self.limit == 0 { usize::MAX } else { self.limit });
        let report = slower_than.into_iter().fold(report, SlowReport::slower_than);
        loaded.profile.warnings().iter().for_each(|warning| terminal::warning(warning));
        output::print(|out| write!(out, "{report}"))
    }
}
