//! What C and C++ libraries allocate.

use std::ffi::{CStr, CString, c_int, c_void};
use std::process::Command;

use stack_recorder::Heap;

use crate::support::{isolated, run};
use crate::{Global, malloc, of_part, part, totals, unnamed};

struct Library(*mut c_void);

impl Library {
    /// Compiles a file of this folder, and opens it.
    fn build(compiler: &str, source: &str, flags: c_int) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("library.so");
        let source = format!("{}/tests/heap_rebound/{source}", env!("CARGO_MANIFEST_DIR"));
        let options = ["-shared", "-fPIC", "-fno-builtin", "-O0", &source, "-o"];
        run(Command::new(compiler).args(options).arg(&path));
        Self::open(&CString::new(path.to_str().unwrap()).unwrap(), flags)
    }

    fn open(name: &CStr, flags: c_int) -> Self {
        // SAFETY: these libraries have no constructors that could do harm.
        let handle = unsafe { libc::dlopen(name.as_ptr(), flags) };
        assert!(!handle.is_null(), "cannot open {name:?}");
        Self(handle)
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F>(&self, name: &CStr) -> F {
        // SAFETY: the library stays open, and the caller vouches for the type.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            assert!(!address.is_null(), "there is no {name:?}");
            std::mem::transmute_copy(&address)
        }
    }
}

#[test]
fn a_plugin_opened_with_deepbind_is_seen_and_counted_once() {
    isolated(|| {
        for (global, binding) in
            [(Global::System, libc::RTLD_NOW), (Global::Allocator, libc::RTLD_LAZY)]
        {
            global.select();
            let recorder = unnamed(Heap::exact()).start().unwrap();
            let plugin = Library::build("cc", "plugin.c", binding | libc::RTLD_DEEPBIND);
            // SAFETY: these are the types in plugin.c.
            let (leak, stacked, release): (
                extern "C" fn(),
                extern "C" fn(),
                extern "C" fn(*mut c_void),
            ) = unsafe {
                (plugin.function(c"leak"), plugin.function(c"stacked"), plugin.function(c"release"))
            };
            part("leak", || leak());
            part("stacked", || stacked());
            release(part("host", || malloc(7000)));
            let profile = recorder.stop().unwrap();
            assert_eq!(totals(&profile, "leak"), [1, 5000, 1, 5000]);
            assert_eq!(totals(&profile, "stacked"), [5, 5000, 3, 3000]);
            assert_eq!(totals(&profile, "host"), [1, 7000, 0, 0]);
        }
    });
}

#[test]
#[ignore = "needs g++"]
fn an_exception_from_new_is_caught_and_later_blocks_are_counted() {
    isolated(|| {
        let library = Library::build("g++", "throws.cpp", libc::RTLD_NOW);
        // SAFETY: this is the type in throws.cpp.
        let recover: extern "C" fn() = unsafe { library.function(c"recover") };
        // The first exception allocates the C++ runtime's state.
        recover();
        let recorder = unnamed(Heap::exact()).start().unwrap();
        part("recover", || recover());
        let found = totals(&recorder.stop().unwrap(), "recover");
        // The other block was the exception.
        assert_eq!([found[0], found[2], found[3]], [2, 1, 1000]);
    });
}

#[test]
#[ignore = "needs SQLite"]
fn sqlites_memory_is_what_it_counts_itself() {
    type Handle = *mut c_void;
    type Exec = extern "C" fn(Handle, *const libc::c_char, usize, usize, usize) -> c_int;

    isolated(|| {
        let sqlite = Library::open(c"libsqlite3.so.0", libc::RTLD_LAZY);
        // SAFETY: these are the types in sqlite3.h.
        let (open, exec, used, close) = unsafe {
            (
                sqlite.function::<extern "C" fn(*const libc::c_char, &mut Handle) -> c_int>(
                    c"sqlite3_open",
                ),
                sqlite.function::<Exec>(c"sqlite3_exec"),
                sqlite.function::<extern "C" fn() -> i64>(c"sqlite3_memory_used"),
                sqlite.function::<extern "C" fn(Handle) -> c_int>(c"sqlite3_close"),
            )
        };
        let fill = c"CREATE TABLE t AS WITH RECURSIVE n(i) AS
            (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) SELECT randomblob(1000) FROM n";
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let mut database = std::ptr::null_mut();
        part("sqlite", || {
            assert_eq!(open(c":memory:".as_ptr(), &mut database), 0);
            assert_eq!(exec(database, fill.as_ptr(), 0, 0, 0), 0);
        });
        let in_use =
            || of_part(&recorder.snapshot().unwrap(), "sqlite").total("inuse_space").unwrap();
        // SQLite counts a few bytes more or less for each block.
        let (ours, theirs) = (in_use(), used());
        assert!(theirs > 5 << 20 && (ours - theirs).abs() < theirs / 100, "{ours}, not {theirs}");
        assert_eq!((close(database), in_use()), (0, 0));
    });
}
