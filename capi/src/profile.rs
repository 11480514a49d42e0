//! A profile, and the strings and arrays that C borrows from it. Not for signal handlers.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::sync::OnceLock;

use stack_recorder::LabelValue;
use stack_recorder::profile::{LocationId, RawSample};

use crate::arguments::{Out, Text, required, start_or_null};
use crate::labels::Label;
use crate::status::{Failure, Status, c_string, guarded};

pub struct Profile {
    data: stack_recorder::Profile,
    summary: OnceLock<CString>,
    warnings: OnceLock<CString>,
    samples: OnceLock<Samples>,
}

impl Profile {
    pub fn new(data: stack_recorder::Profile) -> Box<Self> {
        let (summary, warnings, samples) = Default::default();
        Box::new(Self { data, summary, warnings, samples })
    }
}

#[repr(C)]
pub struct Frame {
    address: u64,
    function: Text,
    file: Text,
    line: i64,
    reserved: [u64; 4],
}

#[repr(C)]
pub struct Sample {
    kind: Text,
    frames: *const Frame,
    frame_count: usize,
    values: *const i64,
    value_count: usize,
    labels: *const Label,
    label_count: usize,
    payload: *const c_void,
    payload_size: usize,
    time_ns: u64,
    duration_ns: u64,
    thread_id: u64,
    size: u64,
    r#type: Text,
    reserved: [u64; 6],
}

/// The array that `stackrec_profile_samples` gives, and what it points to besides the profile. Each
/// string and stack is there once.
#[derive(Default)]
struct Samples {
    array: Vec<Sample>,
    strings: Strings,
    stacks: HashMap<Vec<LocationId>, Vec<Frame>>,
    labels: Vec<Vec<Label>>,
}

#[derive(Default)]
struct Strings(HashMap<String, CString>);

impl Strings {
    fn keep(&mut self, text: &str) -> Text {
        if !self.0.contains_key(text) {
            self.0.insert(text.into(), c_string(text));
        }
        Text::of(&self.0[text])
    }
}

impl Samples {
    fn add(&mut self, raw: RawSample<'_>) {
        let Self { array, strings, stacks, .. } = self;
        let stack = raw.locations().map(|location| location.id()).collect();
        let frames = stacks.entry(stack).or_insert_with(|| {
            let frames = raw.frames().map(|frame| Frame {
                address: frame.location().address(),
                function: strings.keep(frame.source().function),
                file: strings.keep(frame.source().file),
                line: frame.source().line,
                reserved: [0; 4],
            });
            frames.collect()
        });
        let mut sample = Sample {
            kind: strings.keep(raw.kind()),
            frames: frames.as_ptr(),
            frame_count: frames.len(),
            values: raw.values().as_ptr(),
            value_count: raw.values().len(),
            labels: std::ptr::null(),
            label_count: raw.labels().len(),
            payload: start_or_null(raw.payload()),
            payload_size: raw.payload().len(),
            time_ns: raw.time().as_nanos() as u64,
            duration_ns: raw.duration().as_nanos() as u64,
            thread_id: raw.thread_id().into(),
            size: 0,
            r#type: Text::NULL,
            reserved: [0; 6],
        };
        let mut labels = Vec::new();
        for label in raw.labels() {
            let (text, number) = match label.value {
                LabelValue::Text(text) => (strings.keep(text), 0),
                LabelValue::Number(value) => (Text::NULL, value),
            };
            match (raw.kind(), label.key) {
                ("allocations", "bytes") => sample.size = number as u64,
                ("allocations", "type") => sample.r#type = text,
                _ => {}
            }
            labels.push(Label { key: strings.keep(label.key), text, number });
        }
        sample.labels = labels.as_ptr();
        array.push(sample);
        self.labels.push(labels);
    }
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_profile_write_pprof(profile: Option<&Profile>, path: Text) -> Status {
    guarded(|| Ok(required(profile, "profile")?.data.write_pprof(path.path()?)?))
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_profile_total(
    profile: Option<&Profile>,
    sample_type: Text,
    total: Out<i64>,
) -> Status {
    guarded(|| {
        let data = &required(profile, "profile")?.data;
        let index = data.sample_type_index(sample_type.required_str("sample_type")?);
        let index = index.map_err(|error| Failure::invalid(error.to_string()))?;
        required(total, "total")?.write(data.totals()[index]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_profile_summary(profile: Option<&Profile>, text: Out<Text>) -> Status {
    guarded(|| {
        let Profile { data, summary, .. } = required(profile, "profile")?;
        required(text, "text")?
            .write(Text::of(summary.get_or_init(|| c_string(&data.to_string()))));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_profile_warnings(profile: Option<&Profile>, text: Out<Text>) -> Status {
    guarded(|| {
        let Profile { data, warnings, .. } = required(profile, "profile")?;
        let lines = || data.warnings().iter().map(|line| format!("{line}\n")).collect::<String>();
        required(text, "text")?.write(Text::of(warnings.get_or_init(|| c_string(&lines()))));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_profile_samples(
    profile: Option<&Profile>,
    samples: Out<*const Sample>,
    count: Out<usize>,
) -> Status {
    guarded(|| {
        let (out, count) = (required(samples, "samples")?, required(count, "count")?.write(0));
        let Profile { data, samples, .. } = required(profile, "profile")?;
        let Samples { array, .. } = samples.get_or_init(|| {
            let mut samples = Samples::default();
            data.raw_samples().for_each(|raw| samples.add(raw));
            samples
        });
        out.write(array.as_ptr());
        *count = array.len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_profile_free(profile: Option<Box<Profile>>) {
    drop(profile);
}
