//! The addresses that a unit or a function covers, without those that the linker discarded.

use std::ops::Range;

use gimli::{Attribute, AttributeValue, RangeListsOffset};
use object::{Object, ObjectSection};

use super::units::Unit;
use super::{Reader, Result};
use crate::symbols::table::is_executable;

/// A file's executable sections. A separate debug file still lists them, without their contents.
pub(super) struct ExecutableSections(Vec<Range<u64>>);

impl ExecutableSections {
    pub fn of(elf: &object::File<'_>) -> Self {
        let sections = elf.sections().filter(|section| is_executable(section.flags()));
        Self(sections.map(|it| it.address()..it.address().saturating_add(it.size())).collect())
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0.iter().any(|section| section.contains(&address))
    }
}

/// The attributes by which an entry says where its code is.
#[derive(Default)]
pub(super) struct CodeRanges {
    low: Option<u64>,
    high: Option<u64>,
    size: Option<u64>,
    list: Option<RangeListsOffset>,
}

impl CodeRanges {
    /// Stores one of the entry's attributes, if it is about the entry's addresses.
    pub fn add_attribute<'data>(
        &mut self,
        unit: Unit<'_, 'data>,
        attribute: &Attribute<Reader<'data>>,
    ) -> Result<()> {
        match attribute.name() {
            gimli::DW_AT_low_pc => self.low = unit.attr_address(attribute.value())?,
            gimli::DW_AT_high_pc => match attribute.value() {
                AttributeValue::Udata(size) => self.size = Some(size),
                address => self.high = unit.attr_address(address)?,
            },
            gimli::DW_AT_ranges => self.list = unit.attr_ranges_offset(attribute.value())?,
            _ => {}
        }
        Ok(())
    }

    /// Whether the entry says where its code is.
    pub fn is_stated(&self) -> bool {
        self.list.is_some() || self.high.is_some() || self.size.is_some()
    }

    /// Visits the ranges that start in `code`. The linker has discarded the others.
    pub fn for_each_live_range(
        &self,
        unit: Unit<'_, '_>,
        code: &ExecutableSections,
        mut visit: impl FnMut(Range<u64>),
    ) -> Result<()> {
        let mut visit_if_live = |range: Range<u64>| {
            if code.contains(range.start) {
                visit(range);
            }
        };
        if let Some(list) = self.list {
            let mut ranges = unit.ranges(list)?;
            while let Some(range) = ranges.next()? {
                visit_if_live(range.begin..range.end);
            }
        } else if let Some(low) = self.low {
            visit_if_live(low..self.high.unwrap_or(low.saturating_add(self.size.unwrap_or(0))));
        }
        Ok(())
    }
}

/// Which of the `sorted` addresses are in `range`.
pub(super) fn indexes_in(sorted: &[u64], range: &Range<u64>) -> Range<usize> {
    let first = sorted.partition_point(|&address| address < range.start);
    first..first + sorted[first..].iter().take_while(|&&address| address < range.end).count()
}
