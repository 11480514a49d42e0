//! The *branches* of a wait: the things that a task waits for at the same time. Each is identified
//! by the stack at which it cloned the waker.

use crate::Stack;
use crate::buffer::Site;
use crate::expert::ProfilerScope;
use crate::labels::encoding::{self, Decoded};
use crate::record::StackInternals;
use crate::symbols::branch_points;
use crate::unwind::Frame;
use crate::unwind::encoding::named_frame;

/// The number of one clone among all the clones of a task's waker.
pub(super) type CloneId = u64;

/// A list with room for this many branches is not worth shrinking.
const SMALL: usize = 64;

struct Branch {
    /// Means nothing in a branch that was added by [`Branches::add_unnumbered`].
    id: CloneId,
    stack: Stack,
    /// Whether its waker has been neither dropped nor consumed.
    is_alive: bool,
    /// Whether it was alive when the poll ended.
    was_awaited: bool,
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

    /// Adds a clone during the poll. Its ID is greater than all before it.
    pub fn add(&mut self, id: CloneId, stack: Stack) {
        if self.list.len() == self.list.capacity() {
            self.make_room();
        }
        self.list.push(Branch { id, stack, is_alive: true, was_awaited: false });
        self.alive += 1;
        self.numbered = self.list.len();
    }

    #[cold]
    fn make_room(&mut self) {
        let _profiler = ProfilerScope::enter();
        self.list.retain(|branch| branch.is_alive);
        // Leave as much free room as there are live branches, so that the cost of removing dead
        // ones is constant for each clone.
        self.list.reserve(self.list.len().max(1));
    }

    /// Adds a branch that has no ID, because no waker will report its drop. Such branches come
    /// after all the others.
    pub fn add_unnumbered(&mut self, stack: Stack) {
        let _profiler = (self.list.len() == self.list.capacity()).then(ProfilerScope::enter);
        self.list.push(Branch { id: 0, stack, is_alive: true, was_awaited: false });
        self.alive += 1;
    }

    pub fn remove_unnumbered(&mut self) {
        self.alive -= self.list.len() - self.numbered;
        self.list.truncate(self.numbered);
    }

    fn index(&self, id: CloneId) -> Option<usize> {
        self.list[..self.numbered].binary_search_by_key(&id, |branch| branch.id).ok()
    }

    /// Where the clone was made, if this poll made it.
    pub fn stack(&self, id: CloneId) -> Option<&Stack> {
        Some(&self.list[self.index(id)?].stack)
    }

    /// Marks a clone as dead, which must happen only once. Returns its stack, if this poll made it.
    pub fn remove(&mut self, id: CloneId) -> Option<&Stack> {
        let index = self.index(id)?;
        self.list[index].is_alive = false;
        self.alive -= 1;
        Some(&self.list[index].stack)
    }

    /// Notes which branches are alive as the poll ends.
    pub fn begin_wait(&mut self) {
        self.list.iter_mut().for_each(|branch| branch.was_awaited = branch.is_alive);
    }

    pub fn alive_count(&self) -> usize {
        self.alive
    }

    pub fn alive(&self) -> impl Iterator<Item = &Stack> + Clone {
        self.list.iter().filter(|branch| branch.is_alive).map(|branch| &branch.stack)
    }

    /// The live branches that may have been polled before `branch`, latest first. The unnumbered
    /// ones are included, since their order is not known. The result is empty unless `branch` is a
    /// reference into this list.
    pub fn polled_before(&self, branch: &Stack) -> impl Iterator<Item = &Stack> + Clone {
        let (numbered, unnumbered) = self.list.split_at(self.numbered);
        let index = numbered.iter().position(|other| std::ptr::eq(&other.stack, branch));
        let before = index.map(|index| numbered[..index].iter().rev().chain(unnumbered));
        before.into_iter().flatten().filter(|other| other.is_alive).map(|other| &other.stack)
    }

    /// The branches that were alive when the wait began.
    pub fn awaited(&self) -> impl Iterator<Item = &Stack> + Clone {
        self.list.iter().filter(|branch| branch.was_awaited).map(|branch| &branch.stack)
    }
}

/// The stack's frames, leaf first.
pub(super) fn frames(stack: &Stack) -> &[Frame] {
    stack.site().map_or(&[], Site::frames)
}

/// The same as `==`, but faster for clones of one `Stack`, which captures at one place usually are.
pub(super) fn is_same(one: &Stack, other: &Stack) -> bool {
    std::ptr::eq(frames(one), frames(other)) || one == other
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
    Stack::from_site(Site::new(first.thread(), &stack, &words))
}

/// Returns `stack` with a named frame added as its leaf.
pub(super) fn with_leaf(stack: &Stack, name: &str) -> Stack {
    let _profiler = ProfilerScope::enter();
    Stack::from_site(stack.site().and_then(|site| {
        Site::new(site.thread(), &[&named_frame(name), site.words()], site.labels())
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_keeps_room_only_for_the_clones_that_are_alive() {
        let mut branches = Branches::default();
        // The first clone stays alive, and each of the others is replaced by the next.
        for id in 0..100_000 {
            branches.add(id, Stack::default());
            assert!(id < 2 || branches.remove(id - 1).is_some(), "clone {id}");
        }
        assert!(branches.list.capacity() <= 8, "room for {}", branches.list.capacity());
        assert_eq!((branches.alive_count(), branches.alive().count()), (2, 2));
        assert!(branches.stack(0).is_some() && branches.stack(99_999).is_some());
    }

    #[test]
    fn the_room_of_one_wide_poll_is_given_back() {
        let mut branches = Branches::default();
        (0..10_000).for_each(|id| branches.add(id, Stack::default()));
        for id in 10_000..10_002 {
            branches.restart();
            branches.add(id, Stack::default());
        }
        assert!(branches.list.capacity() <= SMALL, "room for {}", branches.list.capacity());
    }
}
