//! Which format a file's name asks for.

use std::path::Path;

use super::printable;

/// A format that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Gzipped pprof.
    Pprof,
    /// Folded stacks.
    Folded,
    /// A flame graph as a picture.
    Svg,
    /// A flame graph as a page.
    Html,
    /// A timeline for the Firefox Profiler.
    Firefox,
    /// A Perfetto trace.
    Trace,
}

const EXTENSIONS: &[(&str, Format)] = &[
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".folded", Format::Folded),
    (".svg", Format::Svg),
    (".html", Format::Html),
    (".json.gz", Format::Firefox),
    (".pftrace", Format::Trace),
];

impl Format {
    /// Every format, with the name by which `stackrec convert --format` knows it.
    pub const NAMES: [(&str, Self); 6] = [
        ("pprof", Self::Pprof),
        ("folded", Self::Folded),
        ("svg", Self::Svg),
        ("html", Self::Html),
        ("firefox", Self::Firefox),
        ("trace", Self::Trace),
    ];

    /// The format of this file's extension, in upper or lower case.
    ///
    /// # Errors
    ///
    /// A message that lists the extensions, if the name ends in none of them.
    pub fn of(file: &Path) -> Result<Self, String> {
        let name = file.to_string_lossy();
        let lower_case = name.to_lowercase();
        let known = EXTENSIONS.iter().find(|(extension, _)| lower_case.ends_with(extension));
        known.map(|&(_, format)| format).ok_or_else(|| {
            let extensions = Vec::from_iter(EXTENSIONS.iter().map(|&(extension, _)| extension));
            format!(
                "cannot tell a format from {}: end the name in one of {}",
                printable(&name),
                extensions.join(", ")
            )
        })
    }
}
