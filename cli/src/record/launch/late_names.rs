//! Names the generated code that a preloaded process could not name itself: it was killed, or its
//! runtime wrote the last of a file after the trace had ended.

use std::path::PathBuf;

use stack_recorder::Profile;
use stack_recorder::expert::now;
use stack_recorder_profile::internal::generated::{FilePlace, GeneratedCode};

/// A jitdump that a process has reported.
pub struct Jitdump {
    pub process_id: u32,
    pub path: PathBuf,
}

/// Names the generated frames in a `profile` of one process, from the files that the user `owner` owns.
/// If there is no such file, gives the advice for the process's runtime.
pub fn name_generated_code(
    profile: &mut Profile,
    owner: u32,
    jitdumps: &[Jitdump],
) -> Option<String> {
    let is_unnamed = |location: &stack_recorder::profile::Location<'_>| location.lines().len() == 0;
    let mut unnamed = profile.locations().filter(is_unnamed).filter_map(|it| it.mapping());
    let (id, started) = unnamed.find_map(GeneratedCode::process_of)?;
    drop(unnamed);

    let mut code = GeneratedCode::new(id, started);
    code.add_perf_map(FilePlace::new(format!("/tmp/perf-{id}.map"), owner));
    for jitdump in jitdumps.iter().filter(|jitdump| jitdump.process_id == id) {
        code.add_jitdump(FilePlace::new(&jitdump.path, owner));
    }
    code.refresh(now());
    if code.paths().next().is_some() {
        profile.symbolize_with(&mut code);
        return None;
    }
    profile.mappings().iter().for_each(|mapping| code.note_mapped_file(&mapping.file()));
    code.hint().map(|hint| format!("process {id} lacks some names: {hint}"))
}
