//! Reads a debug section for gimli. A compressed section is unpacked piece by piece as it is read.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use gimli::{Error, Reader as _, ReaderOffsetId, Result, RunTimeEndian};
use object::CompressedData;

use crate::symbols::buffer::Buffer;
use crate::symbols::compression::Restarts;

#[derive(Debug)]
pub(super) struct Section<'data> {
    pub endian: RunTimeEndian,
    pub contents: Contents<'data>,
}

#[derive(Debug)]
pub(super) enum Contents<'data> {
    Stored(&'data [u8]),
    Unpacked(Buffer<u8>),
    Packed {
        stored: CompressedData<'data>,
        restarts: Arc<Restarts>,
        pieces: Vec<OnceCell<Option<Buffer<u8>>>>,
        /// Set if a piece cannot be unpacked, since not every caller passes that error on.
        has_failed: &'data Cell<bool>,
    },
}

impl Section<'_> {
    pub fn reader(&self) -> Reader<'_> {
        let (near, far) = match &self.contents {
            Contents::Stored(bytes) => (*bytes, 0),
            Contents::Unpacked(bytes) => (&bytes[..], 0),
            Contents::Packed { stored, .. } => (&[][..], stored.uncompressed_size as usize),
        };
        Reader { near, near_end: near.len(), far, section: self }
    }

    /// The bytes from `offset` to the end of its piece. There is at least one.
    fn piece_from(&self, offset: usize) -> Option<&[u8]> {
        let Contents::Packed { stored, restarts, pieces, has_failed } = &self.contents else {
            return None;
        };
        let (piece, offset) = restarts.piece_at(offset)?;
        let bytes = pieces[piece].get_or_init(|| restarts.unpack_piece(*stored, piece).ok());
        has_failed.set(has_failed.get() || bytes.is_none());
        bytes.as_ref()?.get(offset..).filter(|rest| !rest.is_empty())
    }
}

/// A range of a section.
#[derive(Clone, Copy)]
pub(super) struct Reader<'data> {
    /// The first bytes of the range. They are all of it, unless the section is still packed.
    near: &'data [u8],
    /// The offset in the section at which `near` ends.
    near_end: usize,
    /// How many bytes of the range follow `near`.
    far: usize,
    section: &'data Section<'data>,
}

impl<'data> Reader<'data> {
    fn offset(&self) -> usize {
        self.near_end - self.near.len()
    }

    fn ended(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }

    /// Takes the next bytes that are in one piece: at least one, and at most `most`.
    fn next_bytes(&mut self, most: usize) -> Result<&'data [u8]> {
        if self.near.is_empty() {
            let piece = (self.far > 0).then(|| self.section.piece_from(self.near_end));
            let piece = piece.flatten().ok_or_else(|| self.ended())?;
            self.near = &piece[..piece.len().min(self.far)];
            self.near_end += self.near.len();
            self.far -= self.near.len();
        }
        let (taken, rest) = self.near.split_at(most.min(self.near.len()));
        self.near = rest;
        Ok(taken)
    }

    #[cold]
    fn read_slice_slow(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let bytes = self.next_bytes(buffer.len())?;
            let (filled, rest) = buffer.split_at_mut(bytes.len());
            filled.copy_from_slice(bytes);
            buffer = rest;
        }
        Ok(())
    }
}

impl gimli::Reader for Reader<'_> {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.section.endian
    }

    #[inline]
    fn len(&self) -> usize {
        self.near.len() + self.far
    }

    fn empty(&mut self) {
        *self = Self { near: &[], near_end: self.offset(), far: 0, ..*self };
    }

    #[inline]
    fn truncate(&mut self, len: usize) -> Result<()> {
        if len > self.len() {
            return Err(self.ended());
        }
        let near = &self.near[..len.min(self.near.len())];
        *self = Self { near, near_end: self.offset() + near.len(), far: len - near.len(), ..*self };
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.offset() - base.offset()
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.offset() as u64)
    }

    /// An ID does not say which section it is of.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let (mut rest, mut passed) = (*self, 0);
        loop {
            let bytes = rest.next_bytes(usize::MAX)?;
            match bytes.iter().position(|&other| other == byte) {
                Some(at) => return Ok(passed + at),
                None => passed += bytes.len(),
            }
        }
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<()> {
        if let Some(rest) = self.near.get(len..) {
            self.near = rest;
            return Ok(());
        }
        let far = self.len().checked_sub(len).ok_or_else(|| self.ended())?;
        *self = Self { near: &[], near_end: self.offset() + len, far, ..*self };
        Ok(())
    }

    #[inline]
    fn split(&mut self, len: usize) -> Result<Self> {
        let mut first = *self;
        first.truncate(len)?;
        self.skip(len).map(|()| first)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let (mut rest, mut all) = (*self, Cow::Borrowed(&[][..]));
        while !rest.is_empty() {
            match rest.next_bytes(usize::MAX)? {
                bytes if all.is_empty() => all = bytes.into(),
                bytes => all.to_mut().extend_from_slice(bytes),
            }
        }
        Ok(all)
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        match self.to_slice()? {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        }
        .ok_or(Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.to_string()
            .or_else(|_| Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into()))
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        let Some((bytes, rest)) = self.near.split_at_checked(buffer.len()) else {
            return self.read_slice_slow(buffer);
        };
        buffer.copy_from_slice(bytes);
        self.near = rest;
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        let [byte, rest @ ..] = self.near else { return Ok(self.next_bytes(1)?[0]) };
        self.near = rest;
        Ok(*byte)
    }
}

impl std::fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {:#x}", self.len(), self.offset())
    }
}
