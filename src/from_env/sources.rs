//! Gives a builder the sources that `STACK_RECORDER` lists. Not for a signal handler.

use std::any::Any;

use super::variables::{SOURCES, Variables, invalid};
use crate::format::printable;
use crate::recorder::AnySource;
use crate::source::BuiltIn;
use crate::{Await, Builder, Contention, Cpu, DynKind, Error, Heap, Latency, Tasks, Threads, Wall};

/// Stands for every built-in source that works on this system.
const ALL: &str = "all";

/// Leaves the builder with the listed sources, in the list's order, and then the application's others.
pub(super) fn choose(mut builder: Builder, variables: &Variables) -> Result<Builder, Error> {
    let (settings, mut own): (Vec<_>, Vec<_>) = std::mem::take(&mut builder.sources)
        .into_iter()
        .partition(|source| built_in(&**source).is_some());
    let own_names = own.iter().flat_map(|source| kinds(&**source)).map(DynKind::name);
    let own_names = Vec::from_iter(own_names);

    let mut listed = Vec::new();
    for name in &variables.names {
        let is_named = |known: &str| known.eq_ignore_ascii_case(name);
        let named = match BuiltIn::ALL.into_iter().find(|it| is_named(it.name())) {
            Some(one) => vec![one],
            None if is_named(ALL) => BuiltIn::available().collect(),
            None if own_names.iter().any(|own| is_named(own)) => {
                let has_name = |kind: &DynKind| is_named(kind.name());
                let at = own.iter().position(|source| kinds(&**source).any(has_name));
                builder.sources.extend(at.map(|at| own.remove(at)));
                continue;
            }
            None => return Err(unknown(name, &own_names)),
        };
        for it in named {
            if !listed.contains(&it) {
                listed.push(it);
                builder.sources.push(source_for(it, &settings, variables.rebinds));
            }
        }
    }
    builder.sources.append(&mut own);

    // The application cannot know which sources will be listed when it names this sample type.
    let unlisted = BuiltIn::ALL.into_iter().filter(|it| !listed.contains(it));
    let unlisted = unlisted.flat_map(|it| kinds(&*source_for(it, &settings, false)));
    let mut absent = unlisted.flat_map(DynKind::sample_types).map(|(name, _)| name);
    builder.default_sample_type.take_if(|default| absent.any(|name| name == default));
    Ok(builder)
}

fn built_in(source: &dyn AnySource) -> Option<BuiltIn> {
    BuiltIn::of(source)
}

fn kinds(source: &dyn AnySource) -> impl Iterator<Item = &'static DynKind> + use<> {
    source.subscriptions().into_iter().map(|subscription| subscription.kind())
}

/// The source with the application's settings for it, if `settings` has any.
fn source_for(it: BuiltIn, settings: &[Box<dyn AnySource>], rebinds: bool) -> Box<dyn AnySource> {
    match it {
        BuiltIn::Wall => Box::new(find::<Wall>(settings)),
        BuiltIn::Cpu => Box::new(find::<Cpu>(settings)),
        BuiltIn::Threads => Box::new(find::<Threads>(settings)),
        BuiltIn::Await => Box::new(find::<Await>(settings)),
        BuiltIn::Latency => Box::new(find::<Latency>(settings)),
        BuiltIn::Tasks => Box::new(find::<Tasks>(settings)),
        BuiltIn::Contention if !rebinds => Box::new(find::<Contention>(settings).rebind(false)),
        BuiltIn::Contention => Box::new(find::<Contention>(settings)),
        BuiltIn::Heap if !rebinds => Box::new(find::<Heap>(settings).peak(true).rebind(false)),
        BuiltIn::Heap => Box::new(find::<Heap>(settings).peak(true)),
    }
}

/// Whether the application has left rebinding on in both sources that have the setting.
pub(super) fn allow_rebinding(builder: &Builder) -> bool {
    find::<Contention>(&builder.sources).rebinds && find::<Heap>(&builder.sources).rebinds
}

/// A copy of the last source of this type, or else the default one.
fn find<S: Any + Clone + Default>(sources: &[Box<dyn AnySource>]) -> S {
    let found = sources.iter().rev().find_map(|source| (&**source as &dyn Any).downcast_ref());
    found.cloned().unwrap_or_default()
}

fn unknown(name: &str, own_names: &[&'static str]) -> Error {
    let known = BuiltIn::available().map(BuiltIn::name).chain(own_names.iter().copied());
    let known = Vec::from_iter(known).join(", ");
    let problem = format!("there is no source {name:?}: list some of {known}, or give {ALL}");
    invalid(SOURCES, &printable(&problem))
}
