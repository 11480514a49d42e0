//! Connects a recorder to its flight recorder.

use std::path::Path;
use std::sync::Arc;

use super::{Builder, Running, StackRecorder};
use crate::background::ProfilerScope;
use crate::collect::{Engine, FlushPace};
use crate::flight::{Flight, Ring};
use crate::os::lock;
use crate::{Error, ErrorKind, FlightRecorder};

impl Builder {
    /// Also keeps the last seconds of the timeline in memory, to be written as a trace on demand.
    pub fn flight_recorder(mut self, flight: FlightRecorder) -> Self {
        self.flight = Some(flight);
        self
    }
}

impl StackRecorder {
    /// Writes what the [`FlightRecorder`] has to a trace, with the waits that are still going on. It
    /// takes about as long as a profile does, and no rate limit applies. An older file is kept as
    /// [`trace_file`](Builder::trace_file) keeps it.
    ///
    /// # Errors
    /// If the recorder has no flight recorder, if the file cannot be written, and in a child that
    /// inherited the recorder through `fork`.
    pub fn dump(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let _profiler = ProfilerScope::enter();
        let missing = || {
            Error::new("this recorder keeps no timeline: give its builder a flight_recorder")
                .with_kind(ErrorKind::InvalidInput)
        };
        self.running()?.flight.get().ok_or_else(missing)?.dump_to_file(path.as_ref())
    }
}

impl Running {
    pub(super) fn start_flight(
        &self,
        settings: FlightRecorder,
        ring: Arc<Ring>,
    ) -> Result<(), Error> {
        let (subscriber, sources) = (self.subscriber.clone(), self.sources.clone());
        let collect = move || {
            lock(&sources).before_flush();
            let time = Engine::flush(&subscriber, &mut FlushPace::default());
            subscriber.wait_for_interpreters(|_, _| ());
            time
        };
        let _ = self.flight.set(Flight::start(settings, ring, Box::new(collect), self.symbolize)?);
        Ok(())
    }
}
