//! Stacks that a source makes itself: of another process, of the kernel, and of names.

use stack_recorder::expert::{StackFrame, blocked_stack, labeled_stack, stack_from_frames};
use stack_recorder::format::Reader;
use stack_recorder::profile::Mapping;
use stack_recorder::{Labels, Profile, Thread};

use super::support::isolated;
use super::{EVENTS, assert_warns, by_label, by_leaf, map, unnamed, with_trace};

/// Stands for another process in the tests that need no real one. Linux gives no process this ID.
const OTHER: u32 = 5_000_000;

/// The profile itself, the same through a pprof file, and what its trace reads as.
fn round_trips(profile: Profile, trace: &tempfile::NamedTempFile) -> [Profile; 3] {
    let mut pprof = Vec::new();
    profile.write_pprof_to(&mut pprof).unwrap();
    let from_pprof = Reader::new().read_from("pprof", &pprof[..]).unwrap();
    [profile, from_pprof, Profile::read(trace.path()).unwrap()]
}

/// Each frame of the profile's only stack: its name, or its address and mapping.
fn only_stack(profile: &Profile) -> Vec<String> {
    assert_eq!(profile.samples().count(), 1, "{profile}");
    let locations = profile.samples().next().unwrap().locations();
    let describe = locations.map(|at| match (at.lines().next(), at.mapping()) {
        (Some(line), _) => line.function.to_owned(),
        (None, None) => format!("{:x}", at.address()),
        (None, Some(Mapping { path, start, limit, file_offset, build_id, .. })) => {
            format!("{:x} {path} {start:x}-{limit:x} {file_offset:x} {build_id}", at.address())
        }
    });
    describe.collect()
}

#[test]
fn kernel_and_57_bit_addresses_survive_pprof_and_a_trace() {
    isolated(|| {
        let (recorder, trace) = with_trace(unnamed());
        let text = 0xffff_ffff_8100_0000..0xffff_ffff_8200_0000;
        let kernel = Mapping::new("[kernel.kallsyms]", text, 0, "0123abcd");
        let high =
            Mapping::new("/opt/high.so", 0xff_f000_0000_0000..0xff_f000_0001_0000, 0x2000, "");
        // An address in our own program must not get our mapping.
        let ours = only_stack as *const () as u64;
        let frames = [
            StackFrame::Address(0xffff_ffff_8110_2a40, Some(&kernel)),
            // An aarch64 kernel's address, and two with the bits of words that mean something else.
            StackFrame::Address(0xffff_8000_8001_0c5c, None),
            StackFrame::Address(0xffff_0000_0001_0008, None),
            StackFrame::Address(u64::MAX, None),
            StackFrame::Name("[system call]"),
            StackFrame::Address(0xff_f000_0000_1234, Some(&high)),
            StackFrame::Address(0xffff_ffff_8100_0010, Some(&kernel)),
            StackFrame::Address(ours, None),
        ];
        EVENTS
            .record_at(&stack_from_frames(Thread::new(7, "far").in_process(OTHER), frames), [1, 9]);

        for profile in round_trips(recorder.stop().unwrap(), &trace) {
            let expected = [
                "ffffffff81102a40 [kernel.kallsyms] ffffffff81000000-ffffffff82000000 0 0123abcd",
                "ffff800080010c5c",
                "ffff000000010008",
                "ffffffffffffffff",
                "[system call]",
                "fff00000001234 /opt/high.so fff00000000000-fff00000010000 2000 ",
                "ffffffff81000010 [kernel.kallsyms] ffffffff81000000-ffffffff82000000 0 0123abcd",
                &format!("{ours:x}"),
            ];
            assert_eq!(only_stack(&profile), expected);
            assert_eq!(by_label(&profile, "process_id"), map([(&OTHER.to_string(), 9)]));
        }
    });
}

#[test]
fn a_thread_of_another_process_is_not_taken_for_ours_with_the_same_id() {
    isolated(|| {
        let (recorder, trace) = with_trace(unnamed().thread_labels(true));
        let _scope = Labels::new().with("tenant", "ours").enter();
        let id = Thread::current().id();
        let (ours, theirs) = (Thread::new(id, "near"), Thread::new(id, "far").in_process(OTHER));
        // The two take turns, so that a reader which knew threads by ID alone would mix their names.
        for (thread, size) in [(ours, 1), (theirs, 10), (ours, 100), (theirs, 1000)] {
            EVENTS.record_at(&stack_from_frames(thread, [StackFrame::Name("work")]), [1, size]);
        }
        assert_eq!(blocked_stack(theirs, only_stack as *const () as usize, 0).thread(), None);

        for profile in round_trips(recorder.stop().unwrap(), &trace) {
            assert_eq!(by_label(&profile, "tenant"), map([("ours", 101), ("-", 1010)]));
            assert_eq!(by_label(&profile, "thread_name"), map([("near", 101), ("far", 1010)]));
            assert_eq!(by_label(&profile, "process_id")[&OTHER.to_string()], 1010);
        }
    });
}

