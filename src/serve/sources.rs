//! [`Sources`]: the sources that a service's clients may ask for by name.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::expert::BuiltIn;
use crate::source::Findable;
use crate::{
    Await, Builder, Contention, Cpu, DynKind, Error, ErrorKind, Heap, Latency, Source,
    StackRecorder, Subscription, Tasks, Threads, Wall,
};

/// The sources and kinds that a client may ask for. Each request gets its own copies.
///
/// The default has the built-in sources that work on this system, under the names `wall`, `cpu`,
/// `threads`, `await`, `contention`, `heap`, `latency` and `tasks`. Any other source goes by the name of its first kind.
///
/// ```
/// use stack_recorder::serve::Sources;
/// use stack_recorder::{Heap, Kind, Unit};
///
/// static RETRIES: Kind<1> = Kind::new("retries", [("retries", Unit::Count)]);
///
/// let sources = Sources::default().register(&RETRIES).register(Heap::every_bytes(64 << 10));
/// ```
#[derive(Clone)]
#[must_use = "sources do nothing until they are served"]
pub struct Sources(Vec<NamedSource>);

/// One entry of [`Sources`].
#[derive(Clone)]
#[cfg_attr(not(feature = "http"), allow(dead_code, reason = "a socket needs only the names"))]
pub(super) struct NamedSource {
    pub name: &'static str,
    pub kinds: Vec<&'static DynKind>,
    pub coverage: Coverage,
    pub is_built_in: bool,
    /// Registers a copy of the source.
    register: Arc<dyn Fn(Builder, Overrides) -> Builder + Send + Sync>,
}

/// The settings that a client asks for, in place of the built-in sources' own.
#[derive(Clone, Copy, Default)]
pub(super) struct Overrides {
    /// Of `Wall` and `Cpu`.
    pub interval: Option<Duration>,
    /// The mean number of bytes between samples.
    pub heap_rate: Option<u64>,
    pub heap_peak: Option<bool>,
}

impl Overrides {
    fn of_heap(self, mut heap: Heap) -> Heap {
        if let Some(mean) = self.heap_rate {
            heap = heap.with_mean(mean);
        }
        if let Some(include) = self.heap_peak {
            heap = heap.peak(include);
        }
        heap
    }
}

/// The time that a source's profile covers when a request names none. An endpoint with several
/// sources takes the greatest of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coverage {
    /// Everything since the service started, because the source is cheap enough to be always on.
    Totals,
    /// The moment of the request.
    Snapshot,
    /// An interval that begins with the request, because the source is off until then.
    Interval,
}

impl Coverage {
    fn of(built_in: BuiltIn) -> Self {
        match built_in {
            BuiltIn::Wall | BuiltIn::Cpu | BuiltIn::Await => Self::Interval,
            BuiltIn::Threads | BuiltIn::Tasks => Self::Snapshot,
            BuiltIn::Contention | BuiltIn::Heap | BuiltIn::Latency => Self::Totals,
        }
    }
}

impl Default for Sources {
    fn default() -> Self {
        BuiltIn::available().fold(Self::none(), |sources, built_in| match built_in {
            BuiltIn::Wall => sources.register(Wall::default()),
            BuiltIn::Cpu => sources.register(Cpu::default()),
            BuiltIn::Threads => sources.register(Threads::default()),
            BuiltIn::Await => sources.register(Await::default()),
            BuiltIn::Contention => sources.register(Contention::default()),
            BuiltIn::Heap => sources.register(Heap::default()),
            BuiltIn::Latency => sources.register(Latency::default()),
            BuiltIn::Tasks => sources.register(Tasks::default()),
        })
    }
}

impl Sources {
    /// No sources, for a service that offers only what it registers.
    pub const fn none() -> Self {
        Self(Vec::new())
    }

    /// Adds a kind or a source, in place of any with its name. So a built-in source can be given
    /// other settings.
    pub fn register<S: Source + Clone + Sync>(mut self, source: S) -> Self {
        let kinds: Vec<_> = source.subscriptions().iter().map(Subscription::kind).collect();
        let built_in = BuiltIn::of(&source);
        let own_name = kinds.first().map_or("", |kind| kind.name());
        let name = built_in.map_or(own_name, BuiltIn::name);
        let coverage = built_in.map_or(Coverage::Totals, Coverage::of);
        let register = Arc::new(move |builder: Builder, overrides: Overrides| {
            let any: &dyn Any = &source;
            if let Some(heap) = any.downcast_ref::<Heap>() {
                return builder.register(overrides.of_heap(heap.clone()));
            }
            match (overrides.interval, any.downcast_ref::<Wall>(), any.downcast_ref::<Cpu>()) {
                (Some(every), Some(wall), _) => builder.register(wall.clone().interval(every)),
                (Some(every), _, Some(cpu)) => builder.register(cpu.clone().interval(every)),
                _ => builder.register(source.clone()),
            }
        });
        let entry =
            NamedSource { name, kinds, coverage, is_built_in: built_in.is_some(), register };
        match self.0.iter_mut().find(|known| known.name == name) {
            Some(known) => *known = entry,
            None => self.0.push(entry),
        }
        self
    }

    pub(super) fn entries(&self) -> &[NamedSource] {
        &self.0
    }

    pub(super) fn find(&self, name: &str) -> Result<&NamedSource, Error> {
        self.0.iter().find(|entry| entry.name == name).ok_or_else(|| {
            Error::new(format!("there is no kind {name:?} here: choose from {self:?}"))
                .with_kind(ErrorKind::InvalidInput)
        })
    }

    /// A builder with the named sources registered.
    pub(super) fn builder(&self, names: &[&str], overrides: Overrides) -> Result<Builder, Error> {
        names.iter().try_fold(StackRecorder::builder(), |builder, name| {
            Ok((self.find(name)?.register)(builder, overrides))
        })
    }

    pub(super) fn built_in(&self, built_in: BuiltIn) -> Option<&NamedSource> {
        self.find(built_in.name()).ok().filter(|entry| entry.is_built_in)
    }

    /// Keeps tracked tasks findable until the result drops, if a client may ask for them.
    pub(super) fn keep_tasks_findable(&self) -> Result<Option<Findable>, Error> {
        self.built_in(BuiltIn::Await)
            .or(self.built_in(BuiltIn::Tasks))
            .map(|_| Findable::new())
            .transpose()
    }

    /// Where each tracked task waits, as text.
    pub(super) fn task_dump(&self) -> Result<String, Error> {
        // With `latency`, each task has the name of its operation.
        let names = ["tasks"].into_iter().chain(self.built_in(BuiltIn::Latency).map(|it| it.name));
        Tasks::text(&self.builder(&Vec::from_iter(names), Overrides::default())?.start()?.stop()?)
    }

    /// Each thread's stack, as text.
    pub(super) fn thread_dump(&self) -> Result<String, Error> {
        let builder = self.builder(&["threads"], Overrides::default())?;
        Threads::text(&builder.thread_labels(true).start()?.stop()?)
    }
}

impl NamedSource {
    pub fn sample_types(&self) -> impl Iterator<Item = &'static str> {
        self.kinds.iter().flat_map(|kind| kind.sample_types()).map(|&(name, _)| name)
    }
}

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|entry| entry.name)).finish()
    }
}
