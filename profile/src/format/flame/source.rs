//! Cuts the parts of source files that the page shows: the lines near those that have samples.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::runtime::owner;
use crate::profile::Profile;

/// The lines that are kept on each side of a sampled one. Most functions then have no gap.
const CONTEXT_LINES: i64 = 12;
/// Minified code is all on one line.
const MAX_LINE_CHARACTERS: usize = 300;
/// No more files are read once their excerpts are this large.
const MAX_BYTES: usize = 8 << 20;

/// Consecutive lines of one file.
#[derive(Clone, Debug)]
pub(super) struct Excerpt {
    pub file: String,
    pub first_line: i64,
    pub lines: Vec<String>,
}

/// Reads the user's files before those of runtimes and the system.
pub(super) fn excerpts(
    profile: &Profile,
    mut read: impl FnMut(&str) -> Option<String>,
) -> Vec<Excerpt> {
    let mut files = BTreeMap::new();
    for frame in profile.locations().flat_map(|location| location.frames()) {
        let source = frame.source();
        if !source.file.is_empty() && source.line > 0 {
            let file = files.entry(source.file).or_insert_with(|| (owner(&frame), BTreeSet::new()));
            file.1.extend([source.line, source.start_line].into_iter().filter(|&line| line > 0));
        }
    }
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|(_, (owner, _))| *owner);

    let (mut excerpts, mut bytes) = (Vec::<Excerpt>::new(), 0);
    for (file, (_, sampled)) in files {
        if bytes >= MAX_BYTES {
            break;
        }
        let text = read(file).unwrap_or_default();
        let is_near = |line| sampled.range(line - CONTEXT_LINES..=line + CONTEXT_LINES).next();
        let mut next_line = 0;
        for (number, line) in (1..).zip(text.lines()).filter(|&(at, _)| is_near(at).is_some()) {
            if std::mem::replace(&mut next_line, number + 1) != number {
                excerpts.push(Excerpt { file: file.into(), first_line: number, lines: Vec::new() });
            }
            let line = String::from_iter(line.chars().take(MAX_LINE_CHARACTERS));
            bytes += line.len();
            excerpts.last_mut().expect("one was just begun").lines.push(line.replace('\t', "    "));
        }
    }
    excerpts
}
