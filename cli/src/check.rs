//! `stackrec check`: fails if a value is over a limit, or has grown too much since a base.

use clap::{ArgGroup, Args};
use stack_recorder::Profile;
use stack_recorder_profile::internal::view::why_empty;
use stack_recorder_profile::internal::{absolute_sum, human_value, printable};

use crate::failure::{Failure, Result};
use crate::input::{LoadedInputs, Purpose};
use crate::output;
use crate::quantity::{Dimension, Quantity};
use crate::report::stacks::Stacks;
use crate::report::{ReportOptions, function};
use crate::terminal;

/// A value that equals its limit is within it, also if their last binary digits differ.
const ROUNDING: f64 = 1e-13;

#[derive(Args)]
#[command(group = ArgGroup::new("limit").required(true).multiple(true))]
#[command(mut_arg("sample_types", |arg| arg.required(true).help("The sample types to check")))]
pub struct Check {
    /// Check this function's cumulative value, and not the total: its name, or a part that no other has
    #[arg(long, value_name = "NAME")]
    function: Option<String>,

    /// Fail above this amount, such as 10MiB or 50ms, or above this share of the total, such as 20%
    #[arg(long, value_name = "LIMIT", group = "limit", value_parser = limit)]
    max: Option<Quantity>,

    /// Fail if it has grown since --base by more than this amount or percentage. For a function, 5% means
    /// that its share has risen by five points
    #[arg(long, value_name = "LIMIT", group = "limit", value_parser = limit, requires = "base")]
    max_growth: Option<Quantity>,

    #[command(flatten)]
    options: ReportOptions,
}

fn limit(text: &str) -> std::result::Result<Quantity, &'static str> {
    let limit: Quantity = text.parse()?;
    if limit.amount < 0.0 { Err("a limit cannot be negative") } else { Ok(limit) }
}

/// What one profile has of one sample type, in nanoseconds, bytes or a plain number.
#[derive(Clone, Copy)]
struct Measured {
    dimension: Dimension,
    /// The selected samples, or those of them that have the function.
    value: f64,
    /// The total before any selection.
    whole: f64,
}

impl Measured {
    fn share(self) -> f64 {
        if self.whole == 0.0 { 0.0 } else { 100.0 * self.value / self.whole }
    }
}

/// The outcome for one limit and one sample type.
struct Verdict {
    is_over: bool,
    text: String,
}

impl Check {
    pub fn run(self) -> Result {
        let mut loaded = self.options.load()?;
        self.check_arguments(&loaded)?;
        let function =
            self.function.as_ref().map(|text| function::find(text, &loaded)).transpose()?;
        let names = &self.options.selection.sample_types;
        let mut wholes = Vec::new();
        for name in names {
            let whole = |it: &Profile| it.sample_type_index(name).map(|at| absolute_sum(it, at));
            let own = whole(&loaded.profile).map_err(|error| loaded.input_error(error))?;
            let base = loaded.base.as_ref().map(whole).transpose();
            wholes
                .push((own, base.map_err(|error| Failure::Failed(format!("the base: {error}")))?));
        }
        self.select(&mut loaded)?;

        let mut verdicts = Vec::new();
        for (name, (whole, base_whole)) in names.iter().zip(wholes) {
            let measure = |profile, whole| self.measure(profile, name, function.as_deref(), whole);
            let now = measure(&loaded.profile, whole)?;
            let subject = self.subject(name, function.as_deref());
            if let Some(limit) = self.max {
                verdicts.push(judge_value(&subject, now, fitted(limit, name, now)?));
            }
            if let (Some(limit), Some((base, whole))) =
                (self.max_growth, loaded.base.as_ref().zip(base_whole))
            {
                let before = measure(base, whole)?;
                if before.dimension != now.dimension {
                    let why = "has another unit in the base: compare profiles of the same kind";
                    return Err(Failure::Failed(format!("{name:?} {why}")));
                }
                verdicts.push(self.judge_growth(&subject, before, now, fitted(limit, name, now)?));
            }
            if whole == 0.0 {
                let of = &loaded.profile.sample_types()[loaded.profile.sample_type_index(name)?];
                terminal::warning(&format!("{name} is empty: {}", why_empty(of)));
            }
        }
        loaded.profiles().flat_map(Profile::warnings).for_each(|it| terminal::warning(it));
        print(&verdicts)
    }

    fn check_arguments(&self, loaded: &LoadedInputs) -> Result {
        let is_share = self.max.is_some_and(|limit| limit.dimension == Dimension::Percent);
        let is_part = self.function.is_some() || !self.options.selection.description().is_empty();
        Err(Failure::Usage(match (&loaded.base, self.max_growth) {
            (Some(_), None) => "--base needs --max-growth, which says how much may be added".into(),
            _ if is_share && !is_part => {
                "a total is always 100%: give --max an amount, or name a --function".into()
            }
            _ => return Ok(()),
        }))
    }

    /// Applies the selection. One that matches nothing is probably misspelt, and must not pass.
    fn select(&self, loaded: &mut LoadedInputs) -> Result {
        let has_samples = |it: &LoadedInputs| it.profiles().any(|it| it.samples().len() > 0);
        let (had_samples, filters) = (has_samples(loaded), self.options.selection.description());
        self.options.selection.narrow(loaded, Purpose::Display)?;
        if had_samples && !has_samples(loaded) && !filters.is_empty() {
            let filters = filters.join(" ");
            return Err(Failure::Failed(format!("nothing is left to check: correct {filters}")));
        }
        Ok(())
    }

