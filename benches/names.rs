//! What names add to a `take`: the first time, again, and with a few addresses that are new. Also the
//! resident memory that they leave behind.
//!
//! `cargo bench --bench names -- /path/of/a/program` adds a row for any large program or library.

mod measure;

#[cfg(target_os = "linux")]
fn main() {
    linux::main();
}

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
mod linux {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::cell::Cell;
    use std::hint::black_box;
    use std::path::Path;
    use std::process::Command;

    use object::{Object, ObjectSegment};
    use stack_recorder::expert::{StackFrame, stack_from_frames};
    use stack_recorder::profile::Mapping;
    use stack_recorder::{Kind, StackRecorder, Thread, Unit};

    use crate::measure::{heading, median, process_cpu};

    static EVENTS: Kind<1> = Kind::new("events", [("events", Unit::Count)]);

    /// Names the one case that a child process is to run. Only a new process has a first `take`.
    const CASE: &str = "NAMES_CASE";
    const ROUNDS: usize = 9;
    const NEW_ADDRESSES: usize = 5;

    thread_local! {
        /// One allocation in this many is recorded, or none if it is zero.
        static PERIOD: Cell<usize> = const { Cell::new(0) };
        static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    }

    struct Recording;

    #[global_allocator]
    static ALLOCATOR: Recording = Recording;

    // SAFETY: the system's allocator does the work.
    unsafe impl GlobalAlloc for Recording {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            if ALLOCATIONS.replace(ALLOCATIONS.get() + 1).checked_rem(PERIOD.get()) == Some(0) {
                EVENTS.record([1]);
            }
            // SAFETY: the caller's promise.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(block, layout) }
        }

        unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            // SAFETY: the caller's promise.
            unsafe { System.realloc(block, layout, size) }
        }
    }

    pub fn main() {
        match std::env::var(CASE).as_deref() {
            Ok("one") => return measure("One stack", || EVENTS.record([1])),
            Ok("sampled") => return measure("syn, one allocation in 200", parser(200)),
            Ok("all") => return measure("syn, every allocation", parser(1)),
            Ok(path) => return measure(path.rsplit('/').next().unwrap(), anywhere_in(path)),
            Err(_) => {}
        }
        println!("Milliseconds of the process's CPU for a `take`:");
        heading(&[
            "Stacks of",
            "Stacks",
            "Addresses",
            "Without names",
            "First",
            "Repeated",
            "÷ first",
            &format!("With {NEW_ADDRESSES} new addresses in each file"),
            "÷ first",
            "Resident MiB left by names",
        ]);
        let files = std::env::args().skip(1).filter(|word| word.starts_with('/'));
        for case in ["one", "sampled", "all"].map(String::from).into_iter().chain(files) {
            let child = Command::new(std::env::current_exe().unwrap()).env(CASE, case).status();
            assert!(child.unwrap().success());
        }
    }

    /// Records allocations of syn, as it parses the same source files at each call.
    fn parser(period: usize) -> impl Fn() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("profile/src/profile");
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let files: Vec<String> = paths.flat_map(std::fs::read_to_string).collect();
        move || {
            ALLOCATIONS.set(0);
            PERIOD.set(period);
            files.iter().for_each(|file| drop(black_box(syn::parse_file(file).unwrap())));
            PERIOD.set(0);
        }
    }

    /// Records the same 1,000 stacks at each call, made of 5,000 random addresses in a file's code.
    fn anywhere_in(path: &str) -> impl Fn() + use<> {
        let file = object::ReadCache::new(std::fs::File::open(path).unwrap());
        let elf = object::File::parse(&file).unwrap();
        let code = elf.segments().find(|segment| segment.permissions().executable()).unwrap();
        let id = elf.build_id().unwrap().unwrap_or_default();
        let id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let addresses = code.address()..code.address() + code.size();
        let mapping = Mapping::new(path, addresses, code.file_range().0, id);
        move || {
            let mut random = fastrand::Rng::with_seed(1);
            (0..1000).for_each(|_| record_random_stack(&mapping, 5, &mut random));
        }
    }

    fn record_random_stack(mapping: &Mapping, depth: usize, random: &mut fastrand::Rng) {
        let frame =
            |_| StackFrame::Address(random.u64(mapping.start..mapping.limit), Some(mapping));
        EVENTS.record_at(&stack_from_frames(Thread::current(), (0..depth).map(frame)), [1]);
    }

    fn resident_mib() -> f64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// Prints one row. Every `take` follows one call of `work`, from one place.
    fn measure(name: &str, work: impl Fn()) {
        let start = |names| StackRecorder::builder().register(&EVENTS).symbolize(names).start();
        let (mut size, mut files) = ((0, 0), Vec::new());
        let mut random = fastrand::Rng::with_seed(2);
        let mut take = |recorder: &StackRecorder, has_new: bool| {
            work();
            for mapping in files.iter().filter(|_| has_new) {
                record_random_stack(mapping, NEW_ADDRESSES, &mut random);
            }
            let began = process_cpu();
            let profile = recorder.take().unwrap();
            let milliseconds = (process_cpu() - began) * 1e3;
            if files.is_empty() {
                size = (profile.samples().len(), profile.locations().count());
                files = profile.mappings().to_vec();
                files.retain(|file| profile.locations().any(|at| at.mapping() == Some(file)));
            }
            milliseconds
        };
        // The calls differ in their return addresses, so the first round of each kind has a new one.
        let take: &mut dyn FnMut(&StackRecorder, bool) -> f64 = black_box(&mut take);
        let mut rounds = |recorder: &StackRecorder, count: usize, has_new: bool| {
            Vec::from_iter((0..black_box(count)).map(|_| take(recorder, has_new)))
        };

        let recorder = start(false).unwrap();
        let bare = median(rounds(&recorder, ROUNDS, false));
        drop(recorder);
        let (recorder, before) = (start(true).unwrap(), resident_mib());
        let mut named = rounds(&recorder, 1 + ROUNDS, false);
        let (first, repeated) = (named.remove(0), median(named));
        let with_new = median(rounds(&recorder, ROUNDS, true));
        let left = resident_mib() - before;
        println!(
            "| {name} | {} | {} | {bare:.2} | {first:.1} | {repeated:.2} | {:.3} | {with_new:.1} | {:.2} | {left:.1} |",
            size.0,
            size.1,
            repeated / first,
            with_new / first,
        );
    }
}
