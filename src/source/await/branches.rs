//! The *branches* of a wait: the things that a task waits for at the same time. Each is identified
//! by the stack at which it cloned the waker.

use std::ptr;

use super::point::PointRef;
use super::status::{CloneId, UNNUMBERED};
use crate::Stack;
use crate::buffer::operations::OperationCell;
use crate::buffer::{CAPTURES, Site};
use crate::expert::ProfilerScope;
use crate::labels::encoding::{self, Decoded};
use crate::record::StackInternals;
use crate::symbols::branch_points;
use crate::unwind::Frame;
use crate::unwind::encoding::named_frame;

/// A list with room for this many branches is not worth shrinking.
const SMALL: usize = 64;

struct Branch {
    /// [`UNNUMBERED`] in a branch that was added by [`Branches::add_unnumbered`].
    id: CloneId,
    point: PointRef,
    /// Whether the wait still has this branch. Its waker does not say when it goes, so this is as of
    /// the last look.
    is_alive: bool,
    /// Whether it was alive when the poll ended.
    was_awaited: bool,
}

impl Branch {
    #[inline(always)]
    fn has_waker(&self) -> bool {
        self.point.is_lent_as(self.id)
    }
}

/// The clones of the waker that one poll made, in order.
///
/// One poll may make and drop any number of clones, as does a `select!` loop that always finds an
/// item ready. So the dead ones are removed whenever the list is full.
#[derive(Default)]
pub(super) struct Branches {
    list: Vec<Branch>,
    /// How many entries of `list` have an ID. The rest were added by [`Self::add_unnumbered`].
    numbered: usize,
    alive: usize,
}

