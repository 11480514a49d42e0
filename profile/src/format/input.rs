//! Reads a profile in any of the formats. The format is recognized by the content, not by the name.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::error::{cannot_read, invalid_data, too_large};
use super::gperftools::{cpu, heap};
use super::limits::{self, DEFAULT_SIZE_LIMIT, Input};
use super::{folded, human_value, perf, perfetto, pprof, refused};
use crate::{Error, Profile};

pub(super) const GZIP: &[u8] = b"\x1f\x8b";
/// Deflate cannot expand its input by more than this.
const MAX_GZIP_RATIO: u64 = 1032;
/// How much of the content decides its format.
const HEAD_BYTES: u64 = 4096;
/// How much of a text decides its format. The comments of `perf script --header` come first.
const TEXT_HEAD_BYTES: u64 = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;

impl Profile {
    /// Reads a file of pprof, folded stacks, a trace, the text of `perf script`, or a profile of
    /// gperftools or jemalloc, gzipped or not. [`Reader`] has the settings, and reads from other places.
    ///
    /// ```no_run
    /// let profile = stack_recorder_profile::Profile::read("app.pb.gz")?;
    /// println!("{profile}");
    /// # Ok::<(), stack_recorder_profile::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not a whole and valid profile, decompresses to more than
    /// 1 GiB, or expands out of all proportion to its size. The message names the file and the cause.
    pub fn read(path: impl AsRef<Path>) -> Result<Profile, Error> {
        Reader::new().read(path)
    }
}

/// Reads profiles, with a limit on their size.
///
/// ```
/// use stack_recorder_profile::format::Reader;
///
/// let upload = "main;parse 3\nmain;render 5\n".as_bytes();
/// let profile = Reader::new().size_limit(1 << 20).read_from("the upload", upload)?;
/// assert_eq!(profile.total("samples"), Some(8));
/// # Ok::<(), stack_recorder_profile::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reader {
    pub(super) size_limit: u64,
    pub(super) trace: perfetto::Options,
}

impl Default for Reader {
    fn default() -> Self {
        Self::new()
    }
}

impl Reader {
    /// A reader with a size limit of 1 GiB.
    pub const fn new() -> Self {
        Self { size_limit: DEFAULT_SIZE_LIMIT, trace: perfetto::Options::DEFAULT }
    }

    /// Refuses an input that is larger than this many bytes once decompressed. The size is checked
    /// before anything is decoded.
    ///
    /// An input is also refused if its stacks, names or tables are out of all proportion to its
    /// size. A limit above 1 GiB allows that many times more of those too.
    #[must_use]
    pub const fn size_limit(self, bytes: u64) -> Self {
        Self { size_limit: bytes, ..self }
    }

    /// Reads a file.
    ///
    /// # Errors
    ///
    /// As for [`Profile::read`].
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Profile, Error> {
        let path = path.as_ref();
        let profile = File::open(path).and_then(|file| match file.metadata()? {
            metadata if metadata.is_file() => self.decode(file, metadata.len()),
            _ => self.decode_stream(file),
        });
        profile.map_err(|cause| cannot_read(&path.to_string_lossy(), cause))
    }

    /// Reads a stream to its end. Errors call it by `name`.
    ///
    /// # Errors
    ///
    /// As for [`Profile::read`].
    pub fn read_from(&self, name: &str, input: impl Read) -> Result<Profile, Error> {
        self.decode_stream(input).map_err(|cause| cannot_read(name, cause))
    }

    fn decode_stream(&self, mut input: impl Read) -> io::Result<Profile> {
        let head = head(&mut input)?;
        let input = head.chain(input);
        if is_our_trace(&head) {
            let (source, input) = Input::of_stream(input, self.size_limit);
            return self.decode_packets(open_trace(input)?, &source);
        }
        let (mut input, mut bytes) = (input.take(self.size_limit.saturating_add(1)), Vec::new());
        if let Err(error) = input.read_to_end(&mut bytes) {
            if error.kind() == ErrorKind::OutOfMemory {
                // If the stream is over the size limit too, report that: more memory would not
                // help.
                let held = std::mem::take(&mut bytes).len() as u64;
                self.check_size(held + io::copy(&mut input, &mut io::sink())?)?;
            }
            return Err(error);
        }
        self.decode(Cursor::new(&bytes), bytes.len() as u64)
    }

    fn decode(&self, mut input: impl Read + Seek, size: u64) -> io::Result<Profile> {
        let head = head(&mut input)?;
        input.rewind()?;
        let source = Input::of_size(size, self.size_limit);
        if is_our_trace(&head) {
            return self.decode_packets(open_trace(input)?, &source);
        }
        self.check_size(size)?;
        if !head.starts_with(GZIP) {
            return self.decode_content(&mut input.take(self.size_limit), &source);
        }
        // Measure the content first, if it could be over the limit. Decompressing twice is cheap
        // beside decoding, and refuses a gzip bomb without using memory.
        if size.saturating_mul(MAX_GZIP_RATIO) > self.size_limit {
            let content = Gunzip::new(&mut input).take(self.size_limit.saturating_add(1));
            let mut content = BufReader::with_capacity(BUFFER_BYTES, content);
            self.check_size(io::copy(&mut content, &mut io::sink())?)?;
            input.rewind()?;
        }
        self.decode_content(&mut Gunzip::new(input), &source)
    }

