//! A mapping as the symbolizer sees it, and the words that its warnings share.

use std::fmt;
use std::ops::Deref;

use crate::Mapping;

/// How a warning about missing names ends.
pub(super) const ADVICE: &str = "Symbolize the profile from an unstripped file of the same build";

/// The code of a program or library, as some process had it mapped. It prints as its path and build ID.
#[derive(Clone, Copy, Debug)]
pub(super) struct Module<'a>(pub &'a Mapping);

impl Module<'_> {
    pub fn size(&self) -> u64 {
        self.limit.saturating_sub(self.start)
    }

    /// Equal for the mappings of one part of one file, wherever they are.
    pub fn file_key(&self) -> Mapping {
        // Without a build ID, one path may have held different files, so the address counts too.
        let start = if self.build_id.is_empty() { self.start } else { 0 };
        Mapping { start, limit: start.wrapping_add(self.size()), ..self.0.clone() }
    }

    pub fn is_vdso(&self) -> bool {
        matches!(self.path.as_str(), "[vdso]" | "linux-vdso.so.1" | "linux-gate.so.1")
    }

    /// Whether an ELF file could describe the module. Generated code and the kernel have no such file.
    pub fn is_file(&self) -> bool {
        let is_pseudo = self.path.is_empty() || self.path.starts_with('[') || self.path == "//anon";
        !is_pseudo || self.is_vdso()
    }
}

impl Deref for Module<'_> {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        self.0
    }
}

impl fmt::Display for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The mappings of one process's generated code differ only in made-up build IDs.
        if self.path.starts_with("[jit ") {
            return write!(f, "{:?}", self.path);
        }
        write!(f, "{:?} ({})", self.path, describe_build(&self.build_id))
    }
}

pub(super) fn describe_build(build_id: &str) -> String {
    match build_id {
        "" => "no build ID".to_owned(),
        _ => format!("build ID {}", build_id.escape_debug()),
    }
}

/// Why the file of a module that was loaded cannot be used.
#[derive(Clone, Copy, Debug)]
pub enum MissingFile {
    /// The file is gone, and nobody kept it open.
    Replaced,
    /// It is not known which of several files the module was loaded from.
    SeveralBuilds,
}

impl fmt::Display for MissingFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replaced => "the file was deleted or replaced after it was loaded",
            Self::SeveralBuilds => {
                "several files without a build ID took turns at its path and address"
            }
        })
    }
}
