//! `stackrec tree`: prints the call tree, from the roots down or from the leaves up.
//!
//! The whole tree is never built. The stacks are sorted, so that each node is a run of them, and only the
//! runs that are large enough to print are split further.

use std::cmp::Reverse;

use clap::Args;
use stack_recorder_profile::internal::table::Lists;

use crate::failure::Result;
use crate::quantity::{Dimension, Quantity};
use crate::report::stacks::{IDLE, Stacks, note_view};
use crate::report::table::{Table, remark};
use crate::report::{Column, ReportOptions};
use crate::terminal::Progress;

#[derive(Args)]
pub struct Tree {
    /// Start from the leaves, and show each function's callers beneath it
    #[arg(long)]
    inverted: bool,

    /// Leave out calls with less than this share of the tree, not counting idle threads
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = percent)]
    min_share: f64,

    #[command(flatten)]
    options: ReportOptions,
}

fn percent(text: &str) -> std::result::Result<f64, &'static str> {
    match text.parse() {
        Ok(Quantity { amount: 0.0, .. }) => Ok(0.0),
        Ok(Quantity { amount: amount @ 0.0..=100.0, dimension: Dimension::Percent }) => Ok(amount),
        _ => Err("give a share from 0% to 100%, such as 0.5%"),
    }
}

/// A distinct stack of names, in the tree's direction, and its value.
type Path<'a> = (&'a [u32], i128);

/// The paths that share their first `depth` names.
#[derive(Clone, Copy)]
struct Node<'a> {
    paths: &'a [Path<'a>],
    depth: usize,
}

impl<'a> Node<'a> {
    fn name(self) -> u32 {
        self.paths[0].0[self.depth - 1]
    }

    fn is_idle(self) -> bool {
        self.depth == 1 && self.name() == IDLE
    }

    /// The path that ends here, if there is one, and the others.
    fn split(self) -> (&'a [Path<'a>], &'a [Path<'a>]) {
        self.paths.split_at(self.paths.partition_point(|path| path.0.len() == self.depth))
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let runs = self.split().1.chunk_by(move |a, b| a.0[self.depth] == b.0[self.depth]);
        runs.map(move |paths| Node { paths, depth: self.depth + 1 })
    }

    fn flat(self) -> i128 {
        self.split().0.iter().map(|path| path.1).sum()
    }

    fn cumulative(self) -> i128 {
        self.paths.iter().map(|path| path.1).sum()
    }

    /// The sum without signs, so that a rise and a fall beneath one caller do not hide each other.
    fn weight(self) -> i128 {
        self.paths.iter().map(|path| path.1.abs()).sum()
    }
}

struct Row {
    flat: i128,
    cumulative: i128,
    text: String,
}

impl Tree {
    pub fn run(self) -> Result {
        let report = self.options.report(self.options.load()?)?;
        let progress = Progress::new("adding up");
        let stacks = Stacks::of_functions(&report.profile, self.options.raw, None);
        let tables = Vec::from_iter(report.columns.iter().map(|it| self.to_text(&stacks, it)));
        drop(progress);
        report.print(&tables)?;
        note_view(stacks.charges());
        Ok(())
    }

    fn to_text(&self, stacks: &Stacks<'_>, column: &Column) -> String {
        let (lists, values) = self.distinct_stacks(stacks, column);
        let paths = (0..).zip(values).map(|(list, value)| (lists.get(list), value));
        let mut paths = Vec::from_iter(paths.filter(|path| path.1 != 0));
        if paths.is_empty() {
            return column.heading() + &column.why_empty();
        }
        paths.sort_unstable();
        let (rows, is_whole) = self.rows(stacks, Node { paths: &paths, depth: 0 });

        let table = if self.inverted {
            let mut table = Table::new(column, ["flat"], "function, and its callers");
            rows.iter().for_each(|row| table.push([Some(row.cumulative)], &row.text));
            table.to_text()
        } else {
            let mut table = Table::new(column, ["flat", "cum"], "function, and what it calls");
            for row in &rows {
                table.push([Some(row.flat).filter(|&it| it != 0), Some(row.cumulative)], &row.text);
            }
            table.to_text()
        };
        let cut = format!("calls under {}% are left out: --min-share 0 shows all", self.min_share);
        column.heading() + &table + &if is_whole { String::new() } else { remark(&cut) }
    }

    /// The stacks, and the value of each by its number.
    fn distinct_stacks(&self, stacks: &Stacks<'_>, column: &Column) -> (Lists<u32>, Vec<i128>) {
        let (mut lists, mut values, mut path) = (Lists::default(), Vec::new(), Vec::new());
        stacks.visit_calls(column.index, |value, stack| {
            stack.clone_into(&mut path);
            if !self.inverted {
                path.reverse();
            }
            let list = lists.intern(&path);
            values.resize(lists.len() as usize, 0);
            values[list as usize] += value;
        });
        (lists, values)
    }

    /// The rows in the order of printing, and whether they are the whole tree.
    ///
    /// Only a branch indents. An only child is marked by an arrow, so that a deep stack fits on the screen.
    fn rows(&self, stacks: &Stacks<'_>, root: Node<'_>) -> (Vec<Row>, bool) {
        let work: i128 = root.children().filter(|it| !it.is_idle()).map(Node::weight).sum();
        let is_large =
            |node: &Node<'_>| node.weight() as f64 * 100.0 >= work as f64 * self.min_share;
        let (mut rows, mut is_whole) = (Vec::new(), true);
        // Each node comes with the start of its own row, and that of the rows beneath it.
        let mut pending = vec![(root, String::new(), String::new())];
        while let Some((node, start, indent)) = pending.pop() {
            if node.depth > 0 {
                let text = start + stacks.name(node.name());
                rows.push(Row { flat: node.flat(), cumulative: node.cumulative(), text });
            }
            let (mut children, small): (Vec<_>, Vec<_>) = node.children().partition(is_large);
            is_whole &= small.is_empty();
            children.sort_by_cached_key(|it| {
                (it.is_idle(), Reverse(it.cumulative().abs()), stacks.name(it.name()))
            });
            for (at, &child) in children.iter().enumerate().rev() {
                let (own, beneath) = match children.len() {
                    _ if node.depth == 0 => ("", ""),
                    1 => ("↳ ", ""),
                    count if at + 1 == count => ("└─ ", "   "),
                    _ => ("├─ ", "│  "),
                };
                pending.push((child, indent.clone() + own, indent.clone() + beneath));
            }
        }
        (rows, is_whole)
    }
}
