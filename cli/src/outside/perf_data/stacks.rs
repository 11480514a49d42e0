//! Makes a sample's stack. The kernel's part comes from the sample's call chain. The user's part comes
//! from there too, or with `--call-graph dwarf` from unwinding the sample's copy of the stack.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use foldhash::HashMap;
use linux_perf_data::linux_perf_event_reader::{CpuMode, SampleRecord};
use perf_event_open_sys::bindings as perf;
use stack_recorder::internal::time::TRUNCATED;
use stack_recorder::internal::unwind::FrameRegisters;
use stack_recorder::profile::{Line, LocationId, Mapping, SymbolSource, Symbols};
use stack_recorder::{Error, Profile};
use stack_recorder_profile::internal::generated::{FilePlace, GeneratedCode};
use stack_recorder_profile::internal::other_tools::Samples;

use super::header::Header;
use super::kernel::Kernel;
use super::modules::{Mapped, Modules};
use crate::outside::unwind::{AddressSpace, End, Memory, Walk, address_of, arch};

/// Stands for the frames of a virtual machine or a hypervisor, whose code perf.data does not describe.
const GUEST: &str = "[guest]";

/// One program in one process.
#[derive(Default)]
pub struct Process {
    pub name: String,
    space: AddressSpace,
    /// The locations of the addresses in files that have been seen since the mappings last changed.
    locations: HashMap<u64, LocationId>,
}

impl Process {
    pub fn fork(&self) -> Self {
        Self { name: self.name.clone(), space: self.space.clone(), ..Self::default() }
    }

    /// About how much memory a fork takes.
    pub fn bytes(&self) -> usize {
        self.name.len() + 64 * self.space.region_count()
    }

    pub fn forget_locations(&mut self) {
        self.locations = HashMap::default();
    }
}

pub struct Stacks<'a> {
    header: &'a Header,
    pub kernel: Kernel,
    modules: Modules<'a>,
    /// By the ID of its process, as its files are named.
    generated: HashMap<i32, GeneratedCode>,
    walk: Walk,
    /// Addresses inside instructions, leaf first.
    frames: Vec<(CpuMode, u64)>,
    stack: Vec<LocationId>,
}

impl<'a> Stacks<'a> {
    pub fn new(header: &'a Header, wants_names: bool) -> Self {
        let (generated, walk, frames, stack) = Default::default();
        let (kernel, modules) = (Kernel::new(header, wants_names), Modules::new(header));
        Self { header, kernel, modules, generated, walk, frames, stack }
    }

    /// Adds a mapping of code to `process`.
    pub fn map(&mut self, process: &mut Process, mapped: &Mapped<'_>) {
        if GeneratedCode::is_jitdump(mapped.path()) {
            let code = generated_code(&mut self.generated, mapped.process, process);
            code.add_jitdump(place_of(mapped.path()));
            return code.refresh(u64::MAX);
        }
        process.space.map(mapped.addresses.clone(), mapped.file_offset, self.modules.open(mapped));
        process.forget_locations();
    }

    /// The stack of the last [`find`](Self::find), leaf first.
    pub fn last(&self) -> &[LocationId] {
        &self.stack
    }

    pub fn find(
        &mut self,
        sample: &SampleRecord<'_>,
        process: &mut Process,
        samples: &mut Samples,
    ) -> io::Result<()> {
        self.read_chain(sample);
        let mut is_whole = self.unwind(sample, process, samples);
        // The call chain begins where the interrupt came, and a precise event knows better.
        match (sample.ip, self.frames.first_mut()) {
            (Some(ip), Some((mode, address))) if *mode == sample.cpu_mode => *address = ip,
            (Some(ip), _) => self.frames.insert(0, (sample.cpu_mode, ip)),
            (None, _) => {}
        }

        self.stack.clear();
        for at in 0..self.frames.len() {
            let location = match self.frames[at] {
                (CpuMode::Kernel, address) => self.kernel.location(address, samples)?,
                (CpuMode::User, address) => {
                    match self.location(address, sample, process, samples)? {
                        Some(location) => location,
                        None if at == 0 => samples.add_location(None, address, &[])?,
                        // Code without frame pointers has led the kernel astray, so the rest is junk too.
                        None => {
                            is_whole = false;
                            break;
                        }
                    }
                }
                (mode, _) if at > 0 && self.frames[at - 1].0 == mode => continue,
                _ => samples.add_location(None, 0, &[Line::new(GUEST)])?,
            };
            self.stack.push(location);
        }
        if !is_whole {
            self.stack.push(samples.add_location(None, 0, &[Line::new(TRUNCATED)])?);
        }
        Ok(())
    }

