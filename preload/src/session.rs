//! What `stackrec` has asked for, and the folder in which it collects the traces.
//!
//! Not for signal handlers. The list below is the whole protocol between this library and `stackrec`;
//! `stackrec`'s `record/launch/session.rs` is the other end.
//!
//! - `STACKREC_RECORD` is `WORD,…:NANOSECONDS:FOLDER`. Each word is a kind, or one of the options
//!   `itimer`, `include-args`, `heap-rate=BYTES` and `sums`. The last asks for traces without times, which
//!   do not grow with their length. A rate of 1 asks for every block. An interval of 0 asks for the default.
//! - Recording goes on for as long as `stackrec` has the lock on `FOLDER/recording`.
//! - Each recorder writes `FOLDER/TIME-PID.pftrace`, and has the lock on it until the trace is whole.
//! - A program or library whose file is deleted or replaced is copied to `FOLDER/NAME.elf`.
//! - A process that writes jitdump files names each in a `FOLDER/TIME-PID.jitdump`, which holds its path.
//! - A process that cannot record says why in `FOLDER/TIME-PID.error`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use stack_recorder::expert::{Draft, Handover, now, save_deleted_files};
use stack_recorder::internal::jitdump_paths;
use stack_recorder::{Builder, Contention, Cpu, Error, Heap, Source, StackRecorder};
use stack_recorder::{Subscription, Wall};

/// Interpreters and compilers recurse deeply. A shallow stack costs no more under a high limit.
const DEPTH: usize = 512;

/// A crash loses at most this much of the recording.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Session {
    kinds: Vec<String>,
    uses_itimer: bool,
    includes_args: bool,
    wants_sums: bool,
    heap: Heap,
    interval: Option<Duration>,
    folder: PathBuf,
}

static SESSION: OnceLock<Session> = OnceLock::new();

/// Reads the request before the program can change its environment. Returns whether there is one that
/// this program is fit for.
pub fn init() -> bool {
    let request = std::env::var_os("STACKREC_RECORD").unwrap_or_default();
    let Some(session) = Session::parse(request.as_bytes()) else { return false };
    let Some(reason) = crate::unfit::reason() else { return SESSION.set(session).is_ok() };
    if session.kinds.iter().any(|kind| kind == "heap" || kind == "contention") {
        session.report_error(&format!("has no heap or contention, because it {reason}"));
    }
    false
}

pub fn get() -> Option<&'static Session> {
    SESSION.get()
}

impl Session {
    fn parse(request: &[u8]) -> Option<Self> {
        let mut fields = request.splitn(3, |&byte| byte == b':');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let mut kinds: Vec<String> = text()?.split(',').map(str::to_owned).collect();
        let mut take = |option| kinds.extract_if(.., |word| word == option).count() > 0;
        let (uses_itimer, includes_args) = (take("itimer"), take("include-args"));
        let wants_sums = take("sums");
        let heap = match kinds.iter().find_map(|word| word.strip_prefix("heap-rate=")?.parse().ok())
        {
            None => Heap::default(),
            Some(1) => Heap::exact(),
            Some(mean) => Heap::every_bytes(mean),
        };
        kinds.retain(|word| !word.starts_with("heap-rate="));
        let interval = Some(Duration::from_nanos(text()?.parse().ok()?));
        Some(Self {
            kinds,
            uses_itimer,
            includes_args,
            wants_sums,
            heap: heap.peak(true),
            interval: interval.filter(|interval| !interval.is_zero()),
            folder: OsStr::from_bytes(fields.next()?).into(),
        })
    }

    /// Opens the lock file. `None` if the recording is over.
    pub fn join(&self) -> Option<RecordingLock> {
        File::open(self.folder.join("recording"))
            .ok()
            .map(RecordingLock)
            .filter(RecordingLock::is_held)
    }

    /// Starts a recorder that writes a trace, with as many of the kinds as will work.
    pub fn record(&self, handover: &Handover) -> Result<StackRecorder, String> {
        let trace = self.create("pftrace").map_err(|error| error.to_string())?;
        try_lock(&trace, libc::LOCK_EX);
        let mut kinds: Vec<&str> = self.kinds.iter().map(String::as_str).collect();
        let mut warnings = Vec::new();
        loop {
            let trace = trace.try_clone().map_err(|error| error.to_string())?;
            let builder = self.builder(&kinds, &warnings).handover(handover);
            let builder = if self.wants_sums {
                builder.trace_sums(trace)
            } else {
                builder.trace_writer(trace)
            };
            let failure = match builder.start() {
                Ok(recorder) => return Ok(recorder),
                Err(failure) => failure,
            };
            // Only these two depend on what the kernel offers, and on signals that are free.
            let fails_alone = |kind| Some((kind, self.builder(&[kind], &[]).start().err()?));
            let mut candidates = ["wall", "cpu"].into_iter().filter(|kind| kinds.contains(kind));
            let Some((kind, failure)) = candidates.find_map(fails_alone) else {
                return Err(failure.to_string());
            };
            let why =
                if kind == "wall" { self.explain_wall(&failure) } else { failure.to_string() };
            kinds.retain(|&other| other != kind);
            if kinds.is_empty() {
                return Err(why);
            }
            warnings.push(format!("a process of {} is recorded without {kind}: {why}", program()));
        }
    }

