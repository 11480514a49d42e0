//! Tells this library's own frames at the leaf of a stack from the caller's.
//!
//! `Kind::record` and its like are inlined into their callers, so a recorded address lies in the
//! caller's code but resolves to our functions first. The caller must be the leaf.

/// How many of a stack's frames, given leaf first as function and source file, should be dropped.
/// Our frames further up stay, and so does a stack that is ours throughout.
pub(super) fn count_at_leaf<'a>(mut frames: impl Iterator<Item = (&'a str, &'a str)>) -> usize {
    frames.position(|(function, file)| !is_own(function, file)).unwrap_or(0)
}

fn is_own(function: &str, file: &str) -> bool {
    // A method of one of our types is `<stack_recorder::X as Trait>::method`. With only line
    // tables, an inlined function has no path at all, and its file must tell.
    let path = function.trim_start_matches(['<', '&']);
    path.starts_with("stack_recorder::") || is_own_source(file)
}

/// This crate's folder as the debug info of this build spells it. `file!` follows
/// `--remap-path-prefix`, but is relative within the crate's own workspace.
const FOLDER: &str = {
    let (folder, _) = file!().split_at(file!().len() - "src/symbols/own_frames.rs".len());
    if matches!(folder.as_bytes(), [b'/', ..]) { folder } else { env!("CARGO_MANIFEST_DIR") }
};

fn is_own_source(file: &str) -> bool {
    let Some((folder, _)) = file.rsplit_once("/src/") else { return false };
    if folder == FOLDER.trim_end_matches('/') {
        return true;
    }
    // Another build's profile: Cargo's folders are NAME-VERSION, vendor/NAME and
    // checkouts/NAME-HASH/COMMIT.
    let mut names = folder.rsplit('/');
    let mut next = || names.next().unwrap_or_default();
    let (last, above, top) = (next(), next(), next());
    let version = last.strip_prefix("stack-recorder-").and_then(|rest| rest.split_once('.'));
    last == "stack-recorder"
        || version.is_some_and(|(major, _)| major.parse::<u32>().is_ok())
        || (top == "checkouts"
            && above.rsplit_once('-').is_some_and(|(name, _)| name == "stack-recorder"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_frames_are_known_by_name_or_by_file() {
        let here = concat!(env!("CARGO_MANIFEST_DIR"), "/src/kind.rs");
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tour.rs");
        let member = concat!(env!("CARGO_MANIFEST_DIR"), "/cli/src/main.rs");
        for (function, file, own) in [
            ("stack_recorder::kind::Kind<_>::record", "", true),
            ("<stack_recorder::kind::Kind<2>>::record", "", true),
            ("<stack_recorder::kind::Hold as core::ops::drop::Drop>::drop", "", true),
            ("record<2>", here, true),
            ("record<2>", "/home/u/.cargo/registry/src/x/stack-recorder-1.2.0/src/kind.rs", true),
            ("record<2>", "/u/.cargo/git/checkouts/stack-recorder-0f3a/9c1d/src/a/b.rs", true),
            ("record<2>", "/app/vendor/stack-recorder/src/kind.rs", true),
            ("record", "/app/src/main.rs", false),
            ("record", "/home/u/stack-recorder-demo/src/main.rs", false),
            ("record", example, false),
            ("record", member, false),
            ("stack_recorder_demo::main", "", false),
            ("<app::Probe as stack_recorder::Source>::start", "", false),
            ("app::run<stack_recorder::Wall>", "", false),
        ] {
            assert_eq!(is_own(function, file), own, "{function} in {file}");
        }
    }

    #[test]
    fn only_the_frames_at_the_leaf_go() {
        let count = |names: &[&str]| count_at_leaf(names.iter().map(|name| (*name, "")));
        assert_eq!(
            count(&["stack_recorder::a", "stack_recorder::b", "app", "stack_recorder::c"]),
            2
        );
        assert_eq!(count(&["app", "stack_recorder::c", "main"]), 0);
        assert_eq!(count(&["stack_recorder::a"]), 0);
    }
}
