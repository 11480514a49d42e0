//! What could not be rebound, for a profile's warnings.

use std::fmt;

/// Calls that the hooks do not see. It displays as a clause that gives the cause, to which a source
/// adds what its profile then lacks.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub(super) cause: String,
    pub(super) is_total: bool,
}

impl Gap {
    pub(super) fn total(cause: &str) -> Self {
        Self { cause: cause.into(), is_total: true }
    }

    /// Whether even the executable's calls are not seen.
    pub fn is_total(&self) -> bool {
        self.is_total
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}
