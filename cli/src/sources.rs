//! Finds and reads the source files that a profile names.
//!
//! A profile may come from a stranger, and what is read here may end up in a page that is mailed. So a
//! path counts only if it leads, after all links, to a regular file with a source file's name.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, ValueHint};

/// SQLite's amalgamation, about the largest source file in common use, has 9 MB.
const MAX_BYTES: u64 = 16 << 20;

/// The endings of source files. Formats for data and settings are left out, since they hold secrets.
const ENDINGS: &str = "asm c c++ cc cjs clj cpp cr cs cts cu cuh cxx d dart erl ex exs f f90 f95 fs go \
    groovy h h++ hh hpp hs hxx inc inl ipp java jl js jsx kt kts l lua m mjs ml mm mts nim pas php pl pm \
    pxd py pyx r rb rs s scala swift tcc tpp ts tsx y zig";

#[derive(Args, Default)]
pub struct Sources {
    /// Look for source files in this folder too, by the ends of their paths; may be repeated
    #[arg(long = "source-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(existing_folder))]
    folders: Vec<PathBuf>,
}

impl Sources {
    /// The text of the file that a profile calls `name`, without a byte order mark and with `\n` at the
    /// ends of its lines. `None` if it is not found, or is not a source file.
    pub fn read(&self, name: &str) -> Option<String> {
        // On Windows, merely looking at `\\host\share` connects to that host.
        let is_remote = name.bytes().take(2).filter(|byte| b"/\\".contains(byte)).count() == 2;
        let as_named = || if is_remote { None } else { read_source(Path::new(name)) };
        // An absolute path names one file. A relative one may well exist in the wrong project.
        if Path::new(name).is_absolute() {
            as_named().or_else(|| self.by_suffix(name)).or_else(|| from_toolchain(name))
        } else {
            self.by_suffix(name).or_else(as_named)
        }
    }

    /// Tries the ends of `name` under each folder, the longest first.
    fn by_suffix(&self, name: &str) -> Option<String> {
        let parts = name.rsplit(['/', '\\']).filter(|part| !matches!(*part, "" | "."));
        // These would lead out of the folder. No real path has as many parts as the limit.
        let inside = parts.take_while(|part| *part != ".." && !part.ends_with(':')).take(64);
        let mut parts: Vec<&str> = inside.collect();
        parts.reverse();
        let last_start = package_folder(&parts).unwrap_or(parts.len().checked_sub(1)?);
        (0..=last_start).find_map(|start| {
            let suffix = PathBuf::from_iter(&parts[start..]);
            self.folders.iter().find_map(|folder| read_source(&folder.join(&suffix)))
        })
    }
}

/// If the path is in a dependency or in Rust's standard library, the position of that package's folder.
/// A suffix must include it, or every crate's `src/lib.rs` would be taken for the user's.
fn package_folder(parts: &[&str]) -> Option<usize> {
    let by_place = parts.windows(4).position(|window| {
        matches!(
            window,
            ["registry", "src", ..] | ["git", "checkouts", ..] | ["rustc", _, "library", _]
        )
    });
    // Go's modules are in folders such as `errors@v0.9.1`.
    by_place.map(|at| at + 3).or_else(|| parts.iter().position(|part| part.contains("@v")))
}

/// Reads `/rustc/COMMIT/…` from the installed toolchain, if that is of the same commit.
fn from_toolchain(name: &str) -> Option<String> {
    static TOOLCHAIN: OnceLock<Option<(String, PathBuf)>> = OnceLock::new();
    let (commit, file) = name.strip_prefix("/rustc/")?.split_once('/')?;
    let (installed, sources) = TOOLCHAIN.get_or_init(find_toolchain).as_ref()?;
    (commit == installed).then(|| read_source(&sources.join(file)))?
}

/// The default toolchain's commit, and the folder of its `rust-src` component.
fn find_toolchain() -> Option<(String, PathBuf)> {
    let ask = |argument: &str| {
        let mut rustc = Command::new("rustc");
        // In the current folder, a `rust-toolchain.toml` could make rustup download or run anything.
        rustc.arg(argument).current_dir("/").stdin(Stdio::null());
        String::from_utf8(rustc.output().ok()?.stdout).ok()
    };
    let version = ask("-vV")?;
    let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: "))?;
    Some((commit.into(), Path::new(ask("--print=sysroot")?.trim()).join("lib/rustlib/src/rust")))
}

fn read_source(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok().filter(|path| has_source_name(path))?;
    // This comes before opening, which can block on a FIFO and have effects on a device.
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
    (!text.contains('\0')).then(|| text.replace("\r\n", "\n"))
}

fn has_source_name(path: &Path) -> bool {
    let is_special = ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_source = match path.extension() {
        Some(ending) => ENDINGS.split(' ').any(|known| ending.eq_ignore_ascii_case(known)),
        // The C++ library's headers, such as `vector`, have no ending.
        None => path.ancestors().any(|folder| folder.ends_with("include/c++")),
    };
    is_source && !is_hidden && (!is_special || path.starts_with("/dev/shm"))
}

fn existing_folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_dir() { Ok(path) } else { Err("there is no such folder") }
}
