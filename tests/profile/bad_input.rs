use stack_recorder::format::{FlameGraph, Reader};
use stack_recorder::{ErrorKind, Profile};

use crate::wire::{field, file, location, numbers, varint};
use crate::{gunzip, gzip, read, to_folded, to_pprof};

#[test]
fn any_ids_unpacked_values_and_unknown_fields_are_read() {
    let sample = field(2, &numbers(&[(1, u64::MAX), (1, 70), (1, 1), (2, 9)]));
    let bytes = file(&[sample, location(u64::MAX, 1), location(70, 1), field(99, b"new")]);
    assert_eq!(to_folded(&read(&bytes).unwrap()), "f;f;f 9\n");
    let (first, second) = bytes.split_at(20);
    assert_eq!(read([gzip(first), gzip(second)].concat()).unwrap().totals(), [9]);
}

#[test]
fn a_profile_with_nothing_in_it_is_read() {
    assert!(read(to_pprof(&Profile::default())).unwrap().sample_types().is_empty());
    let unnamed = read([field(1, b"").repeat(4), field(6, b"")].concat()).unwrap();
    assert_eq!(read(to_pprof(&unnamed)).unwrap().totals(), [0; 4]);
}

#[test]
fn each_bad_file_gets_one_line_with_its_name_and_the_cause() {
    let sample = |fields: &[(u64, u64)]| field(2, &numbers(fields));
    let mut damaged = gzip(&file(&[]));
    let checksum = damaged.len() - 6;
    damaged[checksum] ^= 1;
    let long_comment = field(6, &vec![b'c'; 1 << 20]);
    for (bytes, expected) in [
        (vec![], "it is empty"),
        (gzip(b""), "it is empty"),
        (b"\n \r\n".to_vec(), "without a single stack"),
        (b"\r\n<!DOCTYPE html>\n<title>502 Bad Gateway</title>".to_vec(), "an HTML page"),
        (gzip(b"<html><body>Error 404\n</body>"), "an HTML page"),
        (br#"{"error": "unauthorized"}"#.to_vec(), "JSON"),
        (b"404 page not found\n".to_vec(), "line 1 is not a folded stack"),
        (
            b"a 1\n\nb \x1b[2J\n".to_vec(),
            r"line 3 is not a folded stack such as `main;work 42`: b \u{1b}",
        ),
        (b"a 1,234".to_vec(), "line 1 has a comma"),
        (b"a 1\nb 1e999".to_vec(), "line 2 is not"),
        (b"a NaN".to_vec(), "line 1 is not"),
        (vec![b'a'; 17 << 20], "longer than the limit"),
        (b"\x7fELF\x02\x01\x01\0".to_vec(), "a program or library"),
        (gzip(&gzip(&file(&[]))), "gzipped twice"),
        (damaged, "gzip data is damaged"),
        (vec![0; 100], "not pprof"),
        (file(&[sample(&[(1, 2), (2, 1)])]), "location 2, which it does not contain"),
        (file(&[sample(&[(1, 0), (2, 1)])]), "location 0,"),
        (file(&[location(2, 5)]), "function 5,"),
        (file(&[field(4, &numbers(&[(1, 2), (2, 3)]))]), "mapping 3,"),
        (file(&[numbers(&[(13, 40)])]), "string 40,"),
        (file(&[location(1, 1)]), "two locations have the ID 1"),
        (file(&[location(0, 1)]), "reserved ID 0"),
        (file(&[sample(&[(2, 1), (2, 1)])]), "2 values for 1 sample types"),
        (file(&[numbers(&[(9, 1), (9, 2)])]), "several profiles"),
        (file(&[[varint(2 << 3 | 2), varint(1 << 40)].concat()]), "limit of 16 MiB"),
        (file(&vec![field(1, b""); 1024]), "limit of 1024 sample types"),
        (file(&[long_comment, numbers(&[(13, 4); 65])]), "bytes of paths and comments"),
    ] {
        let message = read(bytes).expect_err(expected).to_string();
        assert!(message.starts_with("cannot read input: "), "{message}");
        assert!(message.contains(expected) && !message.contains(char::is_control), "{message}");
    }
}

#[test]
fn errors_of_reading_and_writing_have_kinds() {
    let folder = tempfile::tempdir().unwrap();
    let (missing, profile) = (folder.path().join("no/such"), read("a 1").unwrap());
    let with = |reader: Reader| reader.read_from("input", &b"a 1"[..]).map(drop);
    for (outcome, kind) in [
        (Profile::read(&missing).map(drop), ErrorKind::Io),
        (read("").map(drop), ErrorKind::InvalidData),
        (read("no value").map(drop), ErrorKind::InvalidData),
        (read([0; 100]).map(drop), ErrorKind::InvalidData),
        (read(&to_pprof(&profile)[..20]).map(drop), ErrorKind::InvalidData),
        (with(Reader::new().size_limit(2)), ErrorKind::TooLarge),
        (with(Reader::new().main_thread_only(true)), ErrorKind::InvalidInput),
        (profile.write_pprof(&missing), ErrorKind::Io),
        (FlameGraph::new(&profile).write(folder.path().join("a.png")), ErrorKind::InvalidInput),
    ] {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[test]
fn a_file_cut_at_any_byte_is_refused() {
    let gzipped = to_pprof(&read("main;parse 3\nmain;save 4").unwrap());
    for length in 2..gzipped.len() {
        let message = read(&gzipped[..length]).unwrap_err().to_string();
        assert!(message.contains("cut short"), "at {length}: {message}");
    }
    let plain = gunzip(&gzipped);
    for length in 0..plain.len() {
        assert!(read(&plain[..length]).is_err(), "at {length}");
    }
}

#[test]
fn the_size_limit_is_on_the_decompressed_bytes_and_exact() {
    let text = "main;work 1\n".repeat(10_000);
    let read_within =
        |limit, bytes: &[u8]| Reader::new().size_limit(limit).read_from("input", bytes);
    for bytes in [gzip(text.as_bytes()), text.into_bytes()] {
        assert_eq!(read_within(120_000, &bytes).unwrap().totals(), [10_000]);
        let message = read_within(119_999, &bytes).unwrap_err().to_string();
        assert!(message.contains("size limit of 117 KiB"), "{message}");
    }
    let endless = Reader::new().size_limit(1 << 20).read_from("input", std::io::repeat(b'a'));
    assert!(endless.unwrap_err().to_string().contains("size limit"));
}

#[test]
fn a_missing_file_or_a_folder_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().to_owned(), folder.path().join("missing")] {
        let message = Profile::read(&path).unwrap_err().to_string();
        assert!(message.contains(path.to_str().unwrap()), "{message}");
    }
}
