//! Says why a sample type may have no samples.

use crate::profile::SampleType;

impl SampleType {
    /// Words to show in place of an empty table or graph. They start in lower case, and have no full
    /// stop.
    ///
    /// They go by the sample type's name and not by its kind, because most of these names are pprof's
    /// conventions, and other producers' files have them too.
    pub(crate) fn why_empty(&self) -> &'static str {
        match self.name() {
            "contentions" | "delay" | "waits" | "wait" => {
                "no thread waited for a lock, or only for locks that the profiler does not see"
            }
            "alloc_objects" | "alloc_space" | "peak_objects" | "peak_space" => {
                "too little was allocated to be sampled, or the profiler does not see this allocator"
            }
            "inuse_objects" | "inuse_space" => {
                "all sampled blocks were freed, or too little was allocated to be sampled"
            }
            "cpu" => "the program ran for less than a sampling interval, or only waited",
            "await" | "await_branches" | "await_delay" | "tasks" | "task_branches" => {
                "no task waited, or none is wrapped in `Await::track`"
            }
            "blocking_polls" | "blocking" => "no poll of a tracked task took long enough to count",
            _ => "nothing of this kind happened while recording, or too little to be sampled",
        }
    }
}
