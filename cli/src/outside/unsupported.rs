//! Stands in for the sampler of other processes where there is none.
#![expect(dead_code, reason = "nothing here reads a request")]

mod request;

use std::fs::File;
use std::io::{self, Read};

pub use request::{COMMAND_VARIABLE, IsRecordedInside, Method, Request, Settings, Target};
use stack_recorder::format::Reader;
use stack_recorder::{Error, Profile};
use stack_recorder_profile::internal::other_tools::cannot_read;

use crate::failure::Result;

const WHY: &str = "sampling from outside needs x86-64 or aarch64";

pub enum Sampler {}

impl Sampler {
    pub fn start(_: Request) -> std::result::Result<Self, String> {
        Err(WHY.into())
    }

    pub fn method(&self) -> Method {
        match *self {}
    }

    pub fn follow(&self, _: u32) {}

    pub fn process_count(&self) -> usize {
        match *self {}
    }

    pub fn finish(self) -> Result<Option<File>> {
        match self {}
    }
}

pub fn threads(_: u32) -> std::result::Result<Profile, String> {
    Err(WHY.into())
}

pub fn read_perf_data(
    (name, _): (&str, &Reader),
    _: (&[u8], &mut dyn Read, Option<&File>),
    _: bool,
) -> std::result::Result<Profile, Error> {
    let why = "it is perf.data, which is read on x86-64 and aarch64; convert it with `perf script`";
    Err(cannot_read(name, io::Error::new(io::ErrorKind::Unsupported, why)))
}

pub fn cgroup_members(_: &std::path::Path) -> Vec<u32> {
    Vec::new()
}
