//! Made-up profiles whose every number is known.

use stack_recorder::Profile;
use stack_recorder::profile::{Label, Line};

pub const MS: i64 = 1_000_000;

/// A profile of `cpu`, the default, and `written`. A stack is given root first, with `;` between the
/// frames, and each frame may end in `@LINE` of `shop.rs`. Labels follow as ` #KEY=VALUE`.
pub fn profile<S: AsRef<str>>(samples: impl IntoIterator<Item = (S, [i64; 2])>) -> Profile {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("work", [("cpu", "nanoseconds"), ("written", "bytes")]).unwrap();
    for (text, values) in samples {
        let mut parts = text.as_ref().split(" #");
        let stack = Vec::from_iter(parts.next().unwrap().rsplit(';').map(|frame| {
            let line = frame.split_once('@').map_or(Line::new(frame), |(name, line)| {
                Line::new(name).at("shop.rs", line.parse().unwrap())
            });
            builder.add_location(None, 0, &[line])
        }));
        let labels =
            parts.map(|it| it.split_once('=').unwrap()).map(|(key, it)| Label::text(key, it));
        builder.add_sample(kind, &values, &stack, &Vec::from_iter(labels)).unwrap();
    }
    builder.set_default_sample_type("cpu").set_duration(std::time::Duration::from_secs(2));
    builder.build()
}

/// From left to right, `cpu` is 50% `parse`, 25% `render` and 25% `save`; `written` is all `save`.
pub fn shop() -> Profile {
    profile([
        ("shop::main@2;shop::parse@7 #thread_name=web #tenant=acme", [100 * MS, 0]),
        (
            "shop::main@2;shop::parse@8;shop::token;core::str::from_utf8 #thread_name=web",
            [150 * MS, 0],
        ),
        (
            "shop::main@2;shop::parse@9;shop::parse@8;shop::token #thread_name=batch #tenant=acme",
            [250 * MS, 0],
        ),
        (
            "shop::main@3;shop::render;core::fmt::write;<shop::Page<T> as core::fmt::Display>::fmt",
            [250 * MS, 0],
        ),
        (
            "shop::main@4;shop::save@12;std::fs::write #thread_name=batch #tenant=zeta",
            [250 * MS, 3 << 20],
        ),
    ])
}

/// Every request parses for 2 ms. One in a hundred takes 50 ms, because it also saves.
pub fn requests() -> Profile {
    let mut builder = Profile::builder();
    let latency = [("operations", "count"), ("latency", "nanoseconds")];
    let latency = builder.add_kind("latency", latency).unwrap();
    let cpu = builder.add_kind("cpu", [("cpu", "nanoseconds")]).unwrap();
    let [get, main, parse, save] =
        ["get", "main", "parse", "save"].map(|it| builder.add_named_location(it));
    for (count, time) in [(600, 2), (390, 3), (10, 50)] {
        let labels =
            [Label::text("operation", "get"), Label::number("latency", time * MS, "nanoseconds")];
        builder.add_sample(latency, &[count, count * time * MS], &[get], &labels).unwrap();
        builder.add_sample(cpu, &[count * 2 * MS], &[parse, main], &labels).unwrap();
        builder
            .add_sample(cpu, &[i64::from(time == 50) * count * 48 * MS], &[save, main], &labels)
            .unwrap();
    }
    builder.add_sample(cpu, &[520 * MS], &[main], &[]).unwrap();
    builder.build()
}
