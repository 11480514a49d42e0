//! Files as each release wrote them. They are never written anew: every later release must read them.

use std::time::Duration;

use stack_recorder::Profile;
use stack_recorder::format::Reader;
use stack_recorder::profile::Label;

use crate::{at_leaf, sums};

const PPROF: &[u8] = include_bytes!("released/0.1.0.pb.gz");
const TRACE: &[u8] = include_bytes!("released/0.1.0.pftrace");

/// What the program did that wrote both.
fn assert_whole(profile: &Profile) {
    assert_eq!(profile.warnings(), [""; 0]);
    let types = profile.sample_types().iter().map(|of| [of.kind(), of.name(), of.unit()].join(" "));
    assert_eq!(
        Vec::from_iter(types),
        [
            "writes writes count",
            "writes written bytes",
            "open open count",
            "markers markers count",
            "markers marked nanoseconds"
        ]
    );
    assert_eq!(profile.default_sample_type_index(), Some(1));
    assert_eq!(profile.totals(), [4, 12_188, 2, 2, 32_328_068]);
    assert_eq!(at_leaf(profile, "written", "shop::undo"), -100);
    assert_eq!(at_leaf(profile, "open", "shop::connect"), 2);

    let saves = profile.samples().find(|sample| sample.values()[1] == 3 * 4096).unwrap();
    let frames = Vec::from_iter(saves.frames());
    assert_eq!([frames[0].name(), frames[1].name()], ["shop::save", "shop::work"]);
    assert_eq!((frames[0].source().file, frames[0].source().line), ("shop/shop.rs", 6));
    assert_eq!(frames.last().unwrap().name(), "[truncated]");
    let labels = [Label::number("shard", 7, ""), Label::text("tenant", "acme")];
    assert_eq!(Vec::from_iter(saves.labels()), labels);
    let program = &profile.mappings()[0];
    assert_eq!(program.path, "/shop-0.1.0/shop");
    assert_eq!(program.build_id, "dfbe2ffd547d729f0990152a2aa9db230bac6deb");
    assert!(profile.start_time().is_some() && profile.duration() > Duration::from_millis(30));
}

#[test]
fn the_files_of_0_1_0_open_whole() {
    let pprof = Reader::new().read_from("the profile", PPROF).unwrap();
    let trace = Reader::new().read_from("the trace", TRACE).unwrap();
    assert_whole(&pprof);
    assert_whole(&trace);
    assert_eq!(sums(&trace), sums(&pprof));

    let trace = Reader::new().raw_samples(true).process_labels(2).read_from("it", TRACE).unwrap();
    let writes = Vec::from_iter(trace.raw_samples().filter(|raw| raw.kind() == "writes"));
    let [.., save, undo] = writes[..] else { panic!("{writes:?}") };
    assert_eq!((writes.len(), undo.thread_name(), undo.payload()), (4, "worker", &b"order 7"[..]));
    assert!(undo.time() - save.time() >= Duration::from_millis(30) && undo.cpu().is_some());
    assert!(undo.labels().any(|label| label == Label::text("process_name", "shop --port 8080")));
}
