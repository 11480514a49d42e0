//! The fallback for platforms without our own unwinder: the system's unwinder, through `backtrace`.
//!
//! That unwinder may take locks and trusts the stack, so only what says so may run in a signal
//! handler. It walks the whole stack each time, and it can walk neither interrupted code nor a blocked
//! thread.

use std::ffi::c_void;

use super::{Frame, Origin, Registers, StackHash, Unwound, WalkInputs};

/// Always `None`.
///
/// # Safety
///
/// None is needed; the signature is that of the other platforms.
pub(crate) unsafe fn interrupted_registers(_: *const c_void) -> Option<Registers> {
    None
}

/// Empty, because the system's unwinder is not told where the stack is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackBounds;

impl StackBounds {
    pub const UNKNOWN: StackBounds = StackBounds;
}

/// Has no values: it is only a part of `WalkInputs`, which this unwinder never gives.
#[derive(Clone, Copy)]
pub(crate) enum LibraryList {}

impl LibraryList {
    /// # Safety
    ///
    /// None is needed; the signature is that of the other platforms.
    pub unsafe fn are_loaded(self) -> bool {
        match self {}
    }
}

/// Keeps nothing, because the system's unwinder cannot stop at a frame that it has seen.
pub(crate) struct LastStack<'a>(std::marker::PhantomData<&'a mut [u64]>);

impl<'a> LastStack<'a> {
    pub fn words(_: usize) -> Option<usize> {
        Some(0)
    }

    pub fn new(_: usize, _: &'a mut [u64]) -> Option<Self> {
        Some(Self(std::marker::PhantomData))
    }

    pub fn inputs(&self) -> Option<(WalkInputs, impl Iterator<Item = (usize, usize)> + Clone)> {
        None::<(_, std::iter::Empty<_>)>
    }

    /// # Safety
    ///
    /// As for [`walk`].
    pub unsafe fn walk<'b>(
        &mut self,
        regs: &Registers,
        bounds: &mut StackBounds,
        room: &'b mut [Frame],
    ) -> Unwound<'b> {
        // SAFETY: the caller passes the registers of a live frame.
        let len = unsafe { walk(regs, Origin::Here, bounds, room) };
        let frames = &room[..len];
        Unwound { frames, hash: StackHash::of(Frame::as_bits(frames)), unchanged: 0 }
    }
}

/// Writes the stack from the frame that `regs` marks into `frames`, leaf first. `frames` has room
/// for the depth limit and one more, and a stack that is cut short ends in [`Frame::TRUNCATED`].
///
/// # Safety
///
/// `regs` come from [`Registers::here`] in a frame of this thread that is still live.
pub(crate) unsafe fn walk(
    regs: &Registers,
    _: Origin,
    _: &mut StackBounds,
    frames: &mut [Frame],
) -> usize {
    let (mut count, mut passed_marker) = (0, false);
    let visit = |frame: &backtrace::Frame| {
        let Some(address) = (frame.ip() as usize).checked_sub(1) else { return false };
        // `regs.sp` is an address in the frame that should be the leaf. That frame is the last one
        // whose stack pointer is not above it, so the frames before are overwritten.
        passed_marker |= frame.sp() as usize > regs.sp;
        if !passed_marker {
            count = 0;
        }
        let fits = count + 1 < frames.len();
        if let Some(slot) = frames.get_mut(count) {
            *slot = if fits { Frame::new(address, modules::at(address)) } else { Frame::TRUNCATED };
            count += 1;
        }
        fits
    };
    // SAFETY: the system unwinders behind it may be called from several threads at once.
    unsafe { backtrace::trace_unsynchronized(visit) };
    count
}

/// Gives the leaf alone.
pub(crate) fn walk_blocked(pc: usize, _: usize, frames: &mut [Frame]) -> usize {
    let stack = [Frame::new(pc, modules::at(pc)), Frame::TRUNCATED];
    frames.iter_mut().zip(stack).map(|(slot, frame)| *slot = frame).count()
}

/// Runs `work` on the caller's own stack: the fallback is never called on a small one.
pub(crate) fn on_scratch_stack(work: &mut dyn FnMut(&mut [u8])) {
    work(&mut []);
}

pub(crate) fn skipped_between(_: Frame, _: Frame) -> Option<Frame> {
    None
}

/// Does nothing: on these platforms, a function that has left by a tail call is not put back.
#[derive(Debug)]
pub(crate) struct Mark;

impl Mark {
    pub const fn new() -> Self {
        Self
    }

    pub unsafe fn set(&self) {}

    pub unsafe fn lost_caller(&self, _: &[Frame], _: Option<usize>) -> Option<(usize, Frame)> {
        None
    }
}

/// Has no values: the system's unwinder does not say which slots it read.
pub(crate) enum Fingerprint {}

impl Fingerprint {
    pub unsafe fn new(_: &Registers, _: usize) -> Option<Self> {
        None
    }

    pub unsafe fn matches(&self, _: &Registers) -> bool {
        match *self {}
    }
}

/// Lets a forked child refresh, whatever the parent's other threads were doing. Any context.
pub(crate) fn after_fork_in_child() {
    modules::unlock();
}

/// The modules that were loaded at each [`refresh`](modules::refresh).
pub(crate) mod modules {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    use findshlibs::{Segment, SharedLibrary, TargetSharedLibrary};

    use crate::unwind::registry::Registry;
    pub(crate) use crate::unwind::{Module, ModuleId};

