//! Stands in for the sampler of other processes where there is none.
#![expect(dead_code, reason = "nothing here reads a request")]

mod request;

use std::fs::File;

pub use request::{COMMAND_VARIABLE, IsRecordedInside, Method, Request, Settings, Target};
use stack_recorder::Profile;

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

pub fn cgroup_members(_: &std::path::Path) -> Vec<u32> {
    Vec::new()
}
