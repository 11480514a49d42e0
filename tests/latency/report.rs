//! `SlowReport` and `slower_than`, on profiles whose every value is chosen.

use stack_recorder::format::SlowReport;
use stack_recorder::profile::{Label, SlowerThan};

use crate::*;

const MS: i64 = 1_000_000;

/// A number of operations, their milliseconds, and what each spends on CPU in some functions.
type Operations<'a> = (i64, i64, &'a [(&'a str, i64)]);

fn profile(name: &str, operations: &[Operations<'_>]) -> Profile {
    let mut builder = Profile::builder();
    let latency =
        builder.add_kind("latency", [("operations", "count"), ("latency", "nanoseconds")]).unwrap();
    let cpu = builder.add_kind("cpu", [("cpu", "nanoseconds")]).unwrap();
    for &(count, time, spent) in operations {
        let labels =
            [Label::text("operation", name), Label::number("latency", time * MS, "nanoseconds")];
        let stack = [builder.add_named_location(name)];
        builder.add_sample(latency, &[count, count * time * MS], &stack, &labels).unwrap();
        for &(function, time) in spent {
            let stack = ["memcpy", function, "app::handle", "tokio::run"]
                .map(|it| builder.add_named_location(it));
            builder.add_sample(cpu, &[count * time * MS], &stack, &labels).unwrap();
        }
    }
    builder.build()
}

fn report(profile: &Profile) -> String {
    SlowReport::new(profile).unwrap().to_string()
}

#[test]
fn the_report_names_what_only_the_slow_ones_do_and_not_what_all_do() {
    let usual = ("app::parse", 2);
    let profile = profile(
        "get",
        &[(900, 2, &[usual]), (90, 3, &[usual]), (10, 42, &[usual, ("app::rebuild", 40)])],
    );
    let expected = "\
get: 1,000 operations
  p50 2.00 ms   p90 2.00 ms   p99 3.00 ms   max 42.0 ms

  The 10 that took 42.0 ms or more averaged 42.0 ms, and the other 990 averaged 2.09 ms.
  cpu: 40.0 ms more for each slow one
      +40.0 ms  app::rebuild < app::handle
";
    assert_eq!(report(&profile), expected);
    let slow =
        |limit: &str| profile.slower_than(limit.parse().unwrap()).unwrap().total("operations");
    assert_eq!(
        ["3ms", "42 ms", "1s", "p99", "P90", "p0"].map(slow),
        [100, 10, 0, 10, 100, 1000].map(Some)
    );
}

#[test]
fn it_says_when_there_is_too_little_to_tell() {
    let few_operations =
        report(&profile("get", &[(50, 2, &[]), (2, 400, &[("app::rebuild", 400)])]));
    assert!(
        few_operations.ends_with("Too few operations to tell why: 2 slow and 50 typical.\n"),
        "{few_operations}"
    );
    let alike = report(&profile("get", &[(500, 20, &[]), (9, 22, &[("app::rebuild", 2)])]));
    assert!(alike.ends_with("None took much longer than the median.\n"), "{alike}");
    // One sample of 10 ms has fallen in the five slow operations.
    let few_samples =
        report(&profile("get", &[(500, 1, &[("app::parse", 1)]), (5, 3, &[("app::rebuild", 2)])]));
    assert!(
        few_samples.contains("Too few samples to tell in cpu") && !few_samples.contains("rebuild"),
        "{few_samples}"
    );
}

#[test]
fn bad_input_gets_an_error_with_the_cure_and_names_stay_text() {
    for text in ["", "40", "fast", "p100", "p-1", "pNaN", "\u{1b}[2J"] {
        let error = text.parse::<SlowerThan>().unwrap_err().to_string();
        assert!(error.contains("such as 40ms") && !error.contains('\u{1b}'), "{error}");
    }
    let without = profile("get", &[]).keep_sample_types(&["cpu"]).unwrap();
    assert!(SlowReport::new(&without).unwrap_err().to_string().contains("the source Latency"));
    assert!(without.slower_than("1ms".parse().unwrap()).is_err());
    assert!(report(&profile("get", &[])).starts_with("No operation was recorded"));
    let hostile = report(&profile(
        "\u{1b}[2J",
        &[(-5, 1, &[]), (9, 0, &[]), (9, 900_000_000, &[("\u{1b}", 70)])],
    ));
    assert!(!hostile.contains('\u{1b}'), "{hostile:?}");
}
