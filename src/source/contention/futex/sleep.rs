//! Decides whether a sleep is for a lock, and for which. Any context.
//!
//! The arguments cannot tell. The second notification of a `Condvar` gives it the value of a contended
//! `Mutex`, and `park` sleeps on the value of a `RwLock` that has every kind of waiter. So the sleeper's
//! functions decide. They cannot if they have no names, or if the lock was inlined into its only caller, as
//! `opt-level = "z"` does. The memory around the word then rules a lock in or out where it can. What is left
//! is recorded as [unconfirmed](crate::source::contention::unconfirmed) if names may yet come.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::functions::role_of;
use super::parking_lot::Parked;
use super::{Call, Evidence, WAIT, std_locks};
use crate::Stack;
use crate::record::StackInternals;
use crate::source::contention::table::{Family, LockId};
use crate::source::contention::unconfirmed::SleeperFrames;
use crate::symbols::sleeps::{FRAMES, Role};
use crate::unwind::{Frame, Origin, Registers, StackBounds, modules, walk};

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
    pub parked: Option<Parked>,
    pub unconfirmed: Option<SleeperFrames>,
}

impl Sleep {
    /// `stack` was captured inside `call`.
    pub fn of(call: &Call, stack: &Stack) -> Option<Self> {
        let frames = from_caller(call, stack.site().map_or(&[], |site| site.frames()));
        match frames.len() > FRAMES || frames.last().is_some_and(|&it| it != Frame::TRUNCATED) {
            true => Self::with_frames(call, frames),
            false => Self::with_own_walk(call),
        }
    }

    /// For a stack that `max_depth` or the memory limit has cut short.
    #[cold]
    #[inline(never)]
    fn with_own_walk(call: &Call) -> Option<Self> {
        /// Enough for the hooks of two unoptimized engines.
        const OWN_FRAMES: usize = 12;

        let (mut frames, mut bounds) =
            ([Frame::TRUNCATED; OWN_FRAMES + FRAMES + 1], StackBounds::UNKNOWN);
        // SAFETY: the bounds are new, and the registers are those of this frame.
        let count = unsafe { walk(&Registers::here(), Origin::Here, &mut bounds, &mut frames) };
        Self::with_frames(call, from_caller(call, &frames[..count]))
    }

    /// `frames` begin at the caller of `syscall`.
    fn with_frames(call: &Call, frames: &[Frame]) -> Option<Self> {
        let roles = frames.iter().take(FRAMES).map(|&frame| role_of(frame));
        let deciding = roles.enumerate().find(|&(_, role)| role != Some(Role::Wrapper));
        let role = deciding.and_then(|(_, role)| role);
        if role == Some(Role::NotLock)
            || (role == Some(Role::Other) && std_locks::is_like_park(call))
        {
            if let (Some((0, _)), [caller, ..]) = (deciding, frames)
                && caller.module().is_some_and(modules::is_permanent)
            {
                let return_address = caller.address() as usize + 1;
                not_lock_entry(return_address).store(return_address, Relaxed);
            }
            return None;
        }
        let parked = (call.operation as c_int == WAIT).then(|| Parked::of(call));
        let (lock, evidence) = match (parked, role) {
            // Without a `ThreadData`, the word is the lock's own.
            (Some(None), Some(Role::ParkingLotLock)) => {
                (LockId::new(call.word, Family::Plain), Evidence::Certain)
            }
            (Some(parked), Some(Role::ParkingLotLock)) => (parked?.lock(), Evidence::Certain),
            (Some(parked), _) => (parked?.lock(), parked?.evidence()?),
            (None, None | Some(Role::Other)) => std_locks::guess(call)?,
            (None, Some(role)) => (std_locks::lock_of(call, role)?, Evidence::Certain),
        };
        let unconfirmed = match (evidence, role) {
            (Evidence::Certain, _) => None,
            (Evidence::Possible, None) => Some(SleeperFrames::new(frames)?),
            // Another thread is known to be waiting for this very lock.
            (Evidence::Possible, Some(_)) if lock.busy_slot().is_some() => None,
            (Evidence::Possible, Some(_)) => return None,
        };
        Some(Self { lock, parked: parked.flatten(), unconfirmed })
    }
}

/// The part of a stack that begins at the caller of `syscall`, which is empty if that is not there.
fn from_caller<'a>(call: &Call, frames: &'a [Frame]) -> &'a [Frame] {
    let index_of = |return_address: usize| {
        frames.iter().position(|frame| frame.address() + 1 == return_address as u64)
    };
    let caller = call.forwarded_from().and_then(index_of).or_else(|| index_of(call.return_address));
    &frames[caller.unwrap_or(frames.len())..]
}
