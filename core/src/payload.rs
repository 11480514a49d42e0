//! Data of the application's own that travels with a record. Writing it may run in a signal handler.

/// A value that can be written to bytes while recording, and read back later by an interpreter
/// (`Subscription::interpreter`) or from a raw sample.
///
/// ```
/// # use stack_recorder_core::{Payload, PayloadWriter};
/// struct Query<'a> {
///     rows: u32,
///     sql: &'a str,
/// }
///
/// impl<'a> Payload<'a> for Query<'a> {
///     fn write(&self, out: &mut PayloadWriter<'_>) {
///         out.put(&self.rows.to_le_bytes());
///         out.put(self.sql.as_bytes());
///     }
///
///     fn read(bytes: &'a [u8]) -> Option<Self> {
///         let (rows, sql) = bytes.split_first_chunk()?;
///         Some(Self { rows: u32::from_le_bytes(*rows), sql: str::from_utf8(sql).ok()? })
///     }
/// }
/// ```
pub trait Payload<'a>: Sized {
    /// Writes the value. This runs wherever the record is made, so if that may be a signal handler
    /// or an allocator, it must not allocate or lock. It runs only if a recorder wants payloads.
    fn write(&self, out: &mut PayloadWriter<'_>);

    /// Reads what [`write`](Self::write) wrote, or the first [`PayloadWriter::LIMIT`] bytes of it.
    fn read(bytes: &'a [u8]) -> Option<Self>;
}

/// Plain bytes.
impl<'a> Payload<'a> for &'a [u8] {
    #[inline]
    fn write(&self, out: &mut PayloadWriter<'_>) {
        out.put(self);
    }

    fn read(bytes: &'a [u8]) -> Option<Self> {
        Some(bytes)
    }
}

/// Where a [`Payload`] writes itself: straight into the thread's buffer.
#[derive(Debug)]
pub struct PayloadWriter<'a> {
    room: &'a mut [u8; PayloadWriter::LIMIT],
    /// Counts the bytes that did not fit, too.
    offered: usize,
}

impl<'a> PayloadWriter<'a> {
    /// The most bytes that a payload keeps. The rest is cut off, and the profile's warnings count
    /// the payloads that were cut.
    pub const LIMIT: usize = 1024;

    /// Appends bytes. Any context.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        let rest = self.room.get_mut(self.offered..).unwrap_or_default();
        match rest.get_mut(..bytes.len()) {
            Some(place) => place.copy_from_slice(bytes),
            None => rest.copy_from_slice(&bytes[..rest.len()]),
        }
        self.offered = self.offered.saturating_add(bytes.len());
    }
}

/// Lets `write` fill `room`, and gives the number of bytes kept and whether any were cut off.
/// Any context.
#[inline]
pub fn write_payload(
    room: &mut [u8; PayloadWriter::LIMIT],
    write: &dyn Fn(&mut PayloadWriter<'_>),
) -> (usize, bool) {
    let mut out = PayloadWriter { room, offered: 0 };
    write(&mut out);
    (out.offered.min(PayloadWriter::LIMIT), out.offered > PayloadWriter::LIMIT)
}
