//! Kinds that live in the C program's own statics, so that checking whether one is on takes a single
//! load. Only [`Kind::declared`] may run in a signal handler.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use stack_recorder::DynKind;

use crate::arguments::{Text, array, required};
use crate::status::{Failure, Status, guarded};

// The values of `Kind::state`. A kind starts as zeros, and the first `stackrec_kind_init` claims it.
const UNDECLARED: u64 = 0;
const CLAIMED: u64 = 1;
const DECLARED: u64 = 2;

/// `storage` holds a [`DynKind`]. It comes first, so that the C header's inline functions can read
/// the kind's first word, which is zero while the kind is off.
#[repr(C, align(8))]
pub struct Kind {
    storage: UnsafeCell<[MaybeUninit<u64>; 127]>,
    state: AtomicU64,
}

#[repr(C)]
pub struct SampleType {
    name: Text,
    unit: Text,
}

impl Kind {
    /// The library's kind, if `stackrec_kind_init` has finished with it. Any context.
    #[inline(always)]
    pub fn declared(kind: Option<&'static Self>) -> Result<&'static DynKind, Status> {
        match kind {
            None => Err(Status::ErrorNull),
            Some(kind) if kind.state.load(Acquire) == DECLARED => {
                // SAFETY: `init` has written a kind there, of which only the atomics change.
                Ok(unsafe { &*kind.storage.get().cast() })
            }
            Some(_) => Err(Status::ErrorInvalid),
        }
    }

    /// Makes this a kind with the names of `model`.
    ///
    /// # Safety
    /// The caller has moved `state` to `CLAIMED`, and `model` has `N` values.
    unsafe fn init<const N: usize>(&'static self, model: &DynKind) {
        const { assert!(size_of::<stack_recorder::Kind<N>>() <= 127 * 8) };
        let types = std::array::from_fn(|index| model.sample_types()[index]);
        let kind = MaybeUninit::new(stack_recorder::Kind::<N>::new(model.name(), types));
        let (from, to) = (kind.as_ptr(), self.storage.get().cast::<stack_recorder::Kind<N>>());
        // SAFETY: the kind fits, and the claim keeps other writers out. The first word is skipped:
        // other threads may be reading it, and it is zero already, as for a kind that is off.
        unsafe {
            let rest = size_of_val(&kind) - 8;
            from.cast::<u8>().add(8).copy_to_nonoverlapping(to.cast::<u8>().add(8), rest);
        }
        self.state.store(DECLARED, Release);
    }
}

/// The engine goes on using a kind, so `dlclose` must not take away the library that holds it.
#[cfg(unix)]
fn keep_loaded(kind: &Kind) {
    let mut module = MaybeUninit::<libc::Dl_info>::uninit();
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
    // SAFETY: `dladdr` fills in the module when it succeeds, and with `RTLD_NOLOAD` nothing new runs.
    unsafe {
        if libc::dladdr(std::ptr::from_ref(kind).cast(), module.as_mut_ptr()) != 0
            && libc::dlopen(module.assume_init().dli_fname, flags).is_null()
        {
            // The kind is in the executable, which is never unloaded. The program's next `dlerror`
            // must not report our failure.
            libc::dlerror();
        }
    }
}

#[cfg(not(unix))]
fn keep_loaded(_: &Kind) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn stackrec_kind_init(
    kind: Option<&'static Kind>,
    name: Text,
    types: *const SampleType,
    count: usize,
) -> Status {
    guarded(|| {
        let (kind, name) = (required(kind, "kind")?, name.required_str("name")?);
        let init_by_count = [
            Kind::init::<1>,
            Kind::init::<2>,
            Kind::init::<3>,
            Kind::init::<4>,
            Kind::init::<5>,
            Kind::init::<6>,
            Kind::init::<7>,
            Kind::init::<8>,
        ];
        let Some(init) = init_by_count.get(count.wrapping_sub(1)) else {
            let message = format!("kind {name:?} has {count} values: give it from 1 to 8");
            return Err(Failure(Status::ErrorValueCount, message));
        };
        // SAFETY: the header requires `count` sample types at `types`.
        let types = unsafe { array(types, count) }
            .map_err(|status| Failure::bad_argument(status, "types"))?;
        let names = |of: &SampleType| {
            Ok((of.name.required_str("a type's name")?, of.unit.required_str("a unit")?))
        };
        let model =
            DynKind::new(name, &types.iter().map(names).collect::<Result<Vec<_>, Failure>>()?)?;
        keep_loaded(kind);
        // After `init`, the next turn finds `DECLARED` and leaves the loop.
        loop {
            match kind.state.compare_exchange(UNDECLARED, CLAIMED, Acquire, Acquire) {
                // SAFETY: this thread has claimed the kind, and `init` was chosen by the number of values.
                Ok(_) => unsafe { init(kind, model) },
                Err(CLAIMED) => std::thread::yield_now(),
                Err(_) => break,
            }
        }
        match Kind::declared(Some(kind)) {
            Ok(old) if (old.name(), old.sample_types()) == (name, model.sample_types()) => Ok(()),
            Ok(old) => Err(Failure::invalid(format!(
                "this stackrec_kind is already {:?}, with other names: give {name:?} its own",
                old.name()
            ))),
            Err(_) => Err(Failure::invalid("a stackrec_kind must start as zeros: make it static")),
        }
    })
}
