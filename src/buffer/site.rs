//! A site: a reference-counted copy of a stack, its thread, its labels and its operation, which
//! outlives the per-thread table that it was copied from. A `Stack` points at one. Any context.

use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

use super::budget::HOLDS;
use super::operations::{OperationCell, OperationRef};
use super::pool::{BlockId, Directory, Pool};
use super::quota;
use crate::hash;
use crate::kind::{DynKind, declare_kind};
use crate::os::Thread;
use crate::unwind::{Frame, StackHash, encoding};

/// The kind to which the memory of `Stack::capture` is charged. It has no values.
pub(crate) static CAPTURES: DynKind = declare_kind("Stack::capture", &[]);

const SMALLEST: usize = 128;
/// How many block sizes there are. They double up to 32 KiB, which holds the longest stack that
/// `encoding` writes with a full page of labels.
const SIZES: usize = 9;

/// The number of the smallest pool whose blocks hold a header and this many words.
#[inline]
fn size_class(words: usize) -> usize {
    let bytes = size_of::<SiteHeader>() + words * size_of::<u64>();
    bytes.div_ceil(SMALLEST).next_power_of_two().ilog2() as usize
}

fn pool(size: usize) -> Option<Pool> {
    static DIRECTORIES: [Directory; SIZES] = [const { Directory::new() }; SIZES];
    let directory = DIRECTORIES.get(size)?;
    Some(Pool { directory, block_size: SMALLEST << size, budget: Some(&HOLDS) })
}

/// Gives the pages of unused blocks back to the kernel. For the collector.
pub(super) fn trim() {
    (0..SIZES).filter_map(pool).for_each(|pool| pool.trim());
}

/// Followed in its block by the frames, then the labels. `references` must come first, where a
/// `Stack` changes it without a call.
#[repr(C)]
struct SiteHeader {
    references: AtomicUsize,
    stack_hash: StackHash,
    context_hash: u64,
    thread_hash: u64,
    /// The kind to which the block is charged.
    kind: &'static DynKind,
    thread: Thread,
    /// No hash depends on this.
    operation: Option<OperationRef>,
    block: BlockId,
    /// The lengths of the stack and of the labels, in words.
    frames: u16,
    labels: u16,
}

#[repr(transparent)]
pub(crate) struct Site(NonNull<SiteHeader>);

// SAFETY: a site is immutable but for its count, which is atomic.
unsafe impl Send for Site {}
// SAFETY: a site is immutable but for its count, which is atomic.
unsafe impl Sync for Site {}

impl Site {
    /// The stack is `parts` joined, as [`encoding`] writes it. `None` at the memory limit.
    #[inline]
    pub fn new(thread: Thread, parts: &[&[u64]], labels: &[u64]) -> Option<Self> {
        Self::for_kind(&CAPTURES, thread, parts.iter().copied(), (labels, None))
    }

    /// A site with this one's thread and operation, and another stack or other labels.
    #[inline]
    pub fn derive(&self, parts: &[&[u64]], labels: &[u64]) -> Option<Self> {
        Self::for_kind(&CAPTURES, self.thread(), parts.iter().copied(), (labels, self.operation()))
    }

    /// The same site in another operation. `None` at the memory limit.
    #[inline]
    pub fn in_operation(&self, operation: Option<&OperationCell>) -> Option<Self> {
        if self.is_in(operation) {
            return Some(self.clone());
        }
        let old = self.header();
        let words = usize::from(old.frames) + usize::from(old.labels);
        let pool = pool(size_class(words))?;
        let block = quota::take_for(old.kind, pool)?;
        let header = NonNull::new(pool.address(block))?.cast::<SiteHeader>();
        let (references, operation) = (AtomicUsize::new(1), operation.map(OperationCell::share));
        // SAFETY: the block is ours, aligned, and of the size of the one that is copied.
        unsafe {
            header.add(1).cast::<u64>().copy_from_nonoverlapping(self.0.add(1).cast(), words);
            header.write(SiteHeader { references, operation, block, ..*old });
        }
        Some(Self(header))
    }

