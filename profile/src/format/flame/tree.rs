//! Merges a profile's stacks into a call tree of bounded size.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::format::runtime::{Owner, owner};
use crate::profile::{Profile, SampleType};

/// With this many frames a file is a megabyte or two and redraws without delay, and a frame of
/// average width is still far narrower than a pixel.
const MAX_FRAMES: usize = 40_000;
/// Templates and generics can make single names of many kilobytes.
const MAX_NAME_BYTES: usize = 1000;
const MAX_BYTES_OF_ALL_NAMES: usize = 2 << 20;

/// The number of the root node, and of its function.
const ROOT: u32 = 0;
/// The number of the function `[narrow frames]`, whose nodes stand for the frames that were left
/// out.
const NARROW: u32 = 1;

pub(super) struct Function<'a> {
    pub name: Cow<'a, str>,
    pub owner: Owner,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub parent: u32,
    pub function: u32,
    pub depth: u32,
}

/// The values of one sample type.
pub(super) struct Column<'a> {
    pub sample_type: &'a SampleType,
    /// For each node, the sum of the stacks that end there.
    pub own: Vec<i64>,
    /// The same for the base profile, if there is one and it has this sample type.
    pub base: Option<Vec<i64>>,
}

/// The sums of a node and all its descendants.
#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    pub value: i128,
    pub base: i128,
    /// The width to draw. Each stack adds the larger magnitude of its value and its base value.
    pub width: i128,
}

/// The call tree in drawing order: each node precedes its children, which are sorted by name.
pub(super) struct Tree<'a> {
    pub functions: Vec<Function<'a>>,
    pub nodes: Vec<Node>,
    pub columns: Vec<Column<'a>>,
}

impl Column<'_> {
    pub fn is_empty(&self) -> bool {
        self.own.iter().chain(self.base.iter().flatten()).all(|&value| value == 0)
    }

    /// Whether colours show change. Negative values mean that the profile is itself a difference.
    pub fn is_differential(&self) -> bool {
        self.base.is_some() || self.own.iter().any(|&value| value < 0)
    }

    pub fn totals(&self, nodes: &[Node]) -> Vec<Total> {
        let mut totals = vec![Total::default(); nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            let value = i128::from(self.own[index]);
            let base = self.base.as_ref().map_or(0, |base| i128::from(base[index]));
            totals[index].add(Total { value, base, width: value.abs().max(base.abs()) });
            if index != ROOT as usize {
                let total = totals[index];
                totals[node.parent as usize].add(total);
            }
        }
        totals
    }
}

impl Total {
    fn add(&mut self, other: Self) {
        self.value += other.value;
        self.base += other.base;
        self.width += other.width;
    }
}

/// The index of the profile's sample type with the same name and unit as `wanted`.
pub(super) fn column_in(profile: &Profile, wanted: &SampleType) -> Option<usize> {
    let mut types = profile.sample_types().iter();
    types.position(|other| other.name() == wanted.name() && other.unit() == wanted.unit())
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile, base: Option<&'a Profile>) -> Self {
        let mut trie = Trie::new();
        let mut ends = trie.add(profile);
        let mut base_ends = base.map(|base| trie.add(base)).unwrap_or_default();
        let column = |index: usize, nodes: usize, ends: &[u32], base_ends: &[u32]| {
            let sample_type = &profile.sample_types()[index];
            let base = base
                .and_then(|base| Some(sums(base, column_in(base, sample_type)?, base_ends, nodes)));
            Column { sample_type, own: sums(profile, index, ends, nodes), base }
        };
        let types = 0..profile.sample_types().len();

        // Frames are ranked by their largest share of any sample type.
        let mut shares = vec![0.0_f32; trie.nodes.len()];
        for index in types.clone() {
            let totals = column(index, shares.len(), &ends, &base_ends).totals(&trie.nodes);
            let whole = totals[ROOT as usize].width.max(1) as f64;
            for (share, total) in shares.iter_mut().zip(&totals) {
                *share = share.max((total.width as f64 / whole) as f32);
            }
        }

        let replacements = trie.prune(&shares);
        let (mut tree, positions) = trie.into_tree(&replacements);
        for end in ends.iter_mut().chain(&mut base_ends) {
            *end = positions[replacements[*end as usize] as usize];
        }
        tree.columns =
            types.map(|index| column(index, tree.nodes.len(), &ends, &base_ends)).collect();
        tree
    }
}

/// For each of `nodes` nodes, the sum of one column over the samples that end there.
fn sums(profile: &Profile, column: usize, ends: &[u32], nodes: usize) -> Vec<i64> {
    let mut sums = vec![0_i64; nodes];
    for (sample, &end) in profile.samples().zip(ends) {
        sums[end as usize] = sums[end as usize].saturating_add(sample.values()[column]);
    }
    sums
}

/// Every stack, merged by function name. Parents come before their children.
struct Trie<'a> {
    functions: Vec<Function<'a>>,
    function_by_name: HashMap<Cow<'a, str>, u32>,
    nodes: Vec<Node>,
    child_by_function: HashMap<(u32, u32), u32>,
}

