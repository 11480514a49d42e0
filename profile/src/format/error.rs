//! The errors of readers. Inside a reader they are `io::Error`s, whose kind becomes an [`ErrorKind`].

use std::io;

use super::printable;
use crate::{Error, ErrorKind};

/// The input is damaged, or is not a profile.
pub(super) fn invalid_data(
    cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// The input is past one of the limits.
pub(super) fn too_large(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, message)
}

/// The error that a caller gets, which calls the input by `name`.
pub(super) fn cannot_read(name: &str, cause: io::Error) -> Error {
    let why = match cause.kind() {
        io::ErrorKind::UnexpectedEof => "it is cut short; copy or record it again".to_owned(),
        _ => cause.to_string(),
    };
    let kind = match cause.kind() {
        _ if cause.raw_os_error().is_some() => ErrorKind::Io,
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => ErrorKind::InvalidData,
        io::ErrorKind::InvalidInput => ErrorKind::InvalidInput,
        io::ErrorKind::FileTooLarge => ErrorKind::TooLarge,
        io::ErrorKind::Unsupported => ErrorKind::Unsupported,
        _ => ErrorKind::Io,
    };
    Error::new(format!("cannot read {}: {why}", printable(name))).with_kind(kind).caused_by(cause)
}
