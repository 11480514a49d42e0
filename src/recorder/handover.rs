//! [`Handover`]: lets one recorder take over the holds of another that has stopped.

use crate::DynKind;
use crate::collect::{Engine, HighestPeak};
use crate::os::Process;
use crate::stream::WrittenHolds;

use super::Builder;

/// Carries held values from one recorder to the next. It is for a tool that must at times stop its
/// recorder so as to have no thread in the process, as `unshare` requires.
///
/// Holds are normally forgotten when their kind's last recorder stops, so a hold that is released
/// later would show in that recorder's trace for ever. While a `Handover` exists, its kind stays on
/// once a recorder has turned it on. Give it to each recorder with [`Builder::handover`]. Each
/// trace then has only the changes since the previous trace, and the traces together add up to what
/// is held at the end. Likewise they add up to one peak, the highest of the whole time.
#[derive(Debug)]
pub struct Handover {
    kind: &'static DynKind,
    written: WrittenHolds,
    peak: HighestPeak,
    process: Process,
}

impl Handover {
    /// Keeps this kind's holds between recorders, until the `Handover` drops.
    pub fn new(kind: &'static DynKind) -> Self {
        Engine::keep_on(kind);
        let (written, peak) = Default::default();
        Self { kind, written, peak, process: Process::current() }
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        if self.process == Process::current() {
            Engine::stop_keeping_on(self.kind);
        }
    }
}

impl Builder {
    /// Makes this recorder's trace continue the trace of the last stopped recorder that had the
    /// same `handover`.
    pub fn handover(mut self, handover: &Handover) -> Self {
        self.written_holds = handover.written.clone();
        self.peak_in_trace = handover.peak.clone();
        self
    }
}
