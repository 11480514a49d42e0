//! Writes what a ring has as a trace.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use stack_recorder_core::engine::OPERATIONS;
use stack_recorder_profile::internal::human_value;

use super::ring::{Contents, Ring};
use crate::buffer::{CollectedSample, Individual, Moment};
use crate::format::printable;
use crate::kind::{KindInternals, MAX_VALUES};
use crate::os::{PerProcess, lock};
use crate::recorder::output_file::{Content, Keep, OutputFile};
use crate::stream::Replay;
use crate::{Error, ErrorKind, Unit};

/// Reports all that has been recorded, and gives the time up to which it did. `None` if the recorder has
/// stopped.
pub(crate) type Collect = Box<dyn Fn() -> Option<u64> + Send + Sync>;

/// The process's flight recorders, oldest first.
static DUMPERS: PerProcess<Mutex<Vec<Weak<Dumper>>>> = PerProcess::new();

pub(super) struct Dumper {
    ring: Arc<Ring>,
    /// The lock makes dumps take turns, which bounds their memory.
    collect: Mutex<Collect>,
    symbolize: bool,
    /// Why the latest dump for a trigger has failed.
    pub failure: Mutex<Option<String>>,
}

/// The dump of the flight recorder that started last, of those that run.
#[cfg(any(feature = "control", feature = "http"))]
pub(crate) fn dump_latest() -> Result<Vec<u8>, Error> {
    let latest = lock(DUMPERS.get()).iter().rev().find_map(Weak::upgrade);
    let dumper = latest.ok_or_else(|| {
        Error::new("this process keeps no timeline: start a recorder with a flight_recorder in it")
            .with_kind(ErrorKind::InvalidInput)
    })?;
    let mut trace = Vec::new();
    dumper.dump(&mut trace, None).map_err(|cause| io_error("the trace", cause))?;
    Ok(trace)
}

pub(super) fn io_error(what: &str, cause: io::Error) -> Error {
    let message = format!("cannot write {}: {cause}", printable(what));
    Error::new(message).with_kind(ErrorKind::Io).caused_by(cause)
}

impl Dumper {
    pub fn new(ring: Arc<Ring>, collect: Collect, symbolize: bool) -> Arc<Self> {
        let collect = Mutex::new(collect);
        let dumper = Arc::new(Self { ring, collect, symbolize, failure: Mutex::default() });
        let mut dumpers = lock(DUMPERS.get());
        dumpers.retain(|dumper| dumper.strong_count() > 0);
        dumpers.push(Arc::downgrade(&dumper));
        dumper
    }

    pub fn dump_to_file(&self, path: &Path, reason: Option<&str>) -> Result<(), Error> {
        let file = OutputFile::open(path, Content::Trace, Keep::Few);
        let dumped = file.and_then(|mut file| self.dump(&mut file, reason));
        dumped.map_err(|cause| io_error(&path.to_string_lossy(), cause))
    }

    /// The `reason` becomes one of the trace's warnings.
    fn dump(&self, output: &mut dyn Write, reason: Option<&str>) -> io::Result<()> {
        let collect = lock(&self.collect);
        self.ring.collect_levels();
        let end = collect().ok_or_else(|| io::Error::other("its recorder has stopped"))?;
        let Contents { start, is_cut_short, segments, levels, losses } = self.ring.contents(end);
        let header = &self.ring.header;

        let mut replay = Replay::new(header, self.ring.settings, start, output);
        for segment in segments {
            segment.for_each(header, |sample| cut_to(start.0, sample, |sample| replay.add(sample)));
        }
        levels.iter().for_each(|set| set.for_each(header, |sample| replay.add_level(sample)));
        losses.into_iter().for_each(|(kind, loss, count)| replay.count(kind, loss, count));
        let cut_short = is_cut_short.then(|| {
            format!(
                "the flight recorder had room for only the last {}; raise the memory limit, or sample \
                 the busiest kind",
                human_value((end - start.0) as i64, "nanoseconds")
            )
        });
        let warnings = Vec::from_iter(reason.map(String::from).into_iter().chain(cut_short));
        replay.finish(end, &warnings, self.symbolize)
    }
}

/// Calls `add` with the part of the sample that lies after `start`, if there is one. An operation keeps
/// its whole latency.
fn cut_to(start: u64, sample: &CollectedSample<'_>, add: impl FnOnce(&CollectedSample<'_>)) {
    let Some(individual @ Individual { moment: Some(moment), .. }) = sample.individual else {
        return add(sample);
    };
    let Some(inside) = moment.end.checked_sub(start) else { return };
    if inside >= moment.duration || sample.kind.is((&OPERATIONS).into()) {
        return add(sample);
    }
    let mut values = [0; MAX_VALUES];
    for ((cut, &value), (_, unit)) in
        values.iter_mut().zip(sample.values).zip(sample.kind.sample_types())
    {
        let part = i128::from(value) * i128::from(inside) / i128::from(moment.duration);
        *cut = if *unit == Unit::Nanoseconds { part as i64 } else { value };
    }
    let individual =
        Some(Individual { moment: Some(Moment { duration: inside, ..moment }), ..individual });
    add(&CollectedSample { values: &values[..sample.values.len()], individual, ..*sample });
}
