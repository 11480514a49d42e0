//! Writes pprof. Concatenated protobuf messages decode as one, so a profile is written a sample or
//! a location at a time, and no second copy of it is ever in memory.

use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::{FRAME_RULE, NO_TOTALS, WARNING, kind_prefix, message};
use crate::Error;
use crate::format::file::write_atomically;
use crate::host::OwnWork;
use crate::profile::table::Strings;
use crate::profile::{LabelRow, Profile};

/// How much is encoded before the compressor sees it.
const BATCH_BYTES: usize = 64 << 10;

/// Higher levels take several times as long on stacks, and save a few percent.
const COMPRESSION: Compression = Compression::new(2);

/// The index of a second empty string in the file's table. Readers take index 0 for "no value" and
/// drop such a label, so an empty label value, and the missing unit of the number zero, refer to
/// this one.
const PRESENT_BUT_EMPTY: i64 = 1;

impl Profile {
    /// Writes gzipped pprof, which `stackrec`, `go tool pprof`, Pyroscope and Parca read. The file
    /// appears whole or not at all.
    ///
    /// ```no_run
    /// # let profile = stack_recorder_profile::Profile::default();
    /// profile.write_pprof("app.pb.gz")?;
    /// # Ok::<(), stack_recorder_profile::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be written. An older file at that path is then as it was.
    pub fn write_pprof(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), |out| self.write_pprof_to(out))
    }

    /// Writes gzipped pprof to a socket, a `Vec<u8>` or any other writer.
    ///
    /// # Errors
    ///
    /// If `out` fails.
    pub fn write_pprof_to(&self, mut out: impl Write) -> io::Result<()> {
        let _own_work = OwnWork::begin();
        let out = GzEncoder::new(&mut out as &mut dyn Write, COMPRESSION);
        let copied = vec![0; self.strings.len() as usize];
        Encoder { profile: self, out, batch: Vec::new(), strings: Strings::default(), copied }
            .write()
    }
}

struct Encoder<'a> {
    profile: &'a Profile,
    out: GzEncoder<&'a mut dyn Write>,
    batch: Vec<u8>,
    /// The strings that the file uses. The profile has others that must stay out of it, such as
    /// those of raw samples.
    strings: Strings,
    /// For each of the profile's strings, its index in the file once it has one.
    copied: Vec<i64>,
}

