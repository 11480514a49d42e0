//! Any bytes, gzipped or not: an error of one line, or a profile that every transform and writer takes.
#![no_main]

use stack_recorder_profile::Profile;
use stack_recorder_profile::format::{FlameGraph, Reader};
use stack_recorder_profile::GroupBy;

fn encode(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    profile.write_pprof_to(&mut bytes).unwrap();
    bytes
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let profile = match Reader::new().size_limit(1 << 16).read_from("input", bytes) {
        Ok(profile) => profile,
        Err(error) => return assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    };
    let again =
        Reader::new().size_limit(u64::MAX).read_from("output", &encode(&profile)[..]).unwrap();
    assert_eq!(again.sample_types(), profile.sample_types());
    assert_eq!(again.mappings(), profile.mappings());
    let samples = |profile: &Profile| format!("{:?}", Vec::from_iter(profile.samples()));
    assert_eq!(samples(&again), samples(&profile));

    assert!(!profile.to_string().contains(|c: char| c.is_control() && c != '\n'));
    if let Err(error) = profile.write_folded_to(std::io::sink()) {
        assert_eq!(error.kind(), std::io::ErrorKind::FileTooLarge);
    }
    assert!(FlameGraph::new(&profile).to_svg().ends_with("</svg>\n"));
    if let Some(first) = profile.sample_types().first() {
        profile.top(first.name(), GroupBy::Line).unwrap();
        profile.keep_sample_types(&[first.name()]).unwrap();
    }
    let mut merged = profile.fold_recursion().hide_frames(|frame| frame.is_inlined());
    merged.merge(&again).unwrap();
    merged.subtract(&profile).unwrap();
});
