//! Inflates a zlib stream block by block, or from the middle. flate2 can do neither, so this calls the
//! library that flate2 uses through zlib's own interface.

use std::io;

use libz_rs_sys as zlib;

/// How far back a deflate stream can refer.
pub(super) const WINDOW: usize = 32 << 10;

pub(super) struct Inflater<'data> {
    /// Boxed, because zlib does not allow it to move.
    stream: Box<zlib::z_stream>,
    input: &'data [u8],
    consumed: usize,
}

impl<'data> Inflater<'data> {
    /// Starts at the header of a zlib stream.
    pub fn new(input: &'data [u8]) -> io::Result<Self> {
        Self::with_window_bits(input, 15)
    }

    /// Starts at a block that begins `bit` bits into the stream. `window` is the output before it.
    pub fn resume(input: &'data [u8], bit: u64, window: &[u8]) -> io::Result<Self> {
        let (first, rest) =
            input.get((bit / 8) as usize..).and_then(<[u8]>::split_first).ok_or_else(damaged)?;
        // A negative size means that there is no header.
        let mut inflater = Self::with_window_bits(rest, -15)?;
        let (stream, skipped) = (&raw mut *inflater.stream, (bit % 8) as i32);
        let length = window.len().try_into().map_err(|_| damaged())?;
        // SAFETY: the stream is initialized, and `window` has that length. It is copied.
        unsafe {
            check(zlib::inflatePrime(stream, 8 - skipped, i32::from(*first) >> skipped))?;
            check(zlib::inflateSetDictionary(stream, window.as_ptr(), length))?;
        }
        Ok(inflater)
    }

    fn with_window_bits(input: &'data [u8], bits: i32) -> io::Result<Self> {
        let (mut stream, size) = (Box::<zlib::z_stream>::default(), size_of::<zlib::z_stream>());
        // SAFETY: the default stream has Rust's allocator, and the version is the library's own.
        check(unsafe {
            zlib::inflateInit2_(&mut *stream, bits, zlib::zlibVersion(), size as i32)
        })?;
        Ok(Self { stream, input, consumed: 0 })
    }

    /// Fills `output`. Before each block, it gives `at_block` the block's place in the input, in bits,
    /// and all the output so far.
    pub fn fill(
        &mut self,
        output: &mut [u8],
        mut at_block: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        // The parts of `data_type`.
        const UNUSED_BITS: i32 = 63;
        const AFTER_LAST_BLOCK: i32 = 64;
        const BETWEEN_BLOCKS: i32 = 128;

        let mut filled = 0;
        while filled < output.len() {
            let (status, count) = self.inflate(&mut output[filled..], zlib::Z_BLOCK);
            filled += count;
            if status != zlib::Z_STREAM_END || filled < output.len() {
                check(status)?;
            }
            if self.stream.data_type & (BETWEEN_BLOCKS | AFTER_LAST_BLOCK) == BETWEEN_BLOCKS {
                let unused = (self.stream.data_type & UNUSED_BITS) as u64;
                at_block((8 * self.consumed as u64).saturating_sub(unused), &output[..filled])?;
            }
        }
        Ok(())
    }

    /// Checks that the stream has no more output, and that its checksum is right.
    pub fn finish(mut self) -> io::Result<()> {
        let (status, _) = self.inflate(&mut [], zlib::Z_NO_FLUSH);
        if status == zlib::Z_STREAM_END { Ok(()) } else { Err(damaged()) }
    }

    /// Gives zlib's status, and how much of `room` it has filled.
    fn inflate(&mut self, room: &mut [u8], flush: i32) -> (i32, usize) {
        let (input, stream) = (&self.input[self.consumed..], &mut *self.stream);
        let [offered, wanted] = [input.len(), room.len()].map(|len| len.min(1 << 30) as u32);
        (stream.next_in, stream.avail_in) = (input.as_ptr(), offered);
        (stream.next_out, stream.avail_out) = (room.as_mut_ptr(), wanted);
        // SAFETY: the stream is initialized, and both buffers are at least as long as it says.
        let status = unsafe { zlib::inflate(stream, flush) };
        self.consumed += (offered - stream.avail_in) as usize;
        (status, (wanted - stream.avail_out) as usize)
    }
}

impl Drop for Inflater<'_> {
    fn drop(&mut self) {
        // SAFETY: the stream is initialized, and is not used again.
        unsafe { zlib::inflateEnd(&mut *self.stream) };
    }
}

fn check(status: i32) -> io::Result<()> {
    if status == zlib::Z_OK { Ok(()) } else { Err(damaged()) }
}

fn damaged() -> io::Error {
    io::Error::other("a compressed section is cut short or damaged")
}
