//! Sets up a recorder, and takes its profiles. Not for signal handlers.

use std::ffi::{c_int, c_void};
use std::time::Duration;

use stack_recorder::{
    Contention, Cpu, Error, Heap, Latency, Sampling, StackRecorder, Subscription, Threads, Wall,
};

use crate::arguments::{Out, Text, handle_out, required};
use crate::builder::{Builder, Guards, Source};
use crate::interpreter::{ContextGuard, Interpreter};
use crate::kind::Kind;
use crate::profile::Profile;
use crate::status::{Failure, Status, guarded};

const SET_MAX_DEPTH: c_int = 1;
const SET_MEMORY_LIMIT: c_int = 2;
const SET_SYMBOLIZE: c_int = 3;
const SET_THREAD_LABELS: c_int = 4;
const SET_RAW_SAMPLES: c_int = 5;
const SET_INCLUDE_ARGS: c_int = 6;
const SET_REBIND: c_int = 7;
const SET_HEAP_PEAK: c_int = 8;

pub struct Recorder {
    running: StackRecorder,
    // Fields drop in order, so these outlast the recorder.
    _guards: Guards,
}

#[repr(C)]
pub struct KindOptions {
    probability: f64,
    mean: u64,
    weight: usize,
    interpreter: Option<Interpreter>,
    context: *mut c_void,
    reserved: [u64; 7],
}

impl KindOptions {
    fn apply(
        &self,
        subscription: Subscription,
        contexts: &mut Vec<ContextGuard>,
    ) -> Result<Subscription, Failure> {
        if self.reserved != [0; 7] {
            let message =
                "the options have a reserved word that is not zero: start them from zeros";
            return Err(Failure(Status::ErrorUnsupported, message.into()));
        }
        let subscription = subscription.sampling(match (self.probability == 0.0, self.mean) {
            (true, 0) => Sampling::ALL,
            (true, mean) => Sampling::by_weight(self.weight, mean),
            (false, 0) => Sampling::probability(self.probability),
            _ => return Err(Failure::invalid("give a probability or a mean, and not both")),
        });
        let Some(interpreter) = self.interpreter else { return Ok(subscription) };
        let context = ContextGuard::new(self.context);
        let subscription = context.attach(subscription, interpreter);
        contexts.push(context);
        Ok(subscription)
    }
}

fn add_source(builder: Option<&mut Builder>, source: impl FnOnce() -> Source) -> Status {
    guarded(|| required(builder, "builder").map(|builder| builder.sources.push(source())))
}

