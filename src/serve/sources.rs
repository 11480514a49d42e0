//! [`Sources`]: what a service lets its clients ask for, by name.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{
    Await, Builder, Contention, Cpu, DynKind, Error, Heap, Source, StackRecorder, Subscription,
    Threads, Wall,
};

/// The sources and kinds that a client may ask for. Each request gets its own copies.
///
/// The default has the built-in sources that work on this system, under the names `wall`, `cpu`,
/// `threads`, `await`, `contention` and `heap`. Any other source goes by the name of its first kind.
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
pub struct Sources(Vec<Offer>);

#[derive(Clone)]
#[cfg_attr(not(feature = "http"), allow(dead_code, reason = "a socket needs only the names"))]
pub(super) struct Offer {
    pub name: &'static str,
    pub kinds: Vec<&'static DynKind>,
    pub nature: Nature,
    pub is_built_in: bool,
    /// Registers a copy of the source, with another interval if it has one.
    register: Arc<dyn Fn(Builder, Option<Duration>) -> Builder + Send + Sync>,
}

/// What a source has to show.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Nature {
    /// All so far, for it is cheap enough to be always on.
    Totals,
    /// The state of affairs.
    Moment,
    /// Nothing, unless it records for a while.
    Interval,
}

/// The name and the nature of a built-in source.
fn built_in(source: TypeId) -> Option<(&'static str, Nature)> {
    let known = [
        (TypeId::of::<Wall>(), "wall", Nature::Interval),
        (TypeId::of::<Cpu>(), "cpu", Nature::Interval),
        (TypeId::of::<Threads>(), "threads", Nature::Moment),
        (TypeId::of::<Await>(), "await", Nature::Interval),
        (TypeId::of::<Contention>(), "contention", Nature::Totals),
        (TypeId::of::<Heap>(), "heap", Nature::Totals),
    ];
    known.into_iter().find(|&(id, ..)| id == source).map(|(_, name, nature)| (name, nature))
}

impl Default for Sources {
    fn default() -> Self {
        let mut sources = Self::none();
        if cfg!(target_os = "linux") {
            sources = sources.register(Wall::default()).register(Cpu::default());
            sources = sources.register(Threads::default());
        }
        sources.register(Await::default()).register(Contention::default()).register(Heap::default())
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
        let built_in = built_in(TypeId::of::<S>());
        let own_name = kinds.first().map_or("", |kind| kind.name());
        let (name, nature) = built_in.unwrap_or((own_name, Nature::Totals));
        let register = Arc::new(move |builder: Builder, interval: Option<Duration>| {
            let any: &dyn Any = &source;
            match (interval, any.downcast_ref::<Wall>(), any.downcast_ref::<Cpu>()) {
                (Some(every), Some(wall), _) => builder.register(wall.clone().interval(every)),
                (Some(every), _, Some(cpu)) => builder.register(cpu.clone().interval(every)),
                _ => builder.register(source.clone()),
            }
        });
        let offer = Offer { name, kinds, nature, is_built_in: built_in.is_some(), register };
        match self.0.iter_mut().find(|known| known.name == name) {
            Some(known) => *known = offer,
            None => self.0.push(offer),
        }
        self
    }

    pub(super) fn offers(&self) -> &[Offer] {
        &self.0
    }

    pub(super) fn find(&self, name: &str) -> Result<&Offer, Error> {
        self.0.iter().find(|offer| offer.name == name).ok_or_else(|| {
            Error::new(format!("there is no kind {name:?} here: choose from {self:?}"))
        })
    }

    /// A recorder of the sources with these names, ready to start.
    pub(super) fn builder(
        &self,
        names: &[&str],
        interval: Option<Duration>,
    ) -> Result<Builder, Error> {
        names.iter().try_fold(StackRecorder::builder(), |builder, name| {
            Ok((self.find(name)?.register)(builder, interval))
        })
    }

    /// Each thread's stack, as text.
    pub(super) fn thread_dump(&self) -> Result<String, Error> {
        Threads::text(&self.builder(&["threads"], None)?.thread_labels(true).start()?.stop()?)
    }
}

impl Offer {
    pub fn sample_types(&self) -> impl Iterator<Item = &'static str> {
        self.kinds.iter().flat_map(|kind| kind.sample_types()).map(|&(name, _)| name)
    }
}

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|offer| offer.name)).finish()
    }
}
