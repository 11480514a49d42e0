//! Records stacks, notes what the `backtrace` crate says of each, and compares the two.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use stack_recorder::profile::Sample;
use stack_recorder::{Kind, Profile, StackRecorder, Unit};

use crate::fixture::{self, Handler};

pub static HITS: Kind<1> = Kind::new("hits", [("hits", Unit::Count)]);

/// Stands for `[truncated]` among addresses.
pub const TRUNCATED: u64 = u64::MAX;

pub const DEPTH: usize = 128;

/// How often each stack was seen.
pub type Counts = BTreeMap<Vec<u64>, i64>;

static EXPECTED: Mutex<Counts> = Mutex::new(Counts::new());
static TRAMPOLINE: AtomicU64 = AtomicU64::new(0);

pub fn start() -> StackRecorder {
    StackRecorder::builder().register(&HITS).symbolize(false).max_depth(DEPTH).start().unwrap()
}

/// Installs a handler that the oracle can see through.
pub fn handle(signal: i32, flags: i32, handler: Handler) {
    trampoline();
    fixture::handle(signal, flags, handler);
}

/// The address that handlers return to.
pub fn trampoline() -> u64 {
    extern "C" fn note_caller(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
        TRAMPOLINE.store(callers_of(note_caller as *const () as usize)[0] + 1, SeqCst);
    }
    fixture::handle(libc::SIGURG, 0, note_caller);
    fixture::raise(libc::SIGURG);
    TRAMPOLINE.load(SeqCst)
}

/// Records its own stack, and expects its callers to be those that libgcc finds.
#[inline(never)]
pub extern "C-unwind" fn check() {
    HITS.record([1]);
    expect(callers_of(check as *const () as usize));
}

/// Records its own stack, for when libgcc would fault, hang or run out of stack.
#[inline(never)]
pub extern "C-unwind" fn record() {
    HITS.record([1]);
    black_box(());
}

pub fn expect(stack: Vec<u64>) {
    *EXPECTED.lock().unwrap().entry(stack).or_default() += 1;
}

/// The addresses to look up, outwards from the innermost call of `function`.
pub fn callers_of(function: usize) -> Vec<u64> {
    let (mut stack, mut outside, mut interrupted) = (Vec::new(), false, false);
    backtrace::trace(|frame| {
        let address = frame.ip() as u64;
        if outside && address != 0 {
            stack.push(if interrupted { address } else { address - 1 });
        }
        outside |= frame.symbol_address() as usize == function;
        interrupted = address == TRAMPOLINE.load(SeqCst);
        true
    });
    assert!(!stack.is_empty(), "libgcc found no caller of {function:#x}");
    stack
}

pub fn addresses(sample: Sample) -> Vec<u64> {
    let address = |frame: stack_recorder::profile::Frame| match &*frame.name() {
        "[truncated]" => TRUNCATED,
        _ => frame.location().address(),
    };
    let mut addresses: Vec<_> = sample.frames().map(address).collect();
    // musl has no unwind tables. The oracle stops before its first frame, and we stop after it.
    let in_musl = |index| {
        let mapping = sample.locations().nth(index).and_then(|location| location.mapping());
        mapping.is_some_and(|mapping| {
            ["libc.so", "ld-musl"].iter().any(|it| mapping.file_name().starts_with(it))
        })
    };
    if cfg!(target_env = "musl")
        && let [.., _, TRUNCATED] = addresses[..]
        && in_musl(addresses.len() - 2)
    {
        addresses.truncate(addresses.len() - 2);
    }
    addresses
}

/// The recorded stacks, without their first `skipped` frames.
pub fn counts(profile: &Profile, skipped: usize) -> Counts {
    let mut counts = Counts::new();
    for sample in profile.samples() {
        *counts.entry(addresses(sample)[skipped..].to_vec()).or_default() += sample.values()[0];
    }
    counts
}

pub fn take_expected() -> Counts {
    let expected = std::mem::take(&mut *EXPECTED.lock().unwrap());
    assert!(!expected.is_empty(), "nothing was checked");
    expected
}

pub fn assert_same(ours: &Counts, theirs: &Counts) {
    let only = |a: &Counts, b: &Counts| -> String {
        let differing = a.iter().filter(|&(stack, count)| b.get(stack) != Some(count));
        differing.take(5).map(|(stack, count)| format!("  {count} of {stack:x?}\n")).collect()
    };
    assert!(ours == theirs, "recorded:\n{}expected:\n{}", only(ours, theirs), only(theirs, ours));
}

/// Asserts that the stacks of the calls of [`check`] since the last time are all as expected.
pub fn assert_exact(recorder: &StackRecorder) {
    assert_same(&counts(&recorder.take().unwrap(), 1), &take_expected());
}

/// Runs `body` often enough to meet new stacks, known rules and remembered stacks.
pub fn assert_exact_repeatedly(mut body: impl FnMut()) {
    let recorder = start();
    (0..5).for_each(|_| body());
    assert_exact(&recorder);
}

/// The outermost frame of every thread but the main one.
#[inline(never)]
pub fn root() -> u64 {
    *callers_of(root as *const () as usize).last().unwrap()
}
