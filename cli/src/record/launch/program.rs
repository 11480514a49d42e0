//! Finds the command's program, and says why if the loader would not preload a library into it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::unistd::{AccessFlags, access, getgid, getuid};
use object::elf::{DT_NEEDED, ELFMAG, EM_AARCH64, EM_X86_64, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, ReadRef};

use crate::failure::{Failure, Result};

/// The kernel's limits for a `#!` line, and for scripts that interpret scripts.
const MAX_SHEBANG_BYTES: u64 = 256;
const MAX_INTERPRETER_DEPTH: usize = 5;

/// The file that a shell would run, with `search_path` as its `PATH`. One that gains privileges is refused,
/// since the kernel then ends any way of sampling it.
pub fn find(name: &OsStr, search_path: Option<OsString>) -> Result<PathBuf> {
    let is_executable = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    let path = if name.as_bytes().contains(&b'/') {
        access(name, AccessFlags::X_OK).map_err(|error| cannot_run(name, &error.into()))?;
        PathBuf::from(name)
    } else {
        let search_path = search_path.unwrap_or("/bin:/usr/bin".into());
        let folders = std::env::split_paths(&search_path);
        // An empty entry means the current directory. It becomes `./`, because `Command` would
        // search `PATH` again for a name without a slash.
        let mut paths = folders.map(|folder| match folder.as_os_str().is_empty() {
            true => Path::new(".").join(name),
            false => folder.join(name),
        });
        paths.find(is_executable).ok_or_else(|| {
            let here = Path::new(".").join(name);
            let advice = match is_executable(&here) {
                true => format!("write {}", here.display()),
                false => "check its name, or give its path".into(),
            };
            Failure::NotRun(format!("{} is not found in PATH: {advice}", name.display()), 127)
        })?
    };

    problem(&path, privilege_problem).map_or(Ok(path), |why| Err(Failure::Failed(why)))
}

/// Says why the loader would not preload our library into the program or script at `path`.
pub fn preload_problem(path: &Path) -> Option<String> {
    problem(path, linking_problem)
}

/// A sentence about the problem that `check` finds with `path`, or with the program that runs it.
fn problem(path: &Path, check: fn(&Path) -> Option<String>) -> Option<String> {
    let chain = std::iter::successors(Some(path.to_owned()), |script| interpreter(script));
    let program = chain.take(MAX_INTERPRETER_DEPTH + 1).last()?;
    let why = check(&program)?;
    Some(match program == path {
        true => format!("{} {why}", path.display()),
        false => format!("{} is run by {}, which {why}", path.display(), program.display()),
    })
}

/// Explains why a program could not be run, with the exit code that a shell would give.
pub fn cannot_run(program: &OsStr, error: &io::Error) -> Failure {
    let (why, code) = match error.kind() {
        ErrorKind::NotFound if Path::new(program).exists() => {
            ("its interpreter is not found: check its first line".into(), 127)
        }
        ErrorKind::NotFound => ("it is not found: check its path".into(), 127),
        ErrorKind::PermissionDenied => {
            ("it is not a program that you may execute: see `ls -l`".into(), 126)
        }
        _ => (error.to_string(), 126),
    };
    Failure::NotRun(format!("cannot run {}: {why}", program.display()), code)
}

fn open(path: &Path) -> Option<File> {
    // Opening a pipe would block.
    path.is_file().then(|| File::open(path).ok())?
}

/// The program in a script's `#!` line.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    open(script)?.take(MAX_SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(word).into())
}