    /// As [`new`](Self::new), but in an operation, and the memory is charged to `kind`.
    pub(crate) fn for_kind<'a>(
        kind: &'static DynKind,
        thread: Thread,
        parts: impl Iterator<Item = &'a [u64]> + Clone,
        (labels, operation): (&[u64], Option<&OperationCell>),
    ) -> Option<Self> {
        let frames: usize = parts.clone().map(<[u64]>::len).sum();
        let pool = pool(size_class(frames + labels.len()))?;
        let block = quota::take_for(kind, pool)?;
        let thread_hash = hash_thread(thread);
        let header = NonNull::new(pool.address(block))?.cast::<SiteHeader>();
        // SAFETY: the block is ours, aligned, and has room for all three parts.
        unsafe {
            let body = header.add(1).cast::<u64>().as_ptr();
            let mut end = body;
            for part in parts {
                end.copy_from_nonoverlapping(part.as_ptr(), part.len());
                end = end.add(part.len());
            }
            end.copy_from_nonoverlapping(labels.as_ptr(), labels.len());
            header.write(SiteHeader {
                references: AtomicUsize::new(1),
                stack_hash: StackHash::of(slice::from_raw_parts(body, frames)),
                context_hash: hash_context(thread_hash, labels),
                thread_hash,
                kind,
                thread,
                operation: operation.map(OperationCell::share),
                block,
                frames: frames as u16,
                labels: labels.len() as u16,
            });
        }
        Some(Self(header))
    }

    #[inline]
    fn header(&self) -> &SiteHeader {
        // SAFETY: our reference keeps the block.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn thread(&self) -> Thread {
        self.header().thread
    }

    #[inline]
    pub(super) fn thread_ref(&self) -> &Thread {
        &self.header().thread
    }

    #[inline(always)]
    pub fn operation(&self) -> Option<&OperationCell> {
        self.header().operation.as_deref()
    }

    #[inline(always)]
    pub fn is_in(&self, operation: Option<&OperationCell>) -> bool {
        OperationCell::address(self.operation()) == OperationCell::address(operation)
    }

    /// The frames that the unwinder found, without any names or described addresses at the leaf.
    #[inline]
    pub fn frames(&self) -> &[Frame] {
        encoding::split(self.words()).1
    }

    /// The whole stack, as [`encoding`] writes it.
    #[inline]
    pub fn words(&self) -> &[u64] {
        // SAFETY: `for_kind` put them there, and our reference keeps the block.
        unsafe { slice::from_raw_parts(self.0.add(1).cast().as_ptr(), self.header().frames.into()) }
    }

    #[inline]
    pub fn labels(&self) -> &[u64] {
        let SiteHeader { frames, labels, .. } = *self.header();
        // SAFETY: `for_kind` put the labels after the frames, and our reference keeps the block.
        unsafe {
            slice::from_raw_parts(
                self.0.add(1).cast::<u64>().add(frames.into()).as_ptr(),
                labels.into(),
            )
        }
    }

    #[inline]
    pub fn stack_hash(&self) -> StackHash {
        self.header().stack_hash
    }

    /// A hash of the thread and the labels.
    #[inline]
    pub fn context_hash(&self) -> u64 {
        self.header().context_hash
    }

    /// What [`context_hash`](Self::context_hash) would be without the labels.
    #[inline]
    pub fn thread_hash(&self) -> u64 {
        self.header().thread_hash
    }
}

/// A hash of a thread's ID and name. It is never zero, since in a row zero stands for the thread
/// that owns the table.
pub(super) fn hash_thread(thread: Thread) -> u64 {
    hash::of(thread) | 1
}

fn hash_context(thread_hash: u64, labels: &[u64]) -> u64 {
    if labels.is_empty() { thread_hash } else { hash::mix(thread_hash, hash::of(labels)) | 1 }
}

impl Clone for Site {
    #[inline]
    fn clone(&self) -> Self {
        self.header().references.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for Site {
    #[inline]
    fn drop(&mut self) {
        if self.header().references.fetch_sub(1, Release) == 1 {
            // Other threads' reads must be over before the block is written again.
            fence(Acquire);
            let SiteHeader { kind, block, frames, labels, .. } = *self.header();
            // SAFETY: that was the last reference, so nobody else reads the header.
            drop(unsafe { self.0.as_mut() }.operation.take());
            if let Some(pool) = pool(size_class(usize::from(frames) + usize::from(labels))) {
                // SAFETY: that was the last reference.
                unsafe { quota::give_back_for(kind, pool, block) };
            }
        }
    }
}
