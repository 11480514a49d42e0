//! `stackrec calls`: prints who calls a function, and what it calls.

use std::cmp::Reverse;
use std::collections::HashMap;

use clap::Args;

use crate::failure::Result;
use crate::report::stacks::{OncePerSample, Stacks, note_view};
use crate::report::table::{self, Table};
use crate::report::{Column, ReportOptions, function};
use crate::terminal;

#[derive(Args)]
pub struct Calls {
    /// The function's name, or a part of it that no other has
    function: String,

    /// Callers and callees to list; 0 is all
    #[arg(short = 'n', long, value_name = "ROWS", default_value = "15")]
    limit: usize,

    #[command(flatten)]
    options: ReportOptions,
}

/// One function's values in one sample type.
#[derive(Default)]
struct Sums {
    flat: i128,
    cumulative: OncePerSample,
    /// By the other function's name, the samples that have that call. Calls to itself are left out.
    callers: HashMap<u32, OncePerSample>,
    callees: HashMap<u32, OncePerSample>,
}

impl Calls {
    pub fn run(self) -> Result {
        let loaded = self.options.load()?;
        let name = function::find(&self.function, &loaded)?;
        let report = self.options.report(loaded)?;
        let mut stacks = Stacks::of_functions(&report.profile, self.options.raw, Some(&name));
        let function = stacks.number_of(&name);

        let tables = report.columns.iter().filter_map(|it| self.to_text(&stacks, it, function));
        let tables = Vec::from_iter(tables);
        report.print(&tables)?;
        match tables[..] {
            [] => terminal::note(&function::has_no_values(&name, &report, self.options.raw)),
            _ => note_view(stacks.charges()),
        }
        Ok(())
    }

    /// `None` if the function has no value in this sample type.
    fn to_text(&self, stacks: &Stacks<'_>, column: &Column, function: u32) -> Option<String> {
        let Sums { flat, cumulative, callers, callees } = add_up(stacks, column, function);
        let mut own = Table::new(column, ["flat", "cum"], "function");
        own.push([Some(flat), Some(cumulative.sum)], stacks.name(function));

        let mut calls = String::new();
        for (heading, sums) in [("called by", callers), ("calls", callees)] {
            let rows = sums.into_iter().map(|(name, call)| (call.sum, stacks.name(name)));
            let mut rows = Vec::from_iter(rows.filter(|&(sum, _)| sum != 0));
            rows.sort_unstable_by_key(|&(sum, name)| (Reverse(sum.abs()), name));
            let left_out = table::truncate(&mut rows, self.limit);
            if !rows.is_empty() {
                // The empty heading keeps these values beneath the function's own `cum`.
                let mut table = Table::new(column, ["", "cum"], heading);
                rows.iter().for_each(|&(sum, name)| table.push([None, Some(sum)], name));
                calls += &(table.to_text() + &left_out);
            }
        }
        let has_values = flat != 0 || cumulative.sum != 0 || !calls.is_empty();
        has_values.then(|| column.heading() + &own.to_text() + &calls)
    }
}

fn add_up(stacks: &Stacks<'_>, column: &Column, function: u32) -> Sums {
    let (mut sums, mut sample) = (Sums::default(), 0);
    stacks.visit_calls(column.index, |value, stack| {
        sample += 1;
        if stack[0] == function {
            sums.flat += value;
        }
        if stack.contains(&function) {
            sums.cumulative.add(sample, value);
        }
        for call in stack.windows(2) {
            let (calls, other) = match (call[0] == function, call[1] == function) {
                (true, false) => (&mut sums.callers, call[1]),
                (false, true) => (&mut sums.callees, call[0]),
                _ => continue,
            };
            calls.entry(other).or_default().add(sample, value);
        }
    });
    sums
}
