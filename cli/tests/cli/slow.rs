//! `slow`, and `--slower-than` in the other commands.

use stack_recorder::Profile;
use stack_recorder::profile::Label;

use crate::Folder;

const MS: i64 = 1_000_000;

/// Writes a profile in which one request in 100 takes 50 ms, and writes a large file.
pub fn write_requests(folder: &Folder, name: &str) {
    let mut builder = Profile::builder();
    let latency =
        builder.add_kind("latency", [("operations", "count"), ("latency", "nanoseconds")]).unwrap();
    let cpu = builder.add_kind("cpu", [("cpu", "nanoseconds")]).unwrap();
    let io = builder.add_kind("io", [("written", "bytes")]).unwrap();
    let [get, main, parse, save] =
        ["get", "main", "parse", "save"].map(|it| builder.add_named_location(it));
    for (count, time, tenant) in [(600, 2, "acme"), (390, 2, "zeta"), (10, 50, "acme")] {
        let bucket = Label::number("latency", time * MS, "nanoseconds");
        let labels = [Label::text("operation", "get"), bucket, Label::text("tenant", tenant)];
        builder.add_sample(latency, &[count, count * time * MS], &[get], &labels).unwrap();
        builder.add_sample(cpu, &[count * 2 * MS], &[parse, main], &labels).unwrap();
        if time == 50 {
            builder.add_sample(cpu, &[count * 48 * MS], &[save, main], &labels).unwrap();
            builder.add_sample(io, &[count << 20], &[save, main], &labels).unwrap();
        }
    }
    builder.build().write_pprof(folder.path(name)).unwrap();
}

#[test]
fn slow_names_the_extra_in_each_sample_type_and_selections_keep_the_counts() {
    let folder = Folder::new();
    write_requests(&folder, "get.pb.gz");
    let report = folder.ok("slow get.pb.gz");
    assert!(report.starts_with(
        "get: 1,000 operations\n  p50 2.00 ms   p90 2.00 ms   p99 2.00 ms   max 50.0 ms\n"
    ));
    assert!(
        report.contains("+48.0 ms  save < main\n") && report.contains("+1.00 MiB  save < main\n"),
        "{report}"
    );
    let chosen = folder.ok("slow get.pb.gz -t written --focus save --label tenant=acme");
    assert!(
        chosen.starts_with("get: 610 ") && chosen.contains("+1.00 MiB") && !chosen.contains("cpu"),
        "{chosen}"
    );
    assert!(folder.ok("slow get.pb.gz --slower-than 1s").contains("0 slow and 1000 typical"));
    assert!(folder.fails(1, "slow app.pb.gz").contains("the source Latency"));
    assert!(folder.fails(2, "slow get.pb.gz --base get.pb.gz").contains("no --base"));
}

#[test]
fn slower_than_selects_by_time_and_by_percentile() {
    let folder = Folder::new();
    write_requests(&folder, "get.pb.gz");
    for limit in ["40ms", "p99"] {
        let rows = folder.rows(&format!("get.pb.gz --kind cpu --slower-than {limit}"));
        assert_eq!(rows[..2], ["save 480000000 480000000", "parse 20000000 20000000"]);
    }
    folder.ok("convert get.pb.gz --slower-than 40ms -o slow.pb.gz");
    assert_eq!(Profile::read(folder.path("slow.pb.gz")).unwrap().total("operations"), Some(10));
    assert!(folder.run("top get.pb.gz --slower-than 40").err.contains("such as 40ms"));
    assert!(folder.fails(1, "top app.pb.gz --slower-than 40ms").contains("no operations"));
}
