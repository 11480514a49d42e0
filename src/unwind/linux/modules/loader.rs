//! Reads the dynamic loader's list of modules, as a debugger does. This allocates, so it must not
//! run in a signal handler.
//!
//! `dl_iterate_phdr` takes a lock that a host thread can hold for ever, and that a forked child
//! inherits held. So we follow the list that `DT_DEBUG` points to, with no lock, through reads that
//! can fail. The loader may change the list under us, so a module counts only if its entry, its
//! name and its *fingerprint* (the bytes that identify it: its build ID, if it has one) are all
//! still there after we have read them.

use std::collections::HashSet;
use std::ffi::CStr;
use std::os::unix::ffi::OsStringExt;

use super::image::{FingerprintBuffer, Image};
use super::link_map::{DT_DEBUG, DT_NEEDED, DT_SONAME, DT_STRTAB, MAX_MODULES};
use super::link_map::{Dynamic, LinkMap, PathBuffer, c_string, words};
use super::{KnownModule, VDSO, add, discover};
use crate::unwind::platform::{WORD, memory};

/// glibc's limit for `dlmopen`.
const MAX_NAMESPACES: usize = 16;

/// What a scan found, with a copy of the loader's bytes that it depended on and that can change.
/// While those bytes are unchanged, no library has been loaded or unloaded.
#[derive(Default)]
pub struct LoaderSnapshot {
    /// What the scan found.
    pub modules: Vec<&'static KnownModule>,
    /// How many of `modules`, from the first on, are in the program's own namespace.
    pub in_first_namespace: usize,
    ranges: Vec<(usize, usize)>,
    bytes: Vec<u8>,
    /// Whether the scan saw everything.
    complete: bool,
    /// One after each library that `dlopen` loaded into the program's namespace.
    checkpoints: Vec<Checkpoint>,
}

/// A point from which a later scan can go on, if the loader's bytes up to there are unchanged.
#[derive(Clone, Copy)]
struct Checkpoint {
    /// The lengths that the snapshot's vectors had.
    modules: usize,
    ranges: usize,
    bytes: usize,
    /// The word that points to the next entry, and that entry.
    link: usize,
    next: usize,
}

impl LoaderSnapshot {
    /// Scans again, unless nothing has changed. True if it did.
    pub fn update(&mut self) -> bool {
        let unchanged = self.unchanged_bytes();
        if self.complete && unchanged == self.bytes.len() {
            return false;
        }
        // New libraries are added at the end of the list, so the earlier ones need not be read again.
        let mut earlier = std::mem::take(self);
        earlier.checkpoints.retain(|checkpoint| checkpoint.bytes <= unchanged);
        let mut scan = Scan::default();
        if let Some(&resume_at) = earlier.checkpoints.last() {
            earlier.modules.truncate(resume_at.modules);
            earlier.ranges.truncate(resume_at.ranges);
            earlier.bytes.truncate(resume_at.bytes);
            scan = Scan { snapshot: earlier, resume_at: Some(resume_at), ..scan };
        }
        scan.snapshot.complete = scan.process().is_some() && !scan.missed;
        *self = scan.snapshot;
        true
    }

    /// How many of `bytes`, from the first on, are still in the loader's memory.
    fn unchanged_bytes(&self) -> usize {
        let mut now = vec![0; self.bytes.len()];
        let mut copied = 0;
        for ranges in self.ranges.chunks(memory::MAX_RANGES) {
            let ranges: Vec<_> = ranges.iter().map(|&(at, size)| memory::range(at, size)).collect();
            let end = copied + ranges.iter().map(|range| range.iov_len).sum::<usize>();
            copied += memory::gather(&ranges, &mut now[copied..]);
            if copied < end {
                break;
            }
        }
        now[..copied].iter().zip(&self.bytes).take_while(|(now, then)| now == then).count()
    }

    fn add(&mut self, address: usize, bytes: &[u8]) {
        self.ranges.push((address, bytes.len()));
        self.bytes.extend(bytes);
    }

    fn add_words(&mut self, address: usize, words: &[usize]) {
        self.add(address, &words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>());
    }
}

/// Adds each loaded module to those that are known, the executable first.
#[derive(Default)]
struct Scan {
    snapshot: LoaderSnapshot,
    /// The dynamic sections of the executable and the vDSO. Those two are found through the
    /// auxiliary vector, so their entries in the loader's list are skipped.
    skipped: Vec<usize>,
    /// Whether some module changed while it was read.
    missed: bool,
    /// Set if `snapshot` has everything up to this point already.
    resume_at: Option<Checkpoint>,
}

impl Scan {
    fn process(&mut self) -> Option<()> {
        // SAFETY: only searches an array.
        let auxiliary = |key| unsafe { libc::getauxval(key) } as usize;
        let program = Image::with_headers_at(auxiliary(libc::AT_PHDR), auxiliary(libc::AT_PHNUM))?;
        let dynamic = Dynamic::of(&program);
        self.add_from_kernel(program, &program_name())?;
        if let Some(vdso) = Image::at(auxiliary(libc::AT_SYSINFO_EHDR)) {
            self.add_from_kernel(vdso, VDSO)?;
        }

        // A static executable has no list.
        let mut namespace = dynamic.values(DT_DEBUG).next().unwrap_or(0);
        let mut needed = Some(names(dynamic, DT_NEEDED).collect());
        for index in 0..MAX_NAMESPACES {
            if namespace == 0 {
                break;
            }
            // `struct r_debug`, which has a link to the next from version 2 on.
            let [version, first, _, _, loader_bias] = words(namespace)?;
            let needed = needed.take();
            let listed = match self.resume_at.take() {
                Some(Checkpoint { link, next, .. }) => self.list(link, next, None, true),
                None => {
                    self.snapshot.add_words(namespace, &[version, first]);
                    let start_up = needed.map(|needed| StartUp::new(needed, loader_bias));
                    self.list(namespace + WORD, first, start_up, index == 0)
                }
            };
            if index == 0 {
                self.snapshot.in_first_namespace = self.snapshot.modules.len();
                discover::begin(namespace + WORD);
            }
            listed?;
            let link = namespace + 5 * WORD;
            namespace = 0;
            if version as u32 >= 2 {
                namespace = memory::word(link)?;
                self.snapshot.add_words(link, &[namespace]);
            }
        }
        Some(())
    }

