//! The interactive flame graph, as one HTML or SVG file that loads nothing else.
//!
//! `tree` merges the stacks and bounds the number of frames. Both kinds of file hold that tree as
//! JSON, with `viewer.js` to draw it. The SVG also holds static shapes from `picture`, which show
//! where scripts do not run.

mod appearance;
mod json;
mod picture;
mod tree;

use std::borrow::Cow;
use std::path::Path;

use super::file::write_atomically;
use super::{escape_html, printable};
use crate::host::OwnWork;
use crate::profile::scale::CommonScale;
use crate::{Error, ErrorKind, Profile};
use tree::Tree;

const SCRIPT: &str = include_str!("viewer.js");
const STYLE: &str = include_str!("viewer.css");

/// A flame graph of a profile, with search, zoom and a choice among the sample types.
///
/// It opens on the profile's default sample type. However large the profile, the file stays small:
/// beyond the 40,000 widest frames, the rest are merged into frames named `[narrow frames]`.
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
    sample_type: Option<usize>,
}

impl<'a> FlameGraph<'a> {
    /// A graph of `profile`, titled with the name of its program.
    pub fn new(profile: &'a Profile) -> Self {
        let _own_work = OwnWork::begin();
        let program = profile.mappings().first().map(|mapping| mapping.file_name());
        let is_file = |name: &&str| !name.is_empty() && !name.starts_with('[');
        let title = program.filter(is_file).unwrap_or("Flame graph").to_owned();
        Self { profile: Cow::Borrowed(profile), base: None, title, sample_type: None }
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
        if self.profile.sample_types().iter().all(|own| tree::column_in(&base, own).is_none()) {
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
        let (_, _, script) = self.render();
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
<script>{script}</script>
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
        let (tree, first, script) = self.render();
        let (picture, height) = picture::draw(&tree, first, &self.title);
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<title>{title}</title>
<link xmlns="http://www.w3.org/1999/xhtml" rel="icon" href="data:,"/>
<style><![CDATA[{STYLE}]]></style>
{picture}
<script><![CDATA[{script}]]></script>
</svg>
"#,
            width = picture::WIDTH,
            title = escape_html(&self.title),
        )
    }

    /// Returns the tree, the index of the sample type to show first, and the script with its data.
    fn render(&self) -> (Tree<'_>, usize, String) {
        let tree = Tree::new(&self.profile, self.base.as_deref());
        let default = self.profile.default_sample_type_index().unwrap_or(0);
        // Unless the caller chose, prefer a sample type that has a base and is not empty to the
        // default.
        let first = self.sample_type.unwrap_or_else(|| {
            let best = (0..tree.columns.len()).rev().max_by_key(|&index| {
                let column = &tree.columns[index];
                (column.base.is_some(), !column.is_empty(), index == default)
            });
            best.unwrap_or(0)
        });
        let data = json::encode(&tree, first, &self.title, self.profile.warnings());
        (tree, first, format!("{SCRIPT}\nshowFlameGraph({data});\n"))
    }
}
