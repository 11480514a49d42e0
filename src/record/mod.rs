//! The calls that record. Each decides inline whether there is anything to do, and only then
//! takes the caller's registers and goes down into [`crate::buffer`].

mod event;
mod guards;
pub(crate) mod stack;
pub(crate) mod tail_calls;

use std::ffi::c_void;

pub use event::Event;
pub use guards::{Hold, Timer};
pub use stack::Stack;

use crate::buffer::{self, Place, keys};
use crate::kind::{DynKind, Kind};
use crate::sampling::{Chance, Rate};
use crate::unwind::Registers;

/// Runs `call` with the registers of the function that this is inlined into, and keeps that
/// function's frame alive meanwhile, which a tail call would not. Any context.
#[inline(always)]
fn from_caller<R>(call: impl FnOnce(&Registers) -> R) -> R {
    let result = call(&Registers::here());
    std::hint::black_box(());
    result
}

impl<const N: usize> Kind<N> {
    /// Adds the values to the caller's stack, under the thread's [`Labels`](crate::Labels).
    ///
    /// Any context: it takes no lock, does not allocate, block or panic, and keeps `errno`. So it
    /// may be called in a signal handler, in an allocator, or in a thread-local's destructor.
    #[inline(always)]
    pub fn record(&'static self, values: [i64; N]) {
        match self.0.gate.rate().draw(&values) {
            None => {}
            Some(Chance::CERTAIN) => {
                // SAFETY: the registers are the caller's, whose frame is kept alive.
                from_caller(|at| unsafe { buffer::record_here(&self.0, &values, at) })
            }
            Some(chance) => Event::new(&self.0, &values, chance).record(),
        }
    }

    /// Adds the values to the stack that a signal interrupted. Any context.
    ///
    /// # Safety
    /// `ucontext` is the third argument of an `SA_SIGINFO` handler that is running on this thread,
    /// or another readable `ucontext_t`, whatever its registers hold. With a null pointer the
    /// values go to the caller's stack.
    #[inline(always)]
    pub unsafe fn record_interrupted(&'static self, ucontext: *const c_void, values: [i64; N]) {
        // SAFETY: the caller's promise.
        unsafe { self.0.record_interrupted(ucontext, &values) }
    }

    /// Adds the values to a stack that was captured earlier, with its thread and its labels.
    /// Any context.
    #[inline(always)]
    pub fn record_at(&'static self, stack: &Stack, values: [i64; N]) {
        self.0.record_at(stack, &values);
    }

    /// Counts the values at the caller's stack for as long as the guard lives. Every profile shows
    /// what is held at that moment. Any context.
    ///
    /// ```
    /// use stack_recorder::{Kind, StackRecorder, Unit};
    ///
    /// static OPEN: Kind<1> = Kind::new("connections", [("open", Unit::Count)]);
    ///
    /// let recorder = StackRecorder::builder().register(&OPEN).start()?;
    /// let connection = OPEN.hold([1]);
    /// assert_eq!(recorder.take()?.total("open"), Some(1));
    /// assert_eq!(recorder.take()?.total("open"), Some(1));
    /// drop(connection);
    /// assert_eq!(recorder.take()?.total("open"), Some(0));
    /// # Ok::<(), stack_recorder::Error>(())
    /// ```
    #[inline(always)]
    pub fn hold(&'static self, values: [i64; N]) -> Hold {
        self.0.hold(&values)
    }

    /// Like [`hold`](Self::hold), for code that cannot keep a guard: the values count until
    /// [`release`](Self::release) is called with the same key, such as a pointer or a file
    /// descriptor. A hold that is kept takes the place of an earlier one under its key.
    /// Any context.
    #[inline(always)]
    pub fn hold_keyed(&'static self, key: u64, values: [i64; N]) {
        self.0.hold_keyed(key, &values);
    }

    /// Ends the hold under this key, from any thread. If there is none, it nearly always costs
    /// one load. Any context.
    #[inline(always)]
    pub fn release(&'static self, key: u64) {
        self.0.release(key);
    }

    /// Takes the hold under this key back as a guard, which holds nothing if there is none. Its
    /// values go on counting, and [`Hold::leave_under`] can give it another key. Any context.
    #[inline(always)]
    pub fn take_hold(&'static self, key: u64) -> Hold {
        Hold::take_from(&self.0, key)
    }

    /// For the hottest callers, such as an allocator: true if the kind is off or sampling surely skips
    /// this event. Otherwise [`sample`](Self::sample) must be called next, with the same values,
    /// and finishes the same draw: any sampled event of any kind in between, an allocation's
    /// included, would bias the totals. This makes no call, so its caller needs no stack frame if the
    /// rest is out of line. Any context.
    #[inline(always)]
    pub fn skips(&'static self, values: [i64; N]) -> bool {
        self.0.gate.rate().skips(&values)
    }

    /// As [`sample`](Self::sample), for an event that will be [timed](Event::time). If the kind is
    /// sampled by the weight of the time, that is decided when the time ends. Any context.
    #[inline(always)]
    pub fn sample_timed<'a>(&'static self, values: [i64; N]) -> Option<Event<'a>> {
        self.0.sample_timed(&values)
    }

    /// Begins a record that needs more than values: labels of its own, a payload, a duration.
    /// `None` if the kind is off or sampling skips this event, so that nothing is prepared in vain.
    /// Any context.
    #[inline(always)]
    pub fn sample<'a>(&'static self, values: [i64; N]) -> Option<Event<'a>> {
        self.0.sample(&values)
    }
}