    /// `whole` is in the sample type's own unit.
    fn measure(
        &self,
        profile: &Profile,
        sample_type: &str,
        function: Option<&str>,
        whole: f64,
    ) -> Result<Measured> {
        let index = profile.sample_type_index(sample_type)?;
        let mut value = 0;
        if let Some(name) = function {
            let mut stacks = Stacks::of_functions(profile, self.options.raw, function);
            let function = stacks.number_of(name);
            stacks.visit(index, |own, stack| {
                if stack.iter().any(|entry| entry.name == function) {
                    value += own;
                }
            });
        } else {
            value = profile.totals()[index].into();
        }
        let of = &profile.sample_types()[index];
        let one = Quantity::new(10f64.powi(of.exponent()), of.unit());
        let (value, whole) = (value as f64 * one.amount, whole * one.amount);
        Ok(Measured { dimension: one.dimension, value, whole })
    }

    fn subject(&self, sample_type: &str, function: Option<&str>) -> String {
        let function = function.map(|name| format!(" in {name}")).unwrap_or_default();
        match &self.options.description()[..] {
            [] => format!("{sample_type}{function}"),
            filters => format!("{sample_type}{function} ({})", filters.join(" ")),
        }
    }

    fn judge_growth(
        &self,
        subject: &str,
        before: Measured,
        now: Measured,
        limit: Quantity,
    ) -> Verdict {
        let amount = |amount| show(amount, now.dimension);
        let amounts =
            format!("{subject} went from {} to {}", amount(before.value), amount(now.value));
        let percent = |amount| show(amount, Dimension::Percent);
        if limit.dimension != Dimension::Percent {
            let growth = now.value - before.value;
            let text = format!("{amounts} ({})", signed(growth, amount));
            judge(text, now.value, before.value, limit.amount, amount)
        } else if self.function.is_some() {
            let (old, new) = (before.share(), now.share());
            let points = |amount| format!("{} points", show(amount, Dimension::Plain));
            let change = signed(new - old, points);
            let text =
                format!("{subject} went from {} to {} ({change})", percent(old), percent(new));
            judge(text, new, old, limit.amount, points)
        } else if before.value == 0.0 {
            let is_over = now.value > 0.0;
            let place = if is_over { "over any" } else { "within the" };
            Verdict { is_over, text: format!("{amounts}, {place} limit in percent") }
        } else {
            let [old, new] = [before, now].map(|it| 100.0 * it.value / before.value.abs());
            judge(
                format!("{amounts} ({})", signed(new - old, percent)),
                new,
                old,
                limit.amount,
                percent,
            )
        }
    }
}

/// Checks that the limit's unit suits the sample type. Zero needs no unit.
fn fitted(limit: Quantity, sample_type: &str, measured: Measured) -> Result<Quantity> {
    let example = match measured.dimension {
        own if [own, Dimension::Percent].contains(&limit.dimension) => return Ok(limit),
        _ if limit == (Quantity { amount: 0.0, dimension: Dimension::Plain }) => return Ok(limit),
        Dimension::Time => "a time: give a limit such as 50ms",
        Dimension::Size => "a size: give a limit such as 10MiB",
        Dimension::Percent | Dimension::Plain => "a count: give a limit such as 1000",
    };
    Err(Failure::Failed(format!("{sample_type} is {example}")))
}

fn judge_value(subject: &str, now: Measured, limit: Quantity) -> Verdict {
    let amount = |amount| show(amount, now.dimension);
    if limit.dimension == Dimension::Percent {
        let percent = |amount| show(amount, Dimension::Percent);
        let (share, value, whole) = (percent(now.share()), amount(now.value), amount(now.whole));
        judge(
            format!("{subject} is {share} ({value} of {whole})"),
            now.share(),
            0.0,
            limit.amount,
            percent,
        )
    } else {
        judge(format!("{subject} is {}", amount(now.value)), now.value, 0.0, limit.amount, amount)
    }
}

/// Whether `value` is more than `limit` above `start`. The words for that follow `text`.
fn judge(
    text: String,
    value: f64,
    start: f64,
    limit: f64,
    show: impl Fn(f64) -> String,
) -> Verdict {
    let excess = value - start - limit;
    let is_over = excess > value.abs() * ROUNDING;
    let place = if is_over { format!("{} over", show(excess)) } else { "within".to_owned() };
    Verdict { is_over, text: format!("{text}, {place} the limit of {}", show(limit)) }
}

fn signed(amount: f64, show: impl Fn(f64) -> String) -> String {
    format!("{}{}", if amount > 0.0 { "+" } else { "" }, show(amount))
}

fn show(amount: f64, dimension: Dimension) -> String {
    match dimension {
        Dimension::Time => human_value(amount.round() as i64, "nanoseconds"),
        Dimension::Size => human_value(amount.round() as i64, "bytes"),
        Dimension::Percent => format!("{}%", show(amount, Dimension::Plain)),
        Dimension::Plain if amount.fract() == 0.0 => human_value(amount as i64, "count"),
        // A small excess must not read as zero.
        Dimension::Plain if amount.abs() < 0.01 => format!("{amount:.1e}"),
        Dimension::Plain => {
            format!("{amount:.2}").trim_end_matches('0').trim_end_matches('.').into()
        }
    }
}

fn print(verdicts: &[Verdict]) -> Result {
    let printed = output::print(|out| {
        verdicts.iter().try_for_each(|Verdict { is_over, text }| {
            writeln!(out, "{} {}", if *is_over { "FAILED:" } else { "ok:" }, printable(text))
        })
    });
    // The verdict stands even if nobody reads it.
    if verdicts.iter().any(|verdict| verdict.is_over) { Err(Failure::OverLimit) } else { printed }
}
