//! [`Handover`]: lets one recorder take over the holds of another that has stopped.

use crate::DynKind;
use crate::collect::Engine;
use crate::os::Process;
use crate::stream::WrittenHolds;

use super::Builder;

/// Joins recorders that run one after another, for a tool that must at times have no thread in the
/// process, as during `unshare`.
///
/// Holds are forgotten when their kind's last recorder stops, so one that is released later stays in
/// that recorder's trace for ever. While this exists, the kind stays on once a recorder has turned it
/// on. The trace of each recorder that is given it by [`Builder::handover`] then has only the changes
/// since the trace before, and the traces add up to what is held at the end.
#[derive(Debug)]
pub struct Handover {
    kind: &'static DynKind,
    written: WrittenHolds,
    process: Process,
}

impl Handover {
    /// Keeps the holds of this kind.
    pub fn new(kind: &'static DynKind) -> Self {
        Engine::keep_on(kind);
        Self { kind, written: WrittenHolds::default(), process: Process::current() }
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
    /// Makes the trace go on from that of the last recorder which was given this, and has stopped.
    pub fn handover(mut self, handover: &Handover) -> Self {
        self.written_holds = handover.written.clone();
        self
    }
}