impl<'a> Trie<'a> {
    fn new() -> Self {
        let function = |name| Function { name: Cow::Borrowed(name), owner: Owner::System };
        Self {
            functions: vec![function("all"), function("[narrow frames]")],
            function_by_name: HashMap::default(),
            nodes: vec![Node { parent: ROOT, function: ROOT, depth: 0 }],
            child_by_function: HashMap::default(),
        }
    }

    /// Adds the stacks, and returns the node at which each sample ends.
    fn add(&mut self, profile: &'a Profile) -> Vec<u32> {
        let mut function = |frame: crate::profile::Frame<'a>| {
            *self.function_by_name.entry(frame.name()).or_insert_with_key(|name| {
                self.functions.push(Function { name: clip(name.clone()), owner: owner(&frame) });
                self.functions.len() as u32 - 1
            })
        };
        let calls: Vec<Vec<u32>> = profile
            .locations()
            .map(|location| location.frames().rev().map(&mut function).collect())
            .collect();
        let ends = profile.samples().map(|sample| {
            let stack = sample.locations().rev().flat_map(|location| &calls[location.id().index()]);
            stack.fold(ROOT, |parent, &function| self.child(parent, function))
        });
        ends.collect()
    }

    fn child(&mut self, parent: u32, function: u32) -> u32 {
        // The nodes of a new stack are stored consecutively. Trying the next node first therefore
        // lets a deep stack be walked again without hashing.
        let next = self.nodes.get(parent as usize + 1);
        if next.is_some_and(|next| (next.parent, next.function) == (parent, function)) {
            return parent + 1;
        }
        *self.child_by_function.entry((parent, function)).or_insert_with(|| {
            let depth = self.nodes[parent as usize].depth + 1;
            self.nodes.push(Node { parent, function, depth });
            self.nodes.len() as u32 - 1
        })
    }

    /// Chooses the nodes to keep. Returns for each node the node that takes its values: itself, or
    /// a `NARROW` child of its nearest kept ancestor.
    fn prune(&mut self, shares: &[f32]) -> Vec<u32> {
        self.child_by_function = HashMap::default();
        // No child has a larger share than its parent, so each prefix of this order is a tree.
        let mut order: Vec<usize> = (1..shares.len()).filter(|&node| shares[node] > 0.0).collect();
        let by_rank = |&a: &usize, &b: &usize| {
            let place = |node: usize| (self.nodes[node].depth, node);
            shares[b].total_cmp(&shares[a]).then_with(|| place(a).cmp(&place(b)))
        };
        if order.len() > MAX_FRAMES {
            order.select_nth_unstable_by(MAX_FRAMES, by_rank);
            order.truncate(MAX_FRAMES);
        }
        order.sort_unstable_by(by_rank);

        let mut replacements = vec![ROOT; shares.len()];
        let mut is_name_counted = vec![false; self.functions.len()];
        let mut name_bytes = 0;
        for node in order {
            let function = self.nodes[node].function as usize;
            if !std::mem::replace(&mut is_name_counted[function], true) {
                name_bytes += self.functions[function].name.len();
            }
            if name_bytes > MAX_BYTES_OF_ALL_NAMES {
                break;
            }
            replacements[node] = node as u32;
        }
        for node in 1..shares.len() {
            if replacements[node] == ROOT {
                let parent = self.nodes[node].parent;
                let is_first_left_out =
                    replacements[parent as usize] == parent && shares[node] > 0.0;
                replacements[node] = match is_first_left_out {
                    true => self.child(parent, NARROW),
                    false => replacements[parent as usize],
                };
            }
        }
        replacements
    }

    /// Puts the kept nodes in drawing order, and returns the new position of each.
    fn into_tree(self, replacements: &[u32]) -> (Tree<'a>, Vec<u32>) {
        let is_kept = |&node: &u32| replacements.get(node as usize).is_none_or(|&own| own == node);
        let mut kept: Vec<u32> = (1..self.nodes.len() as u32).filter(is_kept).collect();
        kept.sort_unstable_by_key(|&node| {
            let Node { parent, function, .. } = self.nodes[node as usize];
            (parent, function == NARROW, &self.functions[function as usize].name, function)
        });
        let children = |parent: u32| {
            let first = |parent| kept.partition_point(|&n| self.nodes[n as usize].parent < parent);
            &kept[first(parent)..first(parent + 1)]
        };

        let mut tree = Tree { functions: Vec::new(), nodes: Vec::new(), columns: Vec::new() };
        let mut positions = vec![ROOT; self.nodes.len()];
        let mut renumbered = HashMap::default();
        let mut pending = vec![ROOT];
        while let Some(node) = pending.pop() {
            let Node { parent, function, depth } = self.nodes[node as usize];
            let function = *renumbered.entry(function).or_insert_with(|| {
                let Function { name, owner } = &self.functions[function as usize];
                tree.functions.push(Function { name: name.clone(), owner: *owner });
                tree.functions.len() as u32 - 1
            });
            positions[node as usize] = tree.nodes.len() as u32;
            tree.nodes.push(Node { parent: positions[parent as usize], function, depth });
            pending.extend(children(node).iter().rev());
        }
        (tree, positions)
    }
}

fn clip(name: Cow<'_, str>) -> Cow<'_, str> {
    match name.char_indices().find(|&(at, _)| at >= MAX_NAME_BYTES) {
        Some((at, _)) => format!("{}…", &name[..at]).into(),
        None => name,
    }
}
