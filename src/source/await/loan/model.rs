//! A loan under loom: the real file, compiled once more against loom's atomics.
#![allow(clippy::duplicate_mod, reason = "that is the point")]

#[path = "count.rs"]
mod count;

mod shared {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::AtomicUsize;
}

use std::sync::Arc;

use count::Loan;

/// Uses a waker and gives it up. Returns how many values it took, and how often it would free.
fn finish(loan: &Loan<u8>) -> [u8; 2] {
    // SAFETY: the caller has a waker's share, and ends the loan only if that is the last.
    unsafe {
        loan.with_value(|&value| assert_eq!(value, 1));
        if !loan.is_last_waker() && loan.leave_unless_last() {
            return [0, 0];
        }
        let (value, is_unowned) = loan.end();
        [value, is_unowned.into()]
    }
}

#[test]
fn each_value_is_taken_once_and_the_point_is_freed_once() {
    loom::model(|| {
        #[expect(clippy::arc_with_non_send_sync, reason = "loom runs its threads on one")]
        let loan = Arc::new(Loan::new());
        // SAFETY: it is new.
        unsafe { loan.lend(1) };
        loan.add_waker();
        let wakers =
            [loan.clone(), loan.clone()].map(|loan| loom::thread::spawn(move || finish(&loan)));
        if !loan.is_lent() {
            // SAFETY: it is not lent.
            unsafe { loan.lend(1) };
            assert_eq!(finish(&loan), [1, 0]);
        }
        let task_frees = u8::from(loan.let_go());
        let [one, other] = wakers.map(|waker| waker.join().unwrap());
        assert_eq!((one[0] + other[0], one[1] + other[1] + task_frees), (1, 1));
    });
}
