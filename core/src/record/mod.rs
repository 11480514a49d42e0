//! The calls that record, all of which may run in a signal handler. Each decides inline whether there
//! is anything to do. Only then does it take the caller's registers and call the engine, through
//! the [`Table`](crate::table::Table).

pub(crate) mod event;
pub(crate) mod guards;
pub(crate) mod stack;

use std::ffi::c_void;

pub use event::Event;
pub use guards::{Hold, Timer};
pub use stack::Stack;

use crate::key_filter::may_be_held;
use crate::kind::{DynKind, Kind};
use crate::kind_state::MAX_VALUES;
use crate::registers::Registers;
use crate::sampling::{Chance, Draw};
use crate::table::table;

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
        self.0.record(&values);
    }

    /// Adds the values to the stack that a signal interrupted. Any context.
    ///
    /// # Safety
    /// `ucontext` is the third argument of an `SA_SIGINFO` handler that is running on this thread,
    /// or another readable `ucontext_t`, whatever its registers hold. With a null pointer the
    /// values go to the caller's stack.
    #[inline(always)]
    pub unsafe fn record_interrupted(&'static self, ucontext: *const c_void, values: [i64; N]) {
        // SAFETY: the two functions ask the same of `ucontext`.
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
    /// # use stack_recorder::{Kind, StackRecorder, Unit};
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
        self.0.take_hold(key)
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

    /// Times the caller until the guard drops. The nanoseconds go to the kind's last value, and if
    /// it has more than one, the first counts the calls. A profile taken meanwhile gets the count and
    /// the time so far, and the next one only the rest of the time. Any context.
    ///
    /// ```
    /// # use stack_recorder_core::{Kind, Unit};
    /// static SYNCS: Kind<2> = Kind::new("syncs", [("syncs", Unit::Count), ("syncing", Unit::Nanoseconds)]);
    ///
    /// fn sync(file: &std::fs::File) -> std::io::Result<()> {
    ///     let _timer = SYNCS.time();
    ///     file.sync_all()
    /// }
    /// ```
    #[inline(always)]
    pub fn time(&'static self) -> Timer {
        let values = const {
            let mut values = [0; N];
            values[0] = (N > 1) as i64;
            values
        };
        match self.sample_timed(values) {
            Some(event) => event.time(),
            None => Timer::default(),
        }
    }
}

impl DynKind {
    /// As [`Kind::record`]. Any context.
    #[inline(always)]
    pub fn record(&'static self, values: &[i64]) {
        let chance = match self.state.gate.rate().draw_without_call(values) {
            Draw::Skipped => return,
            Draw::Kept(Chance::CERTAIN) if values.len() == self.state.width => {
                // SAFETY: `from_caller` keeps the frame of these registers alive.
                return from_caller(|at| unsafe { (table().record_exact)(self, values, at) });
            }
            Draw::Kept(chance) => Some(chance),
            Draw::Postponed => None,
        };
        // SAFETY: `from_caller` keeps the frame of these registers alive.
        from_caller(|at| unsafe { (table().record_sampled)(self, values, chance, at) });
    }

    /// As [`Kind::record_interrupted`]. Any context.
    ///
    /// # Safety
    /// As for [`Kind::record_interrupted`].
    #[inline(always)]
    pub unsafe fn record_interrupted(&'static self, ucontext: *const c_void, values: &[i64]) {
        if let Some(event) = &self.sample(values) {
            // SAFETY: the caller passes a null or readable `ucontext`, and `from_caller` keeps the
            // frame of these registers alive.
            from_caller(|at| unsafe { (table().record_interrupted)(&event.0, ucontext, at) });
        }
    }

    /// As [`Kind::record_at`]. Any context.
    #[inline(always)]
    pub fn record_at(&'static self, stack: &Stack, values: &[i64]) {
        if let Some(event) = &mut self.sample(values) {
            event.0.stack = Some(&stack.0);
            event.write(None);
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
        if may_be_held(key) {
            release_slow(self, key);
        }
    }

    /// As [`Kind::take_hold`]. Any context.
    #[inline(always)]
    pub fn take_hold(&'static self, key: u64) -> Hold {
        let mut hold = Hold::default();
        if may_be_held(key) {
            hold.take_from(self, key);
        }
        hold
    }

    /// As [`Kind::time`]. Any context.
    #[inline(always)]
    pub fn time(&'static self) -> Timer {
        const ONE_CALL: [i64; MAX_VALUES] = [1, 0, 0, 0, 0, 0, 0, 0];

        if self.is_enabled() {
            let values = match self.state.width {
                1 => &[0],
                width => &ONE_CALL[..width.min(MAX_VALUES)],
            };
            if let Some(event) = self.sample_timed(values) {
                return event.time();
            }
        }
        Timer::default()
    }

    /// As [`Kind::sample_timed`]. Any context.
    #[inline(always)]
    #[expect(clippy::manual_map, reason = "a closure would be a call in unoptimized code")]
    pub fn sample_timed<'a>(&'static self, values: &[i64]) -> Option<Event<'a>> {
        match self.state.gate.rate().without_weight(self.state.width.wrapping_sub(1)).draw(values) {
            Some(chance) => Some(Event::new(self, values, chance)),
            None => None,
        }
    }

    /// As [`Kind::sample`]. Any context.
    #[inline(always)]
    #[expect(clippy::manual_map, reason = "a closure would be a call in unoptimized code")]
    pub fn sample<'a>(&'static self, values: &[i64]) -> Option<Event<'a>> {
        match self.state.gate.rate().draw(values) {
            Some(chance) => Some(Event::new(self, values, chance)),
            None => None,
        }
    }
}

/// Cold, because an allocator asks about every block that it frees, and few are held. Any context.
#[cold]
#[inline(never)]
fn release_slow(kind: &DynKind, key: u64) {
    (table().release_key)(kind, key);
}