impl Encoder<'_> {
    fn write(mut self) -> io::Result<()> {
        self.header()?;
        self.samples()?;
        self.locations()?;
        self.functions()?;
        let mut part = message::Profile { string_table: vec![Vec::new()], ..Default::default() };
        self.emit(&part)?;
        for id in 0..self.strings.len() {
            self.strings.get(id).as_bytes().clone_into(&mut part.string_table[0]);
            self.emit(&part)?;
        }
        self.out.write_all(&self.batch)?;
        self.out.finish()?.flush()
    }

    fn emit(&mut self, part: &message::Profile) -> io::Result<()> {
        part.encode(&mut self.batch).map_err(io::Error::other)?;
        if self.batch.len() >= BATCH_BYTES {
            self.out.write_all(&self.batch)?;
            self.batch.clear();
        }
        Ok(())
    }

    fn text(&mut self, text: &str) -> i64 {
        if text.is_empty() { 0 } else { i64::from(self.strings.intern(text)) + PRESENT_BUT_EMPTY }
    }

    fn string(&mut self, id: u32) -> i64 {
        if self.copied[id as usize] == 0 {
            self.copied[id as usize] = self.text(self.profile.strings.get(id));
        }
        self.copied[id as usize]
    }

    fn value_type(&mut self, name: &str, unit: &str) -> message::ValueType {
        message::ValueType { r#type: self.text(name), unit: self.text(unit) }
    }

    fn header(&mut self) -> io::Result<()> {
        let Profile { header, mappings, .. } = self.profile;
        let has_no_totals = header.sample_types.is_empty() && !header.unseen.is_empty();
        let types = if has_no_totals { &header.unseen } else { &header.sample_types };
        let period = &header.period;
        let kinds = types.iter().filter(|column| !column.kind.is_empty());
        let comments = (header.comments.iter().cloned())
            .chain(has_no_totals.then(|| NO_TOTALS.to_owned()))
            .chain(kinds.map(|column| kind_prefix(&column.name) + &column.kind))
            .chain(self.profile.frame_rules().iter().map(|rule| format!("{FRAME_RULE}{rule}")))
            .chain(header.warnings.iter().map(|warning| format!("{WARNING}{warning}")));
        let mappings = (1..).zip(mappings).map(|(id, mapping)| message::Mapping {
            id,
            memory_start: mapping.start,
            memory_limit: mapping.limit,
            file_offset: mapping.file_offset,
            filename: self.text(&mapping.path),
            build_id: self.text(&mapping.build_id),
            has_functions: mapping.has_functions,
            has_filenames: mapping.has_filenames,
            has_line_numbers: mapping.has_line_numbers,
            has_inline_frames: mapping.has_inline_frames,
        });
        let part = message::Profile {
            mapping: mappings.collect(),
            sample_type: types.iter().map(|t| self.value_type(&t.name, &t.unit)).collect(),
            drop_frames: self.text(&header.drop_frames),
            keep_frames: self.text(&header.keep_frames),
            time_nanos: header.time_nanos,
            duration_nanos: header.duration_nanos,
            period_type: Some(self.value_type(&period.name, &period.unit)),
            period: period.value,
            comment: comments.map(|comment| self.text(&comment)).collect(),
            default_sample_type: self.text(&header.default_sample_type),
            doc_url: self.text(&header.doc_url),
            ..Default::default()
        };
        self.emit(&part)
    }

    fn samples(&mut self) -> io::Result<()> {
        let profile = self.profile;
        let mut part = message::Profile { sample: vec![Default::default()], ..Default::default() };
        let width = profile.sample_types().len().max(1);
        for (row, values) in profile.samples.all().iter().zip(profile.values.chunks(width)) {
            let sample = &mut part.sample[0];
            sample.clear();
            sample.location_id.extend(profile.stacks.get(row.stack).iter().copied().map(file_id));
            sample.value.extend(values);
            sample.label.extend(profile.label_sets.get(row.labels).iter().map(|l| self.label(l)));
            self.emit(&part)?;
        }
        Ok(())
    }

    fn label(&mut self, row: &LabelRow) -> message::Label {
        let key = self.string(row.key);
        let text = match (self.string(row.text), row.number) {
            (0, None | Some(0)) => PRESENT_BUT_EMPTY,
            (text, _) => text,
        };
        match row.number {
            None => message::Label { key, str: text, num: 0, num_unit: 0 },
            Some(num) => message::Label { key, str: 0, num, num_unit: text },
        }
    }

    fn locations(&mut self) -> io::Result<()> {
        let profile = self.profile;
        (1..).zip(profile.locations.all()).try_for_each(|(id, row)| {
            let lines = profile.lines.get(row.lines).iter().map(|line| message::Line {
                function_id: file_id(line.function),
                line: line.line,
                column: line.column,
            });
            let location = message::Location {
                id,
                mapping_id: row.mapping.map_or(0, file_id),
                address: row.address,
                line: lines.collect(),
                is_folded: row.is_folded,
            };
            self.emit(&message::Profile { location: vec![location], ..Default::default() })
        })
    }

    fn functions(&mut self) -> io::Result<()> {
        (1..).zip(self.profile.functions.all()).try_for_each(|(id, row)| {
            let function = message::Function {
                id,
                name: self.string(row.name),
                system_name: self.string(row.system_name),
                filename: self.string(row.file),
                start_line: row.start_line,
            };
            self.emit(&message::Profile { function: vec![function], ..Default::default() })
        })
    }
}

/// The file's ID for one of the profile's entries. pprof reserves the ID 0.
fn file_id(id: u32) -> u64 {
    u64::from(id) + 1
}
