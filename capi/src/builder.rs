//! What a `stackrec_builder` holds. Not for signal handlers.

use stack_recorder::{Contention, Cpu, Heap, Latency, StackRecorder, Subscription, Threads, Wall};

use crate::hooks::HeapGateGuard;
use crate::interpreter::ContextGuard;

pub struct Builder {
    /// Has no sources. They are kept apart until the end, so that a setting may come after its source.
    settings: stack_recorder::Builder,
    pub sources: Vec<Source>,
    pub rebinds: bool,
    pub has_peak: bool,
    pub contexts: Vec<ContextGuard>,
}

pub enum Source {
    Kind(Subscription),
    Wall(Wall),
    Cpu(Cpu),
    Threads(Threads),
    Contention(Contention),
    Heap(Heap),
    Latency(Latency),
}

/// What must last for as long as a builder's sources may be recorded.
pub struct Guards {
    pub heap: Option<HeapGateGuard>,
    _contexts: Vec<ContextGuard>,
}

/// Registers a [`Builder`]'s sources with a recorder's builder or with a service's sources, which have
/// the method `register` but no trait in common.
macro_rules! register_all {
    ($builder:expr, $target:expr) => {{
        use $crate::builder::Source;
        let (rebinds, has_peak) = ($builder.rebinds, $builder.has_peak);
        $builder.sources.into_iter().fold($target, |target, source| match source {
            Source::Kind(kind) => target.register(kind),
            Source::Wall(wall) => target.register(wall),
            Source::Cpu(cpu) => target.register(cpu),
            Source::Threads(threads) => target.register(threads),
            Source::Latency(latency) => target.register(latency),
            Source::Contention(contention) => target.register(contention.rebind(rebinds)),
            Source::Heap(heap) => target.register(heap.peak(has_peak).rebind(rebinds)),
        })
    }};
}
#[cfg(target_os = "linux")]
pub(crate) use register_all;

impl Default for Builder {
    fn default() -> Self {
        let (settings, sources, contexts) = (StackRecorder::builder(), Vec::new(), Vec::new());
        Self { settings, sources, rebinds: true, has_peak: false, contexts }
    }
}

impl Builder {
    /// The builder, or an empty one, for a caller who chooses the sources by name. It gets the default
    /// sources that `rebinds` and `has_peak` apply to, before any of its own that replace them.
    pub fn for_names(builder: Option<Box<Self>>) -> Self {
        let mut builder = *builder.unwrap_or_default();
        let defaults = [Source::Contention(Contention::default()), Source::Heap(Heap::default())];
        builder.sources.splice(..0, defaults);
        builder
    }

    pub fn change(
        &mut self,
        change: impl FnOnce(stack_recorder::Builder) -> stack_recorder::Builder,
    ) {
        self.settings = change(std::mem::replace(&mut self.settings, StackRecorder::builder()));
    }

    /// Opens the gate of the allocator hooks if there is a heap source, and takes the contexts.
    pub fn guards(&mut self) -> Guards {
        let has_heap = self.sources.iter().any(|source| matches!(source, Source::Heap(_)));
        let heap = has_heap.then(HeapGateGuard::new);
        Guards { heap, _contexts: std::mem::take(&mut self.contexts) }
    }

    pub fn into_settings(self) -> stack_recorder::Builder {
        register_all!(self, self.settings)
    }
}