    fn decode_content(&self, input: &mut dyn Read, source: &Input) -> io::Result<Profile> {
        // Text that starts with a byte order mark becomes UTF-8. All other bytes pass unchanged.
        let mut input =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let head = head(&mut input)?;
        let content = BufReader::with_capacity(BUFFER_BYTES, head.chain(input));
        if is_trace(&head) {
            return self.decode_packets(content, source);
        }
        let profile = if head.is_empty() {
            return Err(invalid_data("it is empty"));
        } else if is_text(&head) {
            return self.decode_text(content, source);
        } else if let Some(words) = cpu::Words::of(&head) {
            cpu::read(content, words, source)?
        } else {
            let refuse = |error| refused::binary(&head).map_or(error, invalid_data);
            pprof::read(content, source).map_err(refuse)?
        };
        self.check_sums(profile, source)
    }

    /// A text is reported as HTML, JSON or the like only if it is not folded stacks, since a function
    /// may well be called `<html>`.
    fn decode_text(&self, mut text: impl BufRead, source: &Input) -> io::Result<Profile> {
        let mut bytes = Vec::new();
        (&mut text).take(TEXT_HEAD_BYTES).read_to_end(&mut bytes)?;
        let (head, text) = (String::from_utf8_lossy(&bytes), bytes.chain(text));
        let profile = if heap::is_start(&head) {
            heap::read(text, source)?
        } else if perf::script::is_start(&head) {
            return perf::script::read(text, self, source.size().bytes);
        } else {
            let refuse = |error| refused::text(&head).map_or(error, invalid_data);
            folded::read(text, source).map_err(refuse)?
        };
        self.check_sums(profile, source)
    }

    /// For the profile of a format that has no times.
    fn check_sums(&self, profile: Profile, source: &Input) -> io::Result<Profile> {
        self.trace.check_without_trace()?;
        limits::check_profile(profile, source.size())
    }

    fn decode_packets(&self, packets: impl BufRead, source: &Input) -> io::Result<Profile> {
        let profile = perfetto::read(packets, self.trace, source)?;
        limits::check_profile(profile, source.size())
    }

    pub(super) fn check_size(&self, size: u64) -> io::Result<()> {
        if size <= self.size_limit {
            return Ok(());
        }
        let limit = human_value(self.size_limit.try_into().unwrap_or(i64::MAX), "bytes");
        let message = format!("its content is over the size limit of {limit}; raise the limit");
        Err(too_large(message))
    }
}

/// A gzip decoder whose errors blame the compression, and not the content.
pub(super) struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Gunzip<R> {
    pub fn new(input: R) -> Self {
        Self(MultiGzDecoder::new(input))
    }
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                invalid_data(format!("its gzip data is damaged ({error}); copy it again"))
            }
            _ => error,
        })
    }
}

fn head(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    input.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

/// Whether the input begins with our trace's signature, gzipped or not. Such a trace is read as a
/// stream, so the size limit does not apply to its length.
fn is_our_trace(head: &[u8]) -> bool {
    perfetto::is_ours(&content_of_head(head))
}

/// The start of the content of an input that starts with `head`, gzipped or not.
pub(super) fn content_of_head(head: &[u8]) -> Cow<'_, [u8]> {
    if !head.starts_with(GZIP) {
        return head.into();
    }
    let mut content = Vec::new();
    // The error is ignored: `head` ends in mid-stream, which the decoder reports only after it has
    // given all the content that it could.
    let _ = MultiGzDecoder::new(head).take(HEAD_BYTES).read_to_end(&mut content);
    content.into()
}

fn is_trace(head: &[u8]) -> bool {
    perfetto::is_ours(head) || (perfetto::is_foreign(head) && !is_text(head))
}

/// Returns the content of a trace, gzipped or not. Fails if the input is not a trace.
pub(super) fn open_trace<'a>(mut input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let start = head(&mut input)?;
    let mut content: Box<dyn Read + 'a> = match start.starts_with(GZIP) {
        true => Box::new(Gunzip::new(Cursor::new(start).chain(input))),
        false => Box::new(Cursor::new(start).chain(input)),
    };
    let head = head(&mut content)?;
    if !is_trace(&head) {
        return Err(invalid_data("it is not a trace, and sums cannot be made into one"));
    }
    Ok(BufReader::with_capacity(BUFFER_BYTES, Cursor::new(head).chain(content)))
}

/// Tells text from pprof, which is full of small numbers that would be control characters. A name
/// in folded stacks may have a control character too, but then the first line still ends in a
/// value.
fn is_text(head: &[u8]) -> bool {
    let is_binary = |byte: &u8| matches!(byte, 0..=6 | 8 | 0x0e..=0x1a | 0x1c..=0x1f);
    let line = head.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    let mut words = line.trim_ascii_end().rsplit(u8::is_ascii_whitespace);
    let has_value =
        words.next().is_some_and(|last| last.iter().all(|c| b"0123456789.e+-".contains(c)));
    !head.iter().any(is_binary) || (!head.contains(&0) && has_value && str::from_utf8(line).is_ok())
}
