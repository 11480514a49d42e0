//! A frame's colour.

use crate::format::runtime::Owner;

/// Four rows of flame colours for the user's code, then a quieter row each for runtime and system
/// code. Each row is shades of one hue. Dark text is legible on all of them.
pub(super) const PALETTE: [[&str; 4]; 6] = [
    ["#ffa552", "#ffb469", "#fb9944", "#ffc182"],
    ["#fb8b6b", "#fd9d7e", "#f77e5e", "#feae92"],
    ["#fdc748", "#fed267", "#f8bb37", "#fedc85"],
    ["#fd9a58", "#feaa70", "#fb8d4b", "#ffb98b"],
    ["#e3cf9f", "#e9d8af", "#ddc791", "#eee0be"],
    ["#d9d4cc", "#e0dcd5", "#d2ccc3", "#e6e3dd"],
];

/// A position in the flattened [`PALETTE`]. A function keeps its colour from one graph to the next.
pub(super) fn colour(short_name: &str, owner: Owner) -> usize {
    let hash = hash(short_name);
    match owner {
        Owner::User => hash % 16,
        Owner::Runtime => 16 + hash % 4,
        Owner::System => 20 + hash % 4,
    }
}

/// The colour of a relative change: from blue at -1 through grey to red at 1. The square root makes
/// a small change visible.
pub(super) fn colour_of_change(change: f64) -> String {
    let extreme = if change < 0.0 { [91.0, 157.0, 245.0] } else { [246.0, 104.0, 94.0] };
    let amount = change.abs().min(1.0).sqrt();
    let [r, g, b] = extreme.map(|extreme: f64| (226.0 + (extreme - 226.0) * amount).round() as u8);
    format!("#{r:02x}{g:02x}{b:02x}")
}

/// FNV-1a, which gives the same hash in every run.
fn hash(text: &str) -> usize {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = text.bytes().fold(0x811c_9dc5, step);
    (hash ^ hash >> 16) as usize
}
