//! The thread that takes a profile at each interval, symbolizes it, and retries it until the
//! [`Sink`], such as a folder or a server, accepts it.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::sink::{Sink, SinkError};
use crate::background::channel::{Receiver, RecvTimeoutError, channel};
use crate::collect::exit::AtExit;
use crate::expert::{OwnThread, catch_panic};
use crate::format::printable;
use crate::{Error, ErrorKind, Profile, StackRecorder};

/// The wait after a failure starts at `MIN_BACKOFF`, and doubles up to `MAX_BACKOFF`.
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// A server that asks for a longer pause than this is retried after this long.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// How often the uploader checks for a `StopRequest` while a profile is being symbolized.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The program's request to stop.
pub(super) struct StopRequest {
    /// What the recorder returned when it was stopped.
    last_profile: Result<Profile, Error>,
    deadline: Instant,
    /// Symbolizing is given up at this time, which leaves a quarter of the time limit for sending.
    symbolize_deadline: Instant,
}

impl StopRequest {
    pub fn new(last_profile: Result<Profile, Error>, deadline: Instant) -> Self {
        let for_sending = deadline.saturating_duration_since(Instant::now()) / 4;
        Self { last_profile, deadline, symbolize_deadline: deadline - for_sending }
    }
}

pub(super) struct Uploader {
    sink: Box<dyn Sink>,
    /// `None` if the profiles are not to be symbolized.
    symbolize: Option<fn(&mut Profile)>,
    interval: Duration,
    stop_requests: Receiver<StopRequest>,
    /// Set once the program has asked to stop.
    stop_request: Option<StopRequest>,
    /// The sink is not called before this, even to send the last profile.
    next_send_allowed: Instant,
    /// The previous profile's warnings, which are not logged again.
    warnings: Vec<String>,
}

impl Uploader {
    pub fn new(
        sink: Box<dyn Sink>,
        symbolize: Option<fn(&mut Profile)>,
        interval: Duration,
        stop_requests: Receiver<StopRequest>,
    ) -> Self {
        let next_send_allowed = Instant::now();
        Self {
            sink,
            symbolize,
            interval,
            stop_requests,
            stop_request: None,
            next_send_allowed,
            warnings: Vec::new(),
        }
    }

    /// Runs until a `StopRequest` has been handled. Fails if a profile that was still unsent at
    /// that request could not be sent.
    pub fn run(mut self, recorder: &Mutex<Option<StackRecorder>>) -> Result<(), Error> {
        let (mut due, mut outcome) = (Instant::now() + self.interval, Ok(()));
        let mut is_first = true;
        loop {
            self.wait_until(due);
            if let Some(StopRequest { last_profile, .. }) = &mut self.stop_request {
                let last_profile = std::mem::replace(last_profile, Ok(Profile::default()));
                let last_profile = self.symbolized(last_profile?);
                return outcome.and(self.deliver(&last_profile, true));
            }
            let taken = recorder.lock().as_ref().map(StackRecorder::take);
            let taken = taken.map(|profile| profile.map(|profile| self.symbolized(profile)));
            match taken.map_or(Ok(()), |profile| self.deliver(&profile?, false)) {
                Err(error) if self.stop_request.is_none() => log::error!("{error}"),
                delivered => outcome = delivered,
            }
            if std::mem::take(&mut is_first) {
                // The sink's first call may have set up a library, such as OpenSSL, that tears
                // itself down in an exit handler. The last profile must be sent before that handler
                // runs.
                AtExit::run_before_other_handlers();
            }
            due += self.interval;
            if due < Instant::now() {
                due = Instant::now() + self.interval;
            }
            due = due.max(self.next_send_allowed);
        }
    }

