//! `stackrec source`: prints a function's source with the values of each line.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use stack_recorder::Profile;
use stack_recorder::profile::Line;
use stack_recorder_profile::internal::view::{Charge, function_name};

use crate::failure::{Failure, Result};
use crate::report::stacks::{OncePerSample, charges, note_view};
use crate::report::table::Table;
use crate::report::{Column, ReportOptions, function};
use crate::sources::Sources;
use crate::terminal;

/// The lines shown before and after each line that has a value.
const CONTEXT: i64 = 4;

/// Minified code has lines of megabytes.
const MAX_LINE_CHARS: usize = 200;

#[derive(Args)]
pub struct Annotate {
    /// The function's name, or a part of it that no other has
    function: String,

    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    options: ReportOptions,
}

#[derive(Default)]
struct Sums {
    flat: i128,
    cumulative: OncePerSample,
}

/// The function's values in one file.
#[derive(Default)]
struct Listing {
    /// The line on which the function starts, or 0.
    start: i64,
    /// By line. Line 0 has the samples whose line is not known.
    lines: BTreeMap<i64, Sums>,
}

/// For each location, how many frames it has, and the depth and the line of those of the function.
type Places<'a> = Vec<(usize, Vec<(usize, Line<'a>)>)>;

impl Annotate {
    pub fn run(self) -> Result {
        let loaded = self.options.load()?;
        let name = function::find(&self.function, &loaded)?;
        let has_lines = |profile| {
            places(profile, &name).iter().flat_map(|it| &it.1).any(|(_, line)| line.line > 0)
        };
        if !loaded.profiles().any(has_lines) {
            return Err(Failure::Failed(format!(
                "{}: it has no line numbers for {name}: build with debug information, or give a file \
                 that has it with --symbols",
                loaded.name
            )));
        }
        let report = self.options.report(loaded)?;
        let (profile, is_raw) = (&report.profile, self.options.raw);
        let (places, charges) = (places(profile, &name), charges(profile, is_raw, Some(&name)));

        let (mut tables, mut texts, mut problems) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
        for column in &report.columns {
            let mut text = String::new();
            for (file, listing) in add_up(profile, &places, &charges, column) {
                let source = texts.entry(file).or_insert_with(|| self.sources.read(file));
                let source = source.as_ref().map(|text| Vec::from_iter(text.lines()));
                problems.extend(listing.problem(file, source.as_deref()));
                let heading =
                    if file.is_empty() { name.clone() } else { format!("{name} in {file}") };
                text += &listing.to_text(column, &heading, &source.unwrap_or_default());
            }
            tables.extend((!text.is_empty()).then(|| column.heading() + &text));
        }
        report.print(&tables)?;
        problems.iter().for_each(|problem| terminal::warning(problem));
        match tables[..] {
            [] => terminal::note(&function::has_no_values(&name, &report, is_raw)),
            _ => note_view(&charges),
        }
        Ok(())
    }
}

fn places<'a>(profile: &'a Profile, function: &str) -> Places<'a> {
    let places = profile.locations().map(|location| {
        let own = location.frames().enumerate().filter(|&(_, it)| function_name(it) == function);
        (location.frames().len(), own.map(|(depth, frame)| (depth, frame.source())).collect())
    });
    places.collect()
}

/// A listing for each file in which the function has a value. Functions in several files may share a name.
fn add_up<'a>(
    profile: &Profile,
    places: &Places<'a>,
    charges: &[Charge],
    column: &Column,
) -> BTreeMap<&'a str, Listing> {
    let mut files = BTreeMap::<_, Listing>::new();
    for (number, (sample, &charge)) in profile.samples().zip(charges).enumerate() {
        let value = i128::from(sample.values()[column.index]);
        let (Charge::Frame { cut }, true) = (charge, value != 0) else { continue };
        let mut frames_before = 0;
        for (frames, own) in sample.locations().map(|location| &places[location.id().index()]) {
            for (depth, line) in own {
                let listing = files.entry(line.file).or_default();
                listing.start = line.start_line.max(0);
                let sums = listing.lines.entry(line.line.max(0)).or_default();
                sums.cumulative.add(number, value);
                if frames_before + depth == cut {
                    sums.flat += value;
                }
            }
            frames_before += frames;
        }
    }
    files.retain(|_, listing| {
        listing.lines.retain(|_, sums| sums.flat != 0 || sums.cumulative.sum != 0);
        !listing.lines.is_empty()
    });
    files
}

impl Listing {
    /// Why the text beside the values is missing or wrong.
    fn problem(&self, file: &str, source: Option<&[&str]>) -> Option<String> {
        let last = *self.lines.keys().next_back().filter(|&&last| last > 0)?;
        match source {
            None => Some(format!(
                "{file:?} was not found, or is not a source file: give its folder with --source-dir"
            )),
            Some(lines) if last > lines.len() as i64 => Some(format!(
                "{file:?} has no line {last}, so it is not the version that was profiled"
            )),
            Some(_) => None,
        }
    }

    /// `source` is empty if the file was not found.
    fn to_text(&self, column: &Column, heading: &str, source: &[&str]) -> String {
        let mut shown = BTreeSet::from_iter(self.lines.keys().copied());
        let around = |&line: &i64| line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT);
        let context = self.lines.keys().filter(|&&line| line > 0).flat_map(around);
        // What comes before the function's first line is another function's.
        let starts_first = self.lines.keys().all(|&line| line == 0 || line >= self.start);
        let first = if starts_first { self.start.max(1) } else { 1 };
        shown.extend(
            context.chain([self.start]).filter(|it| (first..=source.len() as i64).contains(it)),
        );

        let width = shown.last().map_or(1, |last| last.to_string().len());
        let mut table = Table::new(column, ["flat", "cum"], heading);
        let mut previous = 0;
        for line in shown {
            if previous > 0 && line - previous > 1 && !source.is_empty() {
                table.push([None, None], &format!("{:>width$}", "⋮"));
            }
            previous = line;
            let text = match usize::try_from(line - 1).map(|index| source.get(index)) {
                Ok(text) => format!("{line:>width$}  {}", shortened(text.unwrap_or(&""))),
                Err(_) => "[line not known]".to_owned(),
            };
            let sums = self.lines.get(&line);
            let flat = sums.map(|sums| sums.flat).filter(|&flat| flat != 0);
            table.push([flat, sums.map(|sums| sums.cumulative.sum)], text.trim_end());
        }
        table.to_text()
    }
}

fn shortened(line: &str) -> String {
    match line.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    }
    .replace('\t', "    ")
}
