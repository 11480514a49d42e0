//! Borrowed views of a profile's samples, locations and frames. Each is a few words, and `Copy`.

use std::borrow::Cow;
use std::fmt;

use super::{Label, Line, LineRow, LocationId, LocationRow, Mapping, Profile, SampleRow, stand_in};
use crate::LabelValue;

/// The values summed under one stack and one set of labels.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub(super) profile: &'a Profile,
    pub(super) row: SampleRow,
    pub(super) values: &'a [i64],
}

impl<'a> Sample<'a> {
    /// One value for each of [`Profile::sample_types`], in that order.
    #[inline]
    pub fn values(&self) -> &'a [i64] {
        self.values
    }

    /// The stack as addresses, leaf first.
    #[inline]
    pub fn locations(
        &self,
    ) -> impl DoubleEndedIterator<Item = Location<'a>> + ExactSizeIterator + use<'a> {
        self.profile.stack_locations(self.row.stack)
    }

    /// The stack as calls, leaf first, inlined calls included.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'a>> + use<'a> {
        self.locations().flat_map(|location| location.frames())
    }

    /// The labels, in the order of their keys.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = Label<'a>> + use<'a> {
        self.profile.label_set(self.row.labels)
    }

    /// The first value under this key.
    pub fn label(&self, key: &str) -> Option<LabelValue<'a>> {
        self.labels().find(|label| label.key == key).map(|label| label.value)
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample")
            .field("values", &self.values())
            .field("frames", &self.frames().collect::<Vec<_>>())
            .field("labels", &self.labels().collect::<Vec<_>>())
            .finish()
    }
}

/// One entry of a stack: an address, the source lines that it stands for, or both.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub(super) profile: &'a Profile,
    pub(super) id: u32,
}

impl<'a> Location<'a> {
    fn row(&self) -> &'a LocationRow {
        self.profile.locations.get(self.id)
    }

    pub(super) fn line_rows(&self) -> &'a [LineRow] {
        self.profile.named_lines(self.row())
    }

    /// What the address is shown as if a lookup found no name for it.
    pub(crate) fn stand_in(&self) -> Option<&'a str> {
        self.profile.stand_in(self.row())
    }

    /// Its [`lines`](Self::lines), or else its stand-in: what a file must have.
    pub(crate) fn stored_lines(&self) -> impl Iterator<Item = Line<'a>> + Clone + use<'a> {
        let profile = self.profile;
        profile.lines.get(self.row().lines).iter().map(move |row| profile.line(row))
    }

    /// The file and the offset in it, or else the address.
    pub(super) fn address_name(&self) -> Cow<'a, str> {
        match (self.mapping().filter(|mapping| !mapping.path.is_empty()), self.address()) {
            (Some(mapping), address) => Cow::Owned(stand_in::for_address(mapping, address)),
            (None, 0) => Cow::Borrowed("[unknown]"),
            (None, address) => Cow::Owned(format!("{address:#x}")),
        }
    }

    /// Which of [`Profile::locations`] this is.
    #[inline]
    pub fn id(&self) -> LocationId {
        LocationId(self.id)
    }

    /// An address inside the instruction, in the profiled process. Zero if there is none.
    pub fn address(&self) -> u64 {
        self.row().address
    }

    /// The program or library that holds the address.
    pub fn mapping(&self) -> Option<&'a Mapping> {
        self.mapping_index().map(|index| &self.profile.mappings[index])
    }

    /// Which of [`Profile::mappings`] holds the address.
    pub(crate) fn mapping_index(&self) -> Option<usize> {
        self.row().mapping.map(|index| index as usize)
    }

    /// The innermost inlined function first, and last the one that they were inlined into. Empty if
    /// the address has not been symbolized.
    pub fn lines(&self) -> impl DoubleEndedIterator<Item = Line<'a>> + ExactSizeIterator + use<'a> {
        let profile = self.profile;
        self.line_rows().iter().map(move |row| profile.line(row))
    }

    /// A frame for each line, innermost first, or one for the bare address.
    pub fn frames(
        &self,
    ) -> impl DoubleEndedIterator<Item = Frame<'a>> + ExactSizeIterator + use<'a> {
        let location = *self;
        (0..self.profile.lines.get(self.row().lines).len().max(1))
            .map(move |depth| Frame { location, depth })
    }
}

impl fmt::Debug for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} ", self.address())?;
        f.debug_list().entries(self.frames()).finish()
    }
}

/// One call in a stack, which may have been inlined.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    location: Location<'a>,
    /// Which of the location's lines this is.
    pub(super) depth: usize,
}

impl<'a> Frame<'a> {
    /// The function's name. Without one, the file and the offset in it (`libc.so.6+0x271d0`), or
    /// else the address. The offset is that of the function's start if a lookup has found that in the
    /// file's unwind table.
    pub fn name(&self) -> Cow<'a, str> {
        let Line { function, system_name, .. } = self.source();
        if let Some(name) = [function, system_name].into_iter().find(|name| !name.is_empty()) {
            return Cow::Borrowed(name);
        }
        match self.location.stand_in().filter(|stand_in| !stand_in.ends_with(']')) {
            Some(function) => Cow::Borrowed(function),
            None => self.location.address_name(),
        }
    }

    /// The function, file and line, all empty if the address has not been symbolized.
    pub fn source(&self) -> Line<'a> {
        let row = self.location.line_rows().get(self.depth);
        row.map(|row| self.location.profile.line(row)).unwrap_or_default()
    }

    /// Whether the compiler put this function's code into the next frame's.
    pub fn is_inlined(&self) -> bool {
        self.depth + 1 < self.location.line_rows().len()
    }

    /// The address and mapping, which inlined frames share with their caller.
    pub fn location(&self) -> Location<'a> {
        self.location
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}
