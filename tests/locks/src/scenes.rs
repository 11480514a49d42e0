//! The standard library's and parking_lot's locks, and the ways to sleep that are not contention.

use std::sync::{Mutex, Once, RwLock};

use crate::scene;

scene! {
    std_mutex: Mutex<()> = Mutex::new(()), labelled: true, |lock, work|
    holder(1, 400) { let _guard = lock.lock(); work() }
    waiter(5, 0) { let _guard = lock.lock(); work() }
}
scene! {
    std_chain: Mutex<()> = Mutex::new(()), labelled: true, |lock, work|
    first(1, 100) { let _guard = lock.lock(); work() }
    second(1, 300) { let _guard = lock.lock(); work() }
    third(1, 200) { let _guard = lock.lock(); work() }
    waiter(3, 0) { let _guard = lock.lock(); work() }
}
scene! {
    std_readers: RwLock<()> = RwLock::new(()), labelled: true, |lock, work|
    writer(1, 400) { let _guard = lock.write(); work() }
    reader(5, 0) { let _guard = lock.read(); work() }
}
// The readers sleep on another word than the writers, and with the value on which `park` sleeps.
scene! {
    std_mixed: RwLock<()> = RwLock::new(()), labelled: true, |lock, work|
    slow_reader(1, 200) { let _guard = lock.read(); work() }
    writer(1, 300) { let _guard = lock.write(); work() }
    reader(4, 0) { let _guard = lock.read(); work() }
}
scene! {
    std_writers: RwLock<()> = RwLock::new(()), labelled: true, |lock, work|
    first(1, 400) { let _guard = lock.write(); work() }
    second(1, 200) { let _guard = lock.write(); work() }
    reader(4, 0) { let _guard = lock.read(); work() }
}
scene! {
    std_once: Once = Once::new(), labelled: true, |once, work|
    holder(1, 400) { once.call_once(work) }
    waiter(5, 0) { once.call_once(|| ()); work() }
}

/// Declares the module `$name`, with scenes for the release of parking_lot that is `$release`.
#[macro_export]
macro_rules! parking_lot_scenes {
    ($name:ident, $release:ident) => {
        pub mod $name {
            use $release::{Mutex, Once, RwLock};

            $crate::scene! {
                mutex: Mutex<()> = Mutex::new(()), labelled: true, |lock, work|
                holder(1, 400) { let _guard = lock.lock(); work() }
                waiter(5, 0) { let _guard = lock.lock(); work() }
            }
            $crate::scene! {
                chain: Mutex<()> = Mutex::new(()), labelled: true, |lock, work|
                first(1, 100) { let _guard = lock.lock(); work() }
                second(1, 300) { let _guard = lock.lock(); work() }
                third(1, 200) { let _guard = lock.lock(); work() }
                waiter(3, 0) { let _guard = lock.lock(); work() }
            }
            $crate::scene! {
                readers: RwLock<()> = RwLock::new(()), labelled: true, |lock, work|
                writer(1, 400) { let _guard = lock.write(); work() }
                reader(5, 0) { let _guard = lock.read(); work() }
            }
            // The writer sleeps in the lock's second queue.
            $crate::scene! {
                mixed: RwLock<()> = RwLock::new(()), labelled: true, |lock, work|
                slow_reader(1, 200) { let _guard = lock.read(); work() }
                writer(1, 300) { let _guard = lock.write(); work() }
                reader(4, 0) { let _guard = lock.read(); work() }
            }
            $crate::scene! {
                once: Once = Once::new(), labelled: true, |once, work|
                holder(1, 400) { once.call_once(work) }
                waiter(5, 0) { once.call_once(|| ()); work() }
            }

            #[inline(always)]
            pub fn play() -> String {
                $crate::play_all!(mutex, chain, readers, mixed, once)
            }
        }
    };
}

parking_lot_scenes!(parking, parking_lot);

pub mod idle {
    use std::sync::{Barrier, Condvar, Mutex, OnceLock, mpsc};
    use std::thread::{park, scope, sleep};
    use std::time::Duration;

    /// The two words look like a `RwLock` that has every kind of waiter.
    #[repr(C)]
    struct AfterOnes(#[allow(dead_code, reason = "only a profiler reads it")] u32, Condvar);

    /// Threads sleep on everything but locks. No line expects anything of them.
    pub fn play() -> String {
        let (done, barrier, cell) = (&Mutex::new(false), Barrier::new(2), OnceLock::new());
        let (other_done, other_condvar) =
            (parking_lot::Mutex::new(false), parking_lot::Condvar::new());
        let (sender, receiver) = mpsc::channel();
        // A condition variable sleeps on the count of its notifications, so it can look like any lock.
        let condvars = [0, 1, 2, 3, 5, 6].map(|notifications| {
            let condvar = Condvar::new();
            (0..notifications).for_each(|_| condvar.notify_one());
            AfterOnes(u32::MAX, condvar)
        });
        scope(|threads| {
            for AfterOnes(_, condvar) in &condvars {
                threads.spawn(|| drop(condvar.wait_while(done.lock().unwrap(), |done| !*done)));
            }
            threads.spawn(|| other_condvar.wait_while(&mut other_done.lock(), |done| !*done));
            threads.spawn(move || receiver.recv());
            threads.spawn(|| barrier.wait());
            threads.spawn(|| cell.wait());
            let parked = threads.spawn(park);
            sleep(Duration::from_millis(20));
            condvars[0].1.notify_all();
            sleep(Duration::from_millis(400));
            (*done.lock().unwrap(), *other_done.lock()) = (true, true);
            condvars.iter().for_each(|it| it.1.notify_all());
            other_condvar.notify_all();
            sender.send(()).unwrap();
            barrier.wait();
            cell.set(()).unwrap();
            parked.thread().unpark();
        });
        String::new()
    }
}

#[inline(always)]
pub fn play() -> String {
    crate::play_all!(
        std_mutex,
        std_chain,
        std_readers,
        std_mixed,
        std_writers,
        std_once,
        parking,
        idle
    )
}
