//! Any bytes as a perf map and as a jitdump, written in two pieces: every function that was read can be
//! looked up at its first and last address.
#![no_main]

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use stack_recorder_profile::SymbolSource;
use stack_recorder_profile::internal::generated::{FilePlace, GeneratedCode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = std::env::temp_dir().join(format!("fuzz-generated-{}", std::process::id()));
    for add in [GeneratedCode::add_perf_map, GeneratedCode::add_jitdump] {
        let mut file = File::create_new(&path).unwrap();
        let mut code = GeneratedCode::new(1, SystemTime::UNIX_EPOCH);
        add(&mut code, FilePlace::new(&path, file.metadata().unwrap().uid()));
        for (piece, now) in bytes.chunks(bytes.len() / 2 + 1).zip(1..) {
            file.write_all(piece).unwrap();
            code.refresh(now);
        }
        std::fs::remove_file(&path).unwrap();

        let loads = Vec::from_iter(code.take_loads().map(|load| (load.addresses, load.time)));
        for (addresses, time) in loads {
            for address in [addresses.start, addresses.end - 1] {
                let mapping = code.mapping_at(address, time);
                assert!(code.look_up(Some(&mapping), &[address]).unwrap().is_some());
            }
        }
    }
});
