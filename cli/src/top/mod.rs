//! `stackrec top`: prints a table of the largest values for each sample type.
//!
//! `rows` adds up the samples, and `json` writes the tables for scripts.

mod json;
mod rows;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use clap::{Args, ValueEnum};
use stack_recorder::Profile;

use crate::failure::{Failure, Result};
use crate::input::LoadedInputs;
use crate::output;
use crate::report::stacks::note_view;
use crate::report::table::{self, Table};
use crate::report::{Column, ReportOptions};
use crate::terminal::Progress;
use rows::{FrameGroup, Row};

const DEFAULT_ROWS: usize = 15;

/// There is a table for each pair of a label key and a sample type, and a small file can have
/// thousands of both.
const MAX_TABLES: usize = 2048;

#[derive(Args)]
pub struct Top {
    /// What a row stands for: function, line, library, label (a table for each key) or label=KEY
    #[arg(long, value_name = "WHAT", default_value = "function", value_parser = grouping)]
    by: Grouping,

    /// Which value orders the rows
    #[arg(long, value_name = "VALUE", default_value = "flat")]
    sort: Order,

    /// Rows in each table; 0 is all [default: 15, and all with --json]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    /// Print JSON with exact values, for scripts. Its rows are those of --raw
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: ReportOptions,
}

#[derive(Clone)]
enum Grouping {
    Frame(FrameGroup),
    Label(Option<String>),
}

fn grouping(text: &str) -> std::result::Result<Grouping, &'static str> {
    let group = FrameGroup::ALL.into_iter().find(|group| group.name() == text);
    match (group, text.strip_prefix("label=")) {
        (Some(group), _) => Ok(Grouping::Frame(group)),
        (_, Some(key)) => Ok(Grouping::Label(Some(key.to_owned()))),
        _ if text == "label" => Ok(Grouping::Label(None)),
        _ => Err("give function, line, library, label or label=KEY"),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Order {
    Flat,
    #[value(alias = "cum")]
    Cumulative,
}

/// The rows of one table.
struct Ranking<'a> {
    column: &'a Column,
    /// The key, if the rows are a label's values.
    label: Option<&'a str>,
    rows: Vec<Row>,
    /// The remark on the rows that `-n` left out.
    left_out: String,
}

impl Top {
    pub fn run(self) -> Result {
        let loaded = self.options.load()?;
        let keys = self.label_keys(&loaded)?;
        let report = self.options.report(loaded)?;

        let progress = Progress::new("adding up");
        let stacks = match self.by {
            Grouping::Frame(group) => Some(group.stacks(&report.profile, self.is_raw())),
            Grouping::Label(_) => None,
        };
        let mut rankings = Vec::new();
        for column in &report.columns {
            if let Some(stacks) = &stacks {
                rankings.push(self.rank(column, None, rows::of_frames(stacks, column)));
            }
            for key in &keys {
                let rows = rows::of_label(&report.profile, column, key)?;
                rankings.push(self.rank(column, Some(key), rows));
            }
        }
        drop(progress);

        if self.json {
            output::print(|out| writeln!(out, "{}", json::to_json(&rankings, &report.profile)))?;
            report.print_warnings();
            return Ok(());
        }
        report.print(&Vec::from_iter(rankings.iter().map(|ranking| self.to_text(ranking))))?;
        if let (Some(stacks), Grouping::Frame(FrameGroup::Function | FrameGroup::Line)) =
            (&stacks, &self.by)
        {
            note_view(stacks.charges());
        }
        Ok(())
    }

    fn is_raw(&self) -> bool {
        self.options.raw || self.json
    }

    /// The label keys that get a table each.
    fn label_keys(&self, loaded: &LoadedInputs) -> Result<Vec<String>> {
        let Grouping::Label(wanted) = &self.by else { return Ok(Vec::new()) };
        let samples = loaded.profiles().flat_map(Profile::samples);
        let mut keys = BTreeSet::new();
        keys.extend(samples.flat_map(|sample| sample.labels()).map(|label| label.key));
        let types = match self.options.selection.sample_types.len() {
            0 => loaded.profile.sample_types().len(),
            chosen => chosen,
        };
        let problem = match wanted {
            _ if keys.is_empty() => "no sample has a label".to_owned(),
            None if types * keys.len() > MAX_TABLES => format!(
                "it would take more than the limit of {MAX_TABLES} tables: choose with --by label=KEY"
            ),
            None => return Ok(keys.into_iter().map(str::to_owned).collect()),
            Some(key) if keys.contains(key.as_str()) => return Ok(vec![key.clone()]),
            Some(key) => format!("there is no label {key:?}; it has {:?}", Vec::from_iter(keys)),
        };
        Err(Failure::Failed(format!("{}: {problem}", loaded.name)))
    }

    fn rank<'a>(
        &self,
        column: &'a Column,
        label: Option<&'a str>,
        mut rows: Vec<Row>,
    ) -> Ranking<'a> {
        let key = |row: &Row| {
            let (flat, cumulative) = (row.flat.abs(), row.cumulative.abs());
            let values =
                if self.sort == Order::Flat { (flat, cumulative) } else { (cumulative, flat) };
            // Callers with equal values read as the stack does. A script gets them by name.
            (Reverse(values), if self.json { 0 } else { row.distance })
        };
        rows.sort_unstable_by(|a, b| (key(a), &a.name).cmp(&(key(b), &b.name)));
        // The idle threads come last, and take no row away from the work.
        let idle = rows.iter().position(|row| row.is_idle && !self.is_raw());
        let idle = idle.map(|at| rows.remove(at));
        let limit = self.limit.unwrap_or(if self.json { 0 } else { DEFAULT_ROWS });
        let left_out = table::truncate(&mut rows, limit);
        rows.extend(idle);
        Ranking { column, label, rows, left_out }
    }

    fn to_text(&self, Ranking { column, label, rows, left_out }: &Ranking<'_>) -> String {
        if rows.is_empty() {
            return column.heading() + &column.why_empty();
        }
        let heading = match self.by {
            Grouping::Frame(group) => group.name(),
            Grouping::Label(_) => label.unwrap_or_default(),
        };
        let mut table = Table::new(column, ["flat", "cum"], heading);
        rows.iter().for_each(|row| table.push([Some(row.flat), Some(row.cumulative)], &row.name));
        column.heading() + &table.to_text() + left_out
    }
}
