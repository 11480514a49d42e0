//! For systems that cannot give a name to a file that has none. Both calls fail, so the caller
//! copies.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

pub(super) fn create(_folder: &Path) -> io::Result<File> {
    Err(ErrorKind::Unsupported.into())
}

pub(super) fn link(_file: &File, _name: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
