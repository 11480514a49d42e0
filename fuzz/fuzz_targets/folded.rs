//! Text in any encoding: an error, or a profile whose folded stacks read back as they were written.
#![no_main]

use stack_recorder_profile::Profile;
use stack_recorder_profile::format::Reader;

fn fold(profile: &Profile) -> Vec<u8> {
    let mut text = Vec::new();
    profile.write_folded_to(&mut text).unwrap();
    text
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(profile) = Reader::new().size_limit(1 << 16).read_from("input", bytes) else { return };
    let text = fold(&profile);
    if !text.is_empty() {
        let again = Reader::new().read_from("output", &text[..]).unwrap();
        assert_eq!(String::from_utf8(fold(&again)).unwrap(), String::from_utf8(text).unwrap());
    }
});
