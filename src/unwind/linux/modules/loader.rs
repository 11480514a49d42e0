//! Reads the dynamic loader's list of modules, as a debugger does.
//!
//! `dl_iterate_phdr` takes a lock that a host thread can hold for ever, and that a forked child
//! inherits held. So we follow the list that `DT_DEBUG` points to, with no lock, through reads that
//! can fail. The loader may change it under us, so a module counts only if its entry, its name and
//! its mark are all still there after we have read them.

use std::collections::HashSet;
use std::path::PathBuf;

use super::image::{Image, read_bytes};
use super::path;
use crate::unwind::Module;
use crate::unwind::platform::{PAGE, WORD, memory};

/// Ends the scan of a list that changes under us into a cycle.
const MAX_MODULES: usize = 1 << 14;
/// glibc's limit for `dlmopen`.
const MAX_NAMESPACES: usize = 16;
/// In bytes: thousands of entries.
const MAX_DYNAMIC: usize = 64 << 10;

const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_DEBUG: usize = 21;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// The bytes that a scan depended on and that can change. While they stand, nothing new is loaded.
#[derive(Default)]
pub struct Watch {
    ranges: Vec<(usize, usize)>,
    bytes: Vec<u8>,
    /// Whether the scan saw everything.
    complete: bool,
}

impl Watch {
    pub fn is_unchanged(&self) -> bool {
        let mut now = vec![0; self.bytes.len()];
        let mut copied = 0;
        for ranges in self.ranges.chunks(memory::MAX_RANGES) {
            let ranges: Vec<_> = ranges.iter().map(|&(at, size)| memory::range(at, size)).collect();
            copied += memory::gather(&ranges, &mut now[copied..]);
        }
        self.complete && copied == now.len() && now == self.bytes
    }

    fn add(&mut self, address: usize, bytes: &[u8]) {
        self.ranges.push((address, bytes.len()));
        self.bytes.extend(bytes);
    }

    fn add_words(&mut self, address: usize, words: &[usize]) {
        self.add(address, &words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>());
    }
}

/// Gives each loaded module to `found`, the executable first.
pub fn scan(found: fn(Image, Module)) -> Watch {
    let mut scan = Scan { found, watch: Watch::default(), skipped: Vec::new(), missed: false };
    scan.watch.complete = scan.process().is_some() && !scan.missed;
    scan.watch
}

struct Scan {
    found: fn(Image, Module),
    watch: Watch,
    /// The dynamic sections of the modules that are found without the loader.
    skipped: Vec<usize>,
    /// Whether some module changed while it was read.
    missed: bool,
}

impl Scan {
    fn process(&mut self) -> Option<()> {
        // SAFETY: only searches an array.
        let auxiliary = |key| unsafe { libc::getauxval(key) } as usize;
        let program = Image::with_headers_at(auxiliary(libc::AT_PHDR), auxiliary(libc::AT_PHNUM))?;
        let dynamic = Dynamic::of(&program)?;
        let path = path::of_program(program.code.start);
        self.add_from_kernel(program, path);
        if let Some(vdso) = Image::at(auxiliary(libc::AT_SYSINFO_EHDR)) {
            self.add_from_kernel(vdso, "[vdso]".into());
        }

        // A static executable has no list.
        let mut namespace = dynamic.values(DT_DEBUG).next().unwrap_or(0);
        let mut needed = Some(dynamic.names(DT_NEEDED).collect());
        for _ in 0..MAX_NAMESPACES {
            if namespace == 0 {
                break;
            }
            // `struct r_debug`, which has a link to the next from version 2 on.
            let [version, first, _, _, loader_bias] = words(namespace)?;
            self.watch.add_words(namespace, &[version, first]);
            self.list(namespace + WORD, first, loader_bias, needed.take())?;
            let link = namespace + 5 * WORD;
            namespace = 0;
            if version as u32 >= 2 {
                namespace = memory::word(link)?;
                self.watch.add_words(link, &[namespace]);
            }
        }
        Some(())
    }

    fn add_from_kernel(&mut self, mut image: Image, path: PathBuf) {
        image.permanent = true;
        self.skipped.push(image.dynamic.start);
        let module = image.describe(path);
        (self.found)(image, module);
    }

    /// Scans one namespace, whose first entry `link` points to. In the program's own, `needed` has
    /// the names of the libraries that the executable asks for.
    fn list(
        &mut self,
        mut link: usize,
        mut address: usize,
        loader_bias: usize,
        needed: Option<HashSet<Vec<u8>>>,
    ) -> Option<()> {
        let mut start_up = needed.map(|needed| StartUp::new(needed, loader_bias));
        for _ in 0..MAX_MODULES {
            if address == 0 {
                return Some(());
            }
            let entry = Entry::read(link, address)?;
            if entry.dynamic != 0 && !self.skipped.contains(&entry.dynamic) {
                let image = entry.image();
                start_up.take_if(|start_up| {
                    image.as_ref().and_then(|image| start_up.includes(&entry, image)) != Some(true)
                });
                let added = image.and_then(|image| self.add(&entry, image, start_up.is_some()));
                self.missed |= added.is_none();
            }
            if entry.next == 0 || start_up.as_ref().is_none_or(StartUp::may_be_over) {
                self.watch.add_words(address, &entry.words());
            }
            (link, address) = (entry.link_to_next(), entry.next);
        }
        None
    }

