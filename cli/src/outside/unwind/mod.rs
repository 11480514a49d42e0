//! Walks the stack of a thread of another process.
//!
//! | Module | Job |
//! |---|---|
//! | `arch` | The registers of this processor |
//! | `space`, `files`, `rebuild` | Which file is at an address, opening it, and making it from memory |
//! | `image`, `table` | How each frame of a file finds its caller |
//! | `memory` | Reads a thread's stack and code |
//! | `outer` | Completes a stack that is deeper than its copy |
//!
//! A step is taken from Go's table, `.eh_frame` or `.debug_frame`, whichever covers the address first.
//! Without any, it is the library's checked step by the frame pointer.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub mod arch;
mod files;
mod image;
mod memory;
mod outer;
mod rebuild;
mod space;
mod table;

pub use files::{CodeFile, Files, VDSO, is_shared_memory};
use image::Step;
pub use memory::{Memory, Stack, read_process};
pub use outer::OuterFrames;
pub use rebuild::vdso as own_vdso;
pub use space::AddressSpace;
use stack_recorder::internal::unwind::{
    FrameRegisters, ProcessMemory, step_from_plt, step_over_signal, step_without_table,
};
use table::{Cache, Rule, SavedFp};

/// As many frames as the preloaded library keeps.
const MAX_FRAMES: usize = 512;

const WORD: usize = size_of::<usize>();

/// Why a walk ended.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub enum End {
    /// The last frame has no caller.
    Root,
    /// The last frame's caller is outside the copy of the stack.
    BeyondCopy,
    /// Its caller cannot be known.
    #[default]
    Unknown,
}

/// The last walk.
#[derive(Default)]
pub struct Walk {
    /// Leaf first.
    pub frames: Vec<FrameRegisters>,
    pub end: End,
    cache: Cache,
}

/// An address inside the instruction at which `frame` is.
pub fn address_of(frame: &FrameRegisters) -> usize {
    frame.pc.wrapping_sub(usize::from(!frame.is_leaf))
}

fn caller(pc: usize, sp: usize, fp: Option<usize>) -> FrameRegisters {
    FrameRegisters { pc, sp, fp, link: None, is_leaf: false }
}

/// The registers of a blocked thread, as far as `/proc` tells them.
pub fn blocked_at(pc: usize, sp: usize) -> FrameRegisters {
    FrameRegisters { pc, sp, fp: None, link: None, is_leaf: true }
}

impl Walk {
    /// Starts anew. A thread of the kernel has no `leaf` in user code.
    pub fn begin(&mut self, leaf: Option<FrameRegisters>, memory: &mut Memory<'_>) {
        self.frames.clear();
        self.frames.extend(leaf);
        self.resume(memory);
    }

    /// Goes on from the last frame.
    fn resume(&mut self, memory: &mut Memory<'_>) {
        self.end = loop {
            let is_full = self.frames.len() >= MAX_FRAMES;
            let Some(frame) = self.frames.last_mut() else { break End::Root };
            memory.has_run_out = false;
            let caller = match memory.step_at(address_of(frame)) {
                Some((
                    Step::Root | Step::EhFrame(Rule::Root) | Step::DebugFrame(Rule::Root),
                    _,
                )) => {
                    break End::Root;
                }
                Some((step, bias)) if !is_full => {
                    take_step(frame, (step, bias), &mut self.cache, memory)
                }
                _ => break End::Unknown,
            };
            match caller {
                Some(caller) if memory.code_at(address_of(&caller)).is_some() => {
                    self.frames.push(caller)
                }
                None if memory.has_run_out => break End::BeyondCopy,
                _ => break End::Unknown,
            }
        };
    }