    /// Adds the executable or the vDSO, which the kernel mapped and nothing unloads.
    fn add_from_kernel(&mut self, mut image: Image, name: &[u8]) -> Option<()> {
        image.permanent = true;
        self.skipped.push(image.dynamic);
        if self.resume_at.is_some() {
            return Some(());
        }
        let known =
            add(&image.read_fingerprint(&mut [0; size_of::<FingerprintBuffer>()])?, name, || true)?;
        self.snapshot.modules.push(known);
        Some(())
    }

    /// Scans one namespace, from the entry at `address` on, which the word at `link` points to.
    fn list(
        &mut self,
        mut link: usize,
        mut address: usize,
        mut start_up: Option<StartUp>,
        is_first_namespace: bool,
    ) -> Option<()> {
        let (mut fingerprint, mut name) =
            ([0; size_of::<FingerprintBuffer>()], [0; size_of::<PathBuffer>()]);
        for _ in 0..MAX_MODULES {
            if address == 0 {
                return Some(());
            }
            let entry = LinkMap::read(address)?;
            if entry.dynamic != 0 && !self.skipped.contains(&entry.dynamic) {
                let (name, image) = (entry.name(&mut name)?, entry.image(&mut fingerprint));
                // The first library that is not from start-up ends those that are.
                start_up.take_if(|start_up| {
                    !image.as_ref().is_some_and(|image| start_up.includes(name, image))
                });
                let is_listed = || memory::word(link) == Some(address) && entry.is_unchanged(name);
                let added = image.and_then(|mut image| {
                    // The library that has this very code is loaded whenever a walk runs.
                    image.permanent =
                        start_up.is_some() || image.has_code_at(program_name as *const () as usize);
                    if !image.permanent {
                        self.snapshot.add(image.fingerprint_address, image.fingerprint);
                    }
                    if image.code.is_empty() {
                        Some(())
                    } else {
                        add(&image, name, is_listed).map(|known| self.snapshot.modules.push(known))
                    }
                });
                self.missed |= added.is_none();
            }
            // The entries before the loader's never change, so the snapshot leaves them out.
            if entry.next == 0 || start_up.as_ref().is_none_or(StartUp::may_be_over) {
                self.snapshot.add_words(address, &entry.words());
            }
            (link, address) = (entry.link_to_next(), entry.next);
            if is_first_namespace && start_up.is_none() && !self.missed {
                let LoaderSnapshot { modules, ranges, bytes, checkpoints, .. } = &mut self.snapshot;
                let (modules, ranges, bytes) = (modules.len(), ranges.len(), bytes.len());
                checkpoints.push(Checkpoint { modules, ranges, bytes, link, next: address });
            }
        }
        None
    }
}

/// The path by which the executable was started. The loader's list has none for it.
fn program_name() -> Vec<u8> {
    std::env::current_exe().map(|path| path.into_os_string().into_vec()).unwrap_or_else(|_| {
        // SAFETY: the entry is null, or the string that was given to `execve`, which is never freed.
        let name = unsafe { (libc::getauxval(libc::AT_EXECFN) as *const libc::c_char).as_ref() };
        // SAFETY: `name` is the string that was given to `execve`, which ends in a zero.
        name.map_or(c"", |name| unsafe { CStr::from_ptr(name) }).to_bytes().to_vec()
    })
}

/// Tells the libraries that were loaded at start-up, and so are never unloaded, from the rest.
///
/// They come first in the list: everything up to the loader itself, and after the loader every
/// library that an earlier one needs.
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

    /// Whether this library was loaded at start-up. Call it for each library in the list's order,
    /// until it returns false.
    fn includes(&mut self, name: &[u8], image: &Image) -> bool {
        let file_name = name.rsplit(|&byte| byte == b'/').next().unwrap_or(name);
        let own_names = [file_name.to_vec(), name.to_vec()];
        let awaited = |name| self.needed.contains(name) && !self.provided.contains(name);
        if self.past_loader && !own_names.iter().any(awaited) {
            return false;
        }
        let dynamic = Dynamic::of(image);
        self.past_loader |= image.bias == self.loader_bias;
        self.provided.extend(own_names.into_iter().chain(names(dynamic, DT_SONAME)));
        self.needed.extend(names(dynamic, DT_NEEDED));
        true
    }

    /// Whether the next entry could be one that `dlopen` made.
    fn may_be_over(&self) -> bool {
        self.past_loader
    }
}

/// The strings that the entries with this tag refer to.
fn names(dynamic: Dynamic, tag: usize) -> impl Iterator<Item = Vec<u8>> {
    let strings = dynamic.table(DT_STRTAB).unwrap_or(0);
    dynamic.values(tag).filter_map(move |offset| {
        c_string(strings.wrapping_add(offset), &mut [0; size_of::<PathBuffer>()]).map(Vec::from)
    })
}
