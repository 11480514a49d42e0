//! The thread that writes a trace, and the only code that touches its output.

use std::fs::File;
use std::io::{self, Write};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use stack_recorder_profile::format::perfetto::Edits;

use super::{Shared, State};
use crate::os::lock;
use crate::panic::catch_panic;

/// The size of one write. It is small enough that a slow output shows progress, and is not taken
/// for a stuck one.
const CHUNK_BYTES: usize = 64 << 10;
/// A buffer that grew during a stall is shrunk to this size.
const KEPT_BYTES: usize = 1 << 20;

/// What a trace is written to.
pub(crate) enum Output {
    /// Is only appended to.
    Timeline(Box<dyn Write + Send>),
    /// Is also read and overwritten.
    Sums(File),
}

impl Output {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Timeline(writer) => writer,
            Self::Sums(file) => file,
        }
    }
}

/// The body of the trace's thread. `Stream::open` describes `collect`.
pub(super) fn run(
    shared: &Shared,
    output: Output,
    interval: Duration,
    collect: impl FnMut() -> Option<u64>,
) {
    let failure = match catch_panic(|| write_until_closed(shared, output, interval, collect)) {
        Ok(outcome) => outcome.err().map(|cause| format!("writing it failed: {cause}")),
        Err(_) => Some("its output panicked".to_owned()),
    };
    shared.change(|state| {
        failure.into_iter().for_each(|why| state.fail(why));
        (state.queue, state.is_closed) = (None, true);
    });
}

fn write_until_closed(
    shared: &Shared,
    mut output: Output,
    interval: Duration,
    mut collect: impl FnMut() -> Option<u64>,
) -> io::Result<()> {
    let mut batch = Vec::new();
    let mut last_flush = Instant::now();
    loop {
        let (edits, is_closing) = take(&mut lock(&shared.state), &mut batch);
        for chunk in batch.chunks(CHUNK_BYTES) {
            output.writer().write_all(chunk)?;
            let mut is_abandoned = false;
            shared.change(|state| {
                state.written += chunk.len() as u64;
                is_abandoned = state.failure.is_some();
            });
            if is_abandoned {
                return Ok(());
            }
        }
        let edited = edits.bytes() as u64;
        if let Output::Sums(file) = &output {
            edits.apply(file)?;
        }
        output.writer().flush()?;
        batch.clear();
        batch.shrink_to(KEPT_BYTES);
        shared.change(|state| {
            state.written += edited;
            state.flushed = state.written;
            state.queue.iter_mut().for_each(|queue| queue.in_flight = 0);
        });
        if is_closing {
            return Ok(());
        }

        let pause = interval.saturating_sub(last_flush.elapsed());
        let waited = shared.changed.wait_timeout_while(lock(&shared.state), pause, |state| {
            let queue = state.queue.as_ref();
            let has_batch = queue.is_some_and(|of| of.len() >= of.batch_bytes());
            !is_awaited(state) && (state.is_ending || !has_batch)
        });
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        if last_flush.elapsed() >= interval {
            last_flush = Instant::now();
            let Some(time) = collect() else { continue };
            let state = &mut *lock(&shared.state);
            if let Some(queue) = state.queue.as_mut().filter(|_| !state.is_ending) {
                queue.flush(time, false);
            }
        }
    }
}

/// Whether a caller is waiting for what is queued.
fn is_awaited(state: &State) -> bool {
    state.is_closing || state.awaited > state.flushed
}

/// Swaps the empty `batch` for what is queued. Returns the edits that go with it, and whether this is
/// the last batch.
fn take(state: &mut State, batch: &mut Vec<u8>) -> (Edits, bool) {
    let mut edits = Edits::default();
    let may_write = !state.is_ending || is_awaited(state);
    if let Some(queue) = state.queue.as_mut().filter(|_| may_write) {
        queue.in_flight = queue.len();
        state.taken += queue.len() as u64;
        edits = queue.feed.writer.take_output(batch);
    }
    (edits, state.is_closing)
}
