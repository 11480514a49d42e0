//! Labels a lock that is in a static variable. Any context.
//!
//! The label is the module's file name and the lock's offset, written as an unnamed frame is:
//! `shop+0x5a2c8`. Symbolization replaces it with the variable's name.

use std::io::{Cursor, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::unwind::{Frame, modules};

/// The lock's address and its module, if it is in one, packed as a [`Frame`] is.
pub(super) struct StaticLock(AtomicU64);

/// Room for a label. A module whose file name does not fit has locks without one.
pub(super) struct LabelBuffer([u8; 96]);

impl LabelBuffer {
    pub fn new() -> Self {
        Self([0; 96])
    }
}

impl StaticLock {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn set(&self, address: usize) {
        // The search looks at every module, and takes system calls for one that can be unloaded.
        if Frame::from_bits(self.0.load(Relaxed)).address() != address as u64 {
            self.0
                .store(modules::static_at(address).map_or(address as u64, Frame::to_bits), Relaxed);
        }
    }

    #[inline(never)]
    pub fn label<'a>(&self, buffer: &'a mut LabelBuffer) -> Option<&'a str> {
        let place = Frame::from_bits(self.0.load(Relaxed));
        let module = modules::known(place.module()?)?;
        let name = module.path().file_name()?.to_str()?;
        let offset = module.image.file_offset_of(place.address() as usize);
        let mut text = Cursor::new(&mut buffer.0[..]);
        write!(text, "{name}+{offset:#x}").ok()?;
        let length = text.position() as usize;
        str::from_utf8(&buffer.0[..length]).ok()
    }
}
