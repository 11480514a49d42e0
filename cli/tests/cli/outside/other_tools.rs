//! The files that perf, gperftools and jemalloc write of a real program, beside their own readers.

use super::*;

impl Site {
    /// Has `first` and `second`, which are builds of `other_tools.c`.
    fn with_programs() -> Self {
        let site = Self::new();
        site.build("first", "");
        site.shell("cp first second");
        site
    }

    fn build(&self, name: &str, flags: &str) {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/outside/other_tools.c");
        self.shell(&format!("rm -f {name}; cc '{source}' -g -w -pthread -ldl -o {name} {flags}"));
    }

    /// Runs a script that must succeed, in which `$0` is `stackrec`.
    fn shell(&self, script: &str) -> String {
        let (code, printed) = self.run(&["sh", "-ec", script, STACKREC]);
        assert_eq!(code, Some(0), "{script}: {printed}");
        printed
    }

    /// `perf record`, without the second that it takes to follow BPF programs.
    fn perf(&self, arguments: &str) -> String {
        self.shell(&format!("perf record -q --no-bpf-event {arguments}"))
    }

    /// Only the program gets names, since reading the C library's takes a while in a debug build.
    fn quickly(&self, arguments: &str) -> Profile {
        self.converted(&format!("{arguments} --no-local-symbols --symbols ."))
    }

    fn converted(&self, arguments: &str) -> Profile {
        self.shell(&format!("$0 convert {arguments} -o stackrec.pb.gz"));
        self.profile()
    }

    /// The number of samples and the sum of their periods, for each event.
    fn perf_totals(&self, file: &str) -> Vec<i64> {
        let report = self.shell(&format!(
            "perf report -i {file} --stdio -g none --no-children --no-group --no-inline -n -s pid"
        ));
        let totals = report.split("# Event count (approx.): ").skip(1).flat_map(|part| {
            let rows = part.lines().filter(|line| line.contains('%') && !line.starts_with('#'));
            let number = |line: &str, at| line.split_whitespace().nth(at).unwrap().parse().unwrap();
            [rows.map(|row| -> i64 { number(row, 1) }).sum(), number(part, 0)]
        });
        totals.collect()
    }
}

/// The sum of the samples whose innermost frames are `calls`, which is leaf first.
fn total_at(profile: &Profile, sample_type: &str, calls: &[&str]) -> i64 {
    let is_there = |it: Sample<'_>| {
        it.frames().zip(calls).filter(|(a, b)| a.name() == **b).count() == calls.len()
    };
    profile.filter(is_there).total(sample_type).unwrap()
}

fn label(sample: &Sample<'_>, key: &str) -> String {
    sample.label(key).map(|value| value.to_string()).unwrap_or_default()
}

/// Each of the three spins has samples, and they are all in the right thread and program.
fn check_spins(profile: &Profile, how: &str) {
    for (caller, expected) in [
        ("in_thread", "first my worker 1"),
        ("in_child", "first first"),
        ("after_exec", "second second"),
    ] {
        assert!(
            total_at(profile, "cpu", &["spin", caller]) > 10_000_000,
            "{how}: {caller}\n{profile}"
        );
        for sample in profile.samples().filter(|sample| has(sample, caller)) {
            let names = ["process_name", "thread_name"].map(|key| label(&sample, key)).join(" ");
            assert_eq!(names, expected, "{how}");
        }
    }
}

#[test]
#[ignore = "needs perf, and perf events"]
fn perf_data_has_the_totals_of_perf_report_at_the_right_stacks() {
    let site = Site::with_programs();
    for options in [
        "-g -e cpu-clock",
        "--call-graph dwarf -e cpu-clock -c 1000000",
        "--call-graph dwarf -e cpu-clock -z",
        "-g -e cpu-clock,page-faults --buildid-mmap",
    ] {
        site.perf(&format!("-N {options} ./first family"));
        let profile = site.quickly("perf.data");
        assert_eq!(profile.totals(), site.perf_totals("perf.data"), "{options}");
        check_spins(&profile, options);
    }

    site.perf("-N -e '{cpu-clock,page-faults}:S' ./first exec");
    let grouped = site.quickly("perf.data");
    assert_eq!(grouped.totals(), site.perf_totals("perf.data"));
    assert!(total_at(&grouped, "cpu", &["spin"]) > 10_000_000, "{grouped}");
    assert!(grouped.samples().all(|sample| sample.locations().count() == 1));
}

