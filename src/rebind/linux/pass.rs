//! Decides what each slot should hold.

use foldhash::{HashMap, HashSet};

use super::engines::{self, Engines, Link};
use super::lazy::Resolver;
use super::module::{Definition, DefinitionKind, Module, Slot, SlotKind};
use super::write::{Change, Edit, Outcome};
use super::{KnownModule, arch};
use crate::background::with_own_descriptors;
use crate::rebind::{COPIES, Gap, Import};
use crate::unwind::{ModuleId, modules};

/// How often a pass is made at once, if others change the slots under it.
pub const ATTEMPTS: usize = 3;

/// The slots of all the loaded modules.
#[derive(Default)]
pub struct Slots {
    /// In the loader's order, the executable first.
    modules: Vec<Module>,
    /// The value of [`modules::scan_count`] when `modules` was made.
    scans: usize,
    /// The imports and modules for which `on_module` has been called.
    announced: HashSet<(usize, ModuleId)>,
    failures: Vec<Failure>,
    /// Whether the last pass found every slot as it should be.
    is_settled: bool,
}

/// An import that could not be rebound in a module. It is not tried again until it is started anew.
struct Failure {
    import: &'static Import,
    module: &'static KnownModule,
    cause: &'static str,
}

impl Slots {
    /// Brings the modules that stay loaded up to date, and returns what the others need.
    pub fn pass(&mut self) -> Vec<Edit> {
        reading_memory(|| self.search_modules());
        self.announce();
        let mut unloadable = Vec::new();
        for _ in 0..ATTEMPTS {
            let mut permanent: Vec<_>;
            let edits = reading_memory(|| self.plan()).into_iter();
            (permanent, unloadable) = edits.partition(|edit| edit.module.image.permanent);
            // SAFETY: these modules are never unloaded.
            permanent.iter_mut().for_each(|edit| unsafe { edit.apply() });
            if self.note_outcomes(&permanent) {
                break;
            }
        }
        unloadable
    }

    fn search_modules(&mut self) {
        modules::refresh();
        let scans = modules::scan_count();
        if std::mem::replace(&mut self.scans, scans) != scans || self.modules.is_empty() {
            let mut before: HashMap<_, _> =
                self.modules.drain(..).map(|module| (module.known.id, module)).collect();
            let keep = |known: &'static KnownModule| {
                before.remove(&known.id).unwrap_or_else(|| Module::new(known))
            };
            self.modules = modules::last_scanned().into_iter().map(keep).collect();
        }
        let imports = engines::our_imports();
        for module in self.modules.iter_mut().filter(|module| module.searched < imports.len()) {
            // One that is being unloaded is gone from the next scan.
            let _ = module.search(&imports);
        }
    }

    fn announce(&mut self) {
        for module in &self.modules {
            for import in module.slots.iter().map(|slot| slot.import) {
                if let Some(callback) = import.on_module
                    && import.is_wanted()
                    && self.announced.insert((import.id(), module.known.id))
                {
                    callback(module.known);
                }
            }
        }
    }

    fn plan(&mut self) -> Vec<Edit> {
        let notes = self.modules.iter().flat_map(|it| it.engines.iter().map(|&at| (it.known, at)));
        let engines = Engines::among(notes);
        let mut planner = Planner::new(&self.modules, &engines);
        let mut edits = Vec::new();
        for module in &self.modules {
            if module.slots.is_empty() {
                continue;
            }
            if module.known.is_relocated() == Some(false) {
                planner.waits_for_loader = true;
                continue;
            }
            let Some(values) = module.read_slots() else { continue };
            let mut targets: Vec<_> = (module.slots.iter().zip(values))
                .filter(|(slot, _)| !has_failed(&self.failures, slot.import, module.known))
                .filter_map(|(slot, value)| Some((slot, value, planner.step(module, slot, value)?)))
                .collect();
            // The values may have been another mapping's, which must not use up a copy of a hook.
            if !targets.is_empty() && !module.known.is_loaded() {
                targets.clear();
            }
            let mut changes = Vec::new();
            for (&Slot { address, import, .. }, from, step) in targets {
                let to = match step {
                    Step::Restore(function) => Some(function),
                    Step::Hook { next, end } => {
                        import.hook_for(next, planner.companion(import, end))
                    }
                };
                match to {
                    Some(to) => changes.push(Change { address, import, from, to }),
                    None => self.failures.push(Failure {
                        import,
                        module: module.known,
                        cause: "the process has too many different functions of one name",
                    }),
                }
            }
            if !changes.is_empty() {
                let (relro, engines) = (module.relro.clone(), engines.clone());
                let outcome = Outcome::Raced;
                edits.push(Edit { module: module.known, relro, changes, engines, outcome });
            }
        }
        self.is_settled = edits.is_empty() && !planner.waits_for_loader;
        edits
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Notes the edits that failed for good. False if another attempt might help with any.
    pub fn note_outcomes(&mut self, edits: &[Edit]) -> bool {
        for edit in edits {
            let cause = match edit.outcome {
                Outcome::Refused => "the system refuses to make the slots writable",
                Outcome::NotListed if edit.module.is_in_other_namespace() => "`dlmopen` was used",
                _ => continue,
            };
            for &Change { import, .. } in &edit.changes {
                if import.is_wanted() && !has_failed(&self.failures, import, edit.module) {
                    self.failures.push(Failure { import, module: edit.module, cause });
                }
            }
        }
        edits.iter().all(|edit| edit.outcome != Outcome::Raced)
    }

    pub fn forget_failures(&mut self, import: &Import) {
        self.failures.retain(|failure| failure.import.id() != import.id());
    }

    /// Whether the executable has the C library inside it.
    pub fn is_static(&self) -> bool {
        self.modules
            .first()
            .is_some_and(|program| program.searched > 0 && program.needed.is_empty())
    }

    pub fn gap(&self, imports: &[&'static Import]) -> Option<Gap> {
        if self.is_static() {
            return Some(Gap::total("the program is statically linked"));
        }
        let Some(program) = self.modules.first().filter(|program| program.searched > 0) else {
            return Some(Gap::total("the program's table of imports cannot be read"));
        };
        let is_ours = |it: &&Failure| imports.iter().any(|import| import.id() == it.import.id());
        let failures = || self.failures.iter().filter(is_ours);
        let in_program = failures().find(|failure| failure.module.id == program.known.id);
        let first = in_program.or_else(|| failures().next())?;
        let modules: HashSet<_> = failures().map(|failure| failure.module.id).collect();
        let others = match modules.len() - 1 {
            0 => String::new(),
            1 => " and 1 other library".into(),
            count => format!(" and {count} other libraries"),
        };
        let (path, cause) = (first.module.path(), first.cause);
        let cause = format!("the imports of {path:?}{others} are not rebound, since {cause}");
        Some(Gap { cause, is_total: in_program.is_some() })
    }
}

/// Restoring is always tried.
fn has_failed(failures: &[Failure], import: &Import, module: &KnownModule) -> bool {
    failures.iter().any(|it| it.import.id() == import.id() && it.module.id == module.id)
        && import.is_wanted()
}

/// In some sandboxes, a read that can fail takes descriptors.
fn reading_memory<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if modules::refresh_needs_descriptors() { with_own_descriptors(work) } else { work() }
}

