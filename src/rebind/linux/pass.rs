//! Keeps track of the loaded modules, and makes passes over them.

use foldhash::{HashMap, HashSet};

use super::KnownModule;
use super::engines::{self, Engines};
use super::module::Module;
use super::plan::Planner;
use super::write::{Change, Edit, Outcome};
use crate::background::with_own_descriptors;
use crate::rebind::{Gap, Import};
use crate::unwind::{ModuleId, gather_words, modules};

/// How often a pass is made at once, if others change the slots under it.
pub const ATTEMPTS: usize = 3;

/// The one cause that leaves a module's other slots rebound.
const SOME_READ_ONLY: &str = "the program has made some of their slots read-only";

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
    /// How many edits of a module in a row have been `Outcome::Unprotected`.
    unprotected: HashMap<ModuleId, usize>,
    /// Whether the last pass found every slot as it should be, but for those in `awaited`.
    is_settled: bool,
    /// See [`Planner::awaited`].
    awaited: Vec<(usize, usize)>,
}

/// An import that could not be rebound in a module. It is not tried again until it is started anew.
struct Failure {
    import: &'static Import,
    module: &'static KnownModule,
    cause: &'static str,
}

/// Which modules a pass looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Permanent,
    All,
}

impl Slots {
    /// Brings the modules that stay loaded up to date. True if there are others that may need a pass.
    pub fn pass_over_permanent(&mut self) -> bool {
        self.pass_over(Reach::Permanent);
        self.modules.iter().any(|module| !module.known.image.permanent && !module.slots.is_empty())
    }

    /// Brings the modules that stay loaded up to date, and returns what the others need.
    pub fn pass(&mut self) -> Vec<Edit> {
        self.pass_over(Reach::All)
    }

    fn pass_over(&mut self, reach: Reach) -> Vec<Edit> {
        reading_memory(|| self.search_modules());
        self.announce();
        let mut unloadable = Vec::new();
        for _ in 0..ATTEMPTS {
            let mut permanent: Vec<_>;
            let edits = reading_memory(|| self.plan(reach)).into_iter();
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
            for import in module.imports() {
                if let Some(callback) = import.on_module
                    && import.is_wanted()
                    && self.announced.insert((import.id(), module.known.id))
                {
                    callback(module.known);
                }
            }
        }
    }

    fn plan(&mut self, reach: Reach) -> Vec<Edit> {
        let notes = self.modules.iter().flat_map(|it| it.engines.iter().map(|&at| (it.known, at)));
        let engines = Engines::among(notes);
        let mut planner = Planner::new(&self.modules, &engines);
        let mut edits = Vec::new();
        self.is_settled = reach == Reach::All;
        for module in self.modules.iter().filter(|module| !module.slots.is_empty()) {
            if reach == Reach::Permanent && !module.known.image.permanent {
                continue;
            }
            if module.known.is_relocated() == Some(false) {
                self.is_settled = false;
                continue;
            }
            let is_open = |import: &Import| !has_failed(&self.failures, import, module.known);
            let (changes, without_copy) = planner.changes(module, is_open).unwrap_or_default();
            let cause = "the process has too many different functions of one name";
            let failure = |import| Failure { import, module: module.known, cause };
            self.failures.extend(without_copy.into_iter().map(failure));
            if !changes.is_empty() {
                let (relro, engines) = (module.relro.clone(), engines.clone());
                let outcome = Outcome::Raced;
                edits.push(Edit { module: module.known, relro, changes, engines, outcome });
                self.is_settled = false;
            }
        }
        self.awaited = planner.awaited;
        edits
    }

    /// Whether a pass would find nothing to do, unless libraries have come or gone.
    pub fn is_settled(&self) -> bool {
        let (addresses, values): (Vec<_>, Vec<_>) = self.awaited.iter().copied().unzip();
        let read = || reading_memory(|| gather_words(addresses.iter().copied()));
        self.is_settled && (values.is_empty() || read() == Some(values))
    }

    /// Notes the edits that failed for good. False if another attempt might help with any.
    pub fn note_outcomes(&mut self, edits: &[Edit]) -> bool {
        /// Some seconds of polls, which is longer than any relocation takes.
        const MOST_UNPROTECTED: usize = 100;

        for edit in edits {
            let earlier = self.unprotected.remove(&edit.module.id).unwrap_or(0);
            let cause = match edit.outcome {
                Outcome::Unprotected if earlier < MOST_UNPROTECTED => {
                    self.unprotected.insert(edit.module.id, earlier + 1);
                    continue;
                }
                Outcome::Unprotected => "it seems to be still loading",
                Outcome::ReadOnly => SOME_READ_ONLY,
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
        Some(Gap { cause, is_total: in_program.is_some_and(|it| it.cause != SOME_READ_ONLY) })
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
