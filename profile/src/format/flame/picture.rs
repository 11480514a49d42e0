//! One sample type as plain SVG shapes, which is what shows where scripts do not run.

use std::fmt::Write;
use std::ops::Range;

use super::appearance::{PALETTE, colour, colour_of_change};
use super::names::{fit, short_name};
use super::stacks::{Stacks, sorted};
use super::{FlameGraph, column_in};
use crate::format::runtime::Owner;
use crate::format::{escape_html, human_value};
use crate::profile::table::Lists;
use crate::profile::{Profile, SampleType, saturate};

pub(super) const WIDTH: u32 = 1200;
const MARGIN: u32 = 12;
const HEADING_HEIGHT: u32 = 48;
const ROW_HEIGHT: u32 = 20;
/// The width of a character: a generous average for 12-pixel system fonts. A wider label is
/// clipped.
const CHARACTER_WIDTH: f64 = 6.7;
const MAX_SHAPES: usize = 3000;
const MAX_ROWS: usize = 256;
/// Templates and generics can make single names of many kilobytes.
const MAX_NAME_CHARACTERS: usize = 1000;
/// Ends each list of functions. It sorts last, so a frame's callees are to the left of its own value.
const END: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Total {
    value: i128,
    base: i128,
    /// The width to draw. Each stack adds the larger magnitude of its value and its base value.
    width: i128,
}

/// The values of one sample type, by stacks of functions.
struct Picture<'a> {
    sample_type: &'a SampleType,
    has_base: bool,
    /// The value that counts as 100%.
    hundred_percent: f64,
    /// Whether colours show change. Negative values mean that the profile is itself a difference.
    shows_change: bool,
    functions: Vec<(String, Owner)>,
    lists: Lists<u32>,
    /// The lists from left to right. A frame is a range of these.
    order: Vec<u32>,
    /// For each position in `order` and for its end, the sum of the stacks before it.
    before: Vec<Total>,
}

struct Shape {
    depth: usize,
    stacks: Range<usize>,
}

/// Returns the SVG shapes for the graph's first sample type, and their height.
pub(super) fn draw(graph: &FlameGraph<'_>) -> (String, u32) {
    let mut shapes = String::new();
    let picture = Picture::new(graph).filter(|picture| picture.whole().width > 0);
    let (summary, rows) = picture.map_or(("No samples".to_owned(), 0), |picture| {
        let all = picture.shapes();
        all.iter().for_each(|shape| picture.write(&mut shapes, shape));
        let summary =
            format!("{}: {}", picture.sample_type.name(), picture.amount(picture.whole()));
        (summary, all.iter().map(|shape| shape.depth as u32 + 1).max().unwrap_or(0))
    });
    let title = match graph.filter.as_str() {
        "" => graph.title.clone(),
        filter => format!("{} ({filter})", graph.title),
    };
    let picture = format!(
        r##"<g id="picture" font-family="system-ui, -apple-system, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif" font-size="12" fill="#231f1a">
<rect width="100%" height="100%" rx="8" fill="#fffdfa"/>
<text x="{MARGIN}" y="30" font-size="17" font-weight="600">{}</text>
<text x="{}" y="30" font-size="14" text-anchor="end" fill="#6b6359">{}</text>
{shapes}</g>"##,
        escape_html(&title),
        WIDTH - MARGIN,
        escape_html(&summary),
    );
    (picture, HEADING_HEIGHT + rows * ROW_HEIGHT + MARGIN)
}

impl<'a> Picture<'a> {
    fn new(graph: &'a FlameGraph<'_>) -> Option<Self> {
        let column = graph.first_sample_type();
        let sample_type = graph.profile.sample_types().get(column)?;
        let base = graph.base.as_deref().and_then(|it| Some((it, column_in(it, sample_type)?)));
        let columns: Vec<(&Profile, _)> =
            [(&*graph.profile, column)].into_iter().chain(base).collect();
        let stacks = Stacks::new(&Vec::from_iter(columns.iter().map(|(profile, _)| *profile)));

        let (mut lists, mut sums) = (Lists::default(), vec![[0_i128; 2]]);
        let values = columns.iter().enumerate().flat_map(|(side, &(profile, column))| {
            profile.samples().map(move |sample| (side, sample.values()[column]))
        });
        for ((side, value), &stack) in values.zip(&stacks.of_samples) {
            let frames = stacks.lists.get(stack).iter().map(|&frame| stacks.frames.get(frame));
            let list =
                lists.intern(&Vec::from_iter(frames.map(|frame| frame.function).chain([END])));
            sums.resize(lists.len() as usize, [0; 2]);
            sums[list as usize][side] += i128::from(value);
        }
        let (order, mut sum) = (sorted(&lists), Total::default());
        let mut before = vec![sum];
        for [value, base] in order.iter().map(|&list| sums[list as usize]) {
            let width = sum.width + value.abs().max(base.abs());
            sum = Total { value: sum.value + value, base: sum.base + base, width };
            before.push(sum);
        }
        let (has_base, functions) = (base.is_some(), stacks.functions);
        let shows_change = has_base || sums.iter().any(|&[value, _]| value < 0);
        let hundred_percent = graph.whole(column);
        Some(Self {
            sample_type,
            has_base,
            hundred_percent,
            shows_change,
            functions,
            lists,
            order,
            before,
        })
    }

