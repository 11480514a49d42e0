//! Says which process generated some code, and which definition of an address is meant, in the fields
//! of a [`Mapping`]. Every file format keeps those.

use std::time::{Duration, SystemTime};

use crate::Mapping;

/// The mapping covers every address that a process can have, so an offset in it is an address.
const LIMIT: u64 = 1 << 56;

/// Which of the successive definitions of an address is meant. The default is the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
pub struct CodeVersion(pub u32);

/// One program in one process. The ID alone could be another's after an `exec`, or when it is reused.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Identity {
    pub process_id: u32,
    /// In nanoseconds since 1970.
    started: u64,
}

impl Identity {
    pub fn new(process_id: u32, started: SystemTime) -> Self {
        let started = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { process_id, started: started.as_nanos() as u64 }
    }

    pub fn started(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.started)
    }

    /// The version is in the build ID, so that all versions show as one module.
    pub fn mapping(self, version: CodeVersion) -> Mapping {
        let build_id = format!("{:016x}{:08x}", self.started, version.0);
        Mapping::new(format!("[jit {}]", self.process_id), 0..LIMIT, 0, build_id)
    }

    pub fn of_mapping(mapping: &Mapping) -> Option<(Self, CodeVersion)> {
        let process_id = mapping.path.strip_prefix("[jit ")?.strip_suffix(']')?.parse().ok()?;
        let (started, version) = mapping.build_id.split_at_checked(16)?;
        let started = u64::from_str_radix(started, 16).ok()?;
        Some((Self { process_id, started }, CodeVersion(u32::from_str_radix(version, 16).ok()?)))
    }
}

/// When a process that still exists was forked, to a hundredth of a second.
pub fn process_start_time(process_id: u32) -> Option<SystemTime> {
    /// The unit of times in `/proc`, on every architecture that is still in use.
    const TICK_MILLISECONDS: u64 = 10;
    /// How many fields lie between the process's name and its start time.
    const SKIPPED: usize = 19;

    let status = std::fs::read(format!("/proc/{process_id}/stat")).ok()?;
    let fields = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
    let ticks: u64 = fields.split_ascii_whitespace().nth(SKIPPED)?.parse().ok()?;
    let now = SystemTime::now();
    let since_boot = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok()?;
    let born = Duration::from_millis(ticks.checked_mul(TICK_MILLISECONDS)?);
    now.checked_sub(Duration::from(since_boot).saturating_sub(born))
}