    /// Symbolizes the profile, unless the program is stopping and `symbolize_deadline` passes
    /// first. The work runs on another thread, since it cannot be interrupted and can take many
    /// seconds.
    fn symbolized(&mut self, mut profile: Profile) -> Profile {
        let Some(symbolize) = self.symbolize else { return profile };
        let (mut copy, (sender, receiver)) = (profile.clone(), channel());
        let work = move || {
            symbolize(&mut copy);
            sender.send(copy);
        };
        let Ok(thread) = OwnThread::spawn("stackrec-names", work) else {
            symbolize(&mut profile);
            return profile;
        };
        while self
            .stop_request
            .as_ref()
            .is_none_or(|stop_request| Instant::now() < stop_request.symbolize_deadline)
        {
            match receiver.recv_timeout(STOP_CHECK_INTERVAL) {
                Ok(symbolized) => {
                    let _ = thread.join();
                    return symbolized;
                }
                // This does not sleep. It only picks up a `StopRequest`.
                Err(RecvTimeoutError::Timeout) => self.wait_until(Instant::now()),
                // Symbolizing panicked, and the panic hook has reported that.
                Err(RecvTimeoutError::Disconnected) => return profile,
            }
        }
        let mut profile = profile.into_builder();
        profile.add_warning(
            "there was no time to look up names: stackrec finds them later, or give \
             Continuous::stop more time",
        );
        profile.build()
    }

    /// Sleeps until `time`, or until the program asks to stop. Returns at once if it has already
    /// asked.
    fn wait_until(&mut self, time: Instant) {
        if self.stop_request.is_none() {
            match self.stop_requests.recv_timeout(time.saturating_duration_since(Instant::now())) {
                Ok(stop_request) => self.stop_request = Some(stop_request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let last_profile = Err(Error::new("the recorder could not be stopped"));
                    self.stop_request = Some(StopRequest::new(last_profile, Instant::now()));
                }
            }
        }
    }

    /// Retries a profile until the sink accepts it, the sink refuses it permanently, or the stop
    /// deadline passes. If the sink has queued what it could not send, that counts as accepted,
    /// except for the last profile.
    fn deliver(&mut self, profile: &Profile, is_last: bool) -> Result<(), Error> {
        for warning in profile.warnings().iter().filter(|&line| !self.warnings.contains(line)) {
            log::warn!("{}", printable(warning));
        }
        self.warnings = profile.warnings().into();

        let min_backoff = MIN_BACKOFF.min(self.interval);
        let (mut backoff, mut failure) = (min_backoff, SinkError::permanent("no time was left"));
        let lost = |failure: SinkError| {
            Error::new(format!("a profile was not sent: {failure}")).with_kind(ErrorKind::Io)
        };
        loop {
            // Once the program is stopping there is no backoff, but the server's `Retry-After` is
            // still honoured. After the deadline the sink is not called, since the program may be
            // tearing down.
            if let Some(StopRequest { deadline, .. }) = self.stop_request {
                if self.next_send_allowed.max(Instant::now()) >= deadline {
                    return Err(lost(failure));
                }
                std::thread::sleep(
                    self.next_send_allowed.saturating_duration_since(Instant::now()),
                );
            }
            failure = match catch_panic(|| self.sink.send(profile)) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(failure)) => failure,
                Err(_) => SinkError::permanent("the sink panicked"),
            };
            let Some(retry_after) = failure.retry_after else { return Err(lost(failure)) };
            let (failed, retry_after) = (Instant::now(), retry_after.min(MAX_RETRY_AFTER));
            self.next_send_allowed = failed + retry_after.max(min_backoff / 2);
            if failure.is_queued && !is_last {
                log::warn!("cannot send a profile: {failure}; trying again after the next one");
                return Ok(());
            }
            let wait = retry_after.max(jitter(backoff));
            log::warn!("cannot send a profile: {failure}; trying again in {wait:.1?}");
            self.wait_until(failed + wait);
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }
}

/// A random time from half of `wait` to all of it, so that many processes do not retry at one
/// moment.
fn jitter(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + (RandomState::new().hash_one(()) % 1024) as f64 / 2048.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_whose_names_take_too_long_is_sent_without_them() {
        let (sender, receiver) = channel();
        let sink = move |profile: &Profile| {
            sender.send(profile.warnings().join("\n"));
            Ok(())
        };
        let never_done = |_: &mut Profile| std::thread::sleep(Duration::from_secs(60));
        let (end, stop_requests) = channel();
        let mut stop_request =
            StopRequest::new(Ok(Profile::default()), Instant::now() + Duration::from_secs(30));
        stop_request.symbolize_deadline = Instant::now() + Duration::from_millis(100);
        end.send(stop_request);
        let uploader =
            Uploader::new(Box::new(sink), Some(never_done), Duration::from_secs(60), stop_requests);
        uploader.run(&Mutex::new(None)).unwrap();
        assert!(receiver.recv().unwrap().contains("no time to look up names"));
    }
}