impl Branches {
    /// Starts the list of a new poll.
    pub fn restart(&mut self) {
        if self.list.capacity() > SMALL && self.list.len() < self.list.capacity() / 4 {
            self.list = Vec::new();
        }
        self.list.clear();
        (self.numbered, self.alive) = (0, 0);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Fills an empty list with the one branch of a wait.
    pub fn add_only(&mut self, id: CloneId, point: PointRef) {
        self.add(id, point);
        self.alive = 1;
    }

    /// Adds a clone during the poll. Its ID is greater than all before it.
    #[inline(always)]
    pub fn add(&mut self, id: CloneId, point: PointRef) {
        if self.list.len() == self.list.capacity() {
            self.make_room();
        }
        // Unlike `push`, this writes the branch in place. Copying it would stall the processor.
        self.list.extend(std::iter::once(point).map(|point| Branch {
            id,
            point,
            is_alive: true,
            was_awaited: true,
        }));
        self.numbered = self.list.len();
    }

    #[cold]
    fn make_room(&mut self) {
        let _profiler = ProfilerScope::enter();
        self.list.retain(Branch::has_waker);
        // Leave as much free room as there are live branches, so that the cost of removing dead
        // ones is constant for each clone.
        self.list.reserve(self.list.len().max(1));
    }

    /// Adds a branch that has no waker of its own, after [`begin_wait`](Self::begin_wait). Such
    /// branches come after all the others.
    pub fn add_unnumbered(&mut self, point: PointRef, was_awaited: bool) {
        let _profiler = (self.list.len() == self.list.capacity()).then(ProfilerScope::enter);
        self.list.push(Branch { id: UNNUMBERED, point, is_alive: true, was_awaited });
        self.alive += 1;
    }

    pub fn remove_unnumbered(&mut self) {
        self.list.truncate(self.numbered);
    }

    /// Where the clone was made, if this poll made it.
    #[inline]
    pub fn point(&self, id: CloneId) -> Option<&PointRef> {
        let index = self.list[..self.numbered].binary_search_by_key(&id, |branch| branch.id);
        Some(&self.list[index.ok()?].point)
    }

    /// Notes which wakers are alive as the poll ends. The list has no unnumbered branches yet.
    #[inline(always)]
    pub fn begin_wait(&mut self) {
        let mut alive = 0;
        for branch in &mut self.list {
            let is_alive = branch.has_waker();
            (branch.is_alive, branch.was_awaited) = (is_alive, is_alive);
            alive += usize::from(is_alive);
        }
        self.alive = alive;
    }

    /// Marks the branches whose wakers were dropped before `end` as dead. Calls `each` for them with
    /// the time of the drop, and with whether that left no branch.
    pub fn remove_dropped(&mut self, end: u64, mut each: impl FnMut(&PointRef, u64, bool)) {
        let mut latest = None::<(&PointRef, u64)>;
        for branch in self.list[..self.numbered].iter_mut().filter(|branch| branch.is_alive) {
            let time = branch.point.dropped_at();
            if time < end {
                (branch.is_alive, self.alive) = (false, self.alive - 1);
                let mut dropped = Some((&branch.point, time));
                if latest.is_none_or(|(_, latest)| latest <= time) {
                    std::mem::swap(&mut latest, &mut dropped);
                }
                dropped.inspect(|&(point, time)| each(point, time, false));
            }
        }
        latest.inspect(|&(point, time)| each(point, time, self.alive == 0));
    }

    #[inline(always)]
    pub fn alive_count(&self) -> usize {
        self.alive
    }

    /// The points of all the clones, dead or alive.
    pub fn points(&self) -> impl Iterator<Item = &PointRef> {
        self.list.iter().map(|branch| &branch.point)
    }

    pub fn alive_points(&self) -> impl Iterator<Item = &PointRef> + Clone {
        self.list.iter().filter(|branch| branch.is_alive).map(|branch| &branch.point)
    }

    pub fn alive(&self) -> impl Iterator<Item = &Stack> + Clone {
        self.alive_points().map(PointRef::stack)
    }

    /// The live branches that may have been polled before `branch`, latest first. The unnumbered
    /// ones are included, since their order is not known. The result is empty unless `branch` is in
    /// this list.
    pub fn polled_before(&self, branch: &PointRef) -> impl Iterator<Item = &PointRef> + Clone {
        let (numbered, unnumbered) = self.list.split_at(self.numbered);
        let index = numbered.iter().rposition(|other| other.point == *branch);
        let before = index.map(|index| numbered[..index].iter().rev().chain(unnumbered));
        before.into_iter().flatten().filter(|other| other.is_alive).map(|other| &other.point)
    }

    /// The branches that were alive when the wait began.
    pub fn awaited_points(&self) -> impl Iterator<Item = &PointRef> + Clone {
        self.list.iter().filter(|branch| branch.was_awaited).map(|branch| &branch.point)
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Stack> + Clone {
        self.awaited_points().map(PointRef::stack)
    }
}

/// The stack's frames, leaf first.
pub(super) fn frames(stack: &Stack) -> &[Frame] {
    stack.site().map_or(&[], Site::frames)
}

/// The same as `==`, but faster for stacks with other frames, and for clones of one `Stack`, which
/// captures at one place usually are.
#[inline]
pub(super) fn is_same(one: &Stack, other: &Stack) -> bool {
    match (one.site(), other.site()) {
        (Some(one), Some(other)) if one.stack_hash() != other.stack_hash() => false,
        _ => ptr::eq(frames(one), frames(other)) || one == other,
    }
}

/// If all the stacks are equal, returns that stack.
pub(super) fn single_stack<'a>(mut stacks: impl Iterator<Item = &'a Stack>) -> Option<&'a Stack> {
    let first = stacks.next()?;
    stacks.all(|other| is_same(other, first)).then_some(first)
}

/// How many frames the stacks have in common, from the root.
pub(super) fn shared_depth<'a>(mut stacks: impl Iterator<Item = &'a Stack>) -> usize {
    let first = stacks.next().map_or(&[][..], frames);
    stacks.fold(first.len(), |depth, other| {
        let pairs = first.iter().rev().zip(frames(other).iter().rev());
        pairs.take(depth).take_while(|(one, other)| one == other).count()
    })
}

