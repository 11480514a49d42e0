//! Data of the application's own that travels with a record.

/// A value that can be written to bytes while recording, and read back later by an
/// [interpreter](crate::Subscription::interpreter) or from a raw sample.
///
/// ```
/// use stack_recorder::{Payload, PayloadWriter};
///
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

    /// Any context.
    #[inline]
    pub(crate) fn new(room: &'a mut [u8; PayloadWriter::LIMIT]) -> Self {
        Self { room, offered: 0 }
    }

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

    /// The number of bytes kept, and whether any were cut off. Any context.
    #[inline]
    pub(crate) fn finish(self) -> (usize, bool) {
        (self.offered.min(Self::LIMIT), self.offered > Self::LIMIT)
    }
}
