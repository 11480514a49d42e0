//! The interactive page with the flame graph, as one HTML or SVG file that loads nothing else.
//!
//! `data` encodes every stack, label and value as JSON, and the modules in `viewer/` work out from that
//! whatever the user asks to see. `viewer/main.js` is where they start. The SVG also holds static shapes
//! from `picture`, which show where scripts do not run.

mod appearance;
mod data;
mod json;
mod labels;
mod names;
mod picture;
mod script;
mod slices;
mod source;
mod stacks;

use std::borrow::Cow;
use std::path::Path;

use super::file::write_atomically;
use super::{escape_html, printable};
use crate::host::OwnWork;
use crate::profile::SampleType;
use crate::profile::scale::CommonScale;
use crate::profile::wholes::{Wholes, absolute_sum};
use crate::{Error, ErrorKind, Profile};

const STYLE: &str = include_str!("viewer/style.css");

/// A page that shows a profile: a flame graph and a table of functions, each function's callers, callees
/// and lines, and filters by label and latency. A profile with [raw samples](Profile::raw_samples) can
/// also be filtered by time.
///
/// It opens on the profile's default sample type. The file holds every stack and label of the profile,
/// and no source unless you [add it](Self::source).
///
/// ```no_run
/// use stack_recorder_profile::format::FlameGraph;
///
/// # let (before, after) = <(stack_recorder_profile::Profile, stack_recorder_profile::Profile)>::default();
/// FlameGraph::new(&after).write("after.html")?;
/// FlameGraph::new(&after).base(&before)?.title("The new cache").write("change.svg")?;
/// # Ok::<(), stack_recorder_profile::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FlameGraph<'a> {
    profile: Cow<'a, Profile>,
    base: Option<Cow<'a, Profile>>,
    title: String,
    subtitle: Option<String>,
    /// What made the profile a part of a larger one, and that one's sums without their signs.
    filter: String,
    wholes: Wholes,
    excerpts: Vec<source::Excerpt>,
    sample_type: Option<usize>,
}

impl<'a> FlameGraph<'a> {
    /// A graph of `profile`, titled with the name of its program.
    pub fn new(profile: &'a Profile) -> Self {
        let _own_work = OwnWork::begin();
        let program = profile.mappings().first().map(|mapping| mapping.file_name());
        let is_file = |name: &&str| !name.is_empty() && !name.starts_with('[');
        let title = program.filter(is_file).unwrap_or("Flame graph").to_owned();
        Self {
            profile: Cow::Borrowed(profile),
            base: None,
            title,
            subtitle: None,
            filter: String::new(),
            wholes: Wholes::default(),
            excerpts: Vec::new(),
            sample_type: None,
        }
    }

    /// Shows the change since `base`: red where a frame grew and blue where it shrank. Each stack is
    /// as wide as the larger of its two values, so code that is gone still shows. A sample type that
    /// `base` lacks is drawn plain.
    ///
    /// # Errors
    ///
    /// If the two profiles have no sample type of the same name and unit.
    pub fn base(mut self, base: &'a Profile) -> Result<Self, Error> {
        let scale = CommonScale::of(&self.profile, base);
        if let Cow::Owned(rescaled) = scale.applied_to(&self.profile) {
            self.profile = Cow::Owned(rescaled);
        }
        let base = scale.applied_to(base);
        if self.profile.sample_types().iter().all(|own| column_in(&base, own).is_none()) {
            let list = |profile: &Profile| {
                let types = profile.sample_types().iter();
                let types: Vec<_> = types.map(|t| format!("{}/{}", t.name(), t.unit())).collect();
                format!("[{}]", printable(&types.join(", ")))
            };
            return Err(Error::new(format!(
                "the profile has the sample types {} and the base {}: choose a base that shares one",
                list(&self.profile),
                list(&base)
            )).with_kind(ErrorKind::InvalidInput));
        }
        Ok(Self { base: Some(base), ..self })
    }

    /// Opens on this sample type. It is also the one that an SVG shows without scripts.
    ///
    /// # Errors
    ///
    /// If the profile has no such type. The message lists those that it has.
    pub fn sample_type(self, name: &str) -> Result<Self, Error> {
        Ok(Self { sample_type: Some(self.profile.sample_type_index(name)?), ..self })
    }

