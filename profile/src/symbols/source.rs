//! The interface through which anything that knows names gives them to a profile.

use std::sync::Arc;

use super::names::Names;
use crate::{Error, Line, Mapping};

/// Something that knows the names of addresses: a JIT compiler's map file, the kernel's symbol table,
/// an interpreter's own tables. ELF files are read through this trait too.
///
/// ```
/// use stack_recorder_profile::{Error, Line, Mapping, Profile, SymbolDetail, SymbolSource, Symbols};
///
/// /// The functions that a JIT compiler has generated, outside any mapping.
/// struct Jit(Vec<(std::ops::Range<u64>, &'static str)>);
///
/// impl SymbolSource for Jit {
///     fn look_up(
///         &mut self,
///         mapping: Option<&Mapping>,
///         addresses: &[u64],
///     ) -> Result<Option<Symbols>, Error> {
///         if mapping.is_some() {
///             return Ok(None);
///         }
///         let mut symbols = Symbols::new(SymbolDetail::Partial);
///         for address in addresses {
///             if let Some((_, name)) = self.0.iter().find(|(code, _)| code.contains(address)) {
///                 symbols.insert(*address, &[Line::new(name)]);
///             }
///         }
///         Ok(Some(symbols))
///     }
/// }
///
/// # let mut builder = Profile::builder();
/// # let kind = builder.add_kind("cpu", [("samples", "count")])?;
/// # let stack = [builder.add_location(None, 0x7010, &[])];
/// # builder.add_sample(kind, &[1], &stack, &[])?;
/// # let mut profile = builder.build();
/// profile.symbolize_with(&mut Jit(vec![(0x7000..0x7040, "fib")]));
/// let leaf = profile.samples().next().and_then(|sample| sample.frames().next());
/// assert_eq!(leaf.unwrap().name(), "fib");
/// # Ok::<(), Error>(())
/// ```
pub trait SymbolSource {
    /// Names `addresses`, which are those of the profiled process, in ascending order and each once.
    /// `mapping` is the one that holds them, or `None` for the addresses that no mapping holds.
    ///
    /// Gives `Ok(None)` if the source has nothing to do with that mapping. If one build of a file is
    /// mapped several times, the source is asked once, as if all addresses were in the first mapping.
    ///
    /// # Errors
    ///
    /// If the source should know the addresses but cannot be read. The message becomes one of the
    /// profile's warnings.
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error>;
}

/// How much a source knows about a mapping's code, from least to most. A name is only ever replaced
/// by one from a source that knows more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SymbolDetail {
    /// Some of the functions, such as those that a stripped library exports. Later sources are still
    /// asked about the mapping.
    Partial,
    /// Every function, as in a symbol table. This sets [`Mapping::has_functions`].
    Functions,
    /// Also files, lines and inlined calls, as in DWARF. This sets all of a mapping's flags.
    Lines,
}

/// What a [`SymbolSource`] has found.
#[derive(Debug)]
pub struct Symbols {
    pub(super) names: Arc<Names>,
    /// What to subtract from an address in the process to get the one in `names`.
    pub(super) bias: u64,
    pub(super) read_from: ReadFrom,
    pub(super) detail: SymbolDetail,
    /// The source lacks most functions, whatever `detail` claims.
    pub(super) is_stripped: bool,
    pub(super) warning: Option<String>,
}

/// What an answer was read from. All but `Other` have the compiler's names, some of which need
/// [their places](super::async_frames::Places) added.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReadFrom {
    /// ELF files that were found by a path or a build ID.
    Files,
    /// An ELF file that a later lookup cannot get at.
    HeldFile,
    /// The exports of a loaded module whose file is missing.
    Exports,
    Other,
}

impl Symbols {
    /// No names yet, from a source that knows this much.
    pub fn new(detail: SymbolDetail) -> Self {
        Self { read_from: ReadFrom::Other, ..Self::of_file(Arc::default(), 0, detail) }
    }

    pub(super) fn of_file(names: Arc<Names>, bias: u64, detail: SymbolDetail) -> Self {
        let is_stripped = detail == SymbolDetail::Partial;
        Self { names, bias, read_from: ReadFrom::Files, detail, is_stripped, warning: None }
    }

    /// Names an address. `lines` go from the innermost inlined function outwards. A line that has only
    /// a [`system_name`](Line::system_name) gets the demangled form as its function.
    pub fn insert(&mut self, address: u64, lines: &[Line<'_>]) {
        let names = Arc::make_mut(&mut self.names);
        let lines = Vec::from_iter(lines.iter().map(|line| names.intern_line(line)));
        names.insert(address.wrapping_sub(self.bias), &lines);
    }

    /// Says why some names are missing. It becomes one of the profile's warnings, until another source
    /// answers for the same mapping.
    pub fn set_warning(&mut self, warning: impl Into<String>) {
        self.warning = Some(warning.into());
    }
}
