//! pprof as a server decodes it, with no help from the library's own reader.

use std::io::Read;

use prost::Message;

#[derive(Message)]
pub struct Pprof {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    pub mappings: Vec<Numbered>,
    #[prost(message, repeated, tag = "4")]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Numbered>,
    #[prost(string, repeated, tag = "6")]
    pub strings: Vec<String>,
    #[prost(int64, tag = "9")]
    pub time_nanos: i64,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(message, tag = "11")]
    pub period_type: Option<ValueType>,
}

#[derive(Message)]
pub struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
pub struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    pub locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
}

#[derive(Message)]
pub struct Label {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(uint64, tag = "2")]
    pub text: u64,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    /// The ID of each line's function.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Numbered>,
}

#[derive(Message)]
pub struct Numbered {
    #[prost(uint64, tag = "1")]
    id: u64,
}

impl Pprof {
    /// Decodes a profile, and returns its uncompressed size too. Panics unless it passes Parca's
    /// `ValidatePprofProfile`, which is stricter about IDs than Pyroscope and Alloy.
    pub fn validated(gzip: &[u8]) -> (Self, usize) {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(gzip).read_to_end(&mut bytes).unwrap();
        let pprof = Self::decode(&*bytes).unwrap();
        assert_eq!(pprof.text(0), "");
        assert!(!pprof.sample_types.is_empty());
        assert!(pprof.mappings.iter().zip(1..).all(|(mapping, id)| mapping.id == id));
        assert!(pprof.functions.iter().zip(1..).all(|(function, id)| function.id == id));
        for (location, id) in pprof.locations.iter().zip(1..) {
            assert!(location.id == id && location.mapping <= pprof.mappings.len() as u64);
            let functions = 1..=pprof.functions.len() as u64;
            assert!(location.lines.iter().all(|line| functions.contains(&line.id)));
        }
        for sample in &pprof.samples {
            assert_eq!(sample.values.len(), pprof.sample_types.len());
            let locations = 1..=pprof.locations.len() as u64;
            assert!(sample.locations.iter().all(|id| locations.contains(id)));
            assert!(sample.labels.iter().all(|label| !pprof.text(label.key).is_empty()));
        }
        (pprof, bytes.len())
    }

    pub fn text(&self, index: u64) -> &str {
        &self.strings[index as usize]
    }

    /// Each sample type as `type:unit:period type:period unit`, the way that the servers name them.
    pub fn types(&self) -> Vec<String> {
        let name = |of: &ValueType| format!("{}:{}", self.text(of.name), self.text(of.unit));
        let period = name(self.period_type.as_ref().expect("there is no period type"));
        self.sample_types.iter().map(|of| format!("{}:{period}", name(of))).collect()
    }
}
