//! An ELF file: Go's function table and the unwind table give nothing, or a function around the address.
//! Small stripped programs make a good corpus, with `-max_len` raised to their size.
#![no_main]

use stack_recorder_profile::internal::symbols::{FunctionRanges, GoTable};

libfuzzer_sys::fuzz_target!(|elf: &[u8]| {
    let (go, ranges) = (GoTable::find(elf), FunctionRanges::find(elf));
    // Code starts near one of these in position-independent programs, and in the others.
    for address in [0, 0x40_0000].into_iter().flat_map(|base| (base..base + 0x8_0000).step_by(509))
    {
        if let Some(frame) = go.and_then(|go| go.frame_at(elf, address)) {
            assert!(frame.range.contains(&address));
            let lines = go.and_then(|go| go.lines_at(elf, address)).unwrap();
            assert_eq!(lines.last().unwrap().function, frame.name);
        }
        let range = ranges.as_ref().and_then(|ranges| ranges.function_at(address));
        assert!(range.is_none_or(|range| range.contains(&address)));
    }
});
