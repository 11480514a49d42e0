//! The one error type of all the stack-recorder crates. Making one allocates, so it is not for signal
//! handlers.

use std::fmt;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, in one line that names the cause and, where there is one, the cure.
///
/// The message is for people and may change. Programs test its [`kind`](Self::kind).
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<Cause>,
}

/// The class of an [`Error`], for callers that handle some errors and report the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is wrong, or two of them contradict each other.
    InvalidInput,
    /// A file or a stream is damaged, or is not what it should be.
    InvalidData,
    /// The input is past one of the documented limits.
    TooLarge,
    /// Something that is needed, such as a signal, a port or a file, is in use already.
    InUse,
    /// This platform, sandbox or process cannot do what was asked.
    Unsupported,
    /// The operating system or the network failed. [`source`](std::error::Error::source) has the
    /// [`io::Error`](std::io::Error), if there was one.
    Io,
    /// None of the above.
    Other,
}

impl Error {
    /// An error with this message, for a source or a sink of your own. Its kind is
    /// [`Other`](ErrorKind::Other) until [`with_kind`](Self::with_kind) gives it one.
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Other, message: message.into(), cause: None }
    }

    /// Sets the kind.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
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