/// The source that `tuned` makes of `nanoseconds`, or for zero the default one.
fn default_or<S: Default>(nanoseconds: u64, tuned: impl FnOnce(Duration) -> S) -> S {
    if nanoseconds == 0 { S::default() } else { tuned(Duration::from_nanos(nanoseconds)) }
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_new(builder: Out<Option<Box<Builder>>>) -> Status {
    guarded(|| {
        *handle_out(builder, "builder")? = Some(Box::default());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_free(builder: Option<Box<Builder>>) {
    drop(builder);
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_set(
    builder: Option<&mut Builder>,
    setting: c_int,
    value: u64,
) -> Status {
    guarded(|| {
        let builder = required(builder, "builder")?;
        let number = usize::try_from(value).unwrap_or(usize::MAX);
        match setting {
            SET_MAX_DEPTH => builder.change(|settings| settings.max_depth(number)),
            SET_MEMORY_LIMIT => builder.change(|settings| settings.memory_limit(number)),
            SET_SYMBOLIZE => builder.change(|settings| settings.symbolize(value != 0)),
            SET_THREAD_LABELS => builder.change(|settings| settings.thread_labels(value != 0)),
            SET_RAW_SAMPLES => builder.change(|settings| settings.raw_samples(number)),
            SET_INCLUDE_ARGS => builder.change(|settings| settings.include_args(value != 0)),
            SET_REBIND => builder.rebinds = value != 0,
            SET_HEAP_PEAK => builder.has_peak = value != 0,
            _ => {
                let message = format!("{setting} is not a stackrec_setting of this version");
                return Err(Failure(Status::ErrorUnsupported, message));
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_kind(
    builder: Option<&mut Builder>,
    kind: Option<&'static Kind>,
    options: Option<&KindOptions>,
) -> Status {
    guarded(|| {
        let builder = required(builder, "builder")?;
        let kind = Kind::declared(Some(required(kind, "kind")?))
            .map_err(|_| Failure::invalid("the kind is not declared: call stackrec_kind_init"))?;
        let mut subscription = Subscription::new(kind);
        if let Some(options) = options {
            subscription = options.apply(subscription, &mut builder.contexts)?;
        }
        builder.sources.push(Source::Kind(subscription));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_wall(builder: Option<&mut Builder>, interval_ns: u64) -> Status {
    add_source(builder, || Source::Wall(default_or(interval_ns, |it| Wall::default().interval(it))))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_cpu(builder: Option<&mut Builder>, interval_ns: u64) -> Status {
    add_source(builder, || Source::Cpu(default_or(interval_ns, |it| Cpu::default().interval(it))))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_threads(builder: Option<&mut Builder>) -> Status {
    add_source(builder, || Source::Threads(Threads::default()))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_contention(
    builder: Option<&mut Builder>,
    threshold_ns: u64,
) -> Status {
    add_source(builder, || Source::Contention(default_or(threshold_ns, Contention::with_threshold)))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_heap(builder: Option<&mut Builder>, mean_bytes: u64) -> Status {
    let heap = if mean_bytes == 0 { Heap::default() } else { Heap::every_bytes(mean_bytes) };
    add_source(builder, || Source::Heap(heap))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_heap_by_probability(
    builder: Option<&mut Builder>,
    probability: f64,
) -> Status {
    add_source(builder, || Source::Heap(Heap::with_probability(probability)))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_add_latency(builder: Option<&mut Builder>) -> Status {
    add_source(builder, || Source::Latency(Latency::default()))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_builder_trace_file(builder: Option<&mut Builder>, path: Text) -> Status {
    guarded(|| {
        let (builder, path) = (required(builder, "builder")?, path.path()?);
        builder.change(|settings| settings.trace_file(path));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_start(
    builder: Option<Box<Builder>>,
    recorder: Out<Option<Box<Recorder>>>,
) -> Status {
    guarded(|| {
        let out = handle_out(recorder, "recorder")?;
        let mut builder = required(builder, "builder")?;
        let _guards = builder.guards();
        *out = Some(Box::new(Recorder { running: builder.into_settings().start()?, _guards }));
        Ok(())
    })
}

/// Writes the profile that `get` gives to the out-parameter.
fn write_profile(
    recorder: Option<&Recorder>,
    profile: Out<Option<Box<Profile>>>,
    get: fn(&StackRecorder) -> Result<stack_recorder::Profile, Error>,
) -> Status {
    guarded(|| {
        let out = handle_out(profile, "profile")?;
        *out = Some(Profile::new(get(&required(recorder, "recorder")?.running)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_snapshot(
    recorder: Option<&Recorder>,
    profile: Out<Option<Box<Profile>>>,
) -> Status {
    write_profile(recorder, profile, StackRecorder::snapshot)
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_take(
    recorder: Option<&Recorder>,
    profile: Out<Option<Box<Profile>>>,
) -> Status {
    write_profile(recorder, profile, StackRecorder::take)
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_stop(
    recorder: Option<Box<Recorder>>,
    profile: Out<Option<Box<Profile>>>,
) -> Status {
    guarded(|| {
        // With a null `profile`, the recorder is dropped and no profile is made.
        let out = profile.map(|out| out.write(None));
        let recorder = required(recorder, "recorder")?;
        if let Some(out) = out {
            *out = Some(Profile::new(recorder.running.stop()?));
        }
        Ok(())
    })
}