enum Step {
    /// Put a hook in the slot, which leads to `next`, and through any other engines' hooks to `end`.
    Hook { next: usize, end: usize },
    /// Put this function in the slot.
    Restore(usize),
}

struct Planner<'a> {
    links: HashMap<usize, Link>,
    /// By the import's ID and the address.
    definitions: HashMap<(usize, usize), DefinitionKind>,
    resolver: Resolver<'a>,
    c_library: Vec<&'a Module>,
    /// The library that has this engine. `None` if it is in the executable.
    own_library: Option<&'static KnownModule>,
    /// Whether some slot can be rebound only once the loader has set it.
    waits_for_loader: bool,
}

impl<'a> Planner<'a> {
    fn new(modules: &'a [Module], engines: &Engines) -> Self {
        let definitions = modules.iter().flat_map(|module| &module.definitions);
        let mut libraries = modules.iter().skip(1).map(|module| module.known);
        Self {
            links: engines.links(),
            waits_for_loader: false,
            definitions: definitions.map(|it| ((it.import.id(), it.address), it.kind)).collect(),
            resolver: Resolver::new(modules),
            c_library: modules.iter().filter(|module| module.is_in_c_library()).collect(),
            own_library: libraries.find(|it| it.image.has_code_at(Self::new as *const () as usize)),
        }
    }

    /// What to do with a slot that holds `value`, if anything.
    fn step(&mut self, module: &Module, slot: &Slot, value: usize) -> Option<Step> {
        let import = slot.import;
        // `next` is set once, to a function that is already in a slot, so a chain has no loop.
        let first = self.links.get(&value);
        let chain =
            std::iter::successors(first, |link| self.links.get(&link.next)).take(8 * COPIES);
        // Hooks whose imports have no users are taken off the top, whichever engine left them.
        let unwanted = chain.clone().take_while(|link| !link.import.is_wanted());
        let top = unwanted.last().map_or(value, |link| link.next);
        let has_our_hook = chain.clone().any(|link| link.import.id() == import.id());
        if has_our_hook || !import.is_wanted() {
            return (top != value).then_some(Step::Restore(top));
        }

        let (end, image) = (chain.last().map_or(value, |link| link.next), module.known.image);
        let (next, end) = match self.definitions.get(&(import.id(), end)) {
            // That entry jumps through the program's own slot, which gets the hook.
            Some(DefinitionKind::PltEntry) => return None,
            Some(_) => (top, end),
            None if slot.kind == SlotKind::Data => return None,
            // It is weak and missing, or the loader has yet to relocate it.
            None if end == 0 => return None,
            None if !image.permanent && image.has_code_at(end.wrapping_add(image.bias)) => {
                self.waits_for_loader = true;
                return None;
            }
            None if slot.kind == SlotKind::Jump && is_lazy_stub(module, end)? => {
                let function = self.resolver.resolve(module, slot);
                self.waits_for_loader |= function.is_none();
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

/// `None` if the code cannot be read.
fn is_lazy_stub(module: &Module, address: usize) -> Option<bool> {
    let (image, mut code) = (module.known.image, [0; 8]);
    Some(
        image.has_code_at(address)
            && image.read(address, &mut code).is_some().then(|| arch::is_lazy_stub(code))?,
    )
}