#[test]
#[ignore = "needs perf, and perf events"]
fn perf_data_and_its_script_agree_however_they_arrive() {
    let site = Site::with_programs();
    site.perf("-g -e cpu-clock -o - ./first family >piped; gzip -k piped");
    site.shell("perf script -i piped --header --no-inline --ns -F +pid >script");
    let (whole, script) = (site.quickly("piped"), site.converted("script"));
    assert_eq!(whole.totals(), site.perf_totals("piped"));
    check_spins(&whole, "piped");
    check_spins(&script, "script");
    for profile in [script, site.quickly("- <piped.gz")] {
        let spins =
            |it: &Profile| (it.totals(), total_at(it, "samples", &["spin", "in_child", "main"]));
        assert_eq!(spins(&profile), spins(&whole));
    }
    assert_eq!(
        site.quickly("piped piped.gz script --base piped").totals()[0],
        2 * whole.totals()[0]
    );

    let [early, late] =
        ["..20ms", "20ms.."].map(|it| site.quickly(&format!("piped --time-range {it}")));
    assert_eq!(early.totals()[0] + late.totals()[0], whole.totals()[0]);
    assert_eq!(site.converted("script --time-range ..20ms").totals(), early.totals());
    assert!(early.totals()[0] > 0 && !early.samples().any(|sample| has(&sample, "in_child")));
    let main_threads = site.quickly("piped --main-thread-only");
    let spins =
        ["in_thread", "in_child"].map(|it| total_at(&main_threads, "cpu", &["spin", it]) > 0);
    assert_eq!(spins, [false, true]);
    let timeline =
        site.shell("$0 convert piped --no-local-symbols -o a.json.gz; gunzip <a.json.gz");
    assert!(timeline.contains("my worker 1"));
}

#[test]
#[ignore = "needs perf, and root for the kernel's names"]
fn perf_data_never_gets_the_names_of_another_build() {
    let site = Site::with_programs();
    // At this rate, starting the program gives dozens of samples in the kernel.
    site.perf("-e cpu-clock -c 50000 ./first exec");
    site.perf("-e cpu-clock -c 50000 -o - ./first exec >piped");
    site.build("first", "-DSPIN=other");
    let cached = site.converted("perf.data");
    assert!(total_at(&cached, "cpu", &["spin"]) > 10_000_000, "{cached}");
    let in_kernel = |profile: &Profile| {
        let locations = profile.locations();
        let kernel =
            locations.filter(|it| it.mapping().is_some_and(|it| it.path.contains("kallsyms")));
        kernel
            .map(|it| it.lines().len() > 0)
            .fold([false; 2], |[all, any], it| [all | !it, any | it])
    };
    assert_eq!(in_kernel(&cached), [false, true], "{cached}");

    // The kernel has moved, and perf's cache is gone.
    let mut moved = fs::read(site.folder.path("perf.data")).unwrap();
    let anchor = moved.windows(18).position(|it| it == b"[kernel.kallsyms]_").unwrap();
    moved[anchor - 6] ^= 0x20;
    site.folder.write("moved", moved);
    site.shell("rm -r .debug");
    for (file, why) in [("moved", "another build"), ("piped", "not the one that was recorded")] {
        let profile = site.converted(file);
        assert!(!profile.samples().any(|it| has(&it, "spin") || has(&it, "other")), "{profile}");
        assert!(profile.warnings().iter().any(|warning| warning.contains(why)), "{profile}");
        assert_eq!(in_kernel(&profile)[1], file == "piped", "{profile}");
    }
}

#[test]
#[ignore = "needs perf, and perf events"]
fn generated_code_in_perf_data_is_named_from_its_perf_map() {
    let site = Site::with_programs();
    let map = site.perf("-N -e cpu-clock:u ./first jit");
    let profile = site.converted("perf.data");
    fs::remove_file(map.trim()).unwrap();
    assert!(total_at(&profile, "samples", &["count down"]) * 2 > profile.totals()[0], "{profile}");
}

