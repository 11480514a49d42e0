//! Profiles as data: building, transforming, writing and reading them.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod building;
mod corpus;
mod expansion;
mod folded;
mod other_tools;
mod pprof;
mod properties;
mod summary;
mod transforms;
mod wire;

use stack_recorder::format::Reader;
use stack_recorder::{Error, Profile};

fn read(bytes: impl AsRef<[u8]>) -> Result<Profile, Error> {
    Reader::new().read_from("input", bytes.as_ref())
}

fn to_pprof(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    profile.write_pprof_to(&mut bytes).unwrap();
    bytes
}

fn to_folded(profile: &Profile) -> String {
    let mut bytes = Vec::new();
    profile.write_folded_to(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let encoder = flate2::read::GzEncoder::new(bytes, flate2::Compression::fast());
    read_all(encoder)
}

fn gunzip(bytes: &[u8]) -> Vec<u8> {
    read_all(flate2::read::GzDecoder::new(bytes))
}

fn read_all(mut input: impl std::io::Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Every sample with all that it refers to, in order.
fn describe(profile: &Profile) -> Vec<String> {
    let describe = |sample: stack_recorder::profile::Sample<'_>| {
        let stack =
            sample.locations().map(|at| (at.address(), at.mapping(), Vec::from_iter(at.lines())));
        format!(
            "{:?} {:?} {:?}",
            sample.values(),
            Vec::from_iter(sample.labels()),
            Vec::from_iter(stack)
        )
    };
    profile.samples().map(describe).collect()
}
