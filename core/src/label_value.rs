//! The value of a label. Any context.

/// A label's value: text or a number. Strings and integers convert to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LabelValue<'a> {
    /// Any text. A record keeps the first 1,024 bytes.
    Text(&'a str),
    /// A number.
    Number(i64),
}

impl std::fmt::Display for LabelValue<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for LabelValue<'a> {
    #[inline]
    fn from(text: &'a T) -> Self {
        Self::Text(text.as_ref())
    }
}

macro_rules! numbers {
    ($($integer:ty)*) => {$(
        impl From<$integer> for LabelValue<'_> {
            #[inline]
            fn from(number: $integer) -> Self {
                Self::Number(i64::try_from(number).unwrap_or(i64::MAX))
            }
        }
    )*};
}
numbers!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
