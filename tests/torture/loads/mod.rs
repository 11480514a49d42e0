//! The loads, and the count that they keep of what they record.

mod code;
mod imports;
mod processes;
mod threads;

use std::hint::black_box;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder::{Kind, Unit};

pub use code::TWINS;
pub use processes::{die_with_parent, room};
pub use threads::{Busy, refuse_signals};

use crate::settings::Settings;

pub struct Load {
    /// Also its thread's, so at most 15 bytes.
    pub name: &'static str,
    pub prepare: fn(&Context) -> Round,
    pub pace: Pace,
}

pub enum Pace {
    /// It rests for long enough to keep to its share of the cores.
    Shared,
    /// It disturbs the other loads or the machine, so it always takes the longest rest.
    Rare,
    /// Its rounds keep their own time.
    Constant,
}

/// One turn of a load.
pub type Round = Box<dyn FnMut() + Send>;

pub struct Context {
    pub test: String,
    pub settings: Settings,
}

pub static ALL: [Load; 17] = [
    Load { name: "threads", prepare: threads::churn, pace: Pace::Shared },
    Load { name: "fork", prepare: processes::fork_and_spawn, pace: Pace::Shared },
    Load { name: "dlopen", prepare: code::libraries_in_turn, pace: Pace::Shared },
    Load { name: "panics", prepare: code::panics, pace: Pace::Shared },
    Load { name: "exceptions", prepare: code::exceptions, pace: Pace::Shared },
    Load { name: "backtraces", prepare: code::backtraces, pace: Pace::Shared },
    Load { name: "coroutines", prepare: code::coroutines, pace: Pace::Shared },
    Load { name: "generated", prepare: code::generated, pace: Pace::Shared },
    Load { name: "garbage", prepare: code::garbage_registers, pace: Pace::Shared },
    Load { name: "full-stack", prepare: threads::nearly_full_stack, pace: Pace::Shared },
    Load { name: "exhaustion", prepare: processes::exhaustion, pace: Pace::Rare },
    Load { name: "recorders", prepare: processes::recorders, pace: Pace::Shared },
    Load { name: "exit", prepare: processes::exit_while_recording, pace: Pace::Rare },
    Load { name: "signals", prepare: threads::signals, pace: Pace::Constant },
    Load { name: "locks", prepare: threads::locks, pace: Pace::Shared },
    Load { name: "imports", prepare: imports::rebound_calls, pace: Pace::Shared },
    Load { name: "tasks", prepare: threads::tasks, pace: Pace::Shared },
];

/// The loads in a list with commas.
pub fn named(names: &str) -> Vec<&'static Load> {
    let find = |name| {
        let found = ALL.iter().find(|load| load.name == name);
        found
            .unwrap_or_else(|| panic!("{name:?} is none of {:?}", ALL.each_ref().map(|of| of.name)))
    };
    names.split(',').map(find).collect()
}

pub static NOTES: Kind<2> = Kind::new("notes", [("notes", Unit::Count), ("weight", Unit::Count)]);
pub static HELD: Kind<1> = Kind::new("held", [("held", Unit::Count)]);

static NOTED: [AtomicI64; 2] = [const { AtomicI64::new(0) }; 2];

/// The true totals of `NOTES`.
pub fn noted() -> [i64; 2] {
    NOTED.each_ref().map(|total| total.load(Relaxed))
}

/// Values that the caller must record in `NOTES`. The weight varies, so that a record which is lost
/// and one which is repeated do not cancel out. Any context.
fn note() -> [i64; 2] {
    let weight = NOTED[0].fetch_add(1, Relaxed) % 9973;
    NOTED[1].fetch_add(weight, Relaxed);
    [1, weight]
}

/// Records, and stays for some tens of microseconds so that samples land here. Any context.
#[inline(never)]
extern "C-unwind" fn work() {
    NOTES.record(note());
    let mut turns = if cfg!(unoptimized) { 10_000 } else { 100_000 };
    while black_box(turns) > 0 {
        turns -= 1;
    }
}