    /// Each part of a call chain is a marker, a program counter, and then return addresses.
    fn read_chain(&mut self, sample: &SampleRecord<'_>) {
        self.frames.clear();
        let Some(chain) = &sample.callchain else { return };
        let (mut mode, mut is_caller) = (sample.cpu_mode, false);
        for word in (0..chain.len()).filter_map(|at| chain.get(at)) {
            match word {
                perf::PERF_CONTEXT_KERNEL => mode = CpuMode::Kernel,
                perf::PERF_CONTEXT_USER => mode = CpuMode::User,
                perf::PERF_CONTEXT_HV | perf::PERF_CONTEXT_GUEST => mode = CpuMode::Hypervisor,
                perf::PERF_CONTEXT_GUEST_KERNEL | perf::PERF_CONTEXT_GUEST_USER => {
                    mode = CpuMode::Hypervisor;
                }
                // No other marker is followed by addresses.
                perf::PERF_CONTEXT_MAX.. | 0 => return,
                address => self.frames.push((mode, address - u64::from(is_caller))),
            }
            is_caller = word < perf::PERF_CONTEXT_MAX;
        }
    }

    /// Adds the user's frames if the sample has a copy of its stack. Returns false if some are missing.
    fn unwind(
        &mut self,
        sample: &SampleRecord<'_>,
        process: &Process,
        samples: &mut Samples,
    ) -> bool {
        let (Some(registers), Some((copy, filled))) = (&sample.user_regs, &sample.user_stack)
        else {
            return true;
        };
        if self.header.machine != std::env::consts::ARCH {
            samples.add_warning(
                "its copied stacks are of another kind of processor, and were not unwound; \
                 convert it on such a machine",
            );
            return false;
        }
        let numbers = (0..u64::BITS.into()).filter(|number| (arch::SAMPLED >> number) & 1 != 0);
        let words = Vec::from_iter(numbers.filter_map(|number| registers.get(number)));
        let Some(leaf @ FrameRegisters { sp, .. }) = arch::from_sample(&words) else {
            return false;
        };
        let copy = copy.as_slice();
        let copy = &copy[..copy.len().min(*filled as usize)];
        self.walk.begin(Some(leaf), &mut Memory::recorded(&process.space, sp, copy));
        self.frames.retain(|(mode, _)| *mode != CpuMode::User);
        self.frames
            .extend(self.walk.frames.iter().map(|it| (CpuMode::User, address_of(it) as u64)));
        self.walk.end == End::Root
    }

    /// `None` if the process has no code at `address`.
    fn location(
        &mut self,
        address: u64,
        sample: &SampleRecord<'_>,
        process: &mut Process,
        samples: &mut Samples,
    ) -> io::Result<Option<LocationId>> {
        if let Some(&location) = process.locations.get(&address) {
            return Ok(Some(location));
        }
        let Some((_, region)) = process.space.at(address) else { return Ok(None) };
        let Some(file) = &region.file else {
            let code = generated_code(&mut self.generated, sample.pid.unwrap_or(-1), process);
            // A jitdump's times are those of the samples only with `perf record -k mono`.
            let time = sample.timestamp.filter(|_| self.header.has_monotonic_times());
            let mapping =
                samples.add_mapping(code.mapping_at(address, time.unwrap_or(u64::MAX)))?;
            return samples.add_location(Some(mapping), address, &[]).map(Some);
        };
        let location =
            self.modules.location(file, address.wrapping_sub(region.file_start), samples)?;
        samples.charge(16)?;
        process.locations.insert(address, location);
        Ok(Some(location))
    }

    pub fn add_names(mut self, profile: &mut Profile) {
        self.modules.add_names(profile);
        profile.symbolize_with(&mut self);
    }
}

/// The generated code of the process with this ID. Its perf map is read when it is first asked for.
fn generated_code<'a>(
    all: &'a mut HashMap<i32, GeneratedCode>,
    id: i32,
    process: &Process,
) -> &'a mut GeneratedCode {
    all.entry(id).or_insert_with(|| {
        let mut code = GeneratedCode::new(id as u32, SystemTime::UNIX_EPOCH);
        process.space.files().for_each(|file| code.note_mapped_file(&file.path));
        code.add_perf_map(place_of(Path::new(&format!("/tmp/perf-{id}.map"))));
        code.refresh(0);
        code
    })
}

/// perf.data does not say whose a process was, so its files may be anyone's.
fn place_of(path: &Path) -> FilePlace {
    FilePlace::new(path, path.symlink_metadata().map_or(0, |found| found.uid()))
}

/// Names the kernel's frames and those of generated code.
impl SymbolSource for Stacks<'_> {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        let process = mapping.and_then(GeneratedCode::process_of);
        match process.and_then(|(id, _)| self.generated.get_mut(&(id as i32))) {
            Some(code) => code.look_up(mapping, addresses),
            None => self.kernel.look_up(mapping, addresses),
        }
    }
}
