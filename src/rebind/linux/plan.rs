//! Decides what each slot should hold.

use foldhash::HashMap;

use super::engines::{Engines, Link};
use super::lazy::Resolver;
use super::module::{Definition, DefinitionKind, Module, Slot, SlotKind};
use super::reader::Reader;
use super::write::Change;
use super::{KnownModule, arch};
use crate::rebind::{COPIES, Import};

enum Step {
    /// Put a hook in the slot, which leads to `next`, and through any other engines' hooks to `end`.
    Hook { next: usize, end: usize },
    /// Put this function in the slot.
    Restore(usize),
}

pub struct Planner<'a> {
    links: HashMap<usize, Link>,
    /// By the import's ID and the address.
    definitions: HashMap<(usize, usize), DefinitionKind>,
    resolver: Resolver<'a>,
    c_library: Vec<&'a Module>,
    /// The library that has this engine. `None` if it is in the executable.
    own_library: Option<&'static KnownModule>,
    /// The address and the value of each slot that can be rebound only once the loader has set it.
    pub awaited: Vec<(usize, usize)>,
}

impl<'a> Planner<'a> {
    pub fn new(modules: &'a [Module], engines: &Engines) -> Self {
        let definitions = modules.iter().flat_map(|module| &module.definitions);
        let mut libraries = modules.iter().skip(1).map(|module| module.known);
        Self {
            links: engines.links(),
            awaited: Vec::new(),
            definitions: definitions.map(|it| ((it.import.id(), it.address), it.kind)).collect(),
            resolver: Resolver::new(modules),
            c_library: modules.iter().filter(|module| module.is_in_c_library()).collect(),
            own_library: libraries.find(|it| it.image.has_code_at(Self::new as *const () as usize)),
        }
    }

    /// The changes that a module needs for the imports that `is_open` accepts, and the imports that
    /// have no copy of their hook left for it. `None` if it has been unloaded.
    pub fn changes(
        &mut self,
        module: &Module,
        is_open: impl Fn(&Import) -> bool,
    ) -> Option<(Vec<Change>, Vec<&'static Import>)> {
        let (mut changes, mut without_copy) = (Vec::new(), Vec::new());
        let code = Reader::new(module.known);
        for (slot, from) in module.slots.iter().zip(module.read_slots()?) {
            let Slot { address, import, .. } = *slot;
            let to = match is_open(import).then(|| self.step(module, &code, slot, from)).flatten() {
                None => continue,
                Some(Step::Restore(function)) => Some(function),
                Some(Step::Hook { next, end }) => {
                    // The value may be another mapping's, which must not use up a copy.
                    if import.links().all(|link| link.1 != next) && !module.known.is_loaded() {
                        return None;
                    }
                    import.hook_for(next, self.companion(import, end))
                }
            };
            match to {
                Some(_) if changes.last().is_some_and(|last: &Change| last.address == address) => {}
                Some(to) => changes.push(Change { address, import, from, to }),
                None => without_copy.push(import),
            }
        }
        Some((changes, without_copy))
    }

    /// What to do with a slot that holds `value`, if anything. `code` reads the module.
    fn step(&mut self, module: &Module, code: &Reader, slot: &Slot, value: usize) -> Option<Step> {
        let import = slot.import;
        // `next` is set once, to a function that is already in a slot, so a chain has no loop.
        let first = self.links.get(&value);
        let chain =
            std::iter::successors(first, |link| self.links.get(&link.next)).take(8 * COPIES);
        // Hooks whose imports have no users are taken off the top, whichever engine left them.
        let mut unwanted = chain.clone().take_while(|link| !link.import.is_wanted());
        let top = unwanted.clone().last().map_or(value, |link| link.next);
        let has_our_hook = chain.clone().any(|link| link.import.id() == import.id());
        if has_our_hook || !import.is_wanted() {
            if unwanted.any(|link| link.import.id() == import.id()) {
                slot.joined_at.set(0);
            }
            return (top != value).then_some(Step::Restore(top));
        }

        let (end, image) = (chain.last().map_or(value, |link| link.next), module.known.image);
        let (next, end) = match self.definitions.get(&(import.id(), end)) {
            // That entry jumps through the program's own slot, which gets the hook.
            Some(DefinitionKind::PltEntry) => return None,
            // One function may have two names, and must not get a hook for each.
            Some(_) if slot.kind == SlotKind::Copy && top != end => return None,
            Some(_) => (top, end),
            None if matches!(slot.kind, SlotKind::Data | SlotKind::Copy) => return None,
            // It is weak and missing, or the loader has yet to relocate it.
            None if end == 0 => return None,
            None if !image.permanent && image.has_code_at(end.wrapping_add(image.bias)) => {
                self.awaited.push((slot.address, value));
                return None;
            }
            None if slot.kind == SlotKind::Jump
                && image.has_code_at(end)
                && arch::is_lazy_stub(code.item(end, 0)?) =>
            {
                let function = self.resolver.resolve(module, slot);
                self.awaited.extend(function.is_none().then_some((slot.address, value)));
                (function?, function?)
            }
            // Some other tool has put its hook over ours, and leads to ours.
            None if ![0, end].contains(&slot.joined_at.get()) => return None,
            None => (top, end),
        };
        // The preload library exports hooks of its own.
        if self.own_library.is_some_and(|library| library.image.has_code_at(end)) {
            return None;
        }
        slot.joined_at.set(end);
        Some(Step::Hook { next, end })
    }

    /// The address of the import's companion, if `function` is the C library's. Otherwise zero.
    fn companion(&self, import: &Import, function: usize) -> usize {
        let Some(companion) = import.companion else { return 0 };
        let library = self.c_library.iter().find(|it| it.known.image.has_code_at(function));
        let mut definitions = library.into_iter().flat_map(|library| &library.definitions);
        let is_companion = |it: &&Definition| {
            it.import.id() == companion.id() && it.kind == DefinitionKind::Function
        };
        definitions.find(is_companion).map_or(0, |definition| definition.address)
    }
}
