//! What both methods of sampling share: the processes' mappings, the way from registers to a stack with
//! names, and the output.

use std::cell::{RefCell, RefMut};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use stack_recorder::Profile;
use stack_recorder::expert::now;
use stack_recorder::internal::time::{Activity, ENDED_THREADS, TRUNCATED, state};
use stack_recorder::profile::Mapping;
use stack_recorder_profile::internal::generated::GeneratedCode;
use stack_recorder_profile::internal::path_to_text;
use stack_recorder_profile::internal::symbols::{MapsEntry, read_maps, symbolize_from_open_files};

use super::folders::Folders;
use super::generated::Generated;
use super::kernel::{self, KernelSymbols};
use super::marker_files::{MarkerFiles, is_marker_file};
use super::output::{Frame, MappingId, Output, Place, ProcessId, StackId, When, Who};
use super::procfs::{self, Task};
use super::unwind::{AddressSpace, End, Files, Memory, Stack, Walk, address_of, blocked_at};
use super::{IsRecordedInside, Settings};

/// The kernel keeps this many bytes of a name.
const NAME_BYTES: usize = 15;

/// A file that no stack has passed through for this many nanoseconds is no longer kept parsed.
const FILE_IDLE_TIME: u64 = 5_000_000_000;

/// One program in one process.
pub struct Process {
    pub id: ProcessId,
    pub space: AddressSpace,
    generated: Option<Rc<RefCell<Generated>>>,
}

pub struct Recording {
    pub settings: Settings,
    pub output: Output,
    pub walk: Walk,
    pub kernel: KernelSymbols,
    kernel_mapping: MappingId,
    pub is_recorded_inside: Option<IsRecordedInside>,
    files: Files,
    files_checked: u64,
    /// That of each live process, and of each other that is still needed.
    generated: Vec<Rc<RefCell<Generated>>>,
    ended_generated: Vec<Generated>,
    folders: Folders,
    /// What the children of this process had used before the recording. It outlasts an `exec`.
    earlier_commands_cpu: u64,
    marker_files: MarkerFiles,
    frames: Vec<Frame>,
}

impl Recording {
    pub fn new(settings: Settings, is_recorded_inside: Option<IsRecordedInside>) -> Self {
        let mut output = Output::new(&settings);
        Self {
            kernel_mapping: output.stacks.add_mapping(kernel::mapping()),
            output,
            settings,
            walk: Walk::default(),
            kernel: KernelSymbols::default(),
            is_recorded_inside,
            files: Files::default(),
            files_checked: now(),
            generated: Vec::new(),
            ended_generated: Vec::new(),
            folders: Folders::default(),
            earlier_commands_cpu: commands_cpu(),
            marker_files: MarkerFiles::default(),
            frames: Vec::new(),
        }
    }

    /// A process that has just begun to run the program with this name.
    pub fn new_process(&mut self, id: u32, name: &str) -> Process {
        // A trace would take `ksoftirqd/1` for a path, and show only its last part.
        let mut command_line = vec![name.replace('/', "-").into()];
        if self.settings.include_args {
            command_line.extend(procfs::arguments(id));
        }
        let id = self.output.add_process(id, command_line);
        Process { id, space: AddressSpace::default(), generated: None }
    }

    pub fn fork(&mut self, parent: &Process, id: u32) -> Process {
        let command_line = self.output.command_line(parent.id).clone();
        let id = self.output.add_process(id, command_line);
        Process { id, space: parent.space.clone(), generated: None }
    }

    /// The process of `task`, as `/proc` shows it now.
    pub fn find_process(&mut self, task: Task) -> Option<Process> {
        let name = Task::main_thread(task.process).name().ok()?;
        let mut process = self.new_process(task.process, &name);
        self.read_mappings(&mut process, task);
        Some(process)
    }

    /// A thread of `process`, with the name that it has now.
    pub fn find_thread(&mut self, process: &Process, task: Task) -> Option<Who> {
        let name = self.output.stacks.add_text(&task.name().ok()?);
        Some(Who { process: process.id, thread: task.thread, name })
    }

