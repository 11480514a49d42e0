//! Writes a whole trace at once, from samples that were kept. It has no thread, and waits for its output.

use std::io::{self, Write};
use std::time::SystemTime;

use super::feed::Header;
use super::queue::{Queue, WrittenHolds};
use crate::Profile;
use crate::buffer::CollectedSample;
use crate::collect::{DataLoss, LevelSet, Settings};
use crate::kind::DynKind;
use crate::symbols::{add_names, may_add_names};

pub(crate) struct Replay<'a> {
    queue: Queue,
    output: &'a mut dyn Write,
    /// After a failure, nothing more is written.
    outcome: io::Result<()>,
}

impl<'a> Replay<'a> {
    pub fn new(
        header: &Header,
        settings: Settings,
        start: (u64, SystemTime),
        output: &'a mut dyn Write,
    ) -> Self {
        let queue = Queue::new(header, &WrittenHolds::default(), settings, start);
        Self { queue, output, outcome: Ok(()) }
    }

    fn write(&mut self) {
        let bytes = self.queue.feed.writer.output_mut();
        if self.outcome.is_ok() {
            self.outcome = self.output.write_all(bytes);
        }
        bytes.clear();
    }

    pub fn add(&mut self, sample: &CollectedSample<'_>) {
        self.queue.add(sample);
        if self.queue.len() >= self.queue.batch_bytes() {
            self.write();
        }
    }

    /// Adds to the state at the trace's end.
    pub fn add_level(&mut self, sample: &CollectedSample<'_>) {
        self.queue.add_level(LevelSet::Held, sample);
    }

    pub fn count(&mut self, kind: &'static DynKind, loss: DataLoss, count: u64) {
        self.queue.count(kind, loss, count);
    }

    pub fn finish(mut self, end: u64, warnings: &[String], symbolize: bool) -> io::Result<()> {
        self.queue.add_warnings(warnings);
        self.queue.end_levels(LevelSet::Held, end);
        self.queue.flush(end, true);
        // Symbolizing is slow, so the samples are written first, in case the process dies meanwhile.
        self.write();
        if may_add_names(symbolize) {
            let name = |profile: &mut Profile| add_names(profile, symbolize);
            let writer = &mut self.queue.feed.writer;
            let warnings = writer.take_addresses().write_symbols(name, writer.output_mut());
            self.queue.add_warnings(&warnings);
        }
        self.queue.checkpoint(end, true);
        self.write();
        self.outcome.and_then(|()| self.output.flush())
    }
}
