//! The viewer's frames, with their categories, files and lines.
//!
//! `fxprof-processed-profile` 0.8 leaves the columns for files and lines empty, and has no way to fill
//! them. So it is given a label for each [`Place`], and [`Places::write`] replaces each track's functions
//! in its JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use fxprof_processed_profile::{self as fx, CategoryColor, CategoryHandle, FrameFlags, FrameInfo};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::Profile;
use crate::format::runtime::{KERNEL, Owner, owner};
use crate::profile::table::{Rows, Strings};
use crate::profile::{Frame, Line};

/// What a place's label starts with, before its number. It keeps labels apart from the text of markers.
const LABEL: &str = "\0place ";

/// A JSON object whose values stay as text, since those with the samples can be large.
type Object<'a> = BTreeMap<&'a str, &'a RawValue>;

/// A line in a function. The name and the file are numbers in [`Places::strings`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    name: u32,
    file: u32,
    start_line: i64,
    line: i64,
}

#[derive(Default)]
pub(super) struct Places {
    strings: Strings,
    all: Rows<Place>,
}

/// A frame for the viewer, and the length of its text.
pub(super) type SizedFrame = (FrameInfo, usize);

impl Places {
    /// The frames of each of the profile's locations, outermost first.
    pub fn frames_of(&mut self, profile: &Profile, out: &mut fx::Profile) -> Vec<Vec<SizedFrame>> {
        let user = out.add_category("Application", CategoryColor::Yellow);
        let runtime = out.add_category("Runtime", CategoryColor::Blue);
        let system = out.add_category("System", CategoryColor::Red);
        let kernel = out.add_category("Kernel", CategoryColor::Orange);
        let generated = out.add_category("JIT", CategoryColor::Green);
        let mut describe = |frame: Frame<'_>| {
            let path = frame.location().mapping().map_or("", |mapping| &mapping.path);
            let category = match owner(&frame) {
                _ if path == KERNEL => kernel,
                _ if path.starts_with("[jit") => generated,
                Owner::User => user,
                Owner::Runtime => runtime,
                Owner::System => system,
            };
            self.frame(Line { function: &frame.name(), ..frame.source() }, category, out)
        };
        profile.locations().map(|at| at.frames().rev().map(&mut describe).collect()).collect()
    }

    pub fn frame(&mut self, at: Line<'_>, of: CategoryHandle, out: &mut fx::Profile) -> SizedFrame {
        let [name, file] = [at.function, at.file].map(|text| self.strings.intern(text));
        let number =
            self.all.intern(Place { name, file, start_line: at.start_line, line: at.line });
        let frame = fx::Frame::Label(out.intern_string(&format!("{LABEL}{number}")));
        let info = FrameInfo { frame, category_pair: of.into(), flags: FrameFlags::empty() };
        (info, at.function.len() + at.file.len())
    }

    /// Writes the JSON of `timeline`, all of whose frames are from here.
    pub fn write(&self, timeline: fx::Profile, mut out: impl Write) -> io::Result<()> {
        let json = serde_json::to_string(&timeline)?;
        drop(timeline);
        let mut timeline: Object<'_> = serde_json::from_str(&json)?;
        let tracks = timeline.remove("threads").map_or("[]", RawValue::get);
        out.write_all(b"{")?;
        for (key, value) in timeline {
            write!(out, "\"{key}\":{value},")?;
        }
        out.write_all(b"\"threads\":[")?;
        for (index, track) in serde_json::from_str::<Vec<Object<'_>>>(tracks)?.iter().enumerate() {
            let tables = self.tables_of(track)?;
            let mut track = track.clone();
            track.extend(tables.iter().map(|(key, table)| (*key, &**table)));
            out.write_all(if index == 0 { b"" } else { b"," })?;
            serde_json::to_writer(&mut out, &track)?;
        }
        out.write_all(b"]}")
    }

    /// The tables of a track that change when its labels become functions and lines.
    fn tables_of(&self, track: &Object<'_>) -> io::Result<[(&'static str, Box<RawValue>); 3]> {
        fn get<'a>(object: &Object<'a>, key: &str) -> &'a str {
            object.get(key).map_or("", |value| value.get())
        }
        let mut strings: Vec<String> = serde_json::from_str(get(track, "stringArray"))?;
        let mut frames: Object<'_> = serde_json::from_str(get(track, "frameTable"))?;
        let labels: Object<'_> = serde_json::from_str(get(track, "funcTable"))?;
        let labels: Vec<usize> = serde_json::from_str(get(&labels, "name"))?;
        let label_of_frame: Vec<usize> = serde_json::from_str(get(&frames, "func"))?;
        let place = |&label: &usize| {
            let number = strings.get(*labels.get(label)?)?.strip_prefix(LABEL)?.parse().ok()?;
            Some(*self.all.get(number))
        };
        let places = label_of_frame.iter().map(place).collect::<Option<Vec<Place>>>();
        let places = places.ok_or_else(|| io::Error::other("a frame has lost its label"))?;
        labels.iter().for_each(|&label| strings[label].clear());

        let mut string_numbers = HashMap::default();
        let mut string = |id: u32| {
            *string_numbers.entry(id).or_insert_with(|| {
                strings.push(self.strings.get(id).into());
                strings.len() - 1
            })
        };
        let known = |line: i64| (line > 0).then_some(line);
        let (mut names, mut files, mut start_lines) = (Vec::new(), Vec::new(), Vec::new());
        let mut function_numbers = HashMap::default();
        let function_of_frame = Vec::from_iter(places.iter().map(|place| {
            *function_numbers.entry((place.name, place.file)).or_insert_with(|| {
                names.push(string(place.name));
                files.push((!self.strings.get(place.file).is_empty()).then(|| string(place.file)));
                start_lines.push(known(place.start_line));
                names.len() - 1
            })
        }));
        let column = |value: Value| vec![value; names.len()];
        let functions = json!({
            "length": names.len(),
            "name": names,
            "fileName": files,
            "lineNumber": start_lines,
            "columnNumber": column(Value::Null),
            "resource": column(json!(-1)),
            "isJS": column(json!(false)),
            "relevantForJS": column(json!(false)),
        });
        let function_of_frame = to_raw_value(&function_of_frame)?;
        let lines = to_raw_value(&Vec::from_iter(places.iter().map(|place| known(place.line))))?;
        frames.extend([("func", &*function_of_frame), ("line", &*lines)]);
        Ok([
            ("frameTable", to_raw_value(&frames)?),
            ("funcTable", to_raw_value(&functions)?),
            ("stringArray", to_raw_value(&strings)?),
        ])
    }
}
