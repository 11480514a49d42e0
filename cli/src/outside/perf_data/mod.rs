//! Reads perf.data, the file of `perf record`.
//!
//! | Module | Job |
//! |---|---|
//! | `header` | Checks the file's header, and has linux-perf-data read its events |
//! | `records`, `compressed` | Find the records, unpack those of `perf record -z`, and sort them by time |
//! | `sample` | Has linux-perf-data parse a sample, and reads the counters that it cannot |
//! | `replay` | Follows processes and threads through the records, and adds up the samples |
//! | `stacks` | Makes a sample's stack, from its call chain or with the sampler's unwinder |
//! | `modules`, `kernel` | Find the very builds that were recorded, for their unwind tables and names |
//!
//! linux-perf-data's own iterator is not used. It copies every record, allocates whatever a damaged
//! length asks for, and needs a C library for `-z`.

mod compressed;
mod header;
mod kernel;
mod modules;
mod records;
mod replay;
mod sample;
mod stacks;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use header::Header;
use memmap2::Mmap;
use replay::Replay;
use stack_recorder::format::Reader;
use stack_recorder::{Error, Profile};
use stack_recorder_profile::internal::other_tools::{Samples, cannot_read, is_gzipped, unpack};

/// Reads an input that starts with `head` and goes on with `rest`. If `file` is that input, and is a
/// regular file, it is read in place, whatever its size.
///
/// With `wants_names`, the frames that [`Profile::symbolize`] could not name later get their names: those
/// of the kernel, of generated code, and of files that only perf's cache still has.
pub fn read_perf_data(
    (name, reader): (&str, &Reader),
    (head, rest, file): (&[u8], &mut dyn Read, Option<&File>),
    wants_names: bool,
) -> Result<Profile, Error> {
    let mut read = || {
        let metadata = file.map(File::metadata).transpose()?.filter(|it| it.is_file());
        let (content, stored_bytes) = match file.zip(metadata.as_ref()) {
            Some((file, metadata)) if !is_gzipped(head) => (map(file)?, metadata.len()),
            _ => {
                let mut copy = temporary_file()?;
                let stored = unpack(reader, head.chain(&mut *rest), is_gzipped(head), &mut copy)?;
                (map(&copy)?, stored)
            }
        };
        let mut header = Header::read(&content)?;
        header.written = metadata.and_then(|it| it.modified().ok());
        let unpacked = compressed::unpack(&header, &content, reader)?;
        let mut samples = Samples::new(reader, stored_bytes);
        let records = records::in_order(&mut header, &content, unpacked.as_deref(), &mut samples)?;
        let mut replay = Replay::new(&header, samples, wants_names)?;
        records.into_iter().try_for_each(|record| replay.take(record))?;
        replay.finish()
    };
    super::allow_many_open_files();
    read().map_err(|cause| cannot_read(name, cause))
}

#[expect(unsafe_code, reason = "most of a copied stack is never looked at, so it is not read")]
fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the file is our own temporary one, or the user's input. perf renames an old perf.data and
    // does not write over it. The bytes are only ever read as numbers and text, with bounds checks.
    unsafe { Mmap::map(file) }
}

fn temporary_file() -> io::Result<File> {
    tempfile::tempfile().map_err(|error| {
        io::Error::other(format!("cannot make a temporary file for it: {error}; set TMPDIR"))
    })
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

/// The error for perf.data whose `part` makes no sense.
fn damaged(part: &str) -> io::Error {
    invalid(format!("it is perf.data with {part}; copy or record it again"))
}

/// The little-endian number of `N` bytes at this offset.
fn number_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_le_bytes(word))
}

/// The text before the first zero byte.
fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A thread's or a kernel function's name. It is copied for each sample, so it is cut at the kernel's limit.
fn name_from(bytes: &[u8]) -> String {
    const MAX_NAME_BYTES: usize = 512;
    String::from_utf8_lossy(until_zero(&bytes[..bytes.len().min(MAX_NAME_BYTES)])).into()
}

/// Where `perf record` has kept its copy of the file with this build ID, in one of its roles.
fn in_perf_cache(build_id: &str, role: &str) -> Option<PathBuf> {
    let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".debug"));
    let cache = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from).or_else(home)?;
    let (folder, rest) = build_id.split_at_checked(2)?;
    Some(cache.join(".build-id").join(folder).join(rest).join(role))
}
