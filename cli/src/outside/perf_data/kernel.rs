//! Names the kernel's frames, from perf's copy of `/proc/kallsyms` or from the list itself.
//!
//! A list is used only if it is of the recorded build, and has the kernel at the recorded address. Most
//! kernels move at every boot, and modules whenever they are loaded.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use foldhash::HashMap;
use stack_recorder::Error;
use stack_recorder::profile::{Line, LocationId, Mapping, SymbolDetail, SymbolSource, Symbols};
use stack_recorder_profile::internal::other_tools::Samples;
use stack_recorder_profile::internal::to_hex;

use super::header::Header;
use super::modules::{Identity, Mapped};
use super::{in_perf_cache, name_from, number_at};
use crate::outside::kernel::{KALLSYMS, PATH, Table, mapping};

/// By their first addresses, the ends and the names of some ranges.
type Ranges = BTreeMap<u64, (u64, String)>;

/// Which kernel was recorded, and where it was.
#[derive(Clone)]
struct Recorded {
    build_id: Option<String>,
    /// A symbol at the start of the kernel, such as `_text`, and its address.
    anchor: Option<(String, u64)>,
    is_from_here: bool,
}

pub struct Kernel {
    recorded: Recorded,
    /// The list has megabytes, so a thread reads it while the samples are added up.
    reading: Option<JoinHandle<Result<Table, &'static str>>>,
    /// Whether that thread is to be started at the first frame.
    should_read: bool,
    modules: Ranges,
    /// BPF programs and trampolines.
    generated: Ranges,
    locations: HashMap<u64, LocationId>,
}

/// The start and the name of the range that holds `address`.
fn range_at(ranges: &Ranges, address: u64) -> Option<(u64, &str)> {
    let (&start, (end, name)) = ranges.range(..=address).next_back()?;
    (address < *end).then_some((start, name))
}

impl Kernel {
    pub fn new(header: &Header, wants_names: bool) -> Self {
        let build_id = header.build_ids.get(PATH.as_bytes()).cloned();
        let recorded = Recorded { build_id, anchor: None, is_from_here: header.is_from_here };
        let (modules, generated, locations) = Default::default();
        Self { recorded, reading: None, should_read: wants_names, modules, generated, locations }
    }

    /// The kernel's own mapping is named `[kernel.kallsyms]_text`, and has that symbol's address for its
    /// offset. A module's is named `[nf_tables]` or `…/nf-tables.ko.xz`.
    pub fn map(&mut self, mapped: &Mapped<'_>) {
        let path = String::from_utf8_lossy(&mapped.path);
        if let Some(symbol) = path.strip_prefix(PATH) {
            self.recorded.anchor = Some((symbol.into(), mapped.file_offset));
            if let Identity::BuildId(id) = &mapped.identity {
                self.recorded.build_id = Some(id.clone());
            }
        } else {
            let file = path.rsplit('/').next().unwrap_or_default();
            let name = file.trim_start_matches('[').split(['.', ']']).next().unwrap_or_default();
            self.modules
                .insert(mapped.addresses.start, (mapped.addresses.end, name.replace('-', "_")));
        }
    }

    /// Takes a record of an address, a length of four bytes, four bytes of flags, and a name.
    pub fn add_generated(&mut self, body: &[u8]) {
        if let (Some(start), Some(length), Some(name)) =
            (number_at::<8>(body, 0), number_at::<4>(body, 8), body.get(16..))
        {
            let name = name_from(name);
            self.generated.insert(start, (start.saturating_add(length), name));
        }
    }

    pub fn location(&mut self, address: u64, samples: &mut Samples) -> io::Result<LocationId> {
        // Generated code comes and goes, so it is named at the time of the sample.
        let generated = range_at(&self.generated, address).map(|(_, name)| Line::new(name));
        if let (None, Some(&location)) = (generated, self.locations.get(&address)) {
            return Ok(location);
        }
        if std::mem::take(&mut self.should_read) {
            let recorded = self.recorded.clone();
            self.reading = thread::Builder::new().spawn(move || recorded.table()).ok();
        }
        let mapping = samples.add_mapping(mapping())?;
        let location = samples.add_location(Some(mapping), address, generated.as_slice())?;
        self.locations.extend(generated.is_none().then_some((address, location)));
        Ok(location)
    }
}

impl Recorded {
    /// The list of symbols that fits the recording, or why there is none.
    fn table(&self) -> Result<Table, &'static str> {
        let (symbol, address) = self.anchor.as_ref().filter(|anchor| anchor.1 != 0).ok_or(
            "perf was not allowed to see the kernel's addresses. Record as root, or with CAP_SYSLOG",
        )?;
        let read = |path: PathBuf| Table::parse(std::fs::read_to_string(path).unwrap_or_default());
        let fits = |table: &Table| table.has_symbol(symbol, *address);
        let cached = self.build_id.as_ref().and_then(|id| in_perf_cache(id, "kallsyms"));
        if let Some(table) = cached.map(read).filter(fits) {
            return Ok(table);
        }
        let is_running = match (&self.build_id, std::fs::read("/sys/kernel/notes")) {
            (Some(id), Ok(notes)) if !id.is_empty() => to_hex(&notes).contains(id),
            _ => self.is_from_here,
        };
        match is_running.then(|| read(KALLSYMS.into())) {
            Some(table) if fits(&table) => Ok(table),
            Some(table) if table.is_empty() => {
                Err("/proc/kallsyms hides its addresses. Run as root, or give stackrec CAP_SYSLOG")
            }
            _ => Err("it is another kernel than this one, or has moved at a restart. \
                      Convert the file where it was recorded, or give the output of `perf script`"),
        }
    }
}

impl SymbolSource for Kernel {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        if mapping.is_none_or(|mapping| mapping.path != PATH) {
            return Ok(None);
        }
        let mut symbols = Symbols::new(SymbolDetail::Functions);
        let read = self.reading.take().and_then(|thread| thread.join().ok());
        match read.unwrap_or_else(|| self.recorded.table()) {
            Err(why) => symbols.set_warning(why),
            Ok(table) => {
                let name_at = |address| {
                    // The list's module must be the recorded one, and begin where that did.
                    let listed = table.module_at(address);
                    let recorded = range_at(&self.modules, address);
                    let is_same = listed == recorded.map(|(_, name)| name)
                        && recorded.is_none_or(|(start, _)| {
                            table.module_at(start.saturating_sub(1)) != listed
                        });
                    table.name_at(address).filter(|_| is_same)
                };
                for (address, name) in addresses.iter().filter_map(|&it| Some((it, name_at(it)?))) {
                    symbols.insert(address, &[Line::new(name)]);
                }
            }
        }
        Ok(Some(symbols))
    }
}
