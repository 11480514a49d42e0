//! A plugin with far more thread-local storage than the C library could make static.

use std::alloc::System;
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

use stack_recorder::{Allocator, Contention, Cpu, Heap, Kind, Labels, StackRecorder, Unit};

static EVENTS: Kind<1> = Kind::new("events", [("events", Unit::Count)]);
static RECORDER: Mutex<Option<StackRecorder>> = Mutex::new(None);

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(System);

thread_local! {
    static OWN: [Cell<u8>; 64 << 10] = const { [const { Cell::new(0) }; 64 << 10] };
}

/// Gives how often this thread has called it before.
#[unsafe(no_mangle)]
extern "C" fn plugin_use_thread_locals() -> u8 {
    OWN.with(|own| {
        let last = black_box(own).last().unwrap();
        last.replace(last.get() + 1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn plugin_start(with_sources: bool) {
    let mut builder = StackRecorder::builder().register(&EVENTS);
    if with_sources {
        builder = builder.register(Cpu::default().interval(Duration::from_millis(1)));
        builder = builder.register(Heap::default());
    }
    let recorder = builder.thread_labels(true).symbolize(false).start().unwrap();
    // In a forked child, this replaces the parent's.
    std::mem::forget(RECORDER.lock().unwrap().replace(recorder));
}

#[unsafe(no_mangle)]
extern "C" fn plugin_start_contention() {
    let builder = StackRecorder::builder().register(Contention::exact()).symbolize(false);
    *RECORDER.lock().unwrap() = Some(builder.start().unwrap());
}

#[unsafe(no_mangle)]
extern "C" fn plugin_from_env() {
    static STEPS: Kind<1> = Kind::new("steps", [("steps", Unit::Count)]);
    let builder = StackRecorder::builder().register(&STEPS).symbolize(false);
    std::mem::forget(builder.start_from_env().unwrap());
    STEPS.record([1]);
}

#[unsafe(no_mangle)]
extern "C" fn plugin_record(count: i64) {
    EVENTS.record([count]);
    black_box(());
}

/// Allocates and frees 1 GiB in blocks of 64 KiB, which it never touches.
#[unsafe(no_mangle)]
extern "C" fn plugin_allocate() {
    for _ in 0..1 << 14 {
        black_box(Vec::<u8>::with_capacity(64 << 10));
    }
}

/// Labels the rest of the calling thread's life.
#[unsafe(no_mangle)]
extern "C" fn plugin_label(number: i64) {
    std::mem::forget(Labels::new().with("number", number).enter());
}

/// # Safety
/// `path` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn plugin_stop(path: *const c_char) {
    // SAFETY: the caller passes a C string.
    let path = unsafe { CStr::from_ptr(path) }.to_str().unwrap();
    RECORDER.lock().unwrap().take().unwrap().stop().unwrap().write_pprof(path).unwrap();
}