    struct KnownModule {
        id: ModuleId,
        module: Arc<Module>,
        loaded: AtomicBool,
    }

    static KNOWN: Registry<KnownModule> = Registry::new();

    /// Not a mutex, so that a forked child can reset it.
    static REFRESHING: AtomicBool = AtomicBool::new(false);

    /// Learns which modules are loaded.
    pub(crate) fn refresh() {
        while REFRESHING.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let mut loaded = Vec::new();
        TargetSharedLibrary::each(|library| loaded.extend(describe(library)));
        KNOWN.find(|known| {
            known.loaded.store(loaded.contains(&known.module), Relaxed);
            false
        });
        for module in loaded {
            let make =
                |id| KnownModule { id, module: Arc::new(module.clone()), loaded: true.into() };
            KNOWN.add(|known| *known.module == module, |id| Some(Box::leak(Box::new(make(id)))));
        }
        unlock();
    }

    pub(super) fn unlock() {
        REFRESHING.store(false, Release);
    }

    fn describe(library: &TargetSharedLibrary) -> Option<Module> {
        let code = library.segments().find(Segment::is_code)?;
        let start = code.actual_virtual_memory_address(library).0 as u64;
        Some(Module {
            path: library.name().into(),
            build_id: library.id().map_or_else(Vec::new, |id| id.as_bytes().to_vec()),
            start,
            limit: start + code.len() as u64,
            file_offset: file_offset(library, &code),
        })
    }

    /// `findshlibs` does not tell a segment's offset in the file, but the program headers do.
    #[cfg(target_os = "linux")]
    fn file_offset<L: SharedLibrary>(library: &L, code: &L::Segment) -> u64 {
        #[cfg(target_pointer_width = "32")]
        use libc::{Elf32_Ehdr as Header, Elf32_Phdr as ProgramHeader};
        #[cfg(target_pointer_width = "64")]
        use libc::{Elf64_Ehdr as Header, Elf64_Phdr as ProgramHeader};

        // SAFETY: a module starts with its headers, and the loader's lock keeps it mapped.
        let headers = unsafe {
            let header = library.actual_load_addr().0 as *const Header;
            let first = header.byte_add((*header).e_phoff as usize).cast::<ProgramHeader>();
            std::slice::from_raw_parts(first, (*header).e_phnum.into())
        };
        let address = code.stated_virtual_memory_address().0;
        let own = headers.iter().find(|header| header.p_vaddr as usize == address);
        own.map_or(0, |header| header.p_offset as usize as u64)
    }

    /// Elsewhere, code is named by its distance from the module's start.
    #[cfg(not(target_os = "linux"))]
    fn file_offset<L: SharedLibrary>(library: &L, code: &L::Segment) -> u64 {
        code.actual_virtual_memory_address(library).0.wrapping_sub(library.actual_load_addr().0)
            as u64
    }

    pub(crate) fn refresh_needs_descriptors() -> bool {
        false
    }

    /// There is nothing to give back.
    pub(crate) fn release() {}

    /// A module's description, which outlasts the module.
    pub(crate) fn get(id: ModuleId) -> Option<Arc<Module>> {
        KNOWN.get(id).map(|known| Arc::clone(&known.module))
    }

    /// The executable, once [`refresh`] has run. Every loader lists it first.
    pub(crate) fn main_program() -> Option<ModuleId> {
        KNOWN.first()
    }

    /// The module that had code at `address` at the last [`refresh`].
    pub(crate) fn at(address: usize) -> Option<ModuleId> {
        let covers = |module: &Module| (module.start..module.limit).contains(&(address as u64));
        KNOWN
            .find(|known| known.loaded.load(Relaxed) && covers(&known.module))
            .map(|known| known.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its own stack, and where it starts and returns to.
    #[inline(never)]
    fn stack(depth: usize) -> (Vec<Frame>, Vec<u64>) {
        let (mut frames, mut bounds) = (vec![Frame::TRUNCATED; depth + 1], StackBounds::UNKNOWN);
        // SAFETY: this frame is live.
        let len = unsafe { walk(&Registers::here(), Origin::Here, &mut bounds, &mut frames) };
        frames.truncate(len);
        let (mut callers, mut outside) = (Vec::new(), false);
        backtrace::trace(|frame| {
            callers.extend((frame.ip() as u64).checked_sub(1).filter(|_| outside));
            outside |= std::ptr::eq(frame.symbol_address().cast(), stack as *const ());
            true
        });
        (frames, callers)
    }

    #[test]
    fn the_marked_frame_is_the_leaf_and_a_deep_stack_is_truncated() {
        modules::refresh();
        let (frames, callers) = stack(128);
        assert_eq!(frames[1..].iter().map(|frame| frame.address()).collect::<Vec<_>>(), callers);
        assert_eq!(frames[0].module(), modules::main_program());
        assert_eq!(stack(1).0, [frames[0], Frame::TRUNCATED]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_modules_offset_leads_to_its_code_in_its_file() {
        use std::os::unix::fs::FileExt;

        modules::refresh();
        let code = stack as *const [u8; 16];
        let module = modules::get(modules::at(code as usize).unwrap()).unwrap();
        let (file, mut bytes) = (std::fs::File::open(&module.path).unwrap(), [0; 16]);
        file.read_exact_at(&mut bytes, code as u64 - module.start + module.file_offset).unwrap();
        // SAFETY: our own code is readable.
        assert_eq!(bytes, unsafe { *code });
    }
}
