//! Each example finds its planted problem, in its own table and in `go tool pprof`.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{example, go_pprof, run};

struct Run {
    _folder: tempfile::TempDir,
    profile: PathBuf,
    printed: String,
}

impl Run {
    fn of(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let printed = run(Command::new(example(name)).current_dir(&folder));
        Self { profile: folder.path().join(format!("{name}.pb.gz")), printed, _folder: folder }
    }

    fn pprof(&self, sample_type: &str, arguments: &[&str]) -> String {
        go_pprof(&[&["-sample_index", sample_type], arguments].concat(), &self.profile)
    }

    /// `function` has the most of this type among the example's own, with `source` as its heaviest
    /// line, and is called by `caller`.
    #[track_caller]
    fn assert_pprof_finds(&self, sample_type: &str, [function, caller, source]: [&str; 3]) {
        let own = format!(
            "^{}::",
            self.profile.file_name().unwrap().to_str().unwrap().replace(".pb.gz", "")
        );
        let top = self.pprof(sample_type, &["-top", "-show", &format!("{own}|^SELECT")]);
        let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
        assert!(first.contains(function), "{sample_type}: {top}");

        let traces = self.pprof(sample_type, &["-traces"]);
        let is_called = |trace: &str| {
            trace.split_once(function).is_some_and(|(_, above)| above.contains(caller))
        };
        assert!(traces.split("-----------+").any(is_called), "{sample_type}: {traces}");

        let listed = if function.starts_with("SELECT") { caller } else { function };
        let list = self.pprof(sample_type, &["-list", listed]);
        let has_value = |line: &str| line.split_whitespace().nth(1) != Some(".");
        assert!(
            list.lines().any(|line| line.contains(source) && has_value(line)),
            "{sample_type}: {list}"
        );
    }
}

/// For each sample type: the function to blame, its caller, and the line.
type Planted = &'static [(&'static [&'static str], [&'static str; 3])];

const PLANTED: [(&str, Planted); 5] = [
    (
        "tour",
        &[
            (&["cpu"], ["render_receipt", "serve_customers", "checksum * 31"]),
            (&["contentions", "delay"], ["write_report", "main", "}"]),
            (&["waits", "wait"], ["reserve_stock", "serve_customers", "INVENTORY.lock()"]),
            (
                &["alloc_space", "inuse_space"],
                ["remember_order", "serve_customers", "vec![0; 1 << 20]"],
            ),
            (&["writes"], ["render_receipt", "serve_customers", "WRITES.record"]),
            (&["written"], ["write_report", "main", "WRITES.record"]),
        ],
    ),
    ("own_mutex", &[(&["stalls", "stalled"], ["lock_slow", "checkout", "STALLS.record"])]),
    ("own_wall_clock", &[(&["ticks", "elapsed"], ["fetch_price", "main", "read_exact"])]),
    (
        "slow_queries",
        &[(
            &["queries", "querying"],
            ["SELECT name FROM customers WHERE id = ?", "list_orders", "FROM customers"],
        )],
    ),
    ("connection_leak", &[(&["open_connections"], ["::connect", "refund", "OPEN.hold"])]),
];

#[test]
fn each_table_names_the_planted_problem_first() {
    for (name, planted) in PLANTED {
        let Run { printed, .. } = Run::of(name);
        for (sample_types, [function, ..]) in planted {
            for heading in sample_types.iter().map(|name| format!("{name}: ")) {
                let first = printed.lines().skip_while(|line| !line.starts_with(&heading)).nth(1);
                assert!(first.is_some_and(|line| line.contains(function)), "{heading}{printed}");
            }
        }
    }
}

#[test]
#[ignore = "needs Go"]
fn pprof_shows_the_planted_problem_of_each_sample_type() {
    for (name, planted) in PLANTED {
        let run = Run::of(name);
        for (sample_types, answer) in planted {
            sample_types
                .iter()
                .for_each(|sample_type| run.assert_pprof_finds(sample_type, *answer));
        }
    }
}

#[test]
#[ignore = "needs Go"]
fn pprof_shows_where_the_tour_sits_blocked() {
    let top = Run::of("tour").pprof("wall", &["-top", "-unit=ms", "-show=charge_card"]);
    let row = top.lines().find(|line| line.ends_with("tour::charge_card")).unwrap();
    let milliseconds: f64 = row.split("ms").next().unwrap().trim().parse().unwrap();
    // It sleeps for 45 times 25 ms, which a busy machine stretches and samples coarsely.
    assert!((560.0..3_400.0).contains(&milliseconds), "{top}");
}

#[test]
#[ignore = "needs Go"]
fn pprof_splits_the_tenants_exactly() {
    let run = Run::of("tenants");
    let tags = run.pprof("written", &["-tags", "-unit=B"]);
    for (tenant, bytes) in [("warehouse", "5000000B"), ("bakery", "5000B"), ("florist", "5000B")] {
        assert!(
            run.printed.contains(&format!("{tenant}: {} bytes", bytes.trim_end_matches('B'))),
            "{}",
            run.printed
        );
        assert!(
            tags.lines().any(|line| line.ends_with(tenant) && line.trim().starts_with(bytes)),
            "{tags}"
        );
        let top = run.pprof(
            "written",
            &["-top", "-unit=B", "-nodefraction=0", &format!("-tagfocus=tenant={tenant}")],
        );
        assert!(top.contains(&format!("accounting for {bytes},")), "{top}");
    }
}
