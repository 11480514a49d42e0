//! The words besides return addresses that a thread's last walk read. Any context.
//!
//! A frame of a fixed size needs none. A frame that is found from its frame pointer needs that
//! register's value, which a frame nearer the leaf may have saved. Most code uses the register for
//! other things, so a saved value counts only if a rule reads it.
//!
//! A frame is known here by its *slot*, which is one word below its stack pointer.

use super::array;

/// There is room for a read for each frame, and this many more. Very few frames have two.
const SPARE: usize = 8;

#[derive(Clone, Copy)]
struct SideRead {
    /// The slot of the frame whose caller was found by this word.
    user: usize,
    /// Only that frame's own frame pointer is at or below `user`. This is zero if it was still in its
    /// register.
    address: usize,
    word: usize,
}

/// The reads of the last walk and of the present one, each from the root to the leaf.
///
/// The addresses of the old ones strictly decrease. So of the reads made by a frame and its callers,
/// only the last can be at or below that frame's slot: its frame pointer, where a callee saved it.
pub(super) struct SideReads<'a> {
    /// `all[..old]` are the last walk's, and `all[new..]` are the present one's.
    all: &'a mut [SideRead],
    old: usize,
    new: usize,
}

impl<'a> SideReads<'a> {
    pub fn bytes(frames: usize) -> usize {
        (frames + SPARE) * size_of::<SideRead>()
    }

    pub fn new(frames: usize, room: &mut &'a mut [u64]) -> Option<Self> {
        // SAFETY: a read is three words, of any value.
        Some(Self { all: unsafe { array(frames + SPARE, room) }?, old: 0, new: frames + SPARE })
    }

    pub fn clear(&mut self) {
        (self.old, self.new) = (0, self.all.len());
    }

    #[inline(always)]
    fn old(&self) -> &[SideRead] {
        // SAFETY: `old` is at most `new`, which is at most the length.
        unsafe { self.all.get_unchecked(..self.old) }
    }

    /// Where each word that the last walk read from the stack is, and what it is.
    pub fn words(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.old().iter().filter(|read| read.address != 0).map(|read| (read.address, read.word))
    }

    /// Whether the last walk used the value that the frame pointer register had at the leaf.
    pub fn uses_register(&self) -> bool {
        self.old().last().is_some_and(|read| read.address == 0)
    }

    /// The highest address above `slot` whose word has changed since the last walk.
    ///
    /// # Safety
    ///
    /// The stack is readable from `slot` to its top.
    #[inline(always)]
    pub unsafe fn first_change(&self, slot: usize) -> Option<usize> {
        let mut above = self.old().iter().take_while(|read| read.address > slot);
        // SAFETY: the last walk read this word directly, so it is aligned and below the top.
        let has_changed = |read: &&SideRead| unsafe {
            (read.address as *const usize).read_volatile() != read.word
        };
        above.find(has_changed).map(|read| read.address)
    }

    /// Adds a read of the present walk. False if there is no room.
    #[inline(always)]
    pub fn add(&mut self, user: usize, address: usize, word: usize) -> bool {
        if self.new == self.old {
            return false;
        }
        self.new -= 1;
        self.all[self.new] = SideRead { user, address, word };
        true
    }

    /// Drops the old reads of the frames inside the one at `slot`, which the present walk has come to.
    /// Gives the frame pointer that the last walk had there, if it went on to use it.
    #[inline(always)]
    pub fn needed_fp(&mut self, slot: usize) -> Option<usize> {
        loop {
            let last = self.old().last()?;
            if last.user >= slot {
                return (last.address <= slot).then_some(last.word);
            }
            self.old -= 1;
        }
    }

    /// Notes where the frame pointer that [`needed_fp`](Self::needed_fp) gave is now. False if that
    /// would be out of order.
    pub fn move_needed_fp(&mut self, address: usize) -> bool {
        match &mut self.all[..self.old] {
            [.., outer, _] if outer.address <= address => return false,
            [.., last] => last.address = address,
            [] => {}
        }
        true
    }

    /// Drops the last walk's reads, and those of the present one that were made from `slot` on.
    pub fn drop_outer(&mut self, slot: usize) {
        self.old = 0;
        self.new += self.all[self.new..].iter().take_while(|read| read.user >= slot).count();
    }

    /// Adds the present walk's reads to the old ones. False if they are out of order, which takes a
    /// frame that uses its frame pointer and does not save its caller's.
    #[inline(always)]
    pub fn keep_new(&mut self) -> bool {
        while let Some(&read) = self.all.get(self.new) {
            if self.old().last().is_some_and(|outer| outer.address <= read.address) {
                return false;
            }
            self.all[self.old] = read;
            (self.old, self.new) = (self.old + 1, self.new + 1);
        }
        true
    }
}
