//! Says why the kernel has refused to let us sample, and what would allow it.

use std::io::{self, ErrorKind};

use super::{Method, Target};

const PERF_CURES: &str = "give stackrec CAP_PERFMON and CAP_SYS_PTRACE, or set";
const PTRACE_CURES: &str = "run as the process's own user with `sysctl kernel.yama.ptrace_scope=0`, \
    or with CAP_SYS_PTRACE (`--cap-add SYS_PTRACE` in a container)";

/// One message for the `errors` of all the methods that were tried.
pub fn explain(target: &Target, errors: &[(Method, io::Error)]) -> String {
    let (what, paranoia) = match target {
        Target::Command => ("a command".into(), 1),
        Target::Process(id) => (format!("process {id}"), 1),
        Target::Cgroup(path) => (path.display().to_string(), 0),
        Target::Machine => ("the machine".into(), 0),
    };
    let is_refusal = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
    let reasons = errors.iter().map(|(method, error)| match (method, is_refusal(error)) {
        (Method::Perf, true) => {
            format!("for perf events, {PERF_CURES} `sysctl kernel.perf_event_paranoid={paranoia}`")
        }
        (Method::Ptrace, true) => format!("for ptrace, {PTRACE_CURES}"),
        (Method::Perf, false) => format!("perf events do not work here: {error}"),
        (Method::Ptrace, false) => format!("/proc does not tell where its threads are: {error}"),
    });
    let reasons = Vec::from_iter(reasons).join("; ");
    match errors.iter().any(|(_, error)| is_refusal(error)) {
        true => format!("no permission to sample {what}: run stackrec as root; or {reasons}"),
        false => format!("cannot sample {what}: {reasons}"),
    }
}
