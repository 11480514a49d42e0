//! Declares which frames are the profiler's own, and which kinds are recorded in a hook.
//!
//! The declarations are stored in each profile and trace, and take effect whenever it is symbolized.

use stack_recorder_profile::internal;

use super::Subscription;
use crate::profile::FrameRule;

/// The methods through which a program records, as pprof's `drop_frames` pattern. A viewer also drops
/// all that a matching frame calls, so types that run the user's code, such as `Labeled`, are not here.
const RECORDING_METHODS: &str = concat!(
    r"<?stack_recorder(_core)?::(\w+::)*(<impl stack_recorder(_core)?::(\w+::)*)?",
    r"(Kind|DynKind|Event|Hold|Timer|Stack|Markers)\b.*|stackrec_.*",
);

/// The prefix of the project's C symbols, which the C API, its header and the preload library share.
const C_PREFIX: &str = "stackrec_";

/// Frames that reveal the folders of our crates, as the start of a function's name and its place in the
/// crate. They are needed where the debug information has other names for the folders than `file!()`.
/// Each recorded stack begins in the core's `Registers::here`, and each hook is in `source`.
const LANDMARKS: [(&str, &str); 2] =
    [("here", "src/registers"), ("stack_recorder::source::", "src/source")];

impl Subscription {
    /// Declares that the kind is recorded in a hook that the program reaches through library code, as
    /// it reaches an allocator, a lock or a waker.
    ///
    /// Those layers are then dropped from the leaf of the kind's stacks, so that the leaf is the code
    /// that allocated or waited. They are the standard library, `hashbrown`, `dashmap`, `parking_lot`,
    /// `lock_api`, any `GlobalAlloc`, and the entry points of C's and C++'s allocators and locks. The
    /// hook's other functions are dropped if [`own_code`](Self::own_code) covers them.
    pub fn in_hook(mut self) -> Self {
        self.frame_rules.push(FrameRule::HookKind(self.kind.name().into()));
        self
    }

    /// Declares that a module and its submodules are part of the profiler. Their frames are dropped
    /// from the leaf of each of the recorder's stacks, as this crate's are.
    ///
    /// Pass `module_path!()` and `file!()`, from the module's top file. The file identifies the inlined
    /// functions of a build with only line tables, so the module should have that file to itself.
    /// Of the folders above the crate's source, profiles store only the name of the crate's own.
    ///
    /// ```
    /// mod pool_hook {
    ///     use stack_recorder::{Kind, Subscription, Unit};
    ///
    ///     static TAKEN: Kind<1> = Kind::new("pool", [("taken", Unit::Bytes)]);
    ///
    ///     /// The pool's allocator calls this.
    ///     pub fn on_take(bytes: i64) {
    ///         TAKEN.record([bytes]);
    ///     }
    ///
    ///     pub fn subscription() -> Subscription {
    ///         Subscription::new(&TAKEN).in_hook().own_code(module_path!(), file!())
    ///     }
    /// }
    /// ```
    pub fn own_code(mut self, module_path: &str, file: &str) -> Self {
        self.frame_rules.extend(FrameRule::own_module(module_path, file));
        self
    }

    /// Declares that the kind's stacks are made of async functions, which an optimized build inlines.
    /// A profile with such samples then warns if the program has no debug information.
    ///
    /// `wrapper` is a part of the name of a generic, never inlined function that the stacks pass
    /// through. It is compiled in the user's crate, so its frame shows what that crate was built with.
    pub fn needs_debug_info(mut self, wrapper: &str) -> Self {
        let kind = self.kind.name().into();
        self.frame_rules.push(FrameRule::NeedsDebugInfo { kind, wrapper: wrapper.into() });
        self
    }
}

/// The rules of a recorder: those of this library, and those that its `subscriptions` declare.
pub(super) fn of_recorder(subscriptions: &[Subscription]) -> Vec<FrameRule> {
    let crates = [stack_recorder_core::engine::CRATE_ROOT, internal::CRATE_ROOT, crate::CRATE_ROOT];
    let own_crates = own_crates(&crates, crate::CRATE_ROOT.1, ROOT_PACKAGE_FOLDER);
    let landmarks = LANDMARKS.map(|(name, file)| FrameRule::own_source_near("src", name, file));
    let fixed = [
        FrameRule::OwnFunctions(C_PREFIX.into()),
        FrameRule::ViewersDrop(RECORDING_METHODS.into()),
    ];
    let declared = subscriptions.iter().flat_map(|subscription| subscription.frame_rules.clone());
    own_crates.into_iter().chain(landmarks).chain(fixed).chain(declared).collect()
}