    /// Sets the heading.
    pub fn title(self, title: impl Into<String>) -> Self {
        Self { title: title.into(), ..self }
    }

    /// Sets the words beside the heading, such as the names of the profile's file and its base's.
    pub fn subtitle(self, subtitle: impl Into<String>) -> Self {
        Self { subtitle: Some(subtitle.into()), ..self }
    }

    /// Says that the profile is what `filter`, which may be any words, has left of `whole`. The page shows
    /// those words, and its percentages are of `whole`. With a [`base`](Self::base) they are of the base,
    /// so give the whole of that.
    pub fn part_of(self, whole: &Profile, filter: impl Into<String>) -> Self {
        Self { filter: filter.into(), wholes: Wholes::of(whole), ..self }
    }

    /// Puts the source around each sampled line into the page, for whoever gets the file to read. `read`
    /// is called with each path that the profile names, and gives that file's text if it may be shown.
    pub fn source(self, read: impl FnMut(&str) -> Option<String>) -> Self {
        let _own_work = OwnWork::begin();
        Self { excerpts: source::excerpts(&self.profile, read), ..self }
    }

    /// Writes HTML or SVG, as the extension of `path` says. The file is replaced atomically.
    ///
    /// # Errors
    ///
    /// If the extension is not `.html` or `.svg`, or the file cannot be written.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let text = match extension.to_str() {
            Some("html" | "htm") => self.to_html(),
            Some("svg") => self.to_svg(),
            _ => {
                let message = format!(
                    "cannot write a flame graph to {path:?}: end the name in .html or .svg"
                );
                return Err(Error::new(message).with_kind(ErrorKind::InvalidInput));
            }
        };
        write_atomically(path, |out| out.write_all(text.as_bytes()))
    }

    /// The graph as a web page.
    pub fn to_html(&self) -> String {
        let _own_work = OwnWork::begin();
        let script = script::elements(&data::encode(self), ("", ""));
        format!(
            r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body>
<noscript>This flame graph needs JavaScript. One written as SVG does not.</noscript>
{script}
</body>
</html>
"#,
            title = escape_html(&self.title),
        )
    }

    /// The graph as an image. Opened in a browser it is as interactive as the page; in a README or an
    /// `<img>` it is a picture of one sample type.
    pub fn to_svg(&self) -> String {
        let _own_work = OwnWork::begin();
        let (picture, height) = picture::draw(self);
        let script = script::elements(&data::encode(self), ("<![CDATA[", "]]>"));
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<title>{title}</title>
<link xmlns="http://www.w3.org/1999/xhtml" rel="icon" href="data:,"/>
<style><![CDATA[{STYLE}]]></style>
{picture}
{script}
</svg>
"#,
            width = picture::WIDTH,
            title = escape_html(&self.title),
        )
    }

    /// The sample type to show first. Unless the caller chose, one that has a base and is not empty is
    /// preferred to the default.
    fn first_sample_type(&self) -> usize {
        let has_values =
            |profile: &Profile, at: usize| profile.samples().any(|sample| sample.values()[at] != 0);
        let rank = |&(at, of): &(usize, &SampleType)| {
            let base = self.base.as_deref();
            let in_base = base.and_then(|base| Some(has_values(base, column_in(base, of)?)));
            let is_default = self.profile.default_sample_type_index() == Some(at);
            (in_base.is_some(), in_base == Some(true) || has_values(&self.profile, at), is_default)
        };
        let best = || self.profile.sample_types().iter().enumerate().rev().max_by_key(rank);
        self.sample_type.or_else(|| Some(best()?.0)).unwrap_or(0)
    }

    /// The value of a sample type that counts as 100%.
    fn whole(&self, column: usize) -> f64 {
        let of = &self.profile.sample_types()[column];
        let base = self.base.as_deref().and_then(|base| Some((base, column_in(base, of)?)));
        let (profile, column) = base.unwrap_or((&self.profile, column));
        self.wholes.get(of).unwrap_or_else(|| absolute_sum(profile, column))
    }
}

/// The index of the profile's sample type with the same name and unit as `wanted`.
fn column_in(profile: &Profile, wanted: &SampleType) -> Option<usize> {
    let mut types = profile.sample_types().iter();
    types.position(|other| other.name() == wanted.name() && other.unit() == wanted.unit())
}
