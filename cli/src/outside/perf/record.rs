//! Parses the records of the events that `events` opens. The layouts are in `perf_event_open(2)`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings as perf;
use stack_recorder::internal::unwind::FrameRegisters;
use stack_recorder_profile::internal::symbols::MapsEntry;

use crate::outside::procfs::Task;
use crate::outside::unwind::arch;

/// What a sample holds. Every other record ends with the first two of these.
pub const SAMPLE_FIELDS: u64 = (perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | perf::PERF_SAMPLE_CALLCHAIN
    | perf::PERF_SAMPLE_REGS_USER
    | perf::PERF_SAMPLE_STACK_USER) as u64;

/// The first word of a record.
#[derive(Clone, Copy)]
pub struct Header {
    kind: u32,
    flags: u32,
    /// The length of the record, with this word.
    pub words: usize,
}

pub enum Record<'a> {
    Sample(Task, Sample<'a>),
    /// The thread has got a processor.
    SwitchIn(Task),
    SwitchOut {
        task: Task,
        is_preempted: bool,
    },
    /// A new thread or process.
    Fork {
        task: Task,
        parent: Task,
    },
    Exit(Task),
    Rename {
        task: Task,
        name: &'a [u8],
        is_exec: bool,
    },
    Map(Task, MapsEntry),
    /// This many records did not fit into the ring.
    Lost(u64),
}

pub struct Sample<'a> {
    /// A program counter and return addresses, or nothing if the thread was in user code.
    pub kernel: &'a [u64],
    /// The same for user code, as the kernel has found them by frame pointers.
    pub user: &'a [u64],
    /// `None` for a thread of the kernel.
    pub registers: Option<FrameRegisters>,
    /// A copy of the stack, from the stack pointer on.
    pub stack: &'a [u8],
}

/// The two 32-bit fields of a word, in the order of their addresses. Both processors are little-endian.
fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

fn task(word: u64) -> Task {
    let (process, thread) = halves(word);
    Task { process, thread }
}

fn text(words: &[u64]) -> &[u8] {
    object::bytes_of_slice(words).split(|&byte| byte == 0).next().unwrap_or_default()
}

impl Header {
    pub fn of(word: u64) -> Self {
        let (kind, rest) = halves(word);
        Self { kind, flags: rest & 0xffff, words: (rest >> 16) as usize / 8 }
    }
}

/// Which word of a record is its time.
pub fn time_position(header: Header) -> Option<usize> {
    if header.kind == perf::PERF_RECORD_SAMPLE { Some(2) } else { header.words.checked_sub(1) }
}

/// `None` for a record that we have no use for.
pub fn parse(words: &[u64]) -> Option<Record<'_>> {
    let (&header, body) = words.split_first()?;
    let Header { kind, flags, .. } = Header::of(header);
    let has = |flag| flags & flag != 0;
    Some(match (kind, body) {
        (perf::PERF_RECORD_SAMPLE, &[ids, _, ref rest @ ..]) => {
            Record::Sample(task(ids), sample(rest)?)
        }
        (perf::PERF_RECORD_SWITCH | perf::PERF_RECORD_SWITCH_CPU_WIDE, &[.., ids, _]) => {
            let (task, is_preempted) = (task(ids), has(perf::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT));
            match has(perf::PERF_RECORD_MISC_SWITCH_OUT) {
                true => Record::SwitchOut { task, is_preempted },
                false => Record::SwitchIn(task),
            }
        }
        (perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT, &[processes, threads, ..]) => {
            let ((process, parent), (thread, parent_thread)) = (halves(processes), halves(threads));
            let (task, parent) =
                (Task { process, thread }, Task { process: parent, thread: parent_thread });
            if kind == perf::PERF_RECORD_FORK {
                Record::Fork { task, parent }
            } else {
                Record::Exit(task)
            }
        }
        (perf::PERF_RECORD_COMM, &[ids, ref name @ .., _, _]) => {
            let is_exec = has(perf::PERF_RECORD_MISC_COMM_EXEC);
            Record::Rename { task: task(ids), name: text(name), is_exec }
        }
        (
            perf::PERF_RECORD_MMAP2,
            &[ids, start, length, file_offset, device, inode, _, _, ref path @ .., _, _],
        ) => {
            let (addresses, path) =
                (start..start.checked_add(length)?, OsStr::from_bytes(text(path)).into());
            let (device, is_executable) = (halves(device), true);
            Record::Map(
                task(ids),
                MapsEntry { addresses, is_executable, file_offset, device, inode, path },
            )
        }
        (perf::PERF_RECORD_LOST, &[_, count, ..]) => Record::Lost(count),
        _ => return None,
    })
}

/// The fields after the time.
fn sample(words: &[u64]) -> Option<Sample<'_>> {
    let (&depth, words) = words.split_first()?;
    let (chain, words) = words.split_at_checked(depth as usize)?;
    // Each part of the chain begins with a marker that is no address.
    let part = |marker: u64| {
        let rest =
            chain.iter().position(|&word| word == marker).map_or(&[][..], |at| &chain[at + 1..]);
        rest.split(|&word| word >= perf::PERF_CONTEXT_MAX).next().unwrap_or_default()
    };
    let (kernel, user) = (part(perf::PERF_CONTEXT_KERNEL), part(perf::PERF_CONTEXT_USER));

    let (&abi, words) = words.split_first()?;
    let count = if abi == u64::from(perf::PERF_SAMPLE_REGS_ABI_NONE) {
        0
    } else {
        arch::SAMPLED.count_ones()
    };
    let (registers, words) = words.split_at_checked(count as usize)?;
    // The room for the copy, the copy, and how much of it was filled. Without room, only the first.
    let stack = match *words {
        [_, ref copy @ .., filled] => object::bytes_of_slice(copy).get(..filled as usize)?,
        _ => &[],
    };
    Some(Sample { kernel, user, registers: arch::from_sample(registers), stack })
}
