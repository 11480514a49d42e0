//! Calls that reach the profiler only through rebound imports.

use std::ffi::{c_int, c_void};
use std::thread::Builder;

use super::{Context, Round, room, work};
use crate::fixture;

/// Two threads fight over a lock of std, of parking_lot and of pthread, and call `malloc`. Some of the
/// calls come from a library that is loaded for the round.
pub fn rebound_calls(_: &Context) -> Round {
    static STD: std::sync::Mutex<()> = std::sync::Mutex::new(());
    static PARKING_LOT: parking_lot::RwLock<()> = parking_lot::RwLock::new(());
    static mut PTHREAD: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;

    fn contend([probe, allocate]: [extern "C" fn() -> c_int; 2]) {
        drop((STD.lock(), work()));
        drop((PARKING_LOT.write(), work()));
        unsafe {
            assert_eq!(libc::pthread_mutex_lock(&raw mut PTHREAD), 0);
            let block: *mut c_void = libc::malloc(fastrand::usize(..50_000));
            work();
            libc::free(std::hint::black_box(libc::realloc(block, fastrand::usize(1..50_000))));
            assert_eq!(libc::pthread_mutex_unlock(&raw mut PTHREAD), 0);
        }
        assert_eq!((probe(), allocate()), (libc::ETIMEDOUT, 0));
    }
    let built = ["-Wl,-z,relro,-z,now", "-Wl,-z,lazy"]
        .map(|binding| fixture::build("../rebind/library.c", "libcalls.so", &[binding]));
    Box::new(move || {
        let (_room, library) = (room(), built[fastrand::usize(..2)].open());
        let functions = [c"probe", c"allocate"]
            .map(|name| unsafe { std::mem::transmute_copy(&library.function(name)) });
        let rival = Builder::new().name("rival".into()).spawn(move || contend(functions)).unwrap();
        contend(functions);
        rival.join().unwrap();
        library.close();
    })
}
