//! What `top`, `calls`, `tree`, `source` and `check` have in common: their arguments, and the way from
//! the inputs to the sample types that get a table each.
//!
//! `function` finds the function that the user means, `stacks` gives the samples as the chosen view
//! shows them, and `table` prints.

pub mod function;
pub mod stacks;
pub mod table;

use std::collections::BTreeSet;

use clap::Args;
use stack_recorder::Profile;
use stack_recorder::profile::SampleType;
use stack_recorder_profile::internal::Wholes;

use crate::failure::Result;
use crate::input::{Inputs, LoadedInputs, Purpose};
use crate::output;
use crate::selection::Selection;
use crate::terminal::{self, Progress};

#[derive(Args)]
pub struct ReportOptions {
    /// Show every frame where it is. Without this, std, libc, lock and executor frames count towards
    /// their caller, and idle threads are one row
    #[arg(long)]
    pub raw: bool,

    #[command(flatten)]
    inputs: Inputs,

    #[command(flatten)]
    pub selection: Selection,
}

/// The selected samples, or their change since the base.
pub struct Report {
    pub profile: Profile,
    pub columns: Vec<Column>,
}

/// A sample type to show.
pub struct Column {
    /// Its position among a sample's values.
    pub index: usize,
    pub sample_type: SampleType,
    pub total: i64,
    /// The value that counts as 100%: the sum of the `--base` profile, or else of the profile before any
    /// selection, without signs.
    pub whole: f64,
    pub is_change: bool,
}

impl ReportOptions {
    pub fn load(&self) -> Result<LoadedInputs> {
        self.inputs.load(Purpose::Display)
    }

    /// All the options that leave out samples, as they would be typed.
    pub fn description(&self) -> Vec<String> {
        [self.inputs.description(), self.selection.description()].concat()
    }

    /// Applies the selection, and subtracts the base.
    pub fn report(&self, mut loaded: LoadedInputs) -> Result<Report> {
        let is_change = loaded.base.is_some();
        let wholes = Wholes::of(loaded.base.as_ref().unwrap_or(&loaded.profile));
        self.selection.narrow(&mut loaded, Purpose::Display)?;
        let progress = Progress::new("comparing");
        loaded.subtract_base()?;
        drop(progress);

        let (profile, wanted) = (loaded.profile, &self.selection.sample_types);
        let (mut columns, mut seen, mut repeated) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (index, (of, total)) in profile.sample_types().iter().zip(profile.totals()).enumerate()
        {
            let name = of.name();
            if !seen.insert(name) {
                repeated.insert(name);
            } else if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
                let whole = wholes.get(of).unwrap_or(0.0);
                columns.push(Column { index, sample_type: of.clone(), total, whole, is_change });
            }
        }
        for name in repeated {
            terminal::warning(&format!("of the sample types named {name:?}, the first is shown"));
        }
        Ok(Report { profile, columns })
    }
}

impl Report {
    /// Prints the tables with empty lines between them, and then the profile's warnings.
    pub fn print(&self, tables: &[String]) -> Result {
        output::print_styled(&tables.join("\n"))?;
        self.print_warnings();
        Ok(())
    }

    pub fn print_warnings(&self) {
        self.profile.warnings().iter().for_each(|warning| terminal::warning(warning));
    }
}
