//! Decides which threads share their tracks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::entries::{Entry, Task};

/// One thread, or several that came one after another.
#[derive(Clone, Copy)]
pub(super) struct Life<'a> {
    pub process: Task<'a>,
    pub thread: Task<'a>,
    pub start: u64,
    pub end: u64,
}

impl Life<'_> {
    pub fn is_main(&self) -> bool {
        self.thread.id == self.process.id
    }
}

/// The lives in the order of their starts, and for each entry, the position of its own.
pub(super) fn lives<'a>(entries: &[Entry<'a>], reuse: bool) -> (Vec<Life<'a>>, Vec<usize>) {
    let (mut lives, mut known) = (Vec::<Life<'_>>::new(), HashMap::default());
    let place = |&Entry { process, thread, start, end, .. }: &Entry<'a>| {
        let index = *known.entry((process, thread.id)).or_insert(lives.len());
        match lives.get_mut(index) {
            // A thread may record before it is named.
            Some(life) => *life = Life { thread, end: end.max(life.end), ..*life },
            None => lives.push(Life { process, thread, start, end }),
        }
        index
    };
    let places: Vec<usize> = entries.iter().map(place).collect();
    if !reuse {
        return (lives, places);
    }

    let mut merged = Vec::<Life<'_>>::new();
    let mut ends_by_name = HashMap::<_, BinaryHeap<Reverse<(u64, usize)>>>::default();
    let merge = |life: Life<'a>| {
        // Unnamed threads have the main thread's name, but never take its place.
        let ends =
            ends_by_name.entry((life.process, life.thread.name, life.is_main())).or_default();
        let index = match ends.peek() {
            Some(&Reverse((end, index))) if end < life.start => {
                ends.pop();
                merged[index].end = life.end;
                index
            }
            _ => {
                merged.push(life);
                merged.len() - 1
            }
        };
        ends.push(Reverse((life.end, index)));
        index
    };
    let moved_to: Vec<usize> = lives.into_iter().map(merge).collect();
    (merged, places.into_iter().map(|place| moved_to[place]).collect())
}
