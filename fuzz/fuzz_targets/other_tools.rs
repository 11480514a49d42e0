//! The text of `perf script`, and the profiles of gperftools and jemalloc: an error, or a profile whose
//! totals survive pprof. The first byte chooses a header, so that each reader is reached at once.
#![no_main]

use stack_recorder_profile::format::Reader;

const HEADERS: [&[u8]; 6] = [
    b"",
    b"app 1/2 [0] 3.4: 5 cycles:\n\t 6 main+0x7 (/app)\n",
    b"heap profile: 1: 2 [3: 4] @ heap_v2/5\n",
    b"heap_v2/1\n",
    b"\0\0\0\0\x03\0\0\0\0\0\0\0",
    b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, rest)) = bytes.split_first() else { return };
    let input = [HEADERS[usize::from(choice) % HEADERS.len()], rest].concat();
    let reader = Reader::new().size_limit(1 << 16).raw_samples(choice >= 128);
    let Ok(profile) = reader.read_from("input", &input[..]) else { return };
    let mut pprof = Vec::new();
    profile.write_pprof_to(&mut pprof).unwrap();
    assert_eq!(Reader::new().read_from("output", &pprof[..]).unwrap().totals(), profile.totals());
});
