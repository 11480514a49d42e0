//! Rows of a stack and its sums, packed so that a million take a few tens of megabytes.
//!
//! Rows come in about the order in which the program made them, and a stack usually shares most of
//! its frames with the one before it. So a row stores only its inner frames, and for the others it
//! points at an earlier row, its *base*. Each frame is a short number, from a table of the distinct
//! frames.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | The row's hash |
//! | 1 | How many sums there are, and the flag [`WIDE`] |
//! | 4 each | The sums. With `WIDE`, the first is instead their position in `PackedRows::wide`. |
//! | 4 | The base, which has the innermost of the shared frames among its own |
//! | Varints | The caller's tag, how many frames are shared, how many are its own, and those, root first |

use foldhash::HashMap;

use crate::kind::MAX_VALUES;
use crate::unwind::Frame;

/// Set once a sum has outgrown 32 bits. That takes two seconds or two gigabytes, which few of a
/// million stacks have.
const WIDE: u8 = 0x80;
const COUNT_AT: usize = 4;
const SUMS_AT: usize = 5;

/// A row is known by the position of its first byte.
pub(crate) type RowId = u32;

/// The sums of a row. They are wider than a profile's values, so that a sum which overflows 64 bits
/// and later comes back in range is right. Those beyond its kind's width are zero.
pub(crate) type RowSums = [i128; MAX_VALUES];

#[derive(Clone, Default)]
pub(super) struct PackedRows {
    bytes: Vec<u8>,
    wide: Vec<i128>,
    /// The distinct frames by their numbers, and the reverse.
    frames: Vec<Frame>,
    numbers: HashMap<Frame, u32>,
    /// The newest row's frames, root first, each with the row that has it among its own.
    newest: Vec<(Frame, RowId)>,
}

/// The part of a row that follows its sums.
struct Header<'a> {
    base: RowId,
    tag: u32,
    shared: usize,
    own: usize,
    /// Begins with the row's own frames.
    rest: &'a [u8],
}

/// Nearly every number takes one or two bytes, which are read without a call.
#[inline(always)]
fn read_varint(bytes: &mut &[u8]) -> usize {
    let (number, len) = match **bytes {
        [low @ ..0x80, ..] => (usize::from(low), 1),
        [low, high @ ..0x80, ..] => (usize::from(low & 0x7f) | usize::from(high) << 7, 2),
        _ => return prost::decode_length_delimiter(bytes).expect("`push` wrote a varint here"),
    };
    *bytes = &bytes[len..];
    number
}

#[inline(always)]
fn write_varint(number: usize, bytes: &mut Vec<u8>) {
    match number {
        ..0x80 => bytes.push(number as u8),
        _ => prost::encode_length_delimiter(number, bytes).expect("a vector grows"),
    }
}

impl PackedRows {
    /// About how much memory this has touched.
    pub fn bytes(&self) -> usize {
        /// A frame, and its entry in a hash table that is a little over half full.
        const FRAME: usize = 40;
        self.bytes.len() + size_of_val(&self.wide[..]) + self.frames.len() * FRAME
    }

    /// Whether a [`RowId`] could soon be too small. What is left is for the rows of `[lost]`.
    pub fn is_full(&self) -> bool {
        self.bytes.len() > (RowId::MAX - (16 << 20)) as usize
    }

    /// Adds a row with `width` sums of zero, for frames that are leaf first. `hash` and `tag` are
    /// kept for the caller.
    pub fn push(&mut self, hash: u32, tag: u32, frames: &[Frame], width: usize) -> RowId {
        let row = self.bytes.len() as RowId;
        let pairs = self.newest.iter().zip(frames.iter().rev());
        let shared = pairs.take_while(|((old, _), new)| old == *new).count();
        self.newest.truncate(shared);
        let base = self.newest.last().map_or(0, |&(_, owner)| owner);

        self.bytes.extend(hash.to_ne_bytes());
        self.bytes.push(width as u8);
        self.bytes.resize(self.bytes.len() + width * 4, 0);
        self.bytes.extend(base.to_ne_bytes());
        for number in [tag as usize, shared, frames.len() - shared] {
            write_varint(number, &mut self.bytes);
        }
        for &frame in frames.iter().rev().skip(shared) {
            let number = *self.numbers.entry(frame).or_insert_with(|| {
                self.frames.push(frame);
                self.frames.len() as u32 - 1
            });
            write_varint(number as usize, &mut self.bytes);
            self.newest.push((frame, row));
        }
        row
    }