    /// Completes a walk that has ended in Go code from `chain`, the return addresses that the kernel
    /// found by frame pointers. Go keeps those exact, also from one of its stacks to another.
    pub fn complete_go(&mut self, chain: &[u64], memory: &mut Memory<'_>) {
        let mut step_at = |frame: &_| memory.step_at(address_of(frame)).map(|(step, _)| step);
        let Some(last) = self.frames.last().filter(|_| self.end != End::Root) else { return };
        let mut places = (0..chain.len()).filter(|&at| chain[at] == last.pc as u64);
        let (Some(Step::Go(_) | Step::GoSwitch), Some(place), None) =
            (step_at(last), places.next(), places.next())
        else {
            return;
        };
        self.end = End::Unknown;
        for frame in chain[place + 1..].iter().map(|&pc| caller(pc as usize, 0, None)) {
            let Some(step @ (Step::Go(_) | Step::GoSwitch | Step::Root)) = step_at(&frame) else {
                return;
            };
            self.frames.push(frame);
            if step == Step::Root {
                self.end = End::Root;
                return;
            }
        }
    }
}

fn take_step(
    frame: &mut FrameRegisters,
    (step, bias): (Step, u64),
    cache: &mut Cache,
    memory: &mut Memory<'_>,
) -> Option<FrameRegisters> {
    let address = address_of(frame);
    match step {
        Step::EhFrame(Rule::Plain { uses_fp, saves_fp })
        | Step::DebugFrame(Rule::Plain { uses_fp, saves_fp }) => {
            let file = memory.space.at(address as u64)?.1.file.as_ref()?;
            let image = file.image()?;
            let table = match step {
                Step::EhFrame(_) => image.eh_frame()?,
                _ => image.debug_frame(file.file.as_ref()?)?,
            };
            if uses_fp && frame.fp.is_none() {
                frame.fp = Some(table.find_fp((address, frame.sp, bias), memory)?);
            }
            let caller = table.step((frame, bias), cache, memory)?;
            Some(FrameRegisters {
                fp: caller.fp.filter(|_| saves_fp || frame.fp.is_some()),
                ..caller
            })
        }
        Step::EhFrame(Rule::Indirect { uses_fp, offset, plus, saved_fp })
        | Step::DebugFrame(Rule::Indirect { uses_fp, offset, plus, saved_fp }) => {
            let base = if uses_fp { frame.fp? } else { frame.sp };
            let saved = memory.stack_word(base.wrapping_add_signed(offset as isize))?;
            let sp = saved.wrapping_add(plus as usize);
            let fp = match saved_fp {
                SavedFp::Unchanged => frame.fp,
                SavedFp::At(offset) => memory.stack_word(sp.wrapping_add_signed(offset as isize)),
                SavedFp::AtFp => frame.fp.and_then(|fp| memory.stack_word(fp)),
            };
            Some(caller(memory.stack_word(sp.wrapping_sub(WORD))?, sp, fp))
        }
        Step::Go(size) => step_in_go(frame, size as usize, memory),
        Step::Signal => {
            // The handler's return address is the trampoline's first instruction, and follows no call.
            let interrupted = step_over_signal(frame.sp, memory)?;
            frame.is_leaf = true;
            Some(interrupted)
        }
        Step::NoTable | Step::GoSwitch => {
            let caller = step_from_plt(frame, memory).or_else(|| step_without_table(frame, memory));
            // Where only the least stack pointer is known, a table could not go on from it.
            let caller = caller?;
            let is_usable = caller.is_sp_known || !memory.has_table(address_of(&caller.registers));
            is_usable.then_some(caller.registers)
        }
        Step::EhFrame(_) | Step::DebugFrame(_) | Step::Root | Step::Foreign => None,
    }
}

/// `size` is how far the stack pointer is below where it was on entry.
fn step_in_go(
    frame: &FrameRegisters,
    size: usize,
    memory: &mut Memory<'_>,
) -> Option<FrameRegisters> {
    let entry_sp = frame.sp.checked_add(size)?;
    let (pc, sp, fp_slot) = match (arch::HAS_LINK, size) {
        (false, _) => (memory.stack_word(entry_sp)?, entry_sp + WORD, entry_sp.wrapping_sub(WORD)),
        (true, 0) => (frame.link.filter(|_| frame.is_leaf)?, entry_sp, 0),
        (true, _) => (memory.stack_word(frame.sp)?, entry_sp, frame.sp.wrapping_sub(WORD)),
    };
    Some(caller(pc, sp, if size == 0 { frame.fp } else { memory.stack_word(fp_slot) }))
}
