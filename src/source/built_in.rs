//! The names by which users ask for the built-in sources: in `STACK_RECORDER`, from a service, and
//! with `stackrec record --kinds`. Not for a signal handler.

use std::any::{Any, TypeId};

use super::{Await, Contention, Cpu, Heap, Latency, Tasks, Threads, Wall};

/// One of the built-in sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant has the name of its source")]
pub enum BuiltIn {
    Wall,
    Cpu,
    Threads,
    Await,
    Contention,
    Heap,
    Latency,
    Tasks,
}

impl BuiltIn {
    /// In the order in which lists show them.
    pub(crate) const ALL: [Self; 8] = [
        Self::Wall,
        Self::Cpu,
        Self::Threads,
        Self::Await,
        Self::Contention,
        Self::Heap,
        Self::Latency,
        Self::Tasks,
    ];

    /// The name that users give.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Wall => "wall",
            Self::Cpu => "cpu",
            Self::Threads => "threads",
            Self::Await => "await",
            Self::Contention => "contention",
            Self::Heap => "heap",
            Self::Latency => "latency",
            Self::Tasks => "tasks",
        }
    }

    /// Which of them `source` is, if any.
    pub(crate) fn of(source: &dyn Any) -> Option<Self> {
        let type_id = |built_in| match built_in {
            Self::Wall => TypeId::of::<Wall>(),
            Self::Cpu => TypeId::of::<Cpu>(),
            Self::Threads => TypeId::of::<Threads>(),
            Self::Await => TypeId::of::<Await>(),
            Self::Contention => TypeId::of::<Contention>(),
            Self::Heap => TypeId::of::<Heap>(),
            Self::Latency => TypeId::of::<Latency>(),
            Self::Tasks => TypeId::of::<Tasks>(),
        };
        Self::ALL.into_iter().find(|&built_in| type_id(built_in) == source.type_id())
    }

    /// Those that work on this system.
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        let needs_sampler = |it| matches!(it, Self::Wall | Self::Cpu | Self::Threads);
        Self::ALL.into_iter().filter(move |&it| cfg!(target_os = "linux") || !needs_sampler(it))
    }
}