    /// Every row, oldest first.
    pub fn ids(&self) -> impl Iterator<Item = RowId> {
        std::iter::successors((!self.bytes.is_empty()).then_some(0), |&row| {
            let Header { own, mut rest, .. } = self.header(row);
            (0..own).for_each(|_| _ = read_varint(&mut rest));
            (!rest.is_empty()).then(|| (self.bytes.len() - rest.len()) as RowId)
        })
    }

    #[inline]
    fn word(&self, at: usize) -> [u8; 4] {
        self.bytes[at..at + 4].try_into().expect("that is four bytes")
    }

    #[inline]
    fn width(&self, row: RowId) -> usize {
        usize::from(self.bytes[row as usize + COUNT_AT] & !WIDE)
    }

    #[inline]
    fn header(&self, row: RowId) -> Header<'_> {
        let start = row as usize + SUMS_AT + self.width(row) * 4;
        let (base, mut rest) = (RowId::from_ne_bytes(self.word(start)), &self.bytes[start + 4..]);
        let mut next = || read_varint(&mut rest);
        let (tag, shared, own) = (next(), next(), next());
        Header { base, tag: tag as u32, shared, own, rest }
    }

    #[inline]
    pub fn hash(&self, row: RowId) -> u32 {
        u32::from_ne_bytes(self.word(row as usize))
    }

    #[inline]
    pub fn tag(&self, row: RowId) -> u32 {
        self.header(row).tag
    }

    fn depth(&self, row: RowId) -> usize {
        let Header { shared, own, .. } = self.header(row);
        shared + own
    }

    /// Calls `visit` with the distance from the leaf and the number of each of the row's `depth` frames.
    #[inline]
    fn visit_frames(&self, mut row: RowId, depth: usize, mut visit: impl FnMut(usize, usize)) {
        let mut wanted = depth;
        while wanted > 0 {
            let Header { base, shared, mut rest, .. } = self.header(row);
            for from_root in shared..wanted {
                visit(depth - 1 - from_root, read_varint(&mut rest));
            }
            (row, wanted) = (base, shared);
        }
    }

    /// Whether these are the row's frames, leaf first.
    pub fn has_frames(&self, row: RowId, frames: &[Frame]) -> bool {
        let mut are_same = self.depth(row) == frames.len();
        if are_same {
            self.visit_frames(row, frames.len(), |at, number| {
                are_same &= frames[at] == self.frames[number]
            });
        }
        are_same
    }

    /// The distinct frames of all the rows, by their numbers.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Sets `numbers` to those of the row's frames, leaf first.
    pub fn read_frames(&self, row: RowId, numbers: &mut Vec<usize>) {
        numbers.resize(self.depth(row), 0);
        self.visit_frames(row, numbers.len(), |at, number| numbers[at] = number);
    }

    /// Where the row's sums are in `wide`, if they have moved there.
    #[inline]
    fn wide_position(&self, row: RowId) -> Option<usize> {
        let is_wide = self.bytes[row as usize + COUNT_AT] & WIDE != 0;
        is_wide.then(|| u32::from_ne_bytes(self.word(row as usize + SUMS_AT)) as usize)
    }

    pub fn sums(&self, row: RowId) -> RowSums {
        let (width, wide) = (self.width(row), self.wide_position(row));
        std::array::from_fn(|at| match wide {
            _ if at >= width => 0,
            Some(first) => self.wide[first + at],
            None => i32::from_ne_bytes(self.word(row as usize + SUMS_AT + at * 4)).into(),
        })
    }

    /// Adds the values. If that would take more memory and not `may_widen`, gives false and adds none.
    pub fn add(&mut self, row: RowId, values: &[i64], may_widen: bool) -> bool {
        let values = &values[..values.len().min(self.width(row))];
        let first = match self.wide_position(row) {
            Some(first) => first,
            None if self.add_narrow(row as usize + SUMS_AT, values) => return true,
            None if may_widen => self.widen(row),
            None => return false,
        };
        self.wide[first..]
            .iter_mut()
            .zip(values)
            .for_each(|(sum, &value)| *sum += i128::from(value));
        true
    }

    /// Adds to the 32-bit sums at this position, if all the results fit.
    #[inline]
    fn add_narrow(&mut self, start: usize, values: &[i64]) -> bool {
        let sums = &mut self.bytes[start..].as_chunks_mut::<4>().0[..values.len()];
        let add = |sum: [u8; 4], value: i64| {
            i32::try_from(value.checked_add(i32::from_ne_bytes(sum).into())?).ok()
        };
        let fit = sums.iter().zip(values).all(|(&sum, &value)| add(sum, value).is_some());
        for (sum, &value) in sums.iter_mut().zip(values).filter(|_| fit) {
            *sum = add(*sum, value).unwrap_or_default().to_ne_bytes();
        }
        fit
    }

    /// Moves the row's sums to `wide`, and gives their position there.
    #[cold]
    fn widen(&mut self, row: RowId) -> usize {
        let (first, start) = (self.wide.len(), row as usize);
        self.wide.extend_from_slice(&self.sums(row)[..self.width(row)]);
        self.bytes[start + COUNT_AT] |= WIDE;
        self.bytes[start + SUMS_AT..][..4].copy_from_slice(&(first as u32).to_ne_bytes());
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_rows_read_back_as_they_were_added() {
        let (mut random, mut rows) = (fastrand::Rng::with_seed(1), PackedRows::default());
        let (mut stack, mut expected) = (Vec::new(), Vec::<(RowId, Vec<Frame>, RowSums)>::new());
        for tag in 0..6000 {
            stack.drain(..random.usize(..=stack.len().min(12)));
            for _ in 0..random.usize(..14) {
                stack.insert(0, Frame::from_bits(random.u64(..300) * random.u64(..300)));
            }
            let row = rows.push(!tag, tag, &stack, 1 + tag as usize % MAX_VALUES);
            expected.push((row, stack.clone(), [0; MAX_VALUES]));

            let earlier = random.usize(..expected.len());
            let (row, _, sums) = &mut expected[earlier];
            let value = |_| random.i64(..) >> random.choice([0, 32, 33, 60, 60, 60]).unwrap();
            let values: Vec<i64> = (0..1 + earlier % MAX_VALUES).map(value).collect();
            assert!(rows.add(*row, &values, false) || rows.add(*row, &values, true));
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += i128::from(value));
        }
        assert!(rows.ids().eq(expected.iter().map(|(row, ..)| *row)));
        for (tag, (row, stack, sums)) in (0..).zip(&expected) {
            let mut numbers = vec![7];
            rows.read_frames(*row, &mut numbers);
            assert_eq!(Vec::from_iter(numbers.iter().map(|&it| rows.frames()[it])), *stack);
            assert_eq!((rows.hash(*row), rows.tag(*row), rows.sums(*row)), (!tag, tag, *sums));
            assert!(rows.has_frames(*row, stack));
            if !stack.is_empty() {
                let (mut other, at) = (stack.clone(), random.usize(..stack.len()));
                other[at] = Frame::TRUNCATED;
                assert!(!rows.has_frames(*row, &other) && !rows.has_frames(*row, &stack[1..]));
            }
        }
    }
}
