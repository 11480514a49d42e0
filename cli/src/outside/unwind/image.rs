//! What the unwinder needs of one ELF file: where its code is, and how each frame in it finds its
//! caller. Addresses are the file's own.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSegment};
use stack_recorder_profile::internal::symbols::{Binary, GoFrame, GoTable, debug_frame};
use stack_recorder_profile::internal::to_hex;

use super::arch;
use super::table::{Rule, Table};

/// The code at a file's entry point is this short. The loader's and musl's have no unwind table.
const ENTRY_BYTES: u64 = 80;

/// Go's functions that begin a stack of the scheduler's, on which nothing is a caller of theirs.
const GO_ROOTS: [&str; 3] = ["runtime.mcall", "runtime.morestack", "runtime.clone"];

/// A segment of code.
#[derive(Clone, Debug)]
pub struct Segment {
    pub addresses: Range<u64>,
    pub file_offset: u64,
}

/// How to get from a frame to its caller.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Step {
    EhFrame(Rule),
    DebugFrame(Rule),
    /// Go code, whose stack pointer is this far below where it was on entry.
    Go(u32),
    /// Go code that may have moved to another stack.
    GoSwitch,
    Root,
    /// The trampoline to which a signal handler returns.
    Signal,
    NoTable,
    /// The code is for another processor, or has 32 bits.
    Foreign,
}

pub struct Image {
    pub build_id: String,
    pub segments: Vec<Segment>,
    binary: Binary,
    path: PathBuf,
    entry: u64,
    is_native: bool,
    go: Option<GoTable>,
    eh_frame: OnceCell<Option<Table>>,
    debug_frame: OnceCell<Option<Table>>,
    steps: RefCell<HashMap<u64, Step>>,
}

impl Image {
    /// `file` is or was at `path`.
    pub fn read(path: &Path, file: &File) -> Option<Self> {
        let binary = Binary::read(path, file).ok()?;
        let elf = object::File::parse(binary.bytes()).ok()?;
        let code = elf.segments().filter(|segment| segment.permissions().executable());
        let segments = Vec::from_iter(code.map(|segment| {
            let (start, (file_offset, size)) = (segment.address(), segment.file_range());
            Segment { addresses: start..start.saturating_add(size), file_offset }
        }));
        Some(Self {
            build_id: to_hex(elf.build_id().ok().flatten().unwrap_or_default()),
            segments,
            path: path.into(),
            entry: elf.entry(),
            is_native: elf.architecture() == arch::ELF_MACHINE,
            go: GoTable::find(binary.bytes()),
            eh_frame: OnceCell::new(),
            debug_frame: OnceCell::new(),
            steps: RefCell::default(),
            binary,
        })
    }

    /// The position of the segment that holds the code at this offset in the file, and its address.
    pub fn address_of(&self, file_offset: u64) -> Option<(usize, u64)> {
        self.segments.iter().enumerate().find_map(|(position, segment)| {
            let distance = file_offset.checked_sub(segment.file_offset)?;
            let address = segment.addresses.start.checked_add(distance)?;
            segment.addresses.contains(&address).then_some((position, address))
        })
    }

    /// The file's bytes from this offset on.
    pub fn bytes_from(&self, file_offset: u64) -> &[u8] {
        self.binary.bytes().get(file_offset as usize..).unwrap_or_default()
    }

    fn code(&self) -> Option<Range<u64>> {
        Some(self.segments.first()?.addresses.start..self.segments.last()?.addresses.end)
    }

    pub fn eh_frame(&self) -> Option<&Table> {
        let read = || {
            let elf = object::File::parse(self.binary.bytes()).ok()?;
            let section = |name| {
                let section = elf.section_by_name(name)?;
                Some((section.address(), section.data().ok().filter(|it| !it.is_empty())?.into()))
            };
            Some(Table::of_eh_frame(section(".eh_frame")?, section(".eh_frame_hdr"), self.code()?))
        };
        self.eh_frame.get_or_init(read).as_ref()
    }

    /// `file` is the one that this was read from.
    pub fn debug_frame(&self, file: &File) -> Option<&Table> {
        let read =
            || Some(Table::of_debug_frame(debug_frame(&self.path, file)?.into(), self.code()?));
        self.debug_frame.get_or_init(read).as_ref()
    }

    /// The step from `address`, which for a caller is inside its call instruction.
    pub fn step_at(&self, address: u64, file: &File, is_signal: impl FnOnce() -> bool) -> Step {
        if let Some(&step) = self.steps.borrow().get(&address) {
            return step;
        }
        let step = match () {
            () if !self.is_native => Step::Foreign,
            () if is_signal() => Step::Signal,
            () => self.find_step(address, file),
        };
        self.steps.borrow_mut().insert(address, step);
        step
    }

    fn find_step(&self, address: u64, file: &File) -> Step {
        let go = || go_step(&self.go?.frame_at(self.binary.bytes(), address)?);
        let eh_frame = || self.eh_frame()?.rule_at(address).map(Step::EhFrame);
        let entry = || (address.wrapping_sub(self.entry) < ENTRY_BYTES).then_some(Step::Root);
        let debug_frame = || self.debug_frame(file)?.rule_at(address).map(Step::DebugFrame);
        go().or_else(eh_frame).or_else(entry).or_else(debug_frame).unwrap_or(Step::NoTable)
    }
}

fn go_step(frame: &GoFrame<'_>) -> Option<Step> {
    match () {
        () if frame.is_top_frame || GO_ROOTS.contains(&frame.name) => Some(Step::Root),
        () if frame.writes_sp => Some(Step::GoSwitch),
        () => frame.sp_offset.map(Step::Go),
    }
}
