//! Call stacks to measure on: random paths through 64 functions with frames of eight sizes.

use std::hint::black_box;

/// With the frames of `main` and the harness, a stack has about 32.
pub const LINKS: usize = 22;

pub type Path = [u8; LINKS];
type Link = fn(&[u8], &mut dyn FnMut());

/// A local of this type makes the compiler keep a frame pointer, whatever the build's flags.
#[repr(align(32))]
struct Aligned(#[expect(dead_code, reason = "only its place matters")] u8);

#[inline(never)]
fn link<const ID: usize, const WORDS: usize, const FRAME_POINTER: bool>(
    path: &[u8],
    leaf: &mut dyn FnMut(),
) {
    let room = std::mem::MaybeUninit::<[usize; WORDS]>::uninit();
    black_box(&room);
    if FRAME_POINTER {
        black_box(&mut Aligned(0));
    }
    descend::<FRAME_POINTER>(path, leaf);
    // Keeps the call from being a jump, and this function from being merged with its twins.
    black_box(ID);
}

/// Calls `leaf` at the end of the path.
#[inline(always)]
pub fn descend<const FRAME_POINTER: bool>(path: &[u8], leaf: &mut dyn FnMut()) {
    macro_rules! links {
        ($($id:literal)*) => { [$(links!(@ $id: 1 2 4 6 9 14 22 40)),*] };
        (@ $id:literal: $($words:literal)*) => { [$(link::<$id, $words, FRAME_POINTER>),*] };
    }
    let links: &[[Link; 8]; 8] = const { &links!(0 1 2 3 4 5 6 7) };
    match path {
        [next, rest @ ..] => links.as_flattened()[usize::from(*next) % 64](rest, leaf),
        [] => leaf(),
    }
}

pub fn paths(count: usize) -> Vec<Path> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| std::array::from_fn(|_| random.u8(..64))).collect()
}
