//! Reads a module that may be unloaded at any moment, with few system calls.

use std::cell::RefCell;

use foldhash::HashMap;

use super::KnownModule;

/// The smallest page size.
const PAGE: usize = 4096;

pub struct Reader {
    module: &'static KnownModule,
    /// Copies of the pages that were read, by address. `None` for one that is not mapped.
    pages: RefCell<HashMap<usize, Option<Box<[u8; PAGE]>>>>,
}

impl Reader {
    pub fn new(module: &'static KnownModule) -> Self {
        Self { module, pages: RefCell::default() }
    }

    pub fn fill(&self, mut address: usize, mut buffer: &mut [u8]) -> Option<()> {
        let image = self.module.image;
        if image.permanent || buffer.len() > PAGE {
            return image.read(address, buffer);
        }
        let mut pages = self.pages.borrow_mut();
        while !buffer.is_empty() {
            let offset = address % PAGE;
            let page = pages.entry(address - offset).or_insert_with(|| {
                let mut page = Box::new([0; PAGE]);
                image.read(address - offset, &mut *page).map(|()| page)
            });
            let (part, rest) = buffer.split_at_mut(buffer.len().min(PAGE - offset));
            part.copy_from_slice(&page.as_ref()?[offset..][..part.len()]);
            (address, buffer) = (address.wrapping_add(part.len()), rest);
        }
        Some(())
    }

    /// The item with this index in the array at `array`.
    pub fn item<T: object::Pod>(&self, array: usize, index: usize) -> Option<T> {
        // SAFETY: any bytes are a valid `Pod`.
        let mut item = unsafe { std::mem::zeroed::<T>() };
        let address = array.wrapping_add(index.wrapping_mul(size_of::<T>()));
        self.fill(address, object::bytes_of_mut(&mut item)).map(|()| item)
    }

    /// As [`item`](Self::item), for an array of 32-bit numbers.
    pub fn number(&self, array: usize, index: usize) -> Option<usize> {
        self.item::<u32>(array, index).map(|number| number as usize)
    }
}
