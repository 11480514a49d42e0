//! `stackrec top`: prints a table of the largest values for each sample type.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anstyle::Style;
use clap::{Args, ValueEnum};
use serde_json::json;
use stack_recorder::Profile;
use stack_recorder::profile::{GroupBy, SampleType, TopRow};
use stack_recorder_profile::internal::{human_value, printable};

use crate::failure::{Failure, Result};
use crate::input::{Inputs, LoadedInputs, Purpose};
use crate::output;
use crate::selection::Selection;
use crate::terminal::{self, Progress};

const DEFAULT_ROWS: usize = 15;

/// There is a table for each pair of a label key and a sample type, and a small file can have
/// thousands of both.
const MAX_TABLES: usize = 2048;

#[derive(Args)]
pub struct Top {
    /// What a row stands for: function, line, label (a table for each key) or label=KEY
    #[arg(long, value_name = "WHAT", default_value = "function", value_parser = grouping)]
    by: Grouping,

    /// Which value orders the rows
    #[arg(long, value_name = "VALUE", default_value = "flat")]
    sort: Order,

    /// Rows in each table; 0 is all [default: 15, and all with --json]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    /// Print JSON with exact values, for scripts
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    inputs: Inputs,

    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone)]
enum Grouping {
    Function,
    Line,
    Label(Option<String>),
}

fn grouping(text: &str) -> std::result::Result<Grouping, &'static str> {
    match (text, text.strip_prefix("label=")) {
        ("function", _) => Ok(Grouping::Function),
        ("line", _) => Ok(Grouping::Line),
        ("label", _) => Ok(Grouping::Label(None)),
        (_, Some(key)) => Ok(Grouping::Label(Some(key.to_owned()))),
        _ => Err("give function, line, label or label=KEY"),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Order {
    Flat,
    #[value(alias = "cum")]
    Cumulative,
}

struct Table<'a> {
    sample_type: &'a SampleType,
    by: GroupBy<'a>,
    total: i64,
    /// The value that counts as 100%: the sum of the `--base` profile, or else of the profile
    /// before any selection, without signs.
    denominator: f64,
    rows: Vec<TopRow>,
    rows_left_out: usize,
}

impl Top {
    pub fn run(self) -> Result {
        let mut loaded = self.inputs.load(Purpose::Display)?;
        let keys = self.label_keys(&loaded)?;
        let groupings = match self.by {
            Grouping::Function => vec![GroupBy::Function],
            Grouping::Line => vec![GroupBy::Line],
            Grouping::Label(_) => keys.iter().map(|key| GroupBy::Label(key)).collect(),
        };
        let types = match self.selection.sample_types.len() {
            0 => loaded.profile.sample_types().len(),
            chosen => chosen,
        };
        if types * groupings.len() > MAX_TABLES {
            return Err(Failure::Failed(format!(
                "{}: it would take more than the limit of {MAX_TABLES} tables: \
                 choose with --by label=KEY",
                loaded.name
            )));
        }
        let is_change = loaded.base.is_some();
        let denominators = absolute_sums(loaded.base.as_ref().unwrap_or(&loaded.profile));
        self.selection.narrow(&mut loaded, Purpose::Display)?;

        let progress = Progress::new("adding up");
        loaded.subtract_base()?;
        let (profile, mut tables) = (&loaded.profile, Vec::new());
        let wanted = &self.selection.sample_types;
        let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
        for (sample_type, total) in profile.sample_types().iter().zip(profile.totals()) {
            let name = sample_type.name();
            if !seen.insert(name) {
                repeated.insert(name);
            } else if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
                // Subtracting may have changed the power of ten in the unit.
                let denominator = denominators.iter().find(|(of, _)| of.name() == name);
                let denominator = denominator.map_or(0.0, |(of, sum)| {
                    sum * 10f64.powi((of.exponent() - sample_type.exponent()).min(f64::MAX_10_EXP))
                });
                for &by in &groupings {
                    let (rows, rows_left_out) = self.sort_and_truncate(profile.top(name, by)?);
                    tables.push(Table { sample_type, by, total, denominator, rows, rows_left_out });
                }
            }
        }
        drop(progress);
        for name in repeated {
            terminal::warning(&format!("of the sample types named {name:?}, the first is shown"));
        }