#[test]
fn one_file_keeps_its_offsets_in_processes_that_map_it_at_different_addresses() {
    isolated(|| {
        let (recorder, trace) = with_trace(unnamed());
        for (name, start, offset) in [("first", 1 << 20, 0x10), ("second", 2 << 20, 0x20)] {
            let mapping = Mapping::new("/lib/shared.so", start..start + 4096, 0, "ab");
            let thread = Thread::new(1, "").in_process(OTHER + offset as u32);
            let stack =
                stack_from_frames(thread, [StackFrame::Address(start + offset, Some(&mapping))]);
            let stack = labeled_stack(&stack, &[("process_name", name.into())]);
            EVENTS.record_at(&stack, [1, offset as i64]);
        }
        for profile in round_trips(recorder.stop().unwrap(), &trace) {
            assert_eq!(
                by_label(&profile, "process_name"),
                map([("first", 0x10), ("second", 0x20)])
            );
            for sample in profile.samples() {
                let at = sample.locations().next().unwrap();
                assert_eq!((at.address() - at.mapping().unwrap().start) as i64, sample.values()[1]);
            }
        }
    });
}

#[test]
fn max_depth_counts_addresses_and_a_stack_that_is_too_long_is_truncated() {
    isolated(|| {
        let (shallow, deep) = (unnamed().max_depth(2).start().unwrap(), unnamed().max_depth(1024));
        let deep = deep.start().unwrap();
        let addresses = (1..).map(|address| StackFrame::Address(address, None));
        let endless = [StackFrame::Name("leaf")].into_iter().chain(addresses);
        EVENTS.record_at(&stack_from_frames(Thread::current(), endless), [1, 1]);

        assert_eq!(only_stack(&shallow.stop().unwrap()), ["leaf", "1", "2", "[truncated]"]);
        let frames = only_stack(&deep.stop().unwrap());
        assert_eq!(frames.len(), 1 + 1024 + 1);
        assert_eq!(frames[1024..], ["400", "[truncated]"]);
    });
}

#[test]
fn mappings_count_against_the_memory_limit_and_come_back() {
    isolated(|| {
        let recorder = unnamed().memory_limit(4 << 20).start().unwrap();
        let path = "/long".repeat(800);
        let record = |process: u32| {
            let start = u64::from(process) << 20;
            let mapping = Mapping::new(&path, start..start + 4096, 0, "");
            let frames = [StackFrame::Name("kept"), StackFrame::Address(start, Some(&mapping))];
            let thread = Thread::new(1, "").in_process(OTHER + process);
            EVENTS.record_at(&stack_from_frames(thread, frames), [1, 1]);
        };
        // These are 8 MB of mappings.
        (0..2000).for_each(record);
        let profile = recorder.take().unwrap();
        let sums = by_leaf(&profile);
        assert!(sums["kept"] > 50 && sums["kept"] + sums["[lost]"] == 2000, "{sums:?}");
        assert_warns(&profile, "lost their stacks");

        (2000..2050).for_each(record);
        assert_eq!(by_leaf(&recorder.stop().unwrap()), map([("kept", 50)]));
    });
}

#[cfg(target_os = "linux")]
mod child {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;
    use crate::support::run;

    /// Prints an address in a function, and stays until its input is closed.
    const PROGRAM: &str = r#"
        #include <stdio.h>
        void function_of_the_child(void) {
            printf("%lx\n", (unsigned long)function_of_the_child + 4);
            fflush(stdout);
            getchar();
        }
        int main(void) { function_of_the_child(); }
    "#;
    const BUILD_ID: &str = "c0ffee0123456789";

    /// The mapping that holds `address` in a process, as the kernel lists it.
    fn mapping_at(process: u32, address: u64) -> Mapping {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
        let mut mappings = maps.lines().filter_map(|line| {
            let fields = Vec::from_iter(line.split_whitespace());
            let hex = |text| u64::from_str_radix(text, 16).unwrap();
            let (start, limit) = fields[0].split_once('-')?;
            Some(Mapping::new(*fields.get(5)?, hex(start)..hex(limit), hex(fields[2]), BUILD_ID))
        });
        mappings.find(|mapping| (mapping.start..mapping.limit).contains(&address)).unwrap()
    }

    #[test]
    fn its_function_is_named_in_the_profile_and_the_trace() {
        isolated(|| {
            let folder = tempfile::tempdir().unwrap();
            let (source, program) = (folder.path().join("child.c"), folder.path().join("child"));
            std::fs::write(&source, PROGRAM).unwrap();
            let build_id = format!("-Wl,--build-id=0x{BUILD_ID}");
            run(Command::new("cc").arg(build_id).arg(&source).arg("-o").arg(&program));

            let (recorder, trace) = with_trace(unnamed().symbolize(true).thread_labels(true));
            let mut command = Command::new(&program);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let line =
                BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            let address = u64::from_str_radix(&line, 16).unwrap();
            let mapping = mapping_at(child.id(), address);
            let thread = Thread::new(child.id(), "child").in_process(child.id());
            let frames = [StackFrame::Address(address, Some(&mapping))];
            EVENTS.record_at(&stack_from_frames(thread, frames), [1, 5]);
            // Waiting closes the child's input. Its names must not depend on its being alive.
            assert!(child.wait().unwrap().success());

            let id = child.id().to_string();
            for profile in round_trips(recorder.stop().unwrap(), &trace) {
                assert_eq!(only_stack(&profile), ["function_of_the_child"]);
                let location = profile.samples().next().unwrap().locations().next().unwrap();
                let found = location.mapping().unwrap();
                assert_eq!(
                    (location.address(), found.start, &found.path, &*found.build_id),
                    (address, mapping.start, &mapping.path, BUILD_ID)
                );
                for (key, value) in
                    [("process_id", &*id), ("thread_id", &id), ("thread_name", "child")]
                {
                    assert_eq!(by_label(&profile, key), map([(value, 5)]));
                }
            }
        });
    }
}
