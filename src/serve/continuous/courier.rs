//! The thread that takes each profile, and offers it until the sink accepts it.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Sink, SinkError};
use crate::collect::exit::AtExit;
use crate::collect::own::channel::{Receiver, RecvTimeoutError, channel};
use crate::expert::{OwnThread, catch_panic};
use crate::format::printable;
use crate::{Error, Profile, StackRecorder};

/// The wait after a failure doubles from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A server that asks for more patience than this is tried again all the same.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// How often we look whether the program has asked to stop, while names are looked up.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// The program's request to stop.
pub(super) struct Ending {
    last: Result<Profile, Error>,
    deadline: Instant,
    /// Names are given up at this time, which leaves a quarter of the whole for sending.
    names_deadline: Instant,
}

impl Ending {
    pub fn new(last: Result<Profile, Error>, deadline: Instant) -> Self {
        let for_sending = deadline.saturating_duration_since(Instant::now()) / 4;
        Self { last, deadline, names_deadline: deadline - for_sending }
    }
}

pub(super) struct Courier {
    sink: Box<dyn Sink>,
    /// `None` if the profiles are to have no names.
    add_names: Option<fn(&mut Profile)>,
    interval: Duration,
    endings: Receiver<Ending>,
    /// Set once the program has asked to stop.
    ending: Option<Ending>,
    /// The sink is not called before this, even to send the last profile.
    quiet_until: Instant,
    /// Those of the previous profile, which are not logged again.
    warnings: Vec<String>,
}

impl Courier {
    pub fn new(
        sink: Box<dyn Sink>,
        add_names: Option<fn(&mut Profile)>,
        interval: Duration,
        endings: Receiver<Ending>,
    ) -> Self {
        let quiet_until = Instant::now();
        Self { sink, add_names, interval, endings, ending: None, quiet_until, warnings: Vec::new() }
    }

    /// Fails if anything that was unsent when the program asked to stop stays so.
    pub fn run(mut self, recorder: &Mutex<Option<StackRecorder>>) -> Result<(), Error> {
        let (mut due, mut outcome) = (Instant::now() + self.interval, Ok(()));
        let mut is_first = true;
        loop {
            self.wait_until(due);
            if let Some(Ending { last, .. }) = &mut self.ending {
                let last = std::mem::replace(last, Ok(Profile::default()));
                let last = self.named(last?);
                return outcome.and(self.deliver(&last, true));
            }
            let taken = recorder.lock().as_ref().map(StackRecorder::take);
            let taken = taken.map(|profile| profile.map(|profile| self.named(profile)));
            match taken.map_or(Ok(()), |profile| self.deliver(&profile?, false)) {
                Err(error) if self.ending.is_none() => log::error!("{error}"),
                delivered => outcome = delivered,
            }
            if std::mem::take(&mut is_first) {
                // The sink may have set up a library, such as OpenSSL, that tears itself down at exit.
                AtExit::run_before_other_handlers();
            }
            due += self.interval;
            if due < Instant::now() {
                due = Instant::now() + self.interval;
            }
            due = due.max(self.quiet_until);
        }
    }

    /// The profile with its names, unless the program is ending and cannot wait for them. They are
    /// looked up on another thread, since that cannot be interrupted and can take many seconds.
    fn named(&mut self, mut profile: Profile) -> Profile {
        let Some(add_names) = self.add_names else { return profile };
        let (mut copy, (tell, told)) = (profile.clone(), channel());
        let work = move || {
            add_names(&mut copy);
            tell.send(copy);
        };
        let Ok(thread) = OwnThread::spawn("stackrec-names", work) else {
            add_names(&mut profile);
            return profile;
        };
        while self.ending.as_ref().is_none_or(|ending| Instant::now() < ending.names_deadline) {
            match told.recv_timeout(LOOK_AGAIN) {
                Ok(named) => {
                    let _ = thread.join();
                    return named;
                }
                Err(RecvTimeoutError::Timeout) => self.wait_until(Instant::now()),
                // The look-up panicked, and has said so.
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

    /// Returns early if the program asks to stop, or has.
    fn wait_until(&mut self, time: Instant) {
        if self.ending.is_none() {
            match self.endings.recv_timeout(time.saturating_duration_since(Instant::now())) {
                Ok(ending) => self.ending = Some(ending),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let last = Err(Error::new("the recorder could not be stopped"));
                    self.ending = Some(Ending::new(last, Instant::now()));
                }
            }
        }
    }

    /// Offers a profile until it is accepted, refused for good, or out of time. Unless it is the
    /// last, it is also enough that the sink keeps what it could not send.
    fn deliver(&mut self, profile: &Profile, is_last: bool) -> Result<(), Error> {
        for warning in profile.warnings().iter().filter(|&line| !self.warnings.contains(line)) {
            log::warn!("{}", printable(warning));
        }
        self.warnings = profile.warnings().into();

        let first_wait = FIRST_WAIT.min(self.interval);
        let (mut backoff, mut failure) = (first_wait, SinkError::permanent("no time was left"));
        let lost = |failure: SinkError| Error::new(format!("a profile was not sent: {failure}"));
        loop {
            // With little time left there is no backing off, but the server's word still holds.
            // Past the deadline nobody waits for us, and the program may be tearing down.
            if let Some(Ending { deadline, .. }) = self.ending {
                if self.quiet_until.max(Instant::now()) >= deadline {
                    return Err(lost(failure));
                }
                std::thread::sleep(self.quiet_until.saturating_duration_since(Instant::now()));
            }
            failure = match catch_panic(|| self.sink.send(profile)) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(failure)) => failure,
                Err(_) => SinkError::permanent("the sink panicked"),
            };
            let Some(asked) = failure.retry_after else { return Err(lost(failure)) };
            let (failed, asked) = (Instant::now(), asked.min(LONGEST_RETRY_AFTER));
            self.quiet_until = failed + asked.max(first_wait / 2);
            if failure.is_kept && !is_last {
                log::warn!("cannot send a profile: {failure}; trying again after the next one");
                return Ok(());
            }
            let wait = asked.max(jitter(backoff));
            log::warn!("cannot send a profile: {failure}; trying again in {wait:.1?}");
            self.wait_until(failed + wait);
            backoff = LONGEST_WAIT.min(backoff * 2);
        }
    }
}

/// From half of the wait to all of it, so that a fleet does not come back at one moment.
fn jitter(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + (RandomState::new().hash_one(()) % 1024) as f64 / 2048.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_whose_names_take_too_long_is_sent_without_them() {
        let (tell, told) = channel();
        let sink = move |profile: &Profile| {
            tell.send(profile.warnings().join("\n"));
            Ok(())
        };
        let never_done = |_: &mut Profile| std::thread::sleep(Duration::from_secs(60));
        let (end, endings) = channel();
        let mut ending =
            Ending::new(Ok(Profile::default()), Instant::now() + Duration::from_secs(30));
        ending.names_deadline = Instant::now() + Duration::from_millis(100);
        end.send(ending);
        let courier =
            Courier::new(Box::new(sink), Some(never_done), Duration::from_secs(60), endings);
        courier.run(&Mutex::new(None)).unwrap();
        assert!(told.recv().unwrap().contains("no time to look up names"));
    }
}
