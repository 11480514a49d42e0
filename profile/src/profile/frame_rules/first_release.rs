//! What release 0.1.0 would have declared about its frames. Its files store no rules.
//!
//! Everything here describes that release, and does not change when today's code moves.

use super::FrameRule;

/// The rules for a profile that declares none.
pub(super) fn rules() -> Vec<FrameRule> {
    let functions = ["stack_recorder::", "stackrec_"];
    let hook_kinds = ["allocations", "live_heap", "lock_wait", "lock_delay", "await"];
    let pattern = "<?stack_recorder::(kind|markers|record|unwind)::.*|stackrec_.*";
    // These frames reveal a folder that Cargo did not name. Every stack but a signal's began in one of
    // the two files that read the registers, and a signal's can only be known by a function's name.
    let landmarks = [
        ("", "src/unwind/linux/x86_64/mod"),
        ("", "src/unwind/linux/aarch64/mod"),
        ("stack_recorder::source::", "src/source"),
        ("stack_recorder::buffer::", "src/buffer"),
    ];

    let mut rules = Vec::from(functions.map(|prefix| FrameRule::OwnFunctions(prefix.into())));
    rules.push(FrameRule::FirstReleaseSource);
    rules.extend(
        landmarks.map(|(function, file)| FrameRule::own_source_near("src", function, file)),
    );
    rules.extend(hook_kinds.map(|kind| FrameRule::HookKind(kind.into())));
    rules
        .push(FrameRule::NeedsDebugInfo { kind: "await".into(), wrapper: "::poll_tracked".into() });
    rules.push(FrameRule::ViewersDrop(pattern.into()));
    rules
}

/// Whether `file` is in one of the folders where Cargo puts the release's source: `NAME-VERSION` from a
/// registry, `vendor/NAME`, or `checkouts/NAME-HASH/COMMIT` from Git.
pub(crate) fn has_source(file: &str) -> bool {
    let Some((folder, _)) = file.rsplit_once("/src/") else { return false };
    let mut names = folder.rsplit('/');
    let [last, above, top] = [(); 3].map(|()| names.next().unwrap_or_default());
    let repository = above.rsplit_once('-').map(|(name, _hash)| name);
    matches!(last, "stack-recorder" | "stack-recorder-0.1.0")
        || (top == "checkouts" && repository == Some("stack-recorder"))
}
