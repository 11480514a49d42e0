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

impl Subscription {
    /// Declares that the kind is recorded in a hook that the program reaches through library code, as
    /// it reaches an allocator, a lock or a waker.
    ///
    /// Those layers are then dropped from the leaf of the kind's stacks, so that the leaf is the code
    /// that allocated or waited. They are the standard library, `hashbrown`, `lock_api`, any
    /// `GlobalAlloc`, and the entry points of C's and C++'s allocators and locks. The hook's other
    /// functions are dropped if [`own_code`](Self::own_code) covers them.
    pub fn in_hook(mut self) -> Self {
        self.frame_rules.push(FrameRule::HookKind(self.kind.name().into()));
        self
    }

    /// Declares that a module and its submodules are part of the profiler. Their frames are dropped
    /// from the leaf of each of the recorder's stacks, as this crate's are.
    ///
    /// Pass `module_path!()` and `file!()`, from the module's top file. The file identifies the inlined
    /// functions of a build with only line tables, so the module should have that file to itself.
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
    let own_crates = crates
        .into_iter()
        .flat_map(|(name, file)| FrameRule::own_module(name, &[workspace_folder(), file].concat()));
    let fixed = [
        FrameRule::OwnFunctions(C_PREFIX.into()),
        FrameRule::ViewersDrop(RECORDING_METHODS.into()),
    ];
    let declared = subscriptions.iter().flat_map(|subscription| subscription.frame_rules.clone());
    own_crates.chain(fixed).chain(declared).collect()
}

/// What to put before the `file!()` of one of our crates, so that it matches no other crate's files.
///
/// In a dependency, `file!()` has the package's folder as the debug information spells it, after any
/// `--remap-path-prefix`, and needs nothing. But where this package is the root of the workspace, it
/// starts at that root, and a path such as `core/src` could be anybody's.
fn workspace_folder() -> &'static str {
    const {
        match crate::CRATE_ROOT.1.as_bytes() {
            [b's', b'r', b'c', b'/' | b'\\', b'l', b'i', b'b', b'.', b'r', b's'] => {
                concat!(env!("CARGO_MANIFEST_DIR"), "/")
            }
            _ => "",
        }
    }
}