/// This package's folder if it is the root of the workspace, where `file!()` does not name it. Only its
/// last name goes into a rule.
const ROOT_PACKAGE_FOLDER: &str = match crate::CRATE_ROOT.1.as_bytes() {
    [b's', b'r', b'c', b'/' | b'\\', b'l', b'i', b'b', b'.', b'r', b's'] => {
        env!("CARGO_MANIFEST_DIR")
    }
    _ => "",
};

/// The rules for `crates`, each given by its name and its top file. `top_file` is this crate's.
///
/// In a copy of the repository, the other crates are inside this one's folder, and a path such as
/// `core/src` could be anybody's. Their paths therefore start with the name of that folder.
fn own_crates(crates: &[(&str, &str)], top_file: &str, root_package: &str) -> Vec<FrameRule> {
    let top_file = top_file.replace('\\', "/");
    let folder = top_file.trim_end_matches("src/lib.rs");
    let mut names = folder.rsplit('/').chain(root_package.rsplit(['/', '\\']));
    let folder_name = names.find(|name| !matches!(*name, "" | "."));
    let rules_of = |&(name, file): &(&str, &str)| {
        let file = file.replace('\\', "/");
        let Some(inside) = file.strip_prefix(folder).filter(|it| !it.starts_with('/')) else {
            return Vec::from_iter(FrameRule::own_module(name, &file));
        };
        let source = folder_name.map(|top| format!("{top}/{}", inside.trim_end_matches("/lib.rs")));
        let functions = FrameRule::OwnFunctions(format!("{name}::"));
        [functions].into_iter().chain(source.map(FrameRule::OwnSource)).collect()
    };
    crates.iter().flat_map(rules_of).collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Profile;
    use crate::profile::Line;

    /// `--remap-path-scope=debuginfo` renames the folders in the debug information, and not in `file!()`.
    #[test]
    fn our_inlined_frames_are_dropped_in_folders_of_any_name() {
        let mut builder = Profile::builder();
        for rule in of_recorder(&[]) {
            builder.add_frame_rule(rule);
        }
        let frames = [
            ("here", "/one/src/registers.rs"),
            ("record<1>", "/one/src/record/mod.rs"),
            ("stack_recorder::source::heap::record::sample", "/two/src/source/heap/record.rs"),
            ("alloc<System>", "/two/src/source/heap/mod.rs"),
            ("load", "/app/src/source/mod.rs"),
        ];
        let stack =
            [builder.add_location(None, 1, &frames.map(|(name, at)| Line::new(name).at(at, 1)))];
        let kind = builder.add_kind("loads", [("loads", "count")]).unwrap();
        builder.add_sample(kind, &[1], &stack, &[]).unwrap();
        let mut profile = builder.build();
        profile.symbolize();
        assert_eq!(profile.samples().next().unwrap().frames().next().unwrap().name(), "load");
    }

    #[test]
    fn the_landmarks_are_where_the_rules_say() {
        let [(function, file), (_, folder)] = LANDMARKS;
        let core = Path::new(stack_recorder_core::engine::CRATE_ROOT.1).ancestors().nth(2).unwrap();
        let text = std::fs::read_to_string(core.join(file).with_extension("rs")).unwrap();
        assert!(text.contains(&format!("fn {function}(")) && Path::new(folder).is_dir());
    }

    #[test]
    fn the_rules_name_no_folder_above_our_own() {
        for (engine, core, root_package, expected) in [
            ("", "core/", "/home/ann/copy", ["copy/src", "copy/core/src"]),
            ("/home/ann/copy/", "/home/ann/copy/core/", "", ["copy/src", "copy/core/src"]),
            ("/home/ann/a-1.0/", "/home/ann/a-core-1.0/", "", ["a-1.0/src", "a-core-1.0/src"]),
        ] {
            let files = [engine, core].map(|folder| format!("{folder}src/lib.rs"));
            let mut rules =
                own_crates(&[("a", &files[0]), ("b", &files[1])], &files[0], root_package);
            rules.retain(|rule| !matches!(rule, FrameRule::OwnFunctions(_)));
            assert_eq!(rules, expected.map(|path| FrameRule::OwnSource(path.into())));
        }
    }
}