/// The stack for time that belongs to one of `stacks`, when it is not known which. It has the
/// frames and labels that they all share, under a leaf that says so. If they are all equal, it is
/// that stack.
pub(super) fn shared_stack<'a>(stacks: impl Iterator<Item = &'a Stack> + Clone) -> Stack {
    if let Some(stack) = single_stack(stacks.clone()) {
        return stack.clone();
    }
    let _profiler = ProfilerScope::enter();
    let sites = stacks.clone().filter_map(|stack| stack.site());
    let Some(first) = sites.clone().next() else { return Stack::default() };
    let depth = shared_depth(stacks);

    // Each stack's first frame below the shared ones. These frames are stored under the leaf, for
    // symbolization to use (see `branch_points`).
    let fork_of = |site: &Site| site.frames().iter().rev().nth(depth).copied();
    let mut path: Vec<Frame> = sites.clone().filter_map(fork_of).collect();
    path.sort_unstable_by_key(|frame| frame.to_bits());
    path.dedup();
    if !(2..=branch_points::MAX_BRANCHES).contains(&path.len()) {
        path.clear();
    }
    let leaf = branch_points::leaf_name(path.len());
    path.extend(&first.frames()[first.frames().len() - depth..]);

    // If the branches are in several operations, they may all be inside one.
    let is_shared = |it: &&OperationCell| {
        let is_around =
            |cell: &OperationCell| cell.outer().is_some_and(|outer| ptr::eq(outer, *it));
        sites.clone().all(|site| site.is_in(Some(it)) || site.operation().is_some_and(is_around))
    };
    let own = first.operation();
    let operation = own.into_iter().chain(own.and_then(OperationCell::outer)).find(is_shared);

    let mut labels = Decoded::new(first.labels()).labels;
    for other in sites.filter(|other| other.labels() != first.labels()) {
        let theirs = Decoded::new(other.labels()).labels;
        labels.retain(|label| theirs.contains(label));
    }
    let mut words = Vec::new();
    for (key, value) in &labels {
        encoding::write_label(key, value.borrow(), &mut |word| words.push(word));
    }
    let stack = [&named_frame(&leaf), Frame::as_bits(&path)];
    Stack::from_site(Site::for_kind(
        &CAPTURES,
        first.thread(),
        stack.into_iter(),
        (&words, operation),
    ))
}

/// Returns `stack` with a named frame added as its leaf.
pub(super) fn with_leaf(stack: &Stack, name: &str) -> Stack {
    let _profiler = ProfilerScope::enter();
    Stack::from_site(
        stack
            .site()
            .and_then(|site| site.derive(&[&named_frame(name), site.words()], site.labels())),
    )
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn add(branches: &mut Branches, id: CloneId) -> Waker {
        let point = PointRef::new(Stack::default(), &Default::default(), None);
        point.set_id(id);
        // SAFETY: the point is new, and `lend` makes a valid waker.
        let waker = unsafe { Waker::from_raw(point.lend(Waker::noop().clone())) };
        branches.add(id, point);
        waker
    }

    #[test]
    fn a_poll_keeps_room_only_for_the_clones_that_are_alive() {
        let mut branches = Branches::default();
        // The first clone stays alive, and each of the others is replaced by the next.
        let _first = add(&mut branches, 0);
        let _last = (1..100_000).map(|id| add(&mut branches, id)).reduce(|_, next| next);
        branches.begin_wait();
        assert!(branches.list.capacity() <= 8, "room for {}", branches.list.capacity());
        assert_eq!((branches.alive_count(), branches.alive().count()), (2, 2));
        assert!(branches.point(0).is_some() && branches.point(99_999).is_some());
    }

    #[test]
    fn the_room_of_one_wide_poll_is_given_back() {
        let mut branches = Branches::default();
        let _wakers = Vec::from_iter((0..10_000).map(|id| add(&mut branches, id)));
        for id in 10_000..10_002 {
            branches.restart();
            add(&mut branches, id);
        }
        assert!(branches.list.capacity() <= SMALL, "room for {}", branches.list.capacity());
    }
}
