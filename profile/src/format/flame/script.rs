//! Puts the modules in `viewer/` and the data into `<script>` elements, so that building needs no bundler.
//!
//! The modules are joined without their `import` lines and `export` words. So each import must be on one
//! line and rename nothing, and the names at the top of all modules must differ.

/// Each comes after those whose values it needs while it loads.
const MODULES: [&str; 22] = [
    include_str!("viewer/data.js"),
    include_str!("viewer/units.js"),
    include_str!("viewer/dom.js"),
    include_str!("viewer/view.js"),
    include_str!("viewer/selection.js"),
    include_str!("viewer/weights.js"),
    include_str!("viewer/sums.js"),
    include_str!("viewer/boxes.js"),
    include_str!("viewer/search.js"),
    include_str!("viewer/model.js"),
    include_str!("viewer/layout.js"),
    include_str!("viewer/paint.js"),
    include_str!("viewer/graph.js"),
    include_str!("viewer/table.js"),
    include_str!("viewer/lines.js"),
    include_str!("viewer/panel.js"),
    include_str!("viewer/labels.js"),
    include_str!("viewer/bars.js"),
    include_str!("viewer/strip.js"),
    include_str!("viewer/status.js"),
    include_str!("viewer/header.js"),
    include_str!("viewer/main.js"),
];

/// libxml2, with which most programs read SVG, refuses a text of more than ten million bytes.
const PIECE_BYTES: usize = 4 << 20;

/// The elements that hold `data`, and the one that shows it. `open` and `close` go around each one's text.
pub(super) fn elements(mut data: &str, (open, close): (&str, &str)) -> String {
    let mut text = String::with_capacity(data.len() + (128 << 10));
    while !data.is_empty() {
        let end = (PIECE_BYTES..data.len()).find(|&at| data.is_char_boundary(at));
        let piece;
        (piece, data) = data.split_at(end.unwrap_or(data.len()));
        text.extend([r#"<script class="data" type="application/json">"#, open, piece, close]);
        text.push_str("</script>\n");
    }
    // In a block, a name that is declared twice is an error. Outside one, the later would silently win.
    text.extend(["<script>", open, "\"use strict\";\n{\n"]);
    for line in MODULES.iter().flat_map(|module| module.lines()) {
        if !line.starts_with("import ") {
            text.extend([line.strip_prefix("export ").unwrap_or(line), "\n"]);
        }
    }
    text.extend(["}", close, "</script>"]);
    text
}