        if self.json {
            output::print(|out| writeln!(out, "{}", to_json(&tables, profile)))?;
        } else {
            let texts: Vec<String> = tables.iter().map(|table| table.to_text(is_change)).collect();
            output::print_styled(&texts.join("\n"))?;
        }
        profile.warnings().iter().for_each(|warning| terminal::warning(warning));
        Ok(())
    }

    /// The label keys that get a table each.
    fn label_keys(&self, loaded: &LoadedInputs) -> Result<Vec<String>> {
        let Grouping::Label(wanted) = &self.by else { return Ok(Vec::new()) };
        let samples = [&loaded.profile].into_iter().chain(&loaded.base).flat_map(Profile::samples);
        let mut keys = BTreeSet::new();
        keys.extend(samples.flat_map(|sample| sample.labels()).map(|label| label.key));
        let problem = match wanted {
            _ if keys.is_empty() => "no sample has a label".to_owned(),
            None => return Ok(keys.into_iter().map(str::to_owned).collect()),
            Some(key) if keys.contains(key.as_str()) => return Ok(vec![key.clone()]),
            Some(key) => format!("there is no label {key:?}; it has {:?}", Vec::from_iter(keys)),
        };
        Err(Failure::Failed(format!("{}: {problem}", loaded.name)))
    }

    /// Returns the rows to show, and how many were left out.
    fn sort_and_truncate(&self, mut rows: Vec<TopRow>) -> (Vec<TopRow>, usize) {
        if self.sort == Order::Cumulative {
            rows.sort_by_key(|row| Reverse(row.cumulative.unsigned_abs()));
        }
        let limit = self.limit.unwrap_or(if self.json { 0 } else { DEFAULT_ROWS });
        let left_out = if limit == 0 { 0 } else { rows.len().saturating_sub(limit) };
        rows.truncate(rows.len() - left_out);
        (rows, left_out)
    }
}

/// For each sample type, the sum of its values without their signs.
fn absolute_sums(profile: &Profile) -> Vec<(SampleType, f64)> {
    let columns = profile.sample_types().iter().enumerate();
    let sum = |column: usize| profile.samples().map(|s| (s.values()[column] as f64).abs()).sum();
    columns.map(|(column, sample_type)| (sample_type.clone(), sum(column))).collect()
}

impl Table<'_> {
    fn to_text(&self, is_change: bool) -> String {
        let (bold, dim) = (Style::new().bold(), Style::new().dimmed());
        let unit = self.sample_type.unit();
        let sign = |value: i64| if is_change && value > 0 { "+" } else { "" };
        let amount = |value: i64| format!("{}{}", sign(value), human_value(value, unit));
        let percent = |value: i64| match self.denominator {
            0.0 => "-".to_owned(),
            denominator => format!("{}{:.1}%", sign(value), 100.0 * value as f64 / denominator),
        };

        let mut total = amount(self.total);
        let is_count = matches!(unit, "" | "count") || self.sample_type.exponent() != 0;
        if total.ends_with(|c: char| c.is_ascii_digit()) && !is_count {
            total = format!("{total} {}", printable(unit));
        }
        let denominator = human_value(self.denominator.round() as i64, unit);
        let context = match is_change {
            true => format!(" since a base of {denominator}"),
            false if denominator != human_value(self.total, unit) => {
                format!(" (percentages of {denominator})")
            }
            false => String::new(),
        };
        let name = printable(self.sample_type.name());
        let mut text = format!("{bold}{name}: {total}{bold:#}{context}\n");
        if self.rows.is_empty() {
            return text;
        }

        let values = self.rows.iter().flat_map(|row| [row.flat, row.cumulative]);
        let value_width =
            values.clone().map(|value| amount(value).chars().count()).fold(9, usize::max);
        let percent_width = values.map(|value| percent(value).len()).fold(6, usize::max);
        let line = |[flat, flat_percent, sum, sum_percent, name]: [&str; 5]| {
            format!(
                "  {flat:>value_width$} {flat_percent:>percent_width$}  {sum:>value_width$} {sum_percent:>percent_width$}  {name}"
            )
        };
        let heading = line(["flat", "flat%", "cum", "cum%", &printable(self.heading())]);
        text += &format!("{dim}{heading}{dim:#}\n");
        for &TopRow { ref name, flat, cumulative: sum, .. } in &self.rows {
            let name = if name.is_empty() { "\"\"".into() } else { printable(name) };
            text += &line([&amount(flat), &percent(flat), &amount(sum), &percent(sum), &name]);
            text.push('\n');
        }
        if self.rows_left_out > 0 {
            text += &format!("  {dim}and {} more: -n 0 shows all{dim:#}\n", self.rows_left_out);
        }
        text
    }

    fn heading(&self) -> &str {
        match self.by {
            GroupBy::Label(key) => key,
            GroupBy::Line => "line",
            _ => "function",
        }
    }
}

fn to_json(tables: &[Table<'_>], profile: &Profile) -> String {
    let row =
        |row: &TopRow| json!({"name": row.name, "flat": row.flat, "cumulative": row.cumulative});
    let table = |table: &Table<'_>| {
        json!({
            "sample_type": table.sample_type.name(),
            "unit": table.sample_type.unit(),
            "label": matches!(table.by, GroupBy::Label(_)).then(|| table.heading()),
            "total": table.total,
            "rows": table.rows.iter().map(row).collect::<Vec<_>>(),
        })
    };
    let tables: Vec<_> = tables.iter().map(table).collect();
    let text = json!({"tables": tables, "warnings": profile.warnings()}).to_string();

    // JSON allows some characters that a terminal would act on, and `</`, which would end an HTML
    // script. Those are escaped.
    let mut safe = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let character = &text[at..at + c.len_utf8()];
        if printable(character) != character || text[at..].starts_with("</") {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