    /// Brings the mappings up to date from `/proc`. They stay as they are if the thread has ended.
    pub fn read_mappings(&mut self, process: &mut Process, task: Task) {
        let entries = read_maps(Some(task.thread)).into_iter().flatten();
        for mapped in entries.filter(|entry| entry.is_executable) {
            self.map(process, task, &mapped);
        }
    }

    /// Adds an executable mapping that `task` has made.
    pub fn map(&mut self, process: &mut Process, task: Task, mapped: &MapsEntry) {
        if is_marker_file(&mapped.path) {
            let who = self.find_thread_or_process(process, task);
            return self.marker_files.add(task, who, mapped, &mut self.folders);
        }
        if GeneratedCode::is_jitdump(&mapped.path) {
            return self.generated(process, task).add_jitdump(
                task,
                &mapped.path,
                &mut self.folders,
            );
        }
        if mapped.addresses.is_empty() || mapped.path.as_os_str() == "[vsyscall]" {
            return;
        }
        let file = self.files.open(task.thread, mapped);
        let is_program = file.is_some() && process.space.files().next().is_none();
        if file.is_none() || process.generated.is_some() {
            self.generated(process, task).code.note_mapped_file(&mapped.path);
        }
        process.space.map(mapped.addresses.clone(), mapped.file_offset, file);
        if is_program {
            self.note_program(process, mapped);
        }
    }

    /// Learns from the first file that a process has mapped.
    fn note_program(&mut self, process: &Process, mapped: &MapsEntry) {
        let name = &mut self.output.command_line(process.id)[0];
        let file_name = mapped.path.file_name().unwrap_or_default().as_bytes();
        if name.len() == NAME_BYTES && file_name.starts_with(name) {
            *name = file_name.into();
        }
        if self.output.program.is_none()
            && let Frame::Code(mapping, _) =
                self.frame_in_file(process, mapped.addresses.start.midpoint(mapped.addresses.end))
        {
            self.output.program = mapping;
        }
    }

    /// A thread that has ended already gets the name of its process.
    pub fn find_thread_or_process(&mut self, process: &Process, task: Task) -> Who {
        self.find_thread(process, task).unwrap_or_else(|| {
            let name =
                String::from_utf8_lossy(&self.output.command_line(process.id)[0]).into_owned();
            Who {
                process: process.id,
                thread: task.thread,
                name: self.output.stacks.add_text(&name),
            }
        })
    }