/// Explains the problem if the program gains privileges as it starts, since the loader then ignores
/// `LD_PRELOAD`.
fn privilege_problem(program: &Path) -> Option<String> {
    let file = fs::metadata(program).ok().filter(fs::Metadata::is_file)?;
    let has = |bits: u32| file.mode() & bits == bits;
    let (what, as_user) = match () {
        () if has(libc::S_ISUID) && file.uid() != getuid().as_raw() => {
            ("is setuid", "as its owner")
        }
        () if has(libc::S_ISGID | libc::S_IXGRP) && file.gid() != getgid().as_raw() => {
            ("is setgid", "with its group")
        }
        () if !getuid().is_root() && has_capabilities(program) => {
            ("has file capabilities", "as root")
        }
        () => return None,
    };
    let advice = match access(program, AccessFlags::R_OK) {
        Ok(()) => format!(
            "record a copy made by `cp`, which runs without those privileges, or if it needs them, \
             run stackrec {as_user}"
        ),
        Err(_) => format!("run stackrec {as_user}"),
    };
    Some(format!("{what}, so it cannot be recorded: {advice}"))
}

#[expect(unsafe_code, reason = "nix has no extended attributes")]
fn has_capabilities(program: &Path) -> bool {
    let name = c"security.capability";
    let size = program.with_nix_path(|path| {
        // SAFETY: both strings end in a null byte, and with a size of zero the kernel writes nothing.
        unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), std::ptr::null_mut(), 0) }
    });
    size.is_ok_and(|size| size >= 0)
}

/// Explains the problem if the program is not dynamically linked with glibc for this processor. A
/// file that cannot be read as ELF passes, and is left for `exec` to judge.
fn linking_problem(program: &Path) -> Option<String> {
    const ADVICE: &str = "link it dynamically with glibc, or with stack-recorder and use --pid";
    let file = &ReadCache::new(open(program)?);
    file.read_bytes_at(0, 4).ok().filter(|magic| *magic == ELFMAG)?;
    let machine = if cfg!(target_arch = "aarch64") { EM_AARCH64 } else { EM_X86_64 };
    let header = FileHeader64::<LittleEndian>::parse(file).ok();
    let Some(header) = header.filter(|header| header.e_machine(LittleEndian) == machine) else {
        return Some("is for another processor or word size than this stackrec is".into());
    };
    let mut segments = header.program_headers(LittleEndian, file).ok()?.iter();
    let loader = segments.find_map(|segment| segment.interpreter(LittleEndian, file).ok()?);
    let name =
        fs::canonicalize(program).ok().and_then(|path| path.file_name().map(OsStr::to_owned));
    let is_loader = || name.is_some_and(|name| name.as_bytes().starts_with(b"ld-"));
    match loader.map(String::from_utf8_lossy) {
        Some(loader) if loader.contains("ld-musl") => {
            Some(format!("is linked with musl, and the preload library with glibc: {ADVICE}"))
        }
        None if !is_loader() => {
            Some(format!("is statically linked, so nothing can be preloaded into it: {ADVICE}"))
        }
        None => None,
        Some(_) => runtime_problem(file),
    }
}

/// Explains the problem if the library could be loaded into this dynamic program, but not record it. The
/// library's `unfit.rs` has the same list.
fn runtime_problem(file: &ReadCache<File>) -> Option<String> {
    let header = FileHeader64::<LittleEndian>::parse(file).ok()?;
    let sections = header.sections(LittleEndian, file).ok()?;
    let (entries, names) = sections.dynamic(LittleEndian, file).ok()??;
    let names = sections.section(names).ok()?.data(LittleEndian, file).ok()?;
    // The names of the libraries are in one table with those of the symbols.
    let has =
        |start: &str| names.split(|&byte| byte == 0).any(|it| it.starts_with(start.as_bytes()));
    let why = match () {
        () if has("__tsan_init") => {
            "is built with ThreadSanitizer, which would report races in the profiler"
        }
        () if has("libasan.so") || has("libclang_rt.asan") => {
            "has AddressSanitizer as a shared library: link it with -static-libasan"
        }
        () if entries.iter().all(|entry| entry.d_tag(LittleEndian) != DT_NEEDED) => {
            "does not use the C library"
        }
        () => return None,
    };
    Some(why.into())
}
