//! A walk that joins the last stack must give what a whole walk gives.

use std::hint::black_box;

use super::*;
use crate::unwind::modules;

/// A program that goes up and down its stack at random, and compares the two walks as it goes.
struct Program<'a> {
    last: LastStack<'a>,
    bounds: StackBounds,
    depth: usize,
    random: fastrand::Rng,
    level: usize,
    deepest: usize,
    previous: Vec<Frame>,
    walks: usize,
    /// Over all the walks.
    frames: usize,
    unchanged: usize,
}

type Callee = extern "C" fn(&mut Program<'_>);

const WALKS: usize = 20_000;

impl Program<'_> {
    #[inline(always)]
    fn check(&mut self) {
        let [mut whole, mut room] = [(); 2].map(|()| vec![Frame::TRUNCATED; self.depth + 1]);
        let regs = Registers::here();
        // SAFETY: this frame is live, and the bounds and the last stack are this thread's.
        let (len, unwound) = unsafe {
            let len = local::walk(&regs, Origin::Here, &mut self.bounds, &mut whole);
            (len, self.last.walk(&regs, &mut self.bounds, &mut room))
        };
        assert_eq!(unwound.frames, &whole[..len], "in walk {}", self.walks);
        assert_eq!(unwound.hash, StackHash::of(Frame::as_bits(unwound.frames)));
        assert!(self.previous.ends_with(&whole[len - unwound.unchanged..len]));
        self.unchanged += unwound.unchanged;
        (self.walks, self.frames) = (self.walks + 1, self.frames + len);
        self.previous = whole[..len].to_vec();
    }

    /// Walks and calls from a few places. All calls are through pointers, so that a return address
    /// which is still in place says nothing about the frames below it.
    #[inline(always)]
    fn run(&mut self) {
        const CALLEES: [Callee; 6] =
            [plain::<1>, plain::<3>, plain::<40>, aligned, shifting::<true>, shifting::<false>];
        self.level += 1;
        while self.walks < WALKS {
            let callee = black_box(CALLEES[self.random.usize(..CALLEES.len())]);
            match self.random.u8(..8) {
                0 | 1 if self.level > 1 => break,
                2 if self.level < self.deepest => callee(self),
                3 if self.level < self.deepest => (callee(self), black_box(3)).0,
                4 => self.check(),
                5 => (self.check(), black_box(5)).0,
                _ => {}
            }
        }
        self.level -= 1;
    }
}

/// Its uninitialized room keeps the return addresses of calls that have ended.
extern "C" fn plain<const WORDS: usize>(program: &mut Program<'_>) {
    black_box(&std::mem::MaybeUninit::<[usize; WORDS]>::uninit());
    program.run();
}

/// Aligning its stack makes it a frame that is found from the frame pointer.
extern "C" fn aligned(program: &mut Program<'_>) {
    #[repr(align(128))]
    struct Aligned(#[expect(dead_code, reason = "only its place matters")] u8);
    black_box(&mut Aligned(0));
    program.run();
}

/// Calls down through two frames of varying size, whose sizes always add up to the same. So the inner
/// frames keep their slots, and the return addresses of a deep middle frame stay in place in the
/// next call's unused room. Only the frame pointer tells that another function is in the middle now.
extern "C" fn shifting<const SAVES_FP: bool>(program: &mut Program<'_>) {
    const BOTH: usize = 4096;
    extern "C" fn middle<const SIZE: usize>(program: &mut Program<'_>, inner: usize) {
        // SAFETY: `inner` is a `Next`, and the size is a small multiple of 16. The comment keeps this
        // frame and its twin's apart without a call, which would overwrite a return address.
        unsafe {
            call_below(
                program,
                0,
                const { BOTH - SIZE },
                std::mem::transmute::<usize, Next>(inner),
            );
            std::arch::asm!("/* {} */", const SIZE);
        }
    }
    extern "C" fn leaf(program: &mut Program<'_>, _: usize) {
        program.check();
    }
    /// With this in between, the walk meets the last stack inside the frame that saved the pointer.
    extern "C" fn saver(program: &mut Program<'_>, _: usize) {
        // SAFETY: the frame does not grow.
        unsafe { call_below(program, 0, 0, leaf) };
        black_box(0);
    }
    let inner = if SAVES_FP { saver as Next } else { leaf } as usize;
    for &(size, middle) in black_box(&[(2048, middle::<2048> as Next), (0, middle::<0>)][..]) {
        // SAFETY: the size is a small multiple of 16.
        unsafe { call_below(program, inner, size, middle) };
    }
    if SAVES_FP {
        // SAFETY: the size is a small multiple of 16.
        unsafe { call_below(program, 0, 64, run_below) };
    }
}

extern "C" fn run_below(program: &mut Program<'_>, _: usize) {
    program.run();
}

type Next = extern "C" fn(&mut Program<'_>, usize);

/// Calls `callee` with the first two arguments, from a frame that has grown by `bytes` as if by
/// `alloca`.
#[unsafe(naked)]
unsafe extern "C" fn call_below(
    program: &mut Program<'_>,
    argument: usize,
    bytes: usize,
    callee: Next,
) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        "mov rbp, rsp",
        ".cfi_def_cfa rbp, 16",
        ".cfi_offset rbp, -16",
        "sub rsp, rdx",
        "call rcx",
        "leave",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "sub sp, sp, x2",
        "blr x3",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        "ret",
        ".cfi_endproc",
    );
}

/// Gives the share of the frames that were reported as unchanged.
fn compare_walks(depth: usize, deepest: usize) -> f64 {
    modules::refresh();
    let mut room = vec![u64::MAX; LastStack::words(depth).unwrap()];
    let mut program = Program {
        last: LastStack::new(depth, &mut room).unwrap(),
        bounds: StackBounds::UNKNOWN,
        depth,
        random: fastrand::Rng::with_seed(depth as u64),
        level: 0,
        deepest,
        previous: Vec::new(),
        walks: 0,
        frames: 0,
        unchanged: 0,
    };
    plain::<1>(&mut program);
    program.unchanged as f64 / program.frames as f64
}

#[test]
#[cfg(not(target_env = "musl"))]
fn most_frames_of_a_random_program_are_reused() {
    let share = compare_walks(128, 30);
    assert!(share > 0.8, "{share}");
}

#[test]
fn stacks_around_and_far_beyond_the_depth_limit_are_cut_as_a_whole_walk_cuts_them() {
    for (depth, deepest) in [(1, 10), (2, 10), (30, 30), (8, 400)] {
        compare_walks(depth, deepest);
    }
}