/// `MUTATIONS` in the environment makes a longer run of it.
#[test]
#[ignore = "needs perf, and perf events"]
fn cut_or_damaged_perf_data_gets_one_line() {
    let site = Site::with_programs();
    site.perf("-N --call-graph dwarf,256 -e cpu-clock -F 200 -o plain ./first exec");
    site.perf("-N -g -z -e cpu-clock -F 500 -o packed ./first family");
    site.perf("-g -e '{cpu-clock,page-faults}:S' -F 500 -o - ./first exec >piped");
    let seeds = ["plain", "packed", "piped"].map(|name| fs::read(site.folder.path(name)).unwrap());
    let read = |bytes: &[u8]| {
        site.folder.write("input", bytes);
        site.run(&["stackrec", "convert", "input", "--no-local-symbols", "-o", "out.pb.gz"])
    };
    let mut unfinished = seeds[0].clone();
    unfinished[48..56].fill(0);
    let cuts =
        seeds.iter().flat_map(|it| [&it[..50], &it[..it.len() - 3]]).map(|it| (it, "cut short"));
    for (bytes, why) in cuts.chain([(&*unfinished, "has not finished")]) {
        let (code, printed) = read(bytes);
        assert!(code == Some(1) && printed.contains(why), "{printed}");
    }

    let mut random = fastrand::Rng::with_seed(19);
    for round in 0..std::env::var("MUTATIONS").map_or(60, |it| it.parse().unwrap()) {
        let mut bytes = seeds[round % seeds.len()].clone();
        for _ in 0..random.usize(1..6) {
            let at = random.usize(8..bytes.len() - 8);
            match random.bool() {
                true => bytes[at] = random.u8(..),
                false => bytes[at & !3..][..random.usize(1..=8)].fill(0xff * random.u8(..2)),
            }
        }
        let (code, printed) = read(&bytes);
        let is_refusal = code == Some(1) && printed.lines().count() == 1;
        assert!(code == Some(0) || is_refusal, "round {round}: {code:?}: {printed}");
    }
}

/// What pprof or jeprof gives a function with `--text`, in the column at this position.
fn in_table(table: &str, function: &str, column: usize) -> i64 {
    let row = table.lines().find(|line| line.ends_with(&format!(" {function}"))).expect(table);
    row.split_whitespace()
        .nth(column)
        .unwrap()
        .trim_end_matches(char::is_alphabetic)
        .parse()
        .unwrap()
}

#[test]
#[ignore = "needs gperftools and Go"]
fn profiles_of_gperftools_have_the_values_that_pprof_gives() {
    let site = Site::with_programs();
    site.shell(
        "LD_PRELOAD=libprofiler.so.0 CPUPROFILE=cpu CPUPROFILE_FREQUENCY=1000 ./first exec
         LD_PRELOAD=libtcmalloc.so.4 HEAPPROFILE=exact ./first heap
         LD_PRELOAD=libtcmalloc.so.4 TCMALLOC_SAMPLE_PARAMETER=32768 ./first heap save",
    );
    for (file, ours, theirs, calls) in [
        ("cpu", "samples", "samples", &["spin", "after_exec", "main"][..]),
        ("exact.0001.heap", "alloc_space", "alloc_space", &["churn", "main"]),
        ("sample", "inuse_space", "space", &["leak", "main"]),
        ("growth", "space", "space", &["leak", "main"]),
    ] {
        let options = ["-top", "-unit=B", "-symbolize=fastlocal", "-sample_index", theirs];
        let table = support::go_pprof(&options, &site.folder.path(file));
        let profile = if file == "cpu" { site.converted(file) } else { site.quickly(file) };
        // pprof rounds each line of a sample down. It also keeps the frames of a stripped tcmalloc.
        let (found, lines) =
            (total_at(&profile, ours, calls), if file == "sample" { 500 } else { 0 });
        let expected = in_table(&table, calls[0], if file == "cpu" { 0 } else { 3 });
        assert!(
            found > 0 && (0..=lines).contains(&(found - expected)),
            "{file}: {table}\n{profile}"
        );
    }
    assert_eq!(total_at(&site.quickly("exact.0001.heap"), "inuse_space", &["leak"]), 5_000_000);

    site.build("first", "-DSPIN=other");
    assert!(site.converted("cpu").warnings()[0].contains("newer than the profile"));
}

#[test]
#[ignore = "needs jemalloc and jeprof"]
fn a_heap_dump_of_jemalloc_has_the_values_that_jeprof_gives() {
    let site = Site::with_programs();
    site.shell(
        "MALLOC_CONF=prof:true,prof_final:true,prof_accum:true,lg_prof_sample:15 \
         LD_PRELOAD=libjemalloc.so.2 ./first heap; mv jeprof.*.heap dump",
    );
    // jeprof takes seconds to name the libraries' addresses, which are not compared.
    site.shell("grep -v '\\.so' dump >program_only");
    let profile = site.quickly("dump");
    for (sample_type, function) in [("inuse_space", "leak"), ("alloc_objects", "churn")] {
        let table =
            site.shell(&format!("jeprof --text --show_bytes --{sample_type} first program_only"));
        let (found, expected) =
            (total_at(&profile, sample_type, &[function, "main"]), in_table(&table, function, 3));
        assert!(found > 0 && found.abs_diff(expected) <= 1, "{table}\n{profile}");
    }
}
