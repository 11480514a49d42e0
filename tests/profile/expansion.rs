//! Small inputs that would expand hugely, and large honest ones that must not be taken for them.

use stack_recorder::Profile;
use stack_recorder::format::Reader;
use stack_recorder::profile::{Label, Line};

use crate::wire::{field, file, location, numbers};
use crate::{gzip, read, to_folded, to_pprof};

/// Location 2, with this many lines in the function with this ID.
fn inlined(lines: usize, function: u64) -> Vec<u8> {
    field(4, &[numbers(&[(1, 2)]), field(4, &numbers(&[(1, function)])).repeat(lines)].concat())
}

fn sample(stack: &[u8]) -> Vec<u8> {
    field(2, &[field(1, stack), numbers(&[(2, 1)])].concat())
}

/// Function 2, with a name of this length.
fn long_named(bytes: usize) -> Vec<u8> {
    [field(6, &vec![b'n'; bytes]), field(5, &numbers(&[(1, 2), (2, 4)]))].concat()
}

/// Another producer's trace: these frames and callstack 1, and as many samples of it, each on a
/// thread of its own.
fn trace(frames: &[u8], callstack: &[u8], samples: u64) -> Vec<u8> {
    let interned = [frames, &field(7, &[&numbers(&[(1, 1)]), callstack].concat())].concat();
    let start = field(1, &numbers(&[(10, 1), (13, 1)]));
    let packet = |content: Vec<u8>| field(1, &[numbers(&[(10, 1)]), content].concat());
    let samples = (1..=samples).flat_map(|id| packet(field(66, &numbers(&[(3, id), (4, 1)]))));
    [start, packet(field(12, &interned)), samples.collect()].concat()
}

fn best_gzip(bytes: &[u8]) -> Vec<u8> {
    crate::read_all(flate2::read::GzEncoder::new(bytes, flate2::Compression::default()))
}

#[test]
fn each_way_to_expand_is_refused_with_its_limit() {
    let frame = |id| field(6, &numbers(&[(1, id), (2, 1)]));
    let name = field(5, &[numbers(&[(1, 1)]), field(2, &vec![b'n'; 500_000])].concat());
    let distinct_frames = [name, (1..200).flat_map(frame).collect()].concat();
    let all_frames = numbers(&Vec::from_iter((1..200).map(|id| (2, id))));
    let deep_lines = (0..12).map(|root| format!("{root};{} 1\n", "a;".repeat(150_000)));
    for (content, words) in [
        (file(&[inlined(4096, 1), sample(&[2; 20_000])]), "frames in all samples"),
        (file(&[inlined(4096, 1), sample(&[2; 1000])]), "frames in its call tree"),
        (file(&[inlined(4096, 1), sample(&[2; 100]).repeat(1000)]), "frames in all samples"),
        (file(&[long_named(1 << 20), inlined(100, 2)]), "of names and labels"),
        (file(&[field(6, &vec![b's'; 1 << 20]).repeat(80)]), "of memory"),
        (file(&[field(2, &field(3, b"").repeat(1 << 20))]), "in one message"),
        (deep_lines.collect::<String>().into(), "frames in its call tree"),
        (trace(&frame(1), &numbers(&[(2, 1)]).repeat(400_000), 400), "frames in all samples"),
        (trace(&distinct_frames, &all_frames, 1), "of names and labels"),
        (trace(&field(6, b"").repeat(1 << 20), b"", 1), "in one message"),
    ] {
        let reader = Reader::new().thread_labels(true);
        let message =
            reader.read_from("it", &best_gzip(&content)[..]).expect_err(words).to_string();
        assert!(message.contains(words) && message.contains("raise the size limit"), "{message}");
    }
}

#[test]
fn a_higher_size_limit_allows_more() {
    let deep = file(&[inlined(4096, 1), sample(&[2; 1000])]);
    for size_limit in [4 << 30, u64::MAX] {
        let profile = Reader::new().size_limit(size_limit).read_from("it", &deep[..]).unwrap();
        assert_eq!(profile.totals(), [1]);
    }
}

#[test]
fn folded_stacks_are_refused_before_a_byte_is_written() {
    let content = file(&[long_named(100_000), location(2, 2), sample(&[2; 10_000])]);
    let (profile, mut text) = (read(gzip(&content)).unwrap(), Vec::new());
    assert_eq!(to_folded(&profile.fold_recursion()).len(), 100_003);
    let message = profile.filter(|_| true).write_folded_to(&mut text).unwrap_err();
    assert!(message.to_string().contains("as folded stacks") && text.is_empty(), "{message}");
}

#[test]
#[cfg(feature = "firefox")]
fn a_timeline_cannot_copy_a_name_to_every_thread() {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("x", "count")]).unwrap();
    let stack = [builder.add_named_location(&"n".repeat(1 << 20))];
    for thread in 0..1000 {
        builder.add_sample(kind, &[1], &stack, &[Label::number("thread_id", thread, "")]).unwrap();
    }
    let profile = read(to_pprof(&builder.build())).unwrap();
    let timeline = stack_recorder::format::FirefoxProfile::new(&profile);
    let message = timeline.write_to(Vec::new()).unwrap_err().to_string();
    assert!(message.contains("as a timeline"), "{message}");
}

/// It compresses far better than most profiles, and has ten million frames.
#[test]
fn a_deep_recursion_with_many_labels_is_read() {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("heap", [("objects", "count"), ("space", "bytes")]).unwrap();
    let stack = [builder.add_location(None, 1, &[Line::new("recurse"); 10]); 500];
    for size in 1..=2000 {
        builder.add_sample(kind, &[1, size], &stack, &[Label::number("bytes", size, "")]).unwrap();
    }
    assert_eq!(read(to_pprof(&builder.build())).unwrap().total("objects"), Some(2000));
}
