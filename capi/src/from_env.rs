//! The recorder that the environment turns on. Not for signal handlers.

use stack_recorder::{Heap, Source};

use crate::arguments::{Out, handle_out, required};
use crate::builder::{Builder, Guards};
use crate::status::{Status, guarded};

pub struct Profiler {
    running: stack_recorder::Profiler,
    // Fields drop in order, so these outlast the recorder.
    _guards: Guards,
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_from_env(
    builder: Option<Box<Builder>>,
    profiler: Out<Option<Box<Profiler>>>,
) -> Status {
    guarded(|| {
        let out = handle_out(profiler, "profiler")?;
        let mut builder = Builder::for_names(builder);
        let mut guards = builder.guards();
        let running = builder.into_settings().start_from_env()?;
        // Unless the heap was listed, the allocator hooks go back to costing one load.
        if !Heap::default().subscriptions().iter().any(|heap| heap.kind().is_enabled()) {
            guards.heap = None;
        }
        *out = Some(Box::new(Profiler { running, _guards: guards }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_profiler_stop(profiler: Option<Box<Profiler>>) -> Status {
    guarded(|| {
        let profiler = required(profiler, "profiler")?;
        Ok(profiler.running.stop()?)
    })
}
