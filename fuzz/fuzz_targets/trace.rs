//! Any bytes as a trace: an error of one line, or a profile that its copy and its parts agree with.
#![no_main]

use std::time::Duration;

use stack_recorder_profile::format::{FirefoxProfile, FlameGraph, Reader};

/// Most inputs get this in front, since few would find their way to it.
const SIGNATURE: &[u8] = b"\x0a\x13\xc2\x7f\x10\x62\x0estack-recorder";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let trace = if bytes.starts_with(b"\n") { bytes.to_vec() } else { [SIGNATURE, bytes].concat() };
    let reader = Reader::new().size_limit(1 << 22);
    let whole = match reader.read_from("input", &trace[..]) {
        Ok(profile) => profile,
        Err(error) => return assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    };
    assert!(!whole.to_string().contains(|c: char| c.is_control() && c != '\n'));

    let mut copy = Vec::new();
    if reader.copy_trace("input", &trace[..], &mut copy, |_| ()).is_ok() && !copy.is_empty() {
        assert!(trace.starts_with(&copy));
        if trace.starts_with(SIGNATURE) {
            assert_eq!(reader.read_from("copy", &copy[..]).unwrap().totals(), whole.totals());
        }
    }

    let range = Duration::from_micros(100)..Duration::from_millis(30);
    let detailed = reader.time_range(range).raw_samples(true).thread_labels(true).process_labels(2);
    if let Ok(part) = detailed.read_from("input", &trace[..]) {
        assert_eq!(part.sample_types(), whole.sample_types());
        assert!(part.raw_samples().all(|raw| raw.time() <= part.duration()));
        assert!(FlameGraph::new(&part).to_html().ends_with("</html>\n"));
        let timeline = FirefoxProfile::new(&part).reuse_threads(true).per_cpu_threads(true);
        if let Err(error) = timeline.write_to(std::io::sink()) {
            assert_eq!(error.kind(), std::io::ErrorKind::FileTooLarge);
        }
    }
});
