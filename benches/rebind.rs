//! What rebinding costs: `start` with many libraries loaded, and an uncontended pthread lock.

#[cfg(tuned)]
mod measure;

#[cfg(not(tuned))]
fn main() {}

#[cfg(tuned)]
fn main() {
    linux::main();
}

#[cfg(tuned)]
#[allow(clippy::undocumented_unsafe_blocks, reason = "this calls C as its manual says")]
mod linux {
    use std::ffi::{CString, c_int, c_void};
    use std::hint::black_box;
    use std::path::Path;
    use std::process::Command;
    use std::time::{Duration, Instant};

    use stack_recorder::{Contention, Heap, StackRecorder};

    use crate::measure::{heading, interleaved, is_wanted, median, nanoseconds_each, process_cpu};

    const LIBRARIES: usize = 100;
    /// Has the name of a setting, in a process that measures the first `start`.
    const CHILD: &str = "REBIND_BENCH_CHILD";
    /// Has the folder of the small libraries, if that process is to load those.
    const SMALL: &str = "REBIND_BENCH_FOLDER";

    fn start(rebinds: bool) -> StackRecorder {
        let builder = StackRecorder::builder().register(Contention::default().rebind(rebinds));
        builder.register(Heap::default().rebind(rebinds)).symbolize(false).start().unwrap()
    }

    fn milliseconds(work: impl FnOnce()) -> f64 {
        let began = Instant::now();
        work();
        began.elapsed().as_secs_f64() * 1e3
    }

    /// The first libraries in the C library's folder that load, with those that they need.
    fn load_system_libraries() {
        extern "C" fn count(_: *mut libc::dl_phdr_info, _: usize, total: *mut c_void) -> c_int {
            unsafe { *total.cast::<usize>() += 1 };
            0
        }
        let loaded = || {
            let mut total = 0_usize;
            unsafe { libc::dl_iterate_phdr(Some(count), (&raw mut total).cast()) };
            // The program and the vDSO are no libraries.
            total - 2
        };
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc =
            Path::new(maps.split_whitespace().find(|it| it.ends_with("/libc.so.6")).unwrap());
        let entries = std::fs::read_dir(libc.parent().unwrap()).unwrap();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        paths.sort();
        // These replace the C library's functions, or must come first.
        let is_tool = |name: &str| ["san", "alloc", "SegFault"].iter().any(|it| name.contains(it));
        for path in paths.iter().filter(|path| !path.is_symlink()) {
            let name = path.file_name().unwrap().to_string_lossy();
            if name.contains(".so.") && !is_tool(&name) && loaded() < LIBRARIES {
                open(path);
            }
        }
        assert!(loaded() >= LIBRARIES, "the system has too few libraries");
    }

    fn open(path: &Path) {
        let path = CString::new(path.to_str().unwrap()).unwrap();
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
    }

    fn use_plugin() {
        unsafe {
            let plugin = libc::dlopen(c"libnss_hesiod.so.2".as_ptr(), libc::RTLD_LAZY);
            assert!(!libc::dlsym(plugin, c"_nss_hesiod_setpwent".as_ptr()).is_null());
            libc::dlclose(plugin);
        }
    }

    /// Prints a figure for each row of the table.
    fn child(rebinds: bool) {
        match std::env::var_os(SMALL) {
            Some(folder) => {
                (0..LIBRARIES).for_each(|n| open(&Path::new(&folder).join(format!("{n}.so"))))
            }
            None => load_system_libraries(),
        }
        let mut recorder = None;
        let first = milliseconds(|| recorder = Some(start(rebinds)));
        let stop = milliseconds(|| drop(recorder.take().unwrap().stop()));
        let second = milliseconds(|| recorder = Some(start(rebinds)));
        std::thread::sleep(Duration::from_millis(200));
        let before = process_cpu();
        std::thread::sleep(Duration::from_secs(1));
        let idle = (process_cpu() - before) * 1e3;
        let cycles = milliseconds(|| (0..100).for_each(|_| use_plugin())) / 100.0;
        println!("{first} {stop} {second} {idle} {cycles}");
    }

    fn build_small_libraries(folder: &Path) {
        let cc = |arguments: &[&str]| {
            assert!(
                Command::new("cc").args(arguments).current_dir(folder).status().unwrap().success()
            );
        };
        cc(&["-O2", "-fPIC", "-c", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rebind/library.c")]);
        for number in 0..LIBRARIES {
            let (id, name) =
                (format!("-Wl,-z,now,--build-id=0x{number:016x}"), format!("{number}.so"));
            cc(&["-shared", "library.o", &id, "-o", &name]);
        }
    }

    fn starts(title: &str, folder: Option<&Path>) {
        let run = |setting| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.envs(folder.map(|folder| (SMALL, folder)));
            let output = String::from_utf8(command.env(CHILD, setting).output().unwrap().stdout);
            Vec::from_iter(output.unwrap().split_whitespace().map(|it| it.parse::<f64>().unwrap()))
        };
        let rounds = [(); 3].map(|()| ["on", "off"].map(run));
        heading(&[title, "Rebinding", "No rebinding", "Ratio"]);
        let rows = [
            "The first `start`",
            "`stop`",
            "A later `start`",
            "CPU in an idle second",
            "`dlopen`, `dlsym` and `dlclose`",
        ];
        for (index, row) in rows.iter().enumerate() {
            let [on, off] =
                [0, 1].map(|side| median(rounds.each_ref().map(|it| it[side][index]).into()));
            println!("| {row} | {on:.2} | {off:.2} | {:.2} |", on / off);
        }
    }

    #[inline(never)]
    fn mutex() -> f64 {
        static mut LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;
        let lock = black_box(&raw mut LOCK);
        nanoseconds_each(1_000_000, |_| unsafe {
            libc::pthread_mutex_lock(lock);
            libc::pthread_mutex_unlock(lock);
        })
    }

    #[inline(never)]
    fn rwlock() -> f64 {
        static mut LOCK: libc::pthread_rwlock_t = libc::PTHREAD_RWLOCK_INITIALIZER;
        let lock = black_box(&raw mut LOCK);
        nanoseconds_each(1_000_000, |_| unsafe {
            libc::pthread_rwlock_rdlock(lock);
            libc::pthread_rwlock_unlock(lock);
        })
    }

    fn uncontended() {
        heading(&["Lock and unlock, ns", "Rebinding", "No rebinding", "Ratio"]);
        for (name, case) in [("pthread mutex", mutex as fn() -> f64), ("pthread rwlock", rwlock)] {
            // Both have a recorder's threads, since glibc's locks are faster in a single thread.
            let with = |rebinds| {
                let _recorder = start(rebinds);
                black_box(case)()
            };
            let [on, off] = interleaved(21, [&mut || with(true), &mut || with(false)]);
            println!("| {name} | {on:.2} | {off:.2} | {:.2} |", on / off);
        }
    }

    pub fn main() {
        if let Ok(setting) = std::env::var(CHILD) {
            return child(setting == "on");
        }
        if is_wanted("small") {
            let folder = tempfile::tempdir().unwrap();
            build_small_libraries(folder.path());
            starts("With 100 small libraries, ms", Some(folder.path()));
        }
        if is_wanted("system") {
            starts("With 100 of the system's libraries, ms", None);
        }
        if is_wanted("lock") {
            uncontended();
        }
    }
}
