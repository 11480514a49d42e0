//! Threads that come and go, are interrupted, wait, or have little stack left.

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::Mutex;
use std::thread::Builder;
use std::time::Duration;

use stack_recorder::{Labels, Markers, Operation, sync};

use super::{Context, HELD, NOTES, Round, note, room, work};
use crate::fixture;

/// Each thread leaves a block and a hold for this one to release after its death.
pub fn churn(_: &Context) -> Round {
    Box::new(|| {
        let _room = room();
        let body = || {
            let _label = Labels::new().with("request", fastrand::i64(..)).enter();
            (0..fastrand::u8(..8)).for_each(|_| work());
            (vec![1u8; fastrand::usize(..20_000)], HELD.hold([1]))
        };
        let threads = [(); 3].map(|()| Builder::new().name("brief".into()).spawn(body).unwrap());
        drop(threads.map(|thread| thread.join().unwrap()));
    })
}

pub fn nearly_full_stack(_: &Context) -> Round {
    const LEFT: usize = 6 << 10;

    #[inline(never)]
    fn descend(floor: usize) {
        let here = &raw const floor as usize;
        match here - floor {
            ..LEFT => (0..20).for_each(|_| work()),
            room if room > 64 << 10 => stride(floor),
            _ => descend(floor),
        }
        black_box(&floor);
    }
    #[inline(never)]
    fn stride(floor: usize) {
        let filler = std::mem::MaybeUninit::<[u8; 32 << 10]>::uninit();
        descend(floor);
        black_box(&filler);
    }
    Box::new(|| unsafe {
        // Their handler runs on the thread's own stack.
        refuse_signals();
        let (mut attributes, mut floor, mut size) = (std::mem::zeroed(), std::ptr::null_mut(), 0);
        assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
        libc::pthread_attr_getstack(&attributes, &mut floor, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
        descend(floor as usize);
    })
}

static BUSY: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// Makes this thread a target of [`signals`] until it drops.
pub struct Busy(i32);

impl Busy {
    pub fn enter() -> Self {
        let id = unsafe { libc::gettid() };
        BUSY.lock().unwrap().push(id);
        Self(id)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.lock().unwrap().retain(|&id| id != self.0);
    }
}

/// The kernel fires a CPU timer only at its own ticks, whatever rate is asked for. So this interrupts
/// each busy load a thousand times a second, with a handler that records.
pub fn signals(_: &Context) -> Round {
    extern "C" fn sample(_: i32, _: *mut libc::siginfo_t, context: *mut c_void) {
        match note() {
            values if values[1] % 2 == 0 => NOTES.record(values),
            values => unsafe { NOTES.record_interrupted(context, values) },
        }
    }
    fixture::handle(libc::SIGUSR1, 0, sample);
    Box::new(|| {
        for &thread in BUSY.lock().unwrap().iter() {
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, libc::SIGUSR1) };
        }
        std::thread::sleep(Duration::from_micros(900));
    })
}

/// Keeps those of [`signals`] from this thread, for good.
pub fn refuse_signals() {
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGUSR1);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
}

pub fn locks(_: &Context) -> Round {
    static SHARED: sync::Mutex<Vec<Vec<u8>>> = sync::Mutex::new(Vec::new());
    fn contend() {
        for _ in 0..10 {
            let (_span, mut blocks) = (Markers::span("in turn"), SHARED.lock());
            blocks.truncate(8);
            blocks.insert(0, vec![1; fastrand::usize(..10_000)]);
            work();
        }
    }
    Box::new(|| {
        let (_room, first) = (room(), SHARED.lock());
        let rival = Builder::new().name("rival".into()).spawn(contend).unwrap();
        std::thread::sleep(Duration::from_micros(200));
        drop(first);
        contend();
        rival.join().unwrap();
    })
}

pub fn tasks(_: &Context) -> Round {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    Box::new(move || {
        let task = || async {
            work();
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..2))).await;
            work();
        };
        let [cancelled, awaited @ ..] =
            [(); 8].map(|()| runtime.spawn(Operation::track("task", task())));
        runtime.block_on(async {
            tokio::task::yield_now().await;
            cancelled.abort();
            for task in awaited {
                task.await.unwrap();
            }
        });
    })
}
