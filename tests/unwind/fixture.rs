//! C libraries built on the spot, guarded stacks, and signal handlers.

use std::ffi::{CStr, CString, c_void};
use std::path::PathBuf;
use std::process::Command;
use std::ptr::null_mut;

use crate::support;

pub type Callback = extern "C-unwind" fn();
pub type Function = extern "C-unwind" fn(Callback, usize);
pub type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut c_void);

/// A shared library on disk.
pub struct Built {
    pub path: PathBuf,
    _directory: tempfile::TempDir,
}

pub fn build(source: &str, name: &str, flags: &[&str]) -> Built {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = directory.path().canonicalize().unwrap().join(name);
    let source = format!("{}/tests/unwind/{source}", env!("CARGO_MANIFEST_DIR"));
    // A cross compiler, perhaps with flags.
    let compiler = std::env::var("TEST_CC").unwrap_or("cc".into());
    let mut words = compiler.split_whitespace();
    let mut cc = Command::new(words.next().unwrap());
    cc.args(words);
    support::run(cc.args(["-shared", "-fPIC", "-O2", &source]).args(flags).arg("-o").arg(&path));
    Built { path, _directory: directory }
}

/// `frames.c`, loaded for good.
pub fn frames(flags: &[&str]) -> Library {
    build("frames.c", "libframes.so", flags).open()
}

impl Built {
    pub fn open(&self) -> Library {
        self.open_with(|path| unsafe { libc::dlopen(path, libc::RTLD_LAZY) })
    }

    #[cfg(target_env = "gnu")]
    pub fn open_in(&self, namespace: libc::Lmid_t) -> Library {
        self.open_with(|path| unsafe { libc::dlmopen(namespace, path, libc::RTLD_LAZY) })
    }

    fn open_with(&self, open: impl FnOnce(*const libc::c_char) -> *mut c_void) -> Library {
        let path = CString::new(self.path.to_str().unwrap()).unwrap();
        let handle = open(path.as_ptr());
        assert!(!handle.is_null(), "cannot load {path:?}");
        Library(handle)
    }
}

pub struct Library(*mut c_void);

impl Library {
    pub fn function(&self, name: &CStr) -> Function {
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        assert!(!address.is_null(), "no {name:?}");
        unsafe { std::mem::transmute::<*mut c_void, Function>(address) }
    }

    pub fn close(self) {
        assert_eq!(unsafe { libc::dlclose(self.0) }, 0);
    }
}

/// Memory between two inaccessible pages.
pub struct Guarded {
    pub start: usize,
    pub end: usize,
}

const PAGE: usize = 4096;

impl Guarded {
    pub fn new(size: usize) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let all = unsafe { libc::mmap(null_mut(), size + 2 * PAGE, libc::PROT_NONE, flags, -1, 0) };
        let (start, access) = (all as usize + PAGE, libc::PROT_READ | libc::PROT_WRITE);
        assert_eq!(unsafe { libc::mprotect(start as *mut c_void, size, access) }, 0);
        Guarded { start, end: start + size }
    }

    /// Makes this the calling thread's alternate signal stack, for good.
    pub fn into_alternate_stack(self) -> &'static mut [u8] {
        let (ss_sp, ss_size) = (self.start as *mut c_void, self.end - self.start);
        std::mem::forget(self);
        let stack = libc::stack_t { ss_sp, ss_size, ss_flags: 0 };
        assert_eq!(unsafe { libc::sigaltstack(&stack, null_mut()) }, 0);
        unsafe { std::slice::from_raw_parts_mut(ss_sp.cast(), ss_size) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        unsafe {
            libc::munmap((self.start - PAGE) as *mut c_void, self.end - self.start + 2 * PAGE)
        };
    }
}

/// A function that has no file and no unwind tables, and the page that it is on.
pub fn generated() -> (Guarded, Function) {
    /// `push rsi; call rdi; pop rsi; ret`
    #[cfg(target_arch = "x86_64")]
    const CODE: [u8; 5] = [0x56, 0xff, 0xd7, 0x5e, 0xc3];
    /// `str x30, [sp, -16]!; blr x0; ldr x30, [sp], 16; ret`
    #[cfg(target_arch = "aarch64")]
    const CODE: [u32; 4] = [0xf81f_0ffe, 0xd63f_0000, 0xf841_07fe, 0xd65f_03c0];

    let page = Guarded::new(PAGE);
    let function = unsafe {
        std::ptr::write(page.start as *mut _, CODE);
        assert_eq!(libc::mprotect(page.start as _, PAGE, libc::PROT_READ | libc::PROT_EXEC), 0);
        std::mem::transmute::<usize, Function>(page.start)
    };
    (page, function)
}

/// From then on, libgcc's unwinder takes a lock.
pub fn register_a_jit_frame() {
    /// A CIE with no instructions, and the end of the section.
    static EH_FRAME: [u32; 5] = [12, 0, u32::from_le_bytes([1, 0, 1, 0x78]), 16, 0];
    static ONCE: std::sync::Once = std::sync::Once::new();

    unsafe extern "C" {
        fn __register_frame(section: *const u32);
    }
    ONCE.call_once(|| unsafe { __register_frame(EH_FRAME.as_ptr()) });
}

pub fn handle(signal: i32, flags: i32, handler: Handler) {
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = handler as usize;
    action.sa_flags = flags | libc::SA_SIGINFO | libc::SA_RESTART;
    assert_eq!(unsafe { libc::sigaction(signal, &action, null_mut()) }, 0);
}

pub fn raise(signal: i32) {
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}
