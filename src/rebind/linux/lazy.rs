//! Finds the function that glibc's loader would put in a slot that it has not resolved yet.
//!
//! Such a slot points to a stub that resolves it. A hook cannot lead to the stub, which would
//! overwrite the hook at the first call. So we resolve the slot as the loader would: to the first
//! definition, of the right version, in the module's *scope*. A wrong answer could give one
//! allocator's block to another. So wherever there is doubt, the slot is left to the loader, and a
//! later pass rebinds what the loader put there. musl resolves every slot at once.

use foldhash::HashMap;

use super::module::{Definition, DefinitionKind, Module, Slot};
use crate::unwind::{gather_words, read_word, read_words};

const WORD: usize = size_of::<usize>();

/// Resolves slots during one pass.
pub struct Resolver<'a> {
    modules: &'a [Module],
    /// Those of `modules` that define any import.
    definers: Vec<&'a Module>,
    /// The lists of the scopes that have been read, by the address of the module's GOT.
    scopes: HashMap<usize, Option<Vec<usize>>>,
    /// The members of each list, by its address, that define an import or are not known.
    lists: HashMap<usize, Option<Vec<Option<&'a Module>>>>,
}

impl<'a> Resolver<'a> {
    pub fn new(modules: &'a [Module]) -> Self {
        let definers = modules.iter().filter(|module| !module.definitions.is_empty()).collect();
        Self { modules, definers, scopes: HashMap::default(), lists: HashMap::default() }
    }

    pub fn resolve(&mut self, module: &Module, slot: &Slot) -> Option<usize> {
        let definer =
            self.only_definer(module, slot).or_else(|| self.first_in_scope(module, slot))?;
        // The loader would keep any other library loaded for this module's sake, and we cannot.
        let outlives_module = definer.known.image.permanent
            || definer.known.id == module.known.id
            || module.needed.contains(&definer.name);
        let mut found = candidates(definer, slot);
        let first = found.next()?;
        let is_certain = first.kind == DefinitionKind::Function
            && (slot.version.hash != 0 || !first.version.is_hidden)
            && found.all(|other| other.address == first.address);
        (outlives_module && is_certain).then_some(first.address)
    }

    /// The usual case, which needs none of the loader's private data.
    fn only_definer(&self, module: &Module, slot: &Slot) -> Option<&'a Module> {
        let mut definers = self.definers.iter().filter(|it| candidates(it, slot).next().is_some());
        let first = definers.next()?;
        let are_from_start_up = module.known.image.permanent && first.known.image.permanent;
        (are_from_start_up && definers.next().is_none()).then_some(first)
    }

    fn first_in_scope(&mut self, module: &Module, slot: &Slot) -> Option<&'a Module> {
        for &list in self.scopes.entry(module.got).or_insert_with(|| scope_of(module)).as_ref()? {
            let members = self.lists.entry(list).or_insert_with(|| members(list, self.modules));
            for &member in members.as_ref()? {
                if candidates(member?, slot).next().is_some() {
                    return member;
                }
            }
        }
        None
    }
}

/// The definitions in `definer` that the loader could choose for the slot.
fn candidates<'a>(definer: &'a Module, slot: &Slot) -> impl Iterator<Item = &'a Definition> {
    definer.definitions.iter().filter(|definition| {
        let (wanted, found) = (slot.version.hash, definition.version);
        definition.import.id() == slot.import.id()
            && definition.kind != DefinitionKind::PltEntry
            && (wanted == 0 || wanted == found.hash || (found.hash == 0 && !found.is_hidden))
    })
}

/// The addresses of the `r_scope_elem`s that the loader searches for this module, in order. They
/// reflect `RTLD_DEEPBIND` and `RTLD_GLOBAL`, which nothing public does.
///
/// They are in the private part of the `link_map`, so they are found by their shape, and not by an
/// offset. `l_scope_mem` has four pointers and ends with a null one. It is followed by `l_scope_max`,
/// which is 4, and by `l_scope`, which points back to it.
fn scope_of(module: &Module) -> Option<Vec<usize>> {
    let link_map = read_word(module.got.wrapping_add(WORD))?;
    let mut buffer = [0; 256];
    let words = read_words(link_map, &mut buffer);
    // The third of its public fields is `l_ld`.
    if words.get(2) != Some(&module.dynamic_address) {
        return None;
    }
    words.windows(6).enumerate().find_map(|(index, fields)| {
        let is_scope = fields[4..] == [4, link_map + index * WORD];
        is_scope.then(|| fields[..4].iter().copied().take_while(|&list| list != 0).collect())
    })
}

/// The modules in an `r_scope_elem` that define any import, with `None` for each that is not known.
fn members(list: usize, modules: &[Module]) -> Option<Vec<Option<&Module>>> {
    const MOST_MEMBERS: usize = 1 << 14;

    let (array, count) = (read_word(list)?, read_word(list.wrapping_add(WORD))? as u32 as usize);
    let entries = (0..count.min(MOST_MEMBERS)).map(|index| array.wrapping_add(index * WORD));
    let fields = gather_words(entries)?.into_iter().map(|link_map| link_map.wrapping_add(2 * WORD));
    let module_with = |dynamic| modules.iter().find(|module| module.dynamic_address == dynamic);
    let members = gather_words(fields)?.into_iter().map(module_with);
    Some(members.filter(|member| member.is_none_or(|it| !it.definitions.is_empty())).collect())
}