    /// `None` if the module did not stay put.
    fn add(&mut self, entry: &Entry, mut image: Image, from_start_up: bool) -> Option<()> {
        image.permanent = from_start_up || image.has_code_at(scan as *const () as usize);
        let module = image.describe(path::of_library(&entry.name, image.code.start));
        if !image.permanent {
            // Twice, in case two libraries take turns at this address as fast as we read.
            let mut buffer = vec![0; image.mark.len()];
            if !(0..2).all(|_| entry.is_still_listed() && image.is_loaded(&mut buffer)) {
                return None;
            }
            self.watch.add(image.mark_address, &image.mark);
        }
        if !image.code.is_empty() {
            (self.found)(image, module);
        }
        Some(())
    }
}

/// The public part of a `struct link_map`.
struct Entry {
    /// The word that points to this entry.
    link: usize,
    address: usize,
    bias: usize,
    name_address: usize,
    dynamic: usize,
    next: usize,
    name: Vec<u8>,
}

impl Entry {
    fn read(link: usize, address: usize) -> Option<Entry> {
        let [bias, name_address, dynamic, next] = words(address)?;
        let name = if name_address == 0 { Vec::new() } else { c_string(name_address)? };
        Some(Entry { link, address, bias, name_address, dynamic, next, name })
    }

    fn words(&self) -> [usize; 4] {
        [self.bias, self.name_address, self.dynamic, self.next]
    }

    fn link_to_next(&self) -> usize {
        self.address + 3 * WORD
    }

    /// `None` for a module that is being unmapped.
    fn image(&self) -> Option<Image> {
        // The header is at the bias, unless the library was linked for a fixed address.
        let at = |header| Image::at(header).filter(|image| image.dynamic.start == self.dynamic);
        at(self.bias).or_else(|| at(self.first_table()? & !(PAGE - 1)))
    }

    /// The lowest of the tables that linkers put right behind the headers.
    fn first_table(&self) -> Option<usize> {
        let entries = (0..MAX_DYNAMIC).step_by(2 * WORD).map_while(|at| words(self.dynamic + at));
        let entries = entries.take_while(|&[tag, _]| tag != 0);
        let tables = entries.filter(|[tag, _]| [DT_HASH, DT_SYMTAB, DT_GNU_HASH].contains(tag));
        tables.map(|[_, address]| relocated(address, self.bias)).min()
    }

    fn is_still_listed(&self) -> bool {
        memory::word(self.link) == Some(self.address)
            && Entry::read(self.link, self.address)
                .is_some_and(|now| now.dynamic == self.dynamic && now.name == self.name)
    }
}

/// Tells the libraries that were loaded at start-up, and so are never unloaded, from the rest.
///
/// They come first in the list: everything up to the loader itself, and after it whatever an
/// earlier one needs.
struct StartUp {
    needed: HashSet<Vec<u8>>,
    provided: HashSet<Vec<u8>>,
    loader_bias: usize,
    past_loader: bool,
}

impl StartUp {
    fn new(needed: HashSet<Vec<u8>>, loader_bias: usize) -> Self {
        // A static executable has no loader in its list, and opens every library itself.
        StartUp { needed, provided: HashSet::new(), loader_bias, past_loader: loader_bias == 0 }
    }

    /// Asked of each library in the list's order, until it says no.
    fn includes(&mut self, entry: &Entry, image: &Image) -> Option<bool> {
        let file_name = entry.name.rsplit(|&byte| byte == b'/').next()?;
        let names = [file_name.to_vec(), entry.name.clone()];
        let awaited = |name| self.needed.contains(name) && !self.provided.contains(name);
        if self.past_loader && !names.iter().any(awaited) {
            return Some(false);
        }
        let dynamic = Dynamic::of(image)?;
        self.past_loader |= entry.bias == self.loader_bias;
        self.provided.extend(names.into_iter().chain(dynamic.names(DT_SONAME)));
        self.needed.extend(dynamic.names(DT_NEEDED));
        Some(true)
    }

    /// Whether the next entry could be one that `dlopen` made.
    fn may_be_over(&self) -> bool {
        self.past_loader
    }
}

/// A module's dynamic section.
struct Dynamic {
    entries: Vec<[usize; 2]>,
    bias: usize,
}

impl Dynamic {
    fn of(image: &Image) -> Option<Dynamic> {
        let bytes = read_bytes(image.dynamic.start, image.dynamic.len().min(MAX_DYNAMIC))?;
        let entries = bytes.chunks_exact(2 * WORD).map(to_words).take_while(|&[tag, _]| tag != 0);
        Some(Dynamic { entries: entries.collect(), bias: image.bias })
    }

    fn values(&self, tag: usize) -> impl Iterator<Item = usize> {
        self.entries.iter().filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    fn names(&self, tag: usize) -> impl Iterator<Item = Vec<u8>> {
        let strings = relocated(self.values(DT_STRTAB).next().unwrap_or(0), self.bias);
        self.values(tag).filter_map(move |offset| c_string(strings.wrapping_add(offset)))
    }
}

/// An address from a dynamic section. glibc relocates those in place, where it can; musl does not.
fn relocated(address: usize, bias: usize) -> usize {
    if address < bias { address.wrapping_add(bias) } else { address }
}

fn words<const N: usize>(address: usize) -> Option<[usize; N]> {
    read_bytes(address, N * WORD).as_deref().map(to_words)
}

fn to_words<const N: usize>(bytes: &[u8]) -> [usize; N] {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|n| usize::from_ne_bytes(words[n]))
}

fn c_string(mut address: usize) -> Option<Vec<u8>> {
    let mut string = Vec::new();
    while string.len() < libc::PATH_MAX as usize {
        // Never across a page boundary, since the string may end just before one.
        let chunk = read_bytes(address, (PAGE - address % PAGE).min(256))?;
        string.extend(chunk.iter().take_while(|&&byte| byte != 0));
        if chunk.contains(&0) {
            return Some(string);
        }
        address += chunk.len();
    }
    None
}
