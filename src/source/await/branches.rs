//! The things that a task waits for at once, each known by the stack at which it cloned the waker.

use crate::Stack;
use crate::buffer::Site;
use crate::expert::ProfilerScope;
use crate::labels::encoding::{self, Decoded};
use crate::symbols::forks;
use crate::unwind::Frame;

/// The number of one clone among all the clones of a task's waker.
pub(super) type CloneId = u64;

struct Branch {
    stack: Stack,
    /// Its waker has been neither dropped nor consumed.
    is_alive: bool,
    /// It was alive when the poll ended.
    was_awaited: bool,
}

/// The clones of the waker that one poll made, in order.
#[derive(Default)]
pub(super) struct Branches {
    first_id: CloneId,
    list: Vec<Branch>,
    /// How many of `list` have an ID. The rest were added by [`Self::add_unnumbered`].
    numbered: usize,
    alive: usize,
}

impl Branches {
    /// Starts the list of a new poll, whose first clone has this ID.
    pub fn restart(&mut self, first_id: CloneId) {
        self.list.clear();
        (self.first_id, self.numbered, self.alive) = (first_id, 0, 0);
    }

    /// Adds the clone with the next ID.
    pub fn add(&mut self, stack: Stack) {
        self.add_unnumbered(stack);
        self.numbered += 1;
    }

    /// Adds a branch whose waker will not report its drop. These come after all others.
    pub fn add_unnumbered(&mut self, stack: Stack) {
        let _profiler = (self.list.len() == self.list.capacity()).then(ProfilerScope::enter);
        self.list.push(Branch { stack, is_alive: true, was_awaited: false });
        self.alive += 1;
    }

    pub fn remove_unnumbered(&mut self) {
        self.alive -= self.list.len() - self.numbered;
        self.list.truncate(self.numbered);
    }

    fn index(&self, id: CloneId) -> Option<usize> {
        usize::try_from(id.checked_sub(self.first_id)?).ok().filter(|&index| index < self.numbered)
    }

    /// Where the clone was made, if this poll made it.
    pub fn stack(&self, id: CloneId) -> Option<&Stack> {
        Some(&self.list[self.index(id)?].stack)
    }

    /// Marks a clone as gone, which happens once. Gives its stack, if this poll made it.
    pub fn remove(&mut self, id: CloneId) -> Option<&Stack> {
        let index = self.index(id)?;
        self.list[index].is_alive = false;
        self.alive -= 1;
        Some(&self.list[index].stack)
    }

    /// The poll has ended, and the task waits for the branches that are alive.
    pub fn begin_wait(&mut self) {
        self.list.iter_mut().for_each(|branch| branch.was_awaited = branch.is_alive);
    }

    pub fn alive_count(&self) -> usize {
        self.alive
    }

    pub fn alive(&self) -> impl Iterator<Item = &Stack> + Clone {
        self.list.iter().filter(|branch| branch.is_alive).map(|branch| &branch.stack)
    }

    /// Those that were alive when the wait began.
    pub fn awaited(&self) -> impl Iterator<Item = &Stack> + Clone {
        self.list.iter().filter(|branch| branch.was_awaited).map(|branch| &branch.stack)
    }
}

/// Leaf first.
pub(super) fn frames(stack: &Stack) -> &[Frame] {
    stack.0.as_ref().map_or(&[], Site::frames)
}

/// As `==`, but quick for clones of one stack, which captures at one place usually are.
pub(super) fn is_same(one: &Stack, other: &Stack) -> bool {
    std::ptr::eq(frames(one), frames(other)) || one == other
}

/// The stack that all of these are, if there is one.
pub(super) fn sole<'a>(mut stacks: impl Iterator<Item = &'a Stack>) -> Option<&'a Stack> {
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

/// Where time goes that belongs to one of these stacks, and it is not known which: the frames and
/// labels that all have, under a leaf that says so. If all are the same stack, it is that one.
pub(super) fn shared<'a>(stacks: impl Iterator<Item = &'a Stack> + Clone) -> Stack {
    if let Some(stack) = sole(stacks.clone()) {
        return stack.clone();
    }
    let _profiler = ProfilerScope::enter();
    let sites = stacks.clone().filter_map(|stack| stack.0.as_ref());
    let Some(first) = sites.clone().next() else { return Stack::default() };
    let depth = shared_depth(stacks);

    let fork_of = |site: &Site| site.frames().iter().rev().nth(depth).copied();
    let mut path: Vec<Frame> = sites.clone().filter_map(fork_of).collect();
    path.sort_unstable_by_key(|frame| frame.to_bits());
    path.dedup();
    if !(2..=forks::MOST).contains(&path.len()) {
        path.clear();
    }
    let leaf = forks::leaf_name(path.len());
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
    encoding::write_frame(&leaf, &mut |word| words.push(word));
    Stack(Site::new(first.thread(), &path, &words))
}

/// The stack with one more leaf, which is only a name.
pub(super) fn with_leaf(stack: &Stack, name: &str) -> Stack {
    let _profiler = ProfilerScope::enter();
    Stack(stack.0.as_ref().and_then(|site| {
        let mut words = site.labels().to_vec();
        encoding::write_frame(name, &mut |word| words.push(word));
        Site::new(site.thread(), site.frames(), &words)
    }))
}
