//! Reads and checks the environment variables. Not for a signal handler.

use std::env;
use std::path::{self, PathBuf};

use stack_recorder_profile::internal::Format;

use crate::{Error, ErrorKind, os};

pub(super) const SOURCES: &str = "STACK_RECORDER";
const OUTPUT: &str = "STACK_RECORDER_OUTPUT";
const REBIND: &str = "STACK_RECORDER_REBIND";

const YES: [&str; 4] = ["1", "on", "true", "yes"];
const NO: [&str; 5] = ["0", "off", "false", "no", "none"];

pub(super) struct Variables {
    /// The words of `STACK_RECORDER`, as they were typed. There is at least one.
    pub names: Vec<String>,
    /// Absolute, so that it means the same after a `chdir`.
    pub path: PathBuf,
    pub format: Format,
    pub rebinds: bool,
}

impl Variables {
    /// `None` if nothing is to be recorded. The other variables are then not looked at.
    pub fn read() -> Result<Option<Self>, Error> {
        let list = text_of(SOURCES);
        let words = list.split(|c: char| c == ',' || c.is_whitespace());
        let names = Vec::from_iter(words.filter(|word| !word.is_empty()).map(String::from));
        // Whoever runs a privileged program must not get to create and rename files with its rights.
        if names.iter().all(|name| is_one_of(name, &NO)) || os::has_gained_privileges() {
            return Ok(None);
        }
        let (path, format) = output()?;
        Ok(Some(Self { names, path, format, rebinds: rebinds()? }))
    }
}

pub(super) fn invalid(variable: &str, problem: &str) -> Error {
    Error::new(format!("{variable}: {problem}")).with_kind(ErrorKind::InvalidInput)
}

fn text_of(variable: &str) -> String {
    env::var_os(variable).unwrap_or_default().to_string_lossy().into_owned()
}

fn is_one_of(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

fn rebinds() -> Result<bool, Error> {
    match text_of(REBIND).trim() {
        word if word.is_empty() || is_one_of(word, &YES) => Ok(true),
        word if is_one_of(word, &NO) => Ok(false),
        word => Err(invalid(REBIND, &format!("{word:?} is neither on nor off: give 1 or 0"))),
    }
}

fn output() -> Result<(PathBuf, Format), Error> {
    let mut path = PathBuf::from(env::var_os(OUTPUT).unwrap_or_default());
    let last = path.as_os_str().as_encoded_bytes().last();
    if last.is_none_or(|&last| path::is_separator(last.into())) || path.is_dir() {
        path.push(default_name());
    }
    let format = Format::of(&path).map_err(|problem| invalid(OUTPUT, &problem))?;
    if format == Format::Firefox && !cfg!(feature = "firefox") {
        let problem = "a .json.gz file needs stack-recorder's feature `firefox`: turn that on, or \
                       write a .pftrace file and give it to `stackrec convert`";
        return Err(invalid(OUTPUT, problem));
    }
    // This fails only if the current folder is gone, which creating the file then reports.
    Ok((path::absolute(&path).unwrap_or(path), format))
}

fn default_name() -> String {
    let program = env::current_exe().ok().or_else(|| env::args_os().next().map(PathBuf::from));
    let name = program.as_ref().and_then(|program| program.file_name());
    let name = name.map_or("profile".into(), |name| name.to_string_lossy());
    format!("{}.pb.gz", name.strip_suffix(env::consts::EXE_SUFFIX).unwrap_or(&name))
}
