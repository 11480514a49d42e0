//! The small values that go into a profile and come out of it.

use std::ops::Range;
use std::path::PathBuf;

use crate::LabelValue;

/// One column of a profile's values, such as `cpu` in `nanoseconds`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SampleType {
    pub(crate) name: String,
    pub(crate) unit: String,
    pub(crate) kind: String,
}

impl SampleType {
    /// What is measured.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is measured in: `count`, `bytes`, `nanoseconds` or any other word.
    pub fn unit(&self) -> &str {
        &self.unit
    }

    /// The power of ten in a unit such as `1e-3 count`, in which folded stacks with fractions are
    /// held: there, the value 406 stands for 0.406. It is zero for any other unit.
    pub fn exponent(&self) -> i32 {
        super::scale::count_exponent(&self.unit).unwrap_or(0)
    }

    /// The kind of sample that has this value. Empty in other producers' profiles.
    pub fn kind(&self) -> &str {
        &self.kind
    }
}

/// How often a sampler fired: every 10,000,000 `nanoseconds` of `cpu`, say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Period {
    /// What passes between two samples.
    pub name: String,
    /// What that is measured in.
    pub unit: String,
    /// How much of it passes.
    pub value: i64,
}

/// A part of a program or library in the address space of the profiled process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Mapping {
    /// The file, or a name such as `[vdso]`. A byte that is not UTF-8 is spelled as U+FFFD and two
    /// hexadecimal digits, so use [`file`](Self::file) to open it.
    pub path: String,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub limit: u64,
    /// Where `start` is in the file.
    pub file_offset: u64,
    /// The file's build ID in lowercase hexadecimal, or empty.
    pub build_id: String,
    /// Function names were looked up, so tools do not try again.
    pub has_functions: bool,
    /// File names were looked up.
    pub has_filenames: bool,
    /// Line numbers were looked up.
    pub has_line_numbers: bool,
    /// Inlined calls were looked up.
    pub has_inline_frames: bool,
}

impl Mapping {
    /// A mapping that has not been symbolized.
    pub fn new(
        path: impl Into<String>,
        addresses: Range<u64>,
        file_offset: u64,
        build_id: impl Into<String>,
    ) -> Self {
        let Range { start, end: limit } = addresses;
        let (path, build_id) = (path.into(), build_id.into());
        Self { path, start, limit, file_offset, build_id, ..Self::default() }
    }

    /// The path, with the exact bytes that the system knows it by.
    pub fn file(&self) -> PathBuf {
        super::path::from_bytes(&super::path::to_bytes(&self.path))
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit(['/', '\\']).next().unwrap_or_default()
    }
}

/// A place in a function's source. What is not known is empty or zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Line<'a> {
    /// The function's name as people read it.
    pub function: &'a str,
    /// The function's name as the linker knows it.
    pub system_name: &'a str,
    /// The source file.
    pub file: &'a str,
    /// The line on which the function starts.
    pub start_line: i64,
    /// The line, counted from 1.
    pub line: i64,
    /// The column, counted from 1.
    pub column: i64,
}

impl<'a> Line<'a> {
    /// Somewhere in this function.
    pub fn new(function: &'a str) -> Self {
        Self { function, ..Self::default() }
    }

    /// The same function, at this line of this file.
    #[must_use]
    pub fn at(self, file: &'a str, line: i64) -> Self {
        Self { file, line, ..self }
    }
}

/// A key and a value on a sample. A key may occur more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Label<'a> {
    /// What the value tells, such as `tenant`.
    pub key: &'a str,
    /// The value.
    pub value: LabelValue<'a>,
    /// What a number is measured in, or empty.
    pub unit: &'a str,
}

impl<'a> Label<'a> {
    /// A label whose value is a string.
    pub fn text(key: &'a str, value: &'a str) -> Self {
        Self { key, value: LabelValue::Text(value), unit: "" }
    }

    /// A label whose value is a number. The unit may be empty.
    pub fn number(key: &'a str, value: i64, unit: &'a str) -> Self {
        Self { key, value: LabelValue::Number(value), unit }
    }

    /// The value as tables show it: the string, or the number followed by its unit.
    pub fn value_with_unit(&self) -> String {
        match self.unit {
            "" => self.value.to_string(),
            unit => format!("{} {unit}", self.value),
        }
    }
}

/// Bytes in lowercase hexadecimal, as in [`Mapping::build_id`].
pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
