//! Writes samples to a temporary file, as a trace.

use std::fs::File;
use std::io::{self, Write};

use foldhash::HashMap;
use stack_recorder::Profile;
use stack_recorder_profile::format::perfetto::{Header, Origin, Process, Sample, Thread, Writer};

use super::stacks::Stacks;
use super::{Key, ProcessId};

/// The writer defines stacks anew once its tables are this large.
const TABLE_BYTES: usize = 32 << 20;

const WRITE_BYTES: usize = 256 << 10;

pub struct Trace {
    writer: Writer,
    /// After an error, the samples are dropped.
    file: io::Result<File>,
    /// For each process ID, the program that the trace last said it runs.
    described: HashMap<u32, ProcessId>,
}

impl Trace {
    /// `first` is the process in the header.
    pub fn new(header: Header, first: ProcessId) -> Self {
        let described = HashMap::from_iter([(header.process.id, first)]);
        Self { writer: Writer::new(header, TABLE_BYTES), file: tempfile::tempfile(), described }
    }

    /// `kind` is a position in the header, and `process` describes the key's.
    pub fn add(
        &mut self,
        (kind, key, process): (usize, &Key, &Process),
        (values, end, origin): (&[i64], u64, Origin<'_>),
        stacks: &mut Stacks,
    ) {
        if self.described.insert(process.id, key.who.process) != Some(key.who.process) {
            self.writer.add_process(process);
        }
        let name = &stacks.text(key.who.name).to_owned();
        let label = key.label.map(|texts| texts.map(|text| text.0.into()));
        let sample = Sample {
            kind,
            thread: Some(Thread { process_id: process.id, id: key.who.thread, name }),
            stack: &[key.stack.0.into()],
            labels: label.as_ref().map_or(&[], |label| label),
            values,
            end,
            origin,
        };
        self.writer.add_sample(&sample, stacks);
        if self.writer.output().len() >= WRITE_BYTES {
            self.write();
        }
    }

    /// Brings the running totals that Perfetto shows up to `time`.
    pub fn flush_tracks(&mut self, time: u64) {
        self.writer.flush_tracks(time, false);
    }

    fn write(&mut self) {
        if let Ok(file) = &mut self.file
            && let Err(error) = file.write_all(self.writer.output())
        {
            self.file = Err(error);
        }
        self.writer.output_mut().clear();
    }

    /// Ends the trace at `time`, with the names that `symbolize` gives its addresses.
    pub fn finish(
        mut self,
        time: u64,
        mut warnings: Vec<String>,
        symbolize: impl FnOnce(&mut Profile),
    ) -> io::Result<File> {
        self.writer.flush_tracks(time, true);
        let addresses = self.writer.take_addresses();
        warnings.extend(addresses.write_symbols(symbolize, self.writer.output_mut()));
        self.writer.checkpoint(time, warnings, true);
        self.write();
        self.file
    }
}