impl Kind<1> {
    /// Adds the nanoseconds until the guard drops to the caller's stack. A profile taken meanwhile
    /// gets the time so far, and the next one only the rest. Any context.
    #[inline(always)]
    pub fn time(&'static self) -> Timer {
        time(self.sample_timed([0]))
    }
}

impl Kind<2> {
    /// Adds one to the first value, and the nanoseconds until the guard drops to the second. A
    /// profile taken meanwhile gets the count and the time so far, and the next one only the rest
    /// of the time. Any context.
    ///
    /// ```
    /// use stack_recorder::{Kind, Unit};
    ///
    /// static SYNCS: Kind<2> = Kind::new("syncs", [("syncs", Unit::Count), ("syncing", Unit::Nanoseconds)]);
    ///
    /// fn sync(file: &std::fs::File) -> std::io::Result<()> {
    ///     let _timer = SYNCS.time();
    ///     file.sync_all()
    /// }
    /// ```
    #[inline(always)]
    pub fn time(&'static self) -> Timer {
        time(self.sample_timed([1, 0]))
    }
}

#[inline(always)]
fn time(event: Option<Event<'_>>) -> Timer {
    match event {
        Some(event) => event.time(),
        None => Timer::OFF,
    }
}

impl DynKind {
    /// As [`Kind::record`]. Any context.
    #[inline(always)]
    pub fn record(&'static self, values: &[i64]) {
        match self.gate.rate().draw(values) {
            None => {}
            Some(Chance::CERTAIN) if values.len() == self.width() => {
                // SAFETY: the registers are the caller's, whose frame is kept alive.
                from_caller(|at| unsafe { buffer::record_here(self, values, at) });
            }
            Some(chance) => Event::new(self, values, chance).record(),
        }
    }

    /// As [`record`](Self::record), with the commonest case inlined whole: for the C API, whose entry point is a
    /// call already. Any context.
    #[doc(hidden)]
    #[inline(always)]
    pub fn record_inline(&'static self, values: &[i64]) {
        if self.gate.rate() == Rate::ALL && values.len() == self.width() {
            // SAFETY: the registers are the caller's, whose frame is kept alive.
            from_caller(|at| unsafe { buffer::record_here_inline(self, values, at) });
        } else {
            // SAFETY: as above.
            from_caller(|at| unsafe { self.record_drawn(values, at) });
        }
    }

    /// Any context.
    ///
    /// # Safety
    /// `caller` is a live frame of the calling thread.
    #[inline(never)]
    unsafe fn record_drawn(&'static self, values: &[i64], caller: &Registers) {
        if let Some(event) = &self.sample(values) {
            // SAFETY: the caller's promise.
            unsafe { event.write(Place::Here(caller), None) };
        }
    }

    /// As [`Kind::record_interrupted`]. Any context.
    ///
    /// # Safety
    /// As for [`Kind::record_interrupted`].
    #[inline(always)]
    pub unsafe fn record_interrupted(&'static self, ucontext: *const c_void, values: &[i64]) {
        if let Some(event) = &self.sample(values) {
            // SAFETY: the caller's promise.
            match &unsafe { Registers::interrupted(ucontext) } {
                // SAFETY: any registers will do for an interrupted place.
                Some(registers) => unsafe { event.write(Place::Interrupted(registers), None) },
                // SAFETY: the registers are the caller's, whose frame is kept alive.
                None => from_caller(|at| unsafe { event.write(Place::Here(at), None) }),
            }
        }
    }

    /// As [`Kind::record_at`]. Any context.
    #[inline(always)]
    pub fn record_at(&'static self, stack: &Stack, values: &[i64]) {
        if let Some(event) = &self.sample(values) {
            // SAFETY: a captured stack is no live place.
            unsafe { event.write(stack.place(), None) };
        }
    }

    /// As [`Kind::hold`]. Any context.
    #[inline(always)]
    pub fn hold(&'static self, values: &[i64]) -> Hold {
        match self.sample(values) {
            Some(event) => event.hold(),
            None => Hold::default(),
        }
    }

    /// As [`Kind::hold_keyed`]. Any context.
    #[inline(always)]
    pub fn hold_keyed(&'static self, key: u64, values: &[i64]) {
        if let Some(event) = self.sample(values) {
            event.hold_keyed(key);
        }
    }

    /// As [`Kind::release`]. Any context.
    #[inline(always)]
    pub fn release(&'static self, key: u64) {
        keys::remove(self, key);
    }

    /// As [`Kind::sample_timed`]. Any context.
    #[inline(always)]
    #[expect(clippy::manual_map, reason = "a closure would be a call in unoptimized code")]
    pub fn sample_timed<'a>(&'static self, values: &[i64]) -> Option<Event<'a>> {
        match self.gate.rate().without_weight(self.width().wrapping_sub(1)).draw(values) {
            Some(chance) => Some(Event::new(self, values, chance)),
            None => None,
        }
    }

    /// As [`Kind::sample`]. Any context.
    #[inline(always)]
    #[expect(clippy::manual_map, reason = "a closure would be a call in unoptimized code")]
    pub fn sample<'a>(&'static self, values: &[i64]) -> Option<Event<'a>> {
        match self.gate.rate().draw(values) {
            Some(chance) => Some(Event::new(self, values, chance)),
            None => None,
        }
    }
}
