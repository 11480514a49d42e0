//! An allocator that `Heap` cannot see gives no totals, and never a zero.

use std::hint::black_box;

use stack_recorder::format::{FlameGraph, Reader};
use stack_recorder::{Heap, Kind, Profile, Unit};

use crate::support::{go_pprof, isolated};
use crate::{Global, malloc, unnamed};

fn assert_unseen(profile: &Profile, cause: &str) {
    for name in ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space", "peak_space"] {
        assert_eq!(profile.total(name), None, "{name}");
    }
    let [warning] = profile.warnings() else { panic!("{:?}", profile.warnings()) };
    assert!(
        warning.contains(cause) && warning.contains("`stack_recorder::Allocator`"),
        "{warning}"
    );
}

fn through_pprof(profile: &Profile) -> Profile {
    let mut bytes = Vec::new();
    profile.write_pprof_to(&mut bytes).unwrap();
    Reader::new().read_from("the profile", &*bytes).unwrap()
}

#[test]
fn a_hidden_allocator_has_no_totals_in_any_output() {
    isolated(|| {
        Global::Bump.select();
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("heap.pftrace");
        let builder = unnamed(Heap::exact().peak(true)).default_sample_type("inuse_space");
        let recorder = builder.raw_samples(100).trace_file(&trace).start().unwrap();
        black_box(vec![1_u8; 1 << 20]).leak();
        malloc(100);
        let (mut merged, profile) = (recorder.take().unwrap(), recorder.stop().unwrap());
        assert_eq!(merged.raw_samples().len(), 0);
        merged.merge(&profile).unwrap();
        let kept = profile.keep_sample_types(&["alloc_space"]).unwrap();
        for copy in
            [&profile, &merged, &kept, &through_pprof(&merged), &Profile::read(trace).unwrap()]
        {
            assert_unseen(copy, "malloc");
            assert!(copy.to_string().contains("warning: the heap has no totals"));
            assert!(
                copy.sample_type_index("alloc_space").unwrap_err().to_string().contains("malloc")
            );
            assert!(FlameGraph::new(copy).to_html().contains("<html"));
            copy.write_folded_to(Vec::new()).unwrap();
        }
    });
}

#[test]
fn other_kinds_keep_their_totals_beside_an_unseen_heap() {
    static CALLS: Kind<1> = Kind::new("calls", [("calls", Unit::Count)]);
    isolated(|| {
        let recorder = unnamed(Heap::exact().rebind(false)).register(&CALLS).start().unwrap();
        CALLS.record([3]);
        let profile = through_pprof(&recorder.stop().unwrap());
        assert_unseen(&profile, "`Heap::rebind` is off");
        assert_eq!(profile.totals(), [3]);
    });
}

#[test]
fn a_call_of_the_hooks_gives_totals_to_that_recording_alone() {
    isolated(|| {
        Global::Bump.select();
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("heap.pftrace");
        let recorder = unnamed(Heap::default().rebind(false)).trace_file(&trace).start().unwrap();
        let before = recorder.snapshot().unwrap();
        recorder.flush().unwrap();
        Heap::allocated(0x1000, 1 << 20, None);
        let after = recorder.stop().unwrap();
        assert_unseen(&before, "`Heap::rebind` is off");
        for profile in [&after, &Profile::read(trace).unwrap()] {
            assert_eq!(
                (profile.total("inuse_space"), profile.warnings()),
                (Some(1 << 20), &[][..])
            );
        }
        assert_eq!(after.subtract(&before).unwrap().total("inuse_space"), Some(1 << 20));
        assert_unseen(&unnamed(Heap::default()).start().unwrap().stop().unwrap(), "malloc");
    });
}

#[test]
fn an_arenas_totals_do_not_pass_for_those_of_a_hidden_allocator() {
    isolated(|| {
        Global::Bump.select();
        let recorder = unnamed(Heap::exact()).start().unwrap();
        Heap::allocated(0x1000, 48, None);
        let profile = recorder.stop().unwrap();
        let [warning] = profile.warnings() else { panic!("{:?}", profile.warnings()) };
        assert!(warning.contains("lacks the global allocator's blocks"), "{warning}");
    });
}

#[test]
fn a_program_that_allocates_nothing_gets_zero() {
    isolated(|| {
        for (global, rebinds) in [(Global::System, true), (Global::Allocator, false)] {
            global.select();
            let recorder = unnamed(Heap::every_bytes(1 << 40).rebind(rebinds)).start().unwrap();
            let profile = recorder.stop().unwrap();
            assert_eq!((profile.totals(), profile.warnings()), (vec![0; 4], &[][..]));
        }
    });
}

#[test]
#[ignore = "needs Go"]
fn go_opens_a_profile_without_totals_and_shows_the_warning() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("heap.pb.gz");
        let recorder = unnamed(Heap::default().rebind(false)).start().unwrap();
        recorder.stop().unwrap().write_pprof(&file).unwrap();
        let top = go_pprof(&["-top", "-sample_index=inuse_space"], &file);
        assert!(top.contains("the heap has no totals"), "{top}");
    });
}
