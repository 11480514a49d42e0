//! The profilers to compare, each behind one way of starting and stopping it at 100 Hz.

use std::any::Any;
use std::ffi::{CStr, c_char, c_void};

use stack_recorder::{Builder, Cpu, StackRecorder, Wall};

/// Dropping it stops the profiler.
pub type Running = Box<dyn Any>;

pub struct Profiler {
    pub name: &'static str,
    pub is_ours: bool,
    /// `None` if it is not installed.
    pub start: fn() -> Option<Running>,
}

const fn ours(name: &'static str, start: fn() -> Option<Running>) -> Profiler {
    Profiler { name, is_ours: true, start }
}

pub const PROFILERS: [Profiler; 7] = [
    ours("Cpu", || start(StackRecorder::builder().register(Cpu::default()))),
    ours("Wall", || start(StackRecorder::builder().register(Wall::default()))),
    ours("Wall and Cpu", || start(both())),
    ours("Wall and Cpu, raw samples", || start(both().raw_samples(1 << 20))),
    ours("Wall and Cpu, trace", || start(both().trace_writer(std::io::sink()))),
    Profiler {
        name: "pprof-rs",
        is_ours: false,
        start: || Some(Box::new(pprof::ProfilerGuard::new(100).expect("pprof-rs starts"))),
    },
    Profiler { name: "gperftools", is_ours: false, start: Gperftools::start },
];

fn both() -> Builder {
    StackRecorder::builder().register(Wall::default()).register(Cpu::default())
}

fn start(builder: Builder) -> Option<Running> {
    Some(Box::new(builder.start().expect("the recorder starts")))
}

/// Its CPU profiler, which samples at 100 Hz by default.
struct Gperftools {
    stop: unsafe extern "C" fn(),
}

impl Gperftools {
    fn start() -> Option<Running> {
        type Start = unsafe extern "C" fn(*const c_char) -> i32;
        let (start, stop) = (symbol(c"ProfilerStart")?, symbol(c"ProfilerStop")?);
        // SAFETY: these are the signatures in gperftools/profiler.h.
        unsafe {
            let start = std::mem::transmute::<*mut c_void, Start>(start);
            let stop = std::mem::transmute::<*mut c_void, unsafe extern "C" fn()>(stop);
            (start(c"/dev/null".as_ptr()) != 0).then(|| Box::new(Self { stop }) as Running)
        }
    }
}

impl Drop for Gperftools {
    fn drop(&mut self) {
        // SAFETY: the profiler was started, and its library is never closed.
        unsafe { (self.stop)() };
    }
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: both names end in a zero.
    unsafe {
        let library = libc::dlopen(c"libprofiler.so.0".as_ptr(), libc::RTLD_NOW);
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr())).filter(|at| !at.is_null())
    }
}
