//! `--label KEY=VALUE`, which matches as pprof's `-tagfocus` does.
//!
//! The value is a list of alternatives with commas between them. Each is a number, a range of numbers,
//! or a regular expression that may match any part of a text. Unlike in pprof, a value that the label
//! really has is never read as a list or a pattern, so that any value can be pasted. It matches itself and
//! itself followed by more words: `blocked` takes `blocked in futex`, and `worker-1` leaves `worker-10`.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::str::FromStr;

use regex::Regex;
use stack_recorder::profile::Label;
use stack_recorder::{LabelValue, Profile};

use crate::quantity::{Dimension, Quantity};

/// How many of the other values that match a note names.
const VALUES_IN_NOTE: usize = 3;

#[derive(Clone)]
pub struct LabelFilter {
    pub key: String,
    value: String,
}

impl FromStr for LabelFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) =
            text.split_once('=').ok_or("write it as KEY=VALUE, such as tenant=acme")?;
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

impl fmt::Display for LabelFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

impl LabelFilter {
    /// Reads the value in the light of the texts that the label has in these profiles.
    pub fn matcher<'p>(&self, profiles: impl Iterator<Item = &'p Profile>) -> LabelMatcher<'_> {
        let labels = profiles.flat_map(Profile::samples).flat_map(|sample| sample.labels());
        let mut texts = BTreeSet::new();
        texts.extend(labels.filter(|label| label.key == self.key).filter_map(text_of));

        let is_value = texts.contains(&*self.value);
        let parts = if is_value { vec![&*self.value] } else { self.value.split(',').collect() };
        let mut remark = None;
        let alternative = |part| match Range::parse(part) {
            Some(range) => Alternative::Numbers(part, range),
            None if texts.contains(part) => Alternative::Value(part),
            None => Regex::new(part).map(Alternative::Pattern).unwrap_or_else(|_| {
                remark = Some(format!("{part:?} is not a valid pattern, so it is taken as text"));
                Alternative::Text(part)
            }),
        };
        let alternatives: Vec<_> = parts.into_iter().map(alternative).collect();

        let matches = |text: &&str| alternatives.iter().any(|it| it.matches_text(text));
        let others = texts.iter().copied().filter(|text| is_value && *text != self.value);
        let others: Vec<&str> = others.filter(matches).collect();
        if !others.is_empty() {
            let named = others.iter().take(VALUES_IN_NOTE).map(|text| format!("{text:?}"));
            let more = if others.len() > VALUES_IN_NOTE { " and more" } else { "" };
            remark = Some(format!(
                "--label {self} also matches {}{more}: '{}=^{}$' would not",
                Vec::from_iter(named).join(", "),
                self.key,
                regex::escape(&self.value),
            ));
        }
        LabelMatcher { filter: self, alternatives, remark }
    }
}

fn text_of(label: Label<'_>) -> Option<&str> {
    match label.value {
        LabelValue::Text(text) => Some(text),
        _ => None,
    }
}

pub struct LabelMatcher<'a> {
    filter: &'a LabelFilter,
    alternatives: Vec<Alternative<'a>>,
    /// Says that the value is not read as the user may expect.
    pub remark: Option<String>,
}

impl LabelMatcher<'_> {
    /// Keeps the samples that have a matching label.
    pub fn apply(&self, profile: &Profile) -> Profile {
        // Many samples share few texts, and a pattern is slower than a lookup.
        let mut answers: HashMap<String, bool> = HashMap::new();
        let mut matches = |label: Label<'_>| match text_of(label) {
            None => self.alternatives.iter().any(|it| it.matches_number(label)),
            Some(text) => answers.get(text).copied().unwrap_or_else(|| {
                let answer = self.alternatives.iter().any(|it| it.matches_text(text));
                answers.insert(text.to_owned(), answer);
                answer
            }),
        };
        profile.filter(|sample| {
            sample.labels().filter(|label| label.key == self.filter.key).any(&mut matches)
        })
    }
}

enum Alternative<'a> {
    /// As typed, and as parsed.
    Numbers(&'a str, Range),
    /// One that the label really has.
    Value(&'a str),
    /// An invalid pattern.
    Text(&'a str),
    Pattern(Regex),
}

impl Alternative<'_> {
    fn matches_text(&self, text: &str) -> bool {
        match self {
            // Some producers store numbers as text, where 1 must not match 10.
            Self::Numbers(typed, _) => text == *typed,
            Self::Value(value) => text
                .strip_prefix(value)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(' ')),
            Self::Text(part) => text.contains(part),
            Self::Pattern(pattern) => pattern.is_match(text),
        }
    }

    fn matches_number(&self, label: Label<'_>) -> bool {
        match (self, label.value) {
            (Self::Numbers(_, range), LabelValue::Number(number)) => range.contains(number, label),
            // A number in a unit that is not known, as tables show it: `12 rows`.
            (Self::Pattern(pattern), _) => pattern.as_str() == label.value_with_unit(),
            (Self::Value(typed) | Self::Text(typed) | Self::Numbers(typed, _), _) => {
                *typed == label.value_with_unit()
            }
        }
    }
}

/// `4kb`, `4kb:`, `:1mb` or `4kb:1mb`. Both ends are included.
struct Range {
    low: Option<Bound>,
    high: Option<Bound>,
}

#[derive(Clone, Copy)]
enum Bound {
    /// In the label's own unit. It may be an ID, which has more digits than an `f64`.
    Bare(i64),
    WithUnit(Quantity),
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let bound = |text: &str| match (text.parse(), text.parse::<Quantity>()) {
            _ if text.is_empty() => Some(None),
            (Ok(number), _) => Some(Some(Bound::Bare(number))),
            (_, Ok(it)) if matches!(it.dimension, Dimension::Time | Dimension::Size) => {
                Some(Some(Bound::WithUnit(it)))
            }
            _ => None,
        };
        let (low, high) = text.split_once(':').unwrap_or((text, text));
        let (low, high) = (bound(low)?, bound(high)?);
        (low.is_some() || high.is_some()).then_some(Self { low, high })
    }

    fn contains(&self, number: i64, label: Label<'_>) -> bool {
        // These are pprof's rules for a label without a unit.
        let unit = match (label.unit, label.key) {
            ("", "request" | "alignment") => "bytes",
            ("", key) => key,
            (unit, _) => unit,
        };
        let own = Quantity::new(number as f64, unit);
        let compare = |bound| match bound {
            Bound::Bare(bound) => Some(number.cmp(&bound)),
            Bound::WithUnit(bound) if bound.dimension != own.dimension => None,
            Bound::WithUnit(bound) => own.amount.partial_cmp(&bound.amount),
        };
        self.low.is_none_or(|low| compare(low).is_some_and(|order| order.is_ge()))
            && self.high.is_none_or(|high| compare(high).is_some_and(|order| order.is_le()))
    }
}
