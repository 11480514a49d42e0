//! Fetches the debug files that a profile lacks from the debuginfod servers in `DEBUGINFOD_URLS`.
//!
//! The variables and the `cache` are those of elfutils, so gdb, perf and stackrec share their downloads.
//! Nothing here fails a command: a `server` that does not work gets one warning, and is not asked again.

mod cache;
mod server;

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use stack_recorder::Profile;
use stack_recorder_profile::internal::symbols::{build_id_of, symbolize_from_fetched_files};

use crate::interrupt::Interrupt;
use crate::terminal;
use cache::{Cache, Cached};
use server::{Answer, Limits};

const URLS: &str = "DEBUGINFOD_URLS";

/// The default of elfutils. A server may have to unpack a large package before it can answer.
const DEFAULT_TIMEOUT_SECONDS: i64 = 90;

/// Build IDs have 8 to 32 bytes. A profile may claim any text, which must not get into a path or a URL.
const LONGEST_BUILD_ID: usize = 128;

/// One for the whole command, which may look names up in many profiles.
static CLIENT: LazyLock<Option<Mutex<Client>>> =
    LazyLock::new(|| Client::from_environment().map(Mutex::new));

/// Adds the names that [`Profile::symbolize`] did not find. Without `DEBUGINFOD_URLS` it does nothing.
pub fn add_names(profile: &mut Profile) {
    if let Some(client) = &*CLIENT {
        let mut client = client.lock().unwrap_or_else(PoisonError::into_inner);
        symbolize_from_fetched_files(profile, |build_id| client.debug_file(build_id));
    }
}

struct Client {
    /// The URLs of the servers that have not failed.
    servers: Vec<String>,
    has_lost_server: bool,
    limits: Limits,
    cache: Cache,
    /// By build ID, the outcomes that the cache does not hold.
    uncached: HashMap<String, Option<File>>,
}

impl Client {
    fn from_environment() -> Option<Self> {
        let servers = servers_in(&std::env::var(URLS).ok()?);
        (!servers.is_empty()).then(|| Self {
            servers,
            has_lost_server: false,
            limits: Limits {
                silence: limit("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)
                    .map(Duration::from_secs),
                time: limit("DEBUGINFOD_MAXTIME", 0).map(Duration::from_secs),
                bytes: limit("DEBUGINFOD_MAXSIZE", 0),
            },
            cache: Cache::from_environment(),
            uncached: HashMap::new(),
        })
    }

    fn debug_file(&mut self, build_id: &str) -> Option<(PathBuf, File)> {
        let is_hex = build_id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_hex || !(2..=LONGEST_BUILD_ID).contains(&build_id.len()) {
            return None;
        }
        let build_id = build_id.to_ascii_lowercase();
        let path = self.cache.path(&build_id);
        if let Some(known) = self.uncached.get(&build_id) {
            return Some((path, known.as_ref()?.try_clone().ok()?));
        }
        match self.cache.get(&build_id) {
            Some(Cached::File(file)) => return Some((path, file)),
            Some(Cached::NotOnServers) => return None,
            None => {}
        }
        let file = self.download(&build_id);
        let is_cached = file.as_ref().is_some_and(|file| self.cache.insert(&build_id, file));
        if !is_cached {
            self.uncached.insert(build_id, file.as_ref().and_then(|file| file.try_clone().ok()));
        }
        Some((path, file?))
    }

    /// Asks the servers in turn.
    fn download(&mut self, build_id: &str) -> Option<File> {
        let mut position = 0;
        while let Some(server) = self.servers.get(position) {
            let url = format!("{server}/buildid/{build_id}/debuginfo");
            let Some((file, answer)) =
                fetch_until_ctrl_c(&url, self.limits, self.cache.temporary_file()?)
            else {
                terminal::note("no more debug files are fetched; another Ctrl-C gives up");
                (self.servers, self.has_lost_server) = (Vec::new(), true);
                return None;
            };
            let why = match answer {
                Ok(Answer::Found) if build_id_of(&file).is_ok_and(|it| it == build_id) => {
                    return Some(file);
                }
                Ok(Answer::Found) => "it sent something else than that build's debug file".into(),
                Ok(Answer::NotFound) => {
                    position += 1;
                    continue;
                }
                Ok(Answer::OverLimit(variable)) => {
                    let url = super::name(&url);
                    terminal::warning(&format!(
                        "{url} is not fetched: raise {variable} to allow it"
                    ));
                    return None;
                }
                Err(why) => why,
            };
            terminal::warning(&format!(
                "cannot fetch {}: {why}. Names may be missing, since that server is not asked again; \
                 take it out of {URLS} if this lasts",
                super::name(&url)
            ));
            self.servers.remove(position);
            self.has_lost_server = true;
        }
        if !self.has_lost_server {
            self.cache.insert_miss(build_id);
        }
        None
    }
}

/// Fetches `url` into `file`. `None` at a Ctrl-C, which must not cost the recording that is being named.
/// The download is then left to end with the program.
fn fetch_until_ctrl_c(
    url: &str,
    limits: Limits,
    mut file: File,
) -> Option<(File, Result<Answer, String>)> {
    let (interrupt, url, (done, outcome)) =
        (Interrupt::catch().ok(), url.to_owned(), mpsc::channel());
    std::thread::spawn(move || {
        let answer = server::fetch(&url, limits, &mut file);
        let _ = done.send((file, answer));
    });
    while !interrupt.as_ref().is_some_and(Interrupt::has_come) {
        match outcome.recv_timeout(Duration::from_millis(50)) {
            Err(RecvTimeoutError::Timeout) => {}
            other => return other.ok(),
        }
    }
    None
}

/// The URLs in the variable. Between them, words such as `ima:enforcing` say how the files from the
/// following ones are to be checked.
fn servers_in(list: &str) -> Vec<String> {
    let (mut servers, mut needs_signatures) = (Vec::new(), false);
    for word in list.split_whitespace() {
        let leave_out = |why: &str| {
            let name = if word.contains("://") { super::name(word) } else { word.into() };
            terminal::warning(&format!("{name} in {URLS} is not asked for debug files: {why}"));
        };
        let server = word.trim_end_matches('/').trim_end_matches("/buildid").to_owned();
        if let Some(policy) = word.strip_prefix("ima:") {
            needs_signatures = policy == "enforcing";
        } else if super::url(word.as_ref()).is_none() {
            leave_out("give a URL that starts with http:// or https://");
        } else if needs_signatures {
            leave_out("stackrec checks no signatures; list it after ima:ignore to do without them");
        } else if !servers.contains(&server) {
            servers.push(server);
        }
    }
    servers
}

/// The number in a variable. `None` if that is zero or less, which means no limit.
fn limit(variable: &str, default: i64) -> Option<u64> {
    let text = std::env::var(variable).unwrap_or_default();
    let number = text.trim().parse().unwrap_or_else(|_| {
        if !text.is_empty() {
            terminal::warning(&format!("{variable}={text} is ignored: give a whole number"));
        }
        default
    });
    u64::try_from(number).ok().filter(|&number| number > 0)
}
