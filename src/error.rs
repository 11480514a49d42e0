//! The crate's one error type.

use std::fmt;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, in one line that names the cause and, where there is one, the cure.
pub struct Error {
    message: String,
    cause: Option<Cause>,
}

impl Error {
    /// An error with this message, for a source or a sink of your own.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cause: None }
    }

    /// Attaches the underlying error. The message is left as it is, so it should already say what
    /// the cause means; programs reach the cause through [`std::error::Error::source`].
    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<Cause>) -> Self {
        self.cause = Some(cause.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Prints the message alone, because this is what `?` in `main` and `unwrap` show to a person.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
