//! What `stackrec` has asked for, and the folder in which it collects the traces.
//!
//! This is all that passes between the two; `stackrec`'s `record/launch/session.rs` is the other end.
//!
//! - `STACKREC_RECORD` is `WORD,…:NANOSECONDS:FOLDER`. Each word is a kind, or one of the options
//!   `itimer` and `include-args`. An interval of 0 asks for the default.
//! - Recording goes on for as long as `stackrec` has the lock on `FOLDER/recording`.
//! - Each recorder writes `FOLDER/TIME-PID.pftrace`, and has the lock on it until the trace is whole.
//! - A program or library whose file is deleted or replaced is copied to `FOLDER/NAME.elf`.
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
use stack_recorder::{Builder, Contention, Cpu, Error, Heap, Source, StackRecorder};
use stack_recorder::{Subscription, Wall};

/// Interpreters and compilers recurse deeply. Only frames that are there cost anything.
const DEPTH: usize = 512;

/// The most that a crash costs.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Session {
    kinds: Vec<String>,
    uses_itimer: bool,
    includes_args: bool,
    interval: Option<Duration>,
    folder: PathBuf,
    has_own_malloc: bool,
}

static SESSION: OnceLock<Session> = OnceLock::new();

/// Reads the request before the program can change its environment. Gives whether there is one.
pub fn begin() -> bool {
    let request = std::env::var_os("STACKREC_RECORD").unwrap_or_default();
    Session::parse(request.as_bytes()).is_some_and(|session| SESSION.set(session).is_ok())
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
        let interval = Some(Duration::from_nanos(text()?.parse().ok()?));
        Some(Self {
            kinds,
            uses_itimer,
            includes_args,
            interval: interval.filter(|interval| !interval.is_zero()),
            folder: OsStr::from_bytes(fields.next()?).into(),
            has_own_malloc: crate::next::is_in_program("malloc"),
        })
    }

    /// `None` if the recording is over.
    pub fn join(&self) -> Option<Ticket> {
        File::open(self.folder.join("recording")).ok().map(Ticket).filter(Ticket::is_valid)
    }

    /// Starts a recorder that writes a trace, with as many of the kinds as will work.
    pub fn record(&self, handover: &Handover) -> Result<StackRecorder, String> {
        let trace = self.create("pftrace").map_err(|error| error.to_string())?;
        try_lock(&trace, libc::LOCK_EX);
        let mut kinds: Vec<&str> = self.kinds.iter().map(String::as_str).collect();
        let mut notes = Vec::new();
        if self.has_own_malloc && kinds.contains(&"heap") {
            notes.push(format!(
                "{} has `malloc` inside the executable, where no preloaded library sees the calls: \
                 link its allocator dynamically",
                program()
            ));
        }
        loop {
            let trace = trace.try_clone().map_err(|error| error.to_string())?;
            let builder = self.builder(&kinds, &notes).handover(handover).trace_writer(trace);
            let failure = match builder.start() {
                Ok(recorder) => return Ok(recorder),
                Err(failure) => failure,
            };
            // Only these two depend on what the kernel offers, and on signals that are free.
            let fails_alone = |kind| Some((kind, self.builder(&[kind], &[]).start().err()?));
            let mut suspects = ["wall", "cpu"].into_iter().filter(|kind| kinds.contains(kind));
            let Some((kind, failure)) = suspects.find_map(fails_alone) else {
                return Err(failure.to_string());
            };
            let why =
                if kind == "wall" { self.explain_wall(&failure) } else { failure.to_string() };
            kinds.retain(|&other| other != kind);
            if kinds.is_empty() {
                return Err(why);
            }
            notes.push(format!("a process of {} is recorded without {kind}: {why}", program()));
        }
    }

    /// The library's advice is for those who call it, and our user has only the command line.
    fn explain_wall(&self, failure: &Error) -> String {
        const CURE: &str = "use `stackrec record --itimer`";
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
        format!("{cause}: {CURE}")
    }

    /// The source of `wall`, for this recording and for those through the control socket.
    pub fn wall(&self) -> Wall {
        if self.uses_itimer { Wall::itimer() } else { Wall::default() }
    }

    fn builder(&self, kinds: &[&str], notes: &[String]) -> Builder {
        let mut builder = StackRecorder::builder().register(Notes(notes.to_vec()));
        for &kind in kinds {
            builder = match (kind, self.interval) {
                ("wall", Some(interval)) => builder.register(self.wall().interval(interval)),
                ("wall", None) => builder.register(self.wall()),
                ("cpu", Some(interval)) => builder.register(Cpu::default().interval(interval)),
                ("cpu", None) => builder.register(Cpu::default()),
                ("heap", _) => builder.register(Heap::default()),
                ("contention", _) => builder.register(Contention::default()),
                _ => builder,
            };
        }
        let builder = builder.max_depth(DEPTH).thread_labels(true).symbolize(false);
        builder.flush_interval(FLUSH_INTERVAL).include_args(self.includes_args)
    }

    /// `stackrec` looks up names after the process has gone, and would not find these files.
    pub fn save_deleted_files(&self) {
        save_deleted_files(&self.folder);
    }

    /// Tells `stackrec` what went wrong, since the program's own output is not ours to use.
    pub fn complain(&self, trouble: &str) {
        let message = format!("process {} ({}) {trouble}", std::process::id(), program());
        let _ = self.create("error").and_then(|mut file| file.write_all(message.as_bytes()));
    }

    fn create(&self, extension: &str) -> io::Result<File> {
        let name = format!("{:020}-{}.{extension}", now(), std::process::id());
        File::create_new(self.folder.join(name))
    }
}

/// A process's right to record.
pub struct Ticket(File);

impl Ticket {
    /// False once `stackrec` has had enough, or is gone.
    pub fn is_valid(&self) -> bool {
        !try_lock(&self.0, libc::LOCK_SH)
    }
}

fn try_lock(file: &File, how: i32) -> bool {
    // SAFETY: the descriptor is open.
    unsafe { libc::flock(file.as_raw_fd(), how | libc::LOCK_NB) == 0 }
}

fn program() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().map_or("the program".into(), |name| name.display().to_string())
}

/// Puts warnings in the trace.
struct Notes(Vec<String>);

impl Source for Notes {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.0.iter().for_each(|note| draft.warn(note));
    }
}