    fn total(&self, stacks: &Range<usize>) -> Total {
        let (from, to) = (self.before[stacks.start], self.before[stacks.end]);
        Total {
            value: to.value - from.value,
            base: to.base - from.base,
            width: to.width - from.width,
        }
    }

    fn whole(&self) -> Total {
        self.total(&(0..self.order.len()))
    }

    fn pixels(&self, width: i128) -> f64 {
        width as f64 * f64::from(WIDTH - 2 * MARGIN) / self.whole().width as f64
    }

    /// The widest frames, among those of half a pixel or more.
    fn shapes(&self) -> Vec<Shape> {
        let (mut shapes, mut next) = (vec![Shape { depth: 0, stacks: 0..self.order.len() }], 0);
        while let Some(shape) = shapes.get(next).filter(|shape| shape.depth + 1 < MAX_ROWS) {
            let (depth, mut start) = (shape.depth, shape.stacks.start);
            let callee = |&list: &u32| self.lists.get(list)[depth];
            for run in self.order[shape.stacks.clone()].chunk_by(|a, b| callee(a) == callee(b)) {
                let stacks = start..start + run.len();
                start = stacks.end;
                if callee(&run[0]) != END && self.pixels(self.total(&stacks).width) >= 0.5 {
                    shapes.push(Shape { depth: depth + 1, stacks });
                }
            }
            next += 1;
        }
        // The sort is stable, so no frame is kept without its caller.
        shapes.sort_by_key(|shape| -self.total(&shape.stacks).width);
        shapes.truncate(MAX_SHAPES);
        shapes
    }

    fn write(&self, out: &mut String, &Shape { depth, ref stacks }: &Shape) {
        let (name, owner) = depth.checked_sub(1).map_or(("all", Owner::System), |at| {
            let function = self.lists.get(self.order[stacks.start])[at];
            let (name, owner) = &self.functions[function as usize];
            (name, *owner)
        });
        let name = match name.char_indices().nth(MAX_NAME_CHARACTERS) {
            Some((end, _)) => format!("{}…", &name[..end]),
            None => name.to_owned(),
        };
        let (total, short) = (self.total(stacks), short_name(&name));
        let (fill, share) = if self.shows_change {
            (
                colour_of_change((total.value - total.base) as f64 / total.width as f64),
                String::new(),
            )
        } else {
            let share = 100.0 * total.value as f64 / self.hundred_percent;
            (PALETTE.as_flattened()[colour(&short, owner)].to_owned(), format!(", {share:.1}%"))
        };
        let x = f64::from(MARGIN) + self.pixels(self.before[stacks.start].width);
        let (y, height) = (HEADING_HEIGHT + depth as u32 * ROW_HEIGHT, ROW_HEIGHT - 1);
        let width = self.pixels(total.width);
        let inner = if width > 3.0 { width - 1.0 } else { width };
        let _ = write!(
            out,
            r#"<svg x="{x:.1}" y="{y}" width="{inner:.1}" height="{height}"><title>{} ({}{share})</title><rect width="{inner:.1}" height="{height}" rx="2" fill="{fill}"/>"#,
            escape_html(&name),
            escape_html(&self.amount(total)),
        );
        if let Some(text) = fit(&short, ((width - 8.0) / CHARACTER_WIDTH) as usize) {
            let _ = write!(out, r#"<text x="4" y="14">{}</text>"#, escape_html(&text));
        }
        out.push_str("</svg>\n");
    }

    fn amount(&self, total: Total) -> String {
        let human = |value| human_value(saturate(value), self.sample_type.unit());
        match self.has_base {
            true => format!("{} → {}", human(total.base), human(total.value)),
            false => human(total.value),
        }
    }
}
