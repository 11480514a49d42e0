//! The ways in which a command ends early, and their exit codes.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use crate::terminal;

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub enum Failure {
    /// The arguments are wrong, whatever the files hold. The exit code is 2.
    Usage(String),
    /// Any other error. The exit code is 1.
    Failed(String),
    /// An error, and the names to choose from, which get a line each. The exit code is 1.
    Choose(String, Vec<String>),
    /// `check` has printed which limit was passed. The exit code is 3, so that a script can tell a
    /// regression from a check that could not be made.
    OverLimit,
    /// A command to be recorded could not be run, and a shell would have given this code.
    #[cfg(target_os = "linux")]
    NotRun(String, u8),
    /// The reader of standard output has closed it, as `head` does. The exit code is 0.
    ClosedPipe,
}

impl Failure {
    /// Prints the message, and returns the exit code.
    pub fn report(self) -> ExitCode {
        let (message, code) = match self {
            Self::Usage(message) => (message, 2),
            Self::Failed(message) => (message, 1),
            Self::Choose(message, names) => {
                terminal::error(&message);
                names.iter().for_each(|name| terminal::list_item(name));
                return ExitCode::FAILURE;
            }
            Self::OverLimit => return ExitCode::from(3),
            #[cfg(target_os = "linux")]
            Self::NotRun(message, code) => (message, code),
            Self::ClosedPipe => return ExitCode::SUCCESS,
        };
        terminal::error(&message);
        ExitCode::from(code)
    }
}

impl From<stack_recorder::Error> for Failure {
    fn from(error: stack_recorder::Error) -> Self {
        let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
        Self::Failed(format!("{error}{}", cause.map_or("", size_limit_hint)))
    }
}

/// The library's errors for inputs that are too large end in "raise the limit". This returns the
/// words that finish that sentence, or nothing for any other error.
pub fn size_limit_hint(cause: &io::Error) -> &'static str {
    let is_from_library = cause.kind() == ErrorKind::FileTooLarge && cause.raw_os_error().is_none();
    if is_from_library { " with --size-limit" } else { "" }
}