    /// Rewords an error of `Wall`, whose advice is about the Rust API, for a user of the command line.
    fn explain_wall(&self, failure: &Error) -> String {
        const ADVICE: &str = "use `stackrec record --itimer`";
        let text = failure.to_string();
        if self.uses_itimer && text.contains("Wall::default()") {
            return "the program itself uses SIGALRM or its timer, which --itimer needs".into();
        }
        let refusal = File::open("/proc/thread-self/syscall").err().map(|error| error.kind());
        let cause = match refusal.filter(|_| !self.uses_itimer) {
            Some(ErrorKind::NotFound) if Path::new("/proc/self/task").exists() => {
                "this kernel does not tell where threads are blocked (as under gVisor, it has no \
                 /proc/PID/syscall)"
            }
            Some(ErrorKind::NotFound) => {
                "its /proc, which tells where threads are blocked, is missing or is another PID \
                 namespace's"
            }
            Some(ErrorKind::PermissionDenied) => {
                "the kernel does not tell where its threads are blocked, because it has changed its \
                 user, gained capabilities, or is otherwise not dumpable"
            }
            _ => return text,
        };
        format!("{cause}: {ADVICE}")
    }

    /// The source of `wall`, for this recording and for those through the control socket.
    pub fn wall(&self) -> Wall {
        if self.uses_itimer { Wall::itimer() } else { Wall::default() }
    }

    fn builder(&self, kinds: &[&str], warnings: &[String]) -> Builder {
        let mut builder = StackRecorder::builder().register(Warnings(warnings.to_vec()));
        for &kind in kinds {
            builder = match (kind, self.interval) {
                ("wall", Some(interval)) => builder.register(self.wall().interval(interval)),
                ("wall", None) => builder.register(self.wall()),
                ("cpu", Some(interval)) => builder.register(Cpu::default().interval(interval)),
                ("cpu", None) => builder.register(Cpu::default()),
                ("heap", _) => builder.register(self.heap.clone()),
                ("contention", _) => builder.register(Contention::default()),
                _ => builder,
            };
        }
        let builder = builder.max_depth(DEPTH).thread_labels(true).symbolize(false);
        builder.flush_interval(FLUSH_INTERVAL).include_args(self.includes_args)
    }

    /// Copies the mapped files that were deleted or replaced. `stackrec` looks up names after the
    /// process has gone, and would not find them.
    pub fn save_deleted_files(&self) {
        save_deleted_files(&self.folder);
    }

    /// Tells `stackrec` of the process's jitdump files after the first `known`, and gives how many there
    /// are. The last of a file may be written only after our trace has ended.
    pub fn report_jitdumps(&self, known: usize) -> usize {
        let paths = jitdump_paths();
        for path in paths.iter().skip(known) {
            let note = self.create("jitdump");
            let _ = note.and_then(|mut note| note.write_all(path.as_os_str().as_bytes()));
        }
        paths.len()
    }

    /// Tells `stackrec` what went wrong, since the program's own output is not ours to use.
    pub fn report_error(&self, problem: &str) {
        let message = format!("process {} ({}) {problem}", std::process::id(), program());
        let _ = self.create("error").and_then(|mut file| file.write_all(message.as_bytes()));
    }

    fn create(&self, extension: &str) -> io::Result<File> {
        let name = format!("{:020}-{}.{extension}", now(), std::process::id());
        File::create_new(self.folder.join(name))
    }
}

/// The file that `stackrec` keeps locked for as long as it wants processes to record.
pub struct RecordingLock(File);

impl RecordingLock {
    /// False once `stackrec` has stopped recording, or has died.
    pub fn is_held(&self) -> bool {
        !try_lock(&self.0, libc::LOCK_SH)
    }
}

fn try_lock(file: &File, how: i32) -> bool {
    // SAFETY: the descriptor is open.
    unsafe { libc::flock(file.as_raw_fd(), how | libc::LOCK_NB) == 0 }
}

pub fn program() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().map_or("the program".into(), |name| name.display().to_string())
}

/// Puts warnings in the trace.
struct Warnings(Vec<String>);

impl Source for Warnings {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.0.iter().for_each(|warning| draft.warn(warning));
    }
}
