//! Decides who samples the time of each running process: the process itself, or we from outside.
//!
//! Under `--pid`, a reachable process samples itself, since only it knows its labels. The others are
//! sampled from outside. A machine or a cgroup is sampled from outside as a whole.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::failure::{Failure, Result};
use crate::outside::{IsRecordedInside, Method, Request, Sampler, Target};
use crate::record::options::{Options, SamplerChoice, describe};
use crate::remote::{self, Process};
use crate::terminal;

pub struct Sampling {
    sampler: Option<Sampler>,
    /// The processes that sample their own time. `None` if none may.
    inside: Option<Arc<Mutex<BTreeSet<u32>>>>,
    /// Whether processes may still come when there are none.
    is_open_ended: bool,
    /// The kinds of time that are wanted.
    kinds: Vec<&'static str>,
}

fn lock(ids: &Mutex<BTreeSet<u32>>) -> MutexGuard<'_, BTreeSet<u32>> {
    ids.lock().unwrap_or_else(PoisonError::into_inner)
}

fn offers_all(process: &Process, kinds: &[&str]) -> bool {
    kinds.iter().all(|kind| process.kind_names().contains(kind))
}

impl Sampling {
    /// `reachable` are the processes of `target` that have a socket now.
    pub fn start(
        target: Option<&Target>,
        reachable: &[Process],
        options: &Options,
        timeline: bool,
    ) -> Result<Self> {
        let is_open_ended = matches!(target, Some(Target::Cgroup(_) | Target::Machine));
        let is_forced_inside = options.sampler == SamplerChoice::Inside;
        let may_be_inside = is_forced_inside || !is_open_ended && options.needs_outside().is_none();
        let kinds = options.time_kinds();
        let able = reachable.iter().filter(|process| offers_all(process, &kinds));
        let inside = may_be_inside.then(|| Arc::new(Mutex::new(able.map(|it| it.id).collect())));
        let mut sampling = Self { sampler: None, inside, is_open_ended, kinds };
        let reachable = Vec::from_iter(reachable.iter().filter(|_| may_be_inside).map(|it| it.id));
        let (Some(target), methods @ [first, ..]) = (target, options.methods()) else {
            return Ok(sampling);
        };
        if is_open_ended && *first != Method::Perf {
            return Err(Failure::Usage("--system and --cgroup need --sampler perf".into()));
        }
        let is_inside = |ids: Arc<Mutex<_>>| -> IsRecordedInside {
            Box::new(move |id| lock(&ids).contains(&id))
        };
        let request = Request {
            target: target.clone(),
            methods: if is_open_ended { &methods[..1] } else { methods },
            settings: options.outside_settings(timeline),
            is_recorded_inside: sampling.inside.clone().map(is_inside),
        };
        match (Sampler::start(request), target) {
            (Ok(sampler), _) => sampling.sampler = Some(sampler),
            (Err(_), Target::Process(root)) if reachable.contains(root) => {}
            (Err(why), _) if !reachable.is_empty() => terminal::warning(&why),
            (Err(why), _) if may_be_inside => {
                return Err(Failure::Failed(format!("{why}; or {}", remote::HOW_TO_CONNECT)));
            }
            (Err(why), _) => return Err(Failure::Failed(why)),
        }
        Ok(sampling)
    }

    pub fn is_on(&self) -> bool {
        self.sampler.is_some()
    }

    /// Says how time is sampled.
    pub fn announce(&self) {
        let has_inside = self.inside.as_ref().is_some_and(|ids| !lock(ids).is_empty());
        let how = match (self.sampler.as_ref().map(|it| describe(it.method())), has_inside) {
            (Some(how), false) => how.into(),
            (Some(how), true) => {
                format!("from inside the reachable processes, and any others {how}")
            }
            (None, _) => return,
        };
        terminal::note(&format!("sampling time {how}"));
    }

    /// Whether `process` is to sample its own time. If so, it is no longer sampled from outside.
    pub fn leave_to_inside(&self, process: &Process) -> bool {
        let is_able = !self.is_on() || offers_all(process, &self.kinds);
        self.inside.as_ref().filter(|_| is_able).map(|ids| lock(ids).insert(process.id)).is_some()
    }

    /// Samples from outside again all but the processes that are `recording` themselves.
    pub fn take_back(&self, recording: &BTreeSet<u32>) {
        self.inside.iter().for_each(|ids| lock(ids).retain(|id| recording.contains(id)));
    }

    pub fn process_count(&self) -> usize {
        self.sampler.as_ref().map_or(0, Sampler::process_count)
    }

    pub fn has_more_to_do(&self) -> bool {
        self.is_on() && (self.is_open_ended || self.process_count() > 0)
    }

    /// The trace of what was sampled from outside.
    pub fn finish(self) -> Result<Option<File>> {
        self.sampler.map_or(Ok(None), Sampler::finish)
    }
}