    fn generated<'a>(&mut self, process: &'a mut Process, task: Task) -> RefMut<'a, Generated> {
        let generated = process.generated.take().unwrap_or_else(|| {
            let who = self.find_thread_or_process(process, Task::main_thread(task.process));
            let mut generated = Generated::new(task, who, &mut self.folders);
            process.space.files().for_each(|file| generated.code.note_mapped_file(&file.path));
            let generated = Rc::new(RefCell::new(generated));
            self.generated.push(generated.clone());
            generated
        });
        process.generated.insert(generated).borrow_mut()
    }

    /// Walks the stack of a thread that `/proc` has just shown to be blocked. `None` if it is not.
    pub fn blocked_place(
        &mut self,
        process: &mut Process,
        task: Task,
        activity: Activity,
    ) -> Option<Place> {
        let Activity::Blocked { call, sp, pc } = activity else { return None };
        let memory = &mut Memory::new(task.thread, &process.space, Stack::Live);
        self.walk.begin(Some(blocked_at(pc, sp)), memory);
        Some(Place { stack: self.stack(process, task, &[], now()), state: state::blocked_in(call) })
    }

    /// The stack of the last walk, which was of `task` at `time`, under the kernel's frames. Those are
    /// a program counter and then return addresses.
    pub fn stack(
        &mut self,
        process: &mut Process,
        task: Task,
        kernel: &[u64],
        time: u64,
    ) -> StackId {
        let mut frames = std::mem::take(&mut self.frames);
        let in_kernel = |(depth, &pc): (usize, &u64)| {
            Frame::Code(Some(self.kernel_mapping), pc.wrapping_sub(u64::from(depth > 0)))
        };
        frames.clear();
        frames.extend(kernel.iter().enumerate().map(in_kernel));
        for depth in 0..self.walk.frames.len() {
            let address = address_of(&self.walk.frames[depth]) as u64;
            match process.space.at(address).map(|(_, region)| region.file.is_some()) {
                Some(true) => frames.push(self.frame_in_file(process, address)),
                Some(false) => {
                    let mut generated = self.generated(process, task);
                    frames.push(generated.frame(address, time, &mut self.output.stacks));
                }
                // In the middle of an `exec`, the registers are still those of the old program.
                None if !kernel.is_empty() => {}
                None => frames.push(Frame::Code(None, address)),
            }
        }
        if self.walk.end != End::Root || frames.is_empty() {
            frames.push(Frame::Note(TRUNCATED));
        }
        let stack = self.output.stacks.add(&frames);
        self.frames = frames;
        stack
    }

    fn frame_in_file(&mut self, process: &Process, address: u64) -> Frame {
        let stacks = &mut self.output.stacks;
        let mut find = || {
            let (start, region) = process.space.at(address)?;
            let file = region.file.as_ref()?;
            let Some(image) = file.image() else {
                // With its true path, it would get the names of whichever file is there now.
                let path =
                    format!("{} (unreadable)", path_to_text(file.path.as_os_str().as_bytes()));
                let offset = start.wrapping_sub(region.file_start);
                let mapping = stacks.add_mapping(Mapping::new(path, start..region.end, offset, ""));
                return Some(Frame::Code(Some(mapping), address));
            };
            let (segment, in_file) = image.address_of(address.wrapping_sub(region.file_start))?;
            let bias = address.wrapping_sub(in_file);
            let (mapping, bias) = self.files.mapping((file, &image), (segment, bias), stacks);
            Some(Frame::Code(Some(mapping), in_file.wrapping_add(bias)))
        };
        find().unwrap_or(Frame::Code(None, address))
    }

    /// Records the CPU time that the kernel has charged to the commands that we have waited for, and that
    /// no thread was seen to use. `who` gets it.
    pub fn add_unseen_cpu_of_commands(&mut self, who: Who) {
        let unseen =
            commands_cpu().saturating_sub(self.earlier_commands_cpu + self.output.cpu_time());
        let stack = self.output.stacks.note(ENDED_THREADS);
        self.output.add_cpu(who, stack, unseen, When::Before(now()));
    }

    /// Does what is due after each poll.
    pub fn tidy(&mut self) {
        // A perf map has no times, so its markers are only as exact as this is frequent.
        for generated in self.generated.iter().filter(|_| self.settings.jit_markers) {
            generated.borrow_mut().record_loads(&mut self.output);
        }
        let ended = self.generated.extract_if(.., |generated| Rc::strong_count(generated) == 1);
        let ended = ended.filter_map(Rc::into_inner).map(RefCell::into_inner);
        self.ended_generated
            .extend(ended.filter(|it| it.has_frames() || self.settings.unlink_aux_files));
        if now() - self.files_checked >= FILE_IDLE_TIME {
            self.files_checked = now();
            self.files.close_unused();
            self.folders.close_unused();
        }
    }

    /// The trace, with names. `None` if it would have no sample. Every [`Process`] must have been dropped.
    pub fn finish(mut self) -> io::Result<Option<File>> {
        let end = now();
        self.tidy();
        self.marker_files.record(end, &mut self.output);
        let Self {
            output,
            mut kernel,
            files,
            ended_generated: mut generated,
            marker_files,
            settings,
            ..
        } = self;

        generated.iter_mut().for_each(Generated::refresh);
        let trace = output.finish(end, |profile: &mut Profile| {
            symbolize_from_open_files(profile, |mapping| files.file_of(mapping));
            profile.symbolize_with(&mut kernel);
            generated.iter_mut().for_each(|it| profile.symbolize_with(&mut it.code));
        });
        if settings.unlink_aux_files {
            marker_files.remove();
            for error in generated.iter().filter_map(|it| it.code.remove_files().err()) {
                crate::terminal::warning(&error.to_string());
            }
        }
        trace
    }
}

/// The CPU time of the children that this process has waited for, and of those that they have.
fn commands_cpu() -> u64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN);
    usage.map_or(0, |usage| (usage.user_time() + usage.system_time()).num_nanoseconds() as u64)
}
