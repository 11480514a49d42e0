//! Decides whether a sleep is for a lock, and for which. Any context.
//!
//! The arguments cannot tell. The second notification of a `Condvar` gives it the value of a contended
//! `Mutex`, and `park` sleeps on the value of a `RwLock` that has every kind of waiter. So the sleeper's
//! functions decide. Where they have no names, the arguments rule out what they can, and the rest is
//! recorded as [unconfirmed](crate::source::contention::unconfirmed).

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::functions::role_of;
use super::{Call, WAIT, parking_lot, std_locks};
use crate::Stack;
use crate::record::StackInternals;
use crate::source::contention::table::LockId;
use crate::source::contention::unconfirmed::SleeperFrames;
use crate::symbols::sleeps::{FRAMES, Role};
use crate::unwind::modules;

/// Return addresses of calls that are never for a lock, so that an idle thread need not unwind its
/// stack at each sleep. They are in modules that stay loaded.
static NOT_LOCKS: [AtomicUsize; 61] = [const { AtomicUsize::new(0) }; 61];

fn not_lock_entry(return_address: usize) -> &'static AtomicUsize {
    &NOT_LOCKS[return_address % NOT_LOCKS.len()]
}

/// False if it is certain, without a stack, that a call of `WAIT` or `WAIT_BITSET` is for no lock.
#[inline(always)]
pub(super) fn may_be_for_lock(call: &Call) -> bool {
    let has_arguments = match call.operation as c_int {
        WAIT => call.value as u32 == 1,
        _ => call.timeout == 0 && call.bitset as c_int == libc::FUTEX_BITSET_MATCH_ANY,
    };
    let return_address = call.forwarded_from().unwrap_or(call.return_address);
    has_arguments && not_lock_entry(return_address).load(Relaxed) != return_address
}

/// A sleep that is to be recorded.
pub(super) struct Sleep {
    pub lock: LockId,
    pub unconfirmed: Option<SleeperFrames>,
}

impl Sleep {
    /// `stack` was captured inside `call`.
    pub fn of(call: &Call, stack: &Stack) -> Option<Self> {
        let frames = stack.site().map_or(&[][..], |site| site.frames());
        let index_of = |return_address: usize| {
            frames.iter().position(|frame| frame.address() + 1 == return_address as u64)
        };
        let caller =
            call.forwarded_from().and_then(index_of).or_else(|| index_of(call.return_address));
        let frames = &frames[caller.unwrap_or(frames.len())..];
        let roles = frames.iter().take(FRAMES).map(|&frame| role_of(frame));
        let deciding = roles.enumerate().find(|&(_, role)| role != Some(Role::Wrapper));

        let is_parking_lot = call.operation as c_int == WAIT;
        let Some((depth, Some(role))) = deciding else {
            let lock =
                if is_parking_lot { parking_lot::guess(call) } else { std_locks::guess(call) }?;
            return Some(Self { lock, unconfirmed: SleeperFrames::new(frames) });
        };
        if (depth, role) == (0, Role::Other)
            && frames[0].module().is_some_and(modules::is_permanent)
        {
            let return_address = frames[0].address() as usize + 1;
            not_lock_entry(return_address).store(return_address, Relaxed);
        }
        let lock = match is_parking_lot {
            true => (role == Role::ParkingLotLock).then(|| parking_lot::lock_of(call)),
            false => std_locks::lock_of(call, role),
        }?;
        Some(Self { lock, unconfirmed: None })
    }
}
