use stack_recorder::Profile;

use crate::{gzip, read, to_folded};

const PLAIN: &str = "<html> as T;read file 30\nmain;café 😀 12\n";

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let utf16 =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let marked = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    let variants: Vec<Vec<u8>> = vec![
        PLAIN.into(),
        PLAIN.trim_end().into(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.replace('\n', " \t \n\n").into(),
        PLAIN.replace(" 30", "\t30").replace(" 12", "   12.0").into(),
        PLAIN.replace('\n', "\n\u{feff}").into(),
        format!("\n# made by hand\n{PLAIN}").into(),
        marked.clone().into(),
        gzip(marked.as_bytes()),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(PLAIN, u16::to_le_bytes),
        utf16(PLAIN, u16::to_be_bytes),
    ];
    for (index, bytes) in variants.iter().enumerate() {
        let profile = read(bytes).unwrap();
        assert_eq!(to_folded(&profile), PLAIN, "variant {index}");
        assert!(profile.warnings().is_empty(), "variant {index}: {profile:?}");
    }
}

#[test]
fn a_guess_comes_with_a_warning() {
    for (bytes, folded, warning) in [
        (&b"caf\xe9 2"[..], "café 2\n", "Latin-1"),
        (b"a 1.6", "a 2\n", "rounded"),
        (b"a 1 2\nb 3 4", "a 1 2\nb 3 4\n", "differential"),
    ] {
        let profile = read(bytes).unwrap();
        assert_eq!(to_folded(&profile), folded);
        assert!(profile.warnings()[0].contains(warning), "{profile:?}");
    }
}

#[test]
fn a_name_cannot_forge_frames_lines_or_escapes() {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("x", "count")]).unwrap();
    let stack =
        ["f<[u8; 4]> 9\nforged \x1b[2J", "# root"].map(|name| builder.add_named_location(name));
    builder.add_sample(kind, &[-3], &stack, &[]).unwrap();
    let text = to_folded(&builder.build());
    assert_eq!(text, "\\# root;f<[u8: 4]> 9\\nforged \\u{1b}[2J -3\n");
    assert_eq!(to_folded(&read(&text).unwrap()), text);
}
