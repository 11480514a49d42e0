//! Stacks through a tiny compiler's code, and its names. The truth is what libgcc finds outside that
//! code, and the places of its calls.

use std::ffi::c_void;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Mutex;

use stack_recorder::format::Reader;
use stack_recorder::{Profile, StackRecorder};

use crate::fixture::{Callback, Guarded};
use crate::oracle::{self, HITS, TRUNCATED, record};
use crate::support::isolated;

/// Each function calls its first argument with its other two, so one can call the next.
type Function = extern "C-unwind" fn(usize, usize, usize);

/// A function's code, and the offset at which its call returns.
type Template = (&'static [u8], usize);

#[cfg(target_arch = "x86_64")]
mod templates {
    use super::Template;

    /// `push rbp; mov rbp, rsp; push 0; push 0; mov rax, rdi; mov rdi, rsi; mov rsi, rdx; call rax;
    /// leave; ret`
    pub const FRAMED: Template =
        (b"\x55\x48\x89\xe5\x6a\0\x6a\0\x48\x89\xf8\x48\x89\xf7\x48\x89\xd6\xff\xd0\xc9\xc3", 19);
    /// As Python's: `mov rcx, rdi; mov rdi, rsi; mov rsi, rdx; sub rsp, 8; call rcx; add rsp, 8; ret`
    pub const TRAMPOLINE: Template =
        (b"\x48\x89\xf9\x48\x89\xf7\x48\x89\xd6\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3", 15);
    /// `push rbp; mov rbp, rsi; call rdi; pop rbp; ret`
    pub const JUNK_FP: Template = (b"\x55\x48\x89\xf5\xff\xd7\x5d\xc3", 6);
}

#[cfg(target_arch = "aarch64")]
mod templates {
    use super::Template;

    const fn bytes(words: &'static [u32]) -> &'static [u8] {
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
    }

    /// With its record at the bottom of its frame: `stp x29, x30, [sp, -48]!; mov x29, sp; mov x3, x0;
    /// mov x0, x1; mov x1, x2; blr x3; ldp x29, x30, [sp], 48; ret`
    pub const FRAMED: Template = (
        bytes(&[
            0xa9bd_7bfd,
            0x9100_03fd,
            0xaa00_03e3,
            0xaa01_03e0,
            0xaa02_03e1,
            0xd63f_0060,
            0xa8c3_7bfd,
            0xd65f_03c0,
        ]),
        24,
    );
    /// As Python's: the same with a frame of 16 bytes.
    pub const TRAMPOLINE: Template = (
        bytes(&[
            0xa9bf_7bfd,
            0x9100_03fd,
            0xaa00_03e3,
            0xaa01_03e0,
            0xaa02_03e1,
            0xd63f_0060,
            0xa8c1_7bfd,
            0xd65f_03c0,
        ]),
        24,
    );
    /// `stp x29, x30, [sp, -16]!; mov x29, x1; blr x0; ldp x29, x30, [sp], 16; ret`
    pub const JUNK_FP: Template =
        (bytes(&[0xa9bf_7bfd, 0xaa01_03fd, 0xd63f_0000, 0xa8c1_7bfd, 0xd65f_03c0]), 12);
}

use templates::{FRAMED, JUNK_FP, TRAMPOLINE};

/// A function on a page of its own.
struct Compiled {
    page: Guarded,
    /// The address that a stack has for its frame.
    frame: u64,
}

impl Compiled {
    fn new((code, return_offset): Template) -> Self {
        let page = Guarded::new(4096);
        unsafe {
            (page.start as *mut u8).copy_from(code.as_ptr(), code.len());
            assert_eq!(libc::mprotect(page.start as _, 4096, libc::PROT_READ | libc::PROT_EXEC), 0);
        }
        Self { frame: (page.start + return_offset - 1) as u64, page }
    }

    fn call(&self, first: usize, second: usize) {
        enter(self.page.start, first, second);
    }

    /// A record's time comes from the processor's clock, and is a little off.
    fn record_between_pauses(&self, calls: usize) {
        let pause = || std::thread::sleep(std::time::Duration::from_millis(5));
        pause();
        (0..calls).for_each(|_| self.call(address(record), 0));
        pause();
    }
}

/// What libgcc found outside `enter`, the last time that it was called.
static OUTSIDE: Mutex<Vec<u64>> = Mutex::new(Vec::new());

#[inline(never)]
fn enter(function: usize, first: usize, second: usize) {
    *OUTSIDE.lock().unwrap() = oracle::callers_of(enter as *const () as usize);
    unsafe { std::mem::transmute::<usize, Function>(function)(first, second, 0) };
    black_box(());
}

fn address(callback: Callback) -> usize {
    callback as usize
}

/// Asserts that the stack is a leaf, these frames, `enter`, and all of its callers.
fn assert_whole(stack: &[u64], generated: &[u64]) {
    let (inner, outer) = stack[1..].split_at(generated.len().min(stack.len() - 1));
    assert!(inner == generated && outer.len() > 1, "{stack:x?} lacks {generated:x?}");
    assert_eq!(outer[1..], **OUTSIDE.lock().unwrap());
}

#[test]
fn a_stack_goes_through_generated_code_and_back_to_the_tables() {
    isolated(|| {
        let functions = [FRAMED, FRAMED, TRAMPOLINE].map(Compiled::new);
        let [framed, other, trampoline] = &functions;
        let recorder = oracle::start();
        // The first walk has the collector find out which memory is executable.
        framed.call(address(record), 0);
        drop(recorder.take().unwrap());
        // One place calls them all, so that a shortcut would take one stack for another.
        for (outer, inner) in
            [(framed, other), (other, framed), (trampoline, trampoline), (framed, trampoline)]
        {
            for _ in 0..5 {
                outer.call(inner.page.start, address(record));
            }
            let stacks = Vec::from_iter(oracle::counts(&recorder.take().unwrap(), 0));
            let [(stack, 5)] = &stacks[..] else { panic!("{stacks:x?}") };
            assert_whole(stack, &[inner.frame, outer.frame]);
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn generated_code_may_be_interrupted_at_each_end_of_its_frame() {
    /// `int3; push rbp; int3; mov rbp, rsp; int3; push 0; int3; leave; int3; ret`
    const TRAPS: Template = (b"\xcc\x55\xcc\x48\x89\xe5\xcc\x6a\0\xcc\xc9\xcc\xc3", 1);

    extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: *mut c_void) {
        unsafe { HITS.record_interrupted(context, [1]) };
        // This walk has to pass the signal's frame.
        record();
    }
    isolated(|| {
        let (outer, leaf) = (Compiled::new(FRAMED), Compiled::new(TRAPS));
        crate::fixture::handle(libc::SIGTRAP, 0, on_trap);
        let recorder = oracle::start();
        outer.call(address(record), 0);
        drop(recorder.take().unwrap());
        outer.call(leaf.page.start, 0);
        let mut offsets = Vec::new();
        for stack in oracle::counts(&recorder.stop().unwrap(), 0).keys() {
            let at = stack.iter().position(|&it| it >> 12 == leaf.frame >> 12).unwrap();
            assert_whole(&stack[at..], &[outer.frame]);
            offsets.push(stack[at] - leaf.frame);
        }
        offsets.sort();
        assert_eq!(offsets, [1, 1, 3, 3, 7, 7, 10, 10, 12, 12]);
    });
}

/// An emulator tells of its own blocked threads, and not of the program's. musl has no unwind tables.
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
#[test]
fn the_first_walk_of_a_blocked_thread_goes_through_generated_code() {
    use std::time::Duration;

    extern "C-unwind" fn sleep() {
        std::thread::sleep(Duration::MAX);
    }
    isolated(|| {
        let (outer, inner) = (Compiled::new(FRAMED), Compiled::new(FRAMED));
        let (frames, pages) = ([inner.frame, outer.frame], [outer.page.start, inner.page.start]);
        std::thread::spawn(move || enter(pages[0], pages[1], address(sleep)));
        let builder = StackRecorder::builder().register(stack_recorder::Threads::default());
        let recorder = builder.symbolize(false).start().unwrap();
        let is_asleep = |sample: &stack_recorder::profile::Sample<'_>| {
            let leaf = sample.locations().next().and_then(|it| it.mapping());
            leaf.is_some_and(|it| it.file_name().starts_with("libc"))
        };
        loop {
            std::thread::sleep(Duration::from_millis(20));
            let profile = recorder.snapshot().unwrap();
            for stack in profile.samples().filter(is_asleep).map(oracle::addresses) {
                if let Some(at) = stack.iter().position(|&it| it == inner.frame) {
                    return assert_whole(&stack[at - 1..], &frames);
                }
            }
        }
    });
}

/// An emulator's signal frames are of another size.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_walk_from_generated_code_fits_on_a_small_alternate_stack() {
    /// As for any other record.
    const BUDGET: usize = 2560;
    const PAINT: u8 = 0xa5;

    extern "C" fn idle(_: i32, _: *mut libc::siginfo_t, _: *mut c_void) {}
    extern "C" fn on_trap(_: i32, _: *mut libc::siginfo_t, context: *mut c_void) {
        unsafe { HITS.record_interrupted(context, [1]) };
    }
    isolated(|| {
        // `push rbp; mov rbp, rsp; int3; leave; ret`
        let function = Compiled::new((b"\x55\x48\x89\xe5\xcc\xc9\xc3", 1));
        let (recorder, stack) = (oracle::start(), Guarded::new(64 << 10).into_alternate_stack());
        let [signal_frame, used] = [idle, on_trap].map(|handler| {
            crate::fixture::handle(libc::SIGTRAP, libc::SA_ONSTACK, handler);
            stack.fill(PAINT);
            function.call(0, 0);
            black_box(&stack).iter().skip_while(|&&byte| byte == PAINT).count()
        });
        assert!(
            used - signal_frame <= BUDGET,
            "{used} bytes, of which {signal_frame} are the kernel's"
        );
        assert_whole(oracle::counts(&recorder.stop().unwrap(), 0).keys().next().unwrap(), &[]);
    });
}

#[test]
fn a_junk_frame_pointer_in_generated_code_invents_no_frame() {
    isolated(|| {
        let (function, data) = (Compiled::new(JUNK_FP), Guarded::new(4096));
        let recorder = oracle::start();
        function.call(address(record), 0);
        drop(recorder.take().unwrap());

        // Data that looks like the end of a call on both processors.
        unsafe { *(data.start as *mut [u8; 16]) = *b"\0\0\0\0\0\0\0\0\0\0\0\xe8\0\0\0\x94" };
        let in_caller = OUTSIDE.lock().unwrap()[0] as usize + 1;
        // The last is a true return address, but of a function further out.
        let records =
            black_box([[8, 0], [8, data.start + 16], [8, address(record) + 1], [8, in_caller]]);
        let mut junk =
            vec![0, 1, 8, data.start, data.end - 8, records.as_ptr().addr() + 1, usize::MAX - 7];
        junk.extend(records.iter().map(|record| record.as_ptr().addr()));
        junk.iter().for_each(|&value| function.call(address(record), value));

        let expected = [(vec![function.frame, TRUNCATED], junk.len() as i64)].into();
        oracle::assert_same(&oracle::counts(&recorder.stop().unwrap(), 1), &expected);
    });
}

/// This process's perf map, which is deleted when this is dropped.
struct PerfMap(PathBuf);

impl PerfMap {
    fn new() -> Self {
        let path = PathBuf::from(format!("/tmp/perf-{}.map", std::process::id()));
        let _ = fs::remove_file(&path);
        Self(path)
    }

    fn define(&self, function: &Compiled, name: &str) {
        let mut file = File::options().create(true).append(true).open(&self.0).unwrap();
        file.write_all(format!("{:x} 40 {name}\n", function.page.start).as_bytes()).unwrap();
    }
}

impl Drop for PerfMap {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Each name that the frames of generated code have, or an empty one, and its total.
fn names(profile: &Profile) -> Vec<(String, i64)> {
    let mut totals = std::collections::BTreeMap::new();
    let path = format!("[jit {}]", std::process::id());
    for sample in profile.samples() {
        let mut frames = sample.frames();
        let frame = frames.find(|it| it.location().mapping().is_some_and(|it| it.path == path));
        *totals.entry(frame.unwrap().source().function.into()).or_default() += sample.values()[0];
    }
    totals.into_iter().collect()
}

#[test]
fn a_reused_address_has_the_name_of_its_time_in_profiles_and_traces() {
    isolated(|| {
        let (function, map) = (Compiled::new(FRAMED), PerfMap::new());
        let trace = tempfile::NamedTempFile::new().unwrap();
        let builder = StackRecorder::builder().register(&HITS).symbolize(false);
        let recorder = builder.trace_writer(trace.reopen().unwrap()).start().unwrap();
        for (name, calls) in [("new", 1), ("newer", 2), ("newest", 3)] {
            map.define(&function, name);
            function.record_between_pauses(calls);
            // The lines of a perf map have no times, so the collector has to see each in turn.
            drop(recorder.snapshot().unwrap());
        }
        let profile = recorder.stop().unwrap();
        let expected = [("new".into(), 1), ("newer".into(), 2), ("newest".into(), 3)];
        assert_eq!(names(&profile), expected);
        assert_eq!(profile.warnings(), [""; 0]);
        assert_eq!(names(&Reader::new().read_from("trace", trace.as_file()).unwrap()), expected);
    });
}

#[test]
fn a_mapped_jitdump_names_each_record_by_its_exact_time() {
    isolated(|| {
        let (function, folder) = (Compiled::new(FRAMED), tempfile::tempdir().unwrap());
        let mut dump = File::create_new(folder.path().join("jit-1.dump")).unwrap();
        let bytes = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
        dump.write_all(&bytes(&[1 << 32 | 0x4a69_5444, 40, 0, 0, 0])).unwrap();
        let (access, flags) = (libc::PROT_READ, libc::MAP_PRIVATE);
        let marker = unsafe {
            libc::mmap(std::ptr::null_mut::<c_void>(), 4096, access, flags, dump.as_raw_fd(), 0)
        };
        assert_ne!(marker, libc::MAP_FAILED);

        let builder = StackRecorder::builder().register(&HITS).symbolize(false);
        let recorder = builder.raw_samples(10).start().unwrap();
        let start = function.page.start as u64;
        for (name, calls) in [(b"first\0\0\0", 1), (b"second\0\0", 2)] {
            let (now, name) = (stack_recorder::expert::now(), u64::from_le_bytes(*name));
            dump.write_all(&bytes(&[64 << 32, now, 0, start, start, 0x40, 0, name])).unwrap();
            function.record_between_pauses(calls);
        }
        assert_eq!(names(&recorder.stop().unwrap()), [("first".into(), 1), ("second".into(), 2)]);
    });
}

#[test]
fn code_without_a_usable_map_gets_a_warning_and_no_name() {
    isolated(|| {
        let (function, map) = (Compiled::new(FRAMED), PerfMap::new());
        let assert_warns = |reason: &str| {
            let recorder = oracle::start();
            function.call(address(record), 0);
            let profile = recorder.stop().unwrap();
            assert_eq!(names(&profile), [(String::new(), 1)]);
            assert!(
                matches!(profile.warnings(), [it] if it.contains(reason)),
                "{:?}",
                profile.warnings()
            );
        };
        assert_warns("write /tmp/perf-PID.map");

        let folder = tempfile::tempdir().unwrap();
        let target = PerfMap(folder.path().join("map"));
        target.define(&function, "linked");
        std::os::unix::fs::symlink(&target.0, &map.0).unwrap();
        assert_warns("not a regular file");
    });
}
