//! Kinds that live in the C program's own statics, so that its check of one is a single load.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use stack_recorder::DynKind;

use crate::arguments::{Text, array, required};
use crate::status::{Failure, Status, guarded};

const BLANK: u64 = 0;
const CLAIMED: u64 = 1;
const DECLARED: u64 = 2;

/// The library's kind comes first, and so its gate is the first word, as the header says.
#[repr(C, align(8))]
pub struct Kind {
    room: UnsafeCell<[MaybeUninit<u64>; 127]>,
    state: AtomicU64,
}

#[repr(C)]
pub struct SampleType {
    name: Text,
    unit: Text,
}

impl Kind {
    /// Any context.
    #[inline(always)]
    pub fn declared(kind: Option<&'static Self>) -> Result<&'static DynKind, Status> {
        match kind {
            None => Err(Status::ErrorNull),
            Some(kind) if kind.state.load(Acquire) == DECLARED => {
                // SAFETY: `place` has put a kind there, of which only the atomics change.
                Ok(unsafe { &*kind.room.get().cast() })
            }
            Some(_) => Err(Status::ErrorInvalid),
        }
    }

    /// Makes this a kind with the names of `model`.
    ///
    /// # Safety
    /// The caller has claimed it, and `model` has `N` values.
    unsafe fn place<const N: usize>(&'static self, model: &DynKind) {
        const { assert!(size_of::<stack_recorder::Kind<N>>() <= 127 * 8) };
        let types = std::array::from_fn(|index| model.sample_types()[index]);
        let kind = MaybeUninit::new(stack_recorder::Kind::<N>::new(model.name(), types));
        let (from, to) = (kind.as_ptr(), self.room.get().cast::<stack_recorder::Kind<N>>());
        // SAFETY: it fits, and the claim keeps other writers out. The first word is skipped: other
        // threads may be reading it, and it is already the zero of a kind that is off.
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
            // It is the program itself, whose next `dlerror` must not report this.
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
        let (kind, name) = (required(kind, "kind")?, name.named("name")?);
        let places = [
            Kind::place::<1>,
            Kind::place::<2>,
            Kind::place::<3>,
            Kind::place::<4>,
            Kind::place::<5>,
            Kind::place::<6>,
            Kind::place::<7>,
            Kind::place::<8>,
        ];
        let Some(place) = places.get(count.wrapping_sub(1)) else {
            let message = format!("kind {name:?} has {count} values: give it from 1 to 8");
            return Err(Failure(Status::ErrorValueCount, message));
        };
        // SAFETY: the header's contract.
        let types =
            unsafe { array(types, count) }.map_err(|status| Failure::of(status, "types"))?;
        let names =
            |of: &SampleType| Ok((of.name.named("a type's name")?, of.unit.named("a unit")?));
        let model =
            DynKind::new(name, &types.iter().map(names).collect::<Result<Vec<_>, Failure>>()?)?;
        keep_loaded(kind);
        loop {
            match kind.state.compare_exchange(BLANK, CLAIMED, Acquire, Acquire) {
                // SAFETY: it is claimed, and the function was chosen by the number of values.
                Ok(_) => unsafe { place(kind, model) },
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
