//! The flame graph: as a file, and in a real browser.

#[cfg(unix)]
#[path = "../support/browser.rs"]
mod browser;
mod files;
#[cfg(unix)]
mod in_chromium;

use stack_recorder::Profile;

const HOSTILE: &str = "</script><b id=\"x\">]]></title><!--&amp;\\\u{1b}[31m\0\u{2028}\u{ffff}";
/// How [`HOSTILE`] reads, up to its last character.
const HOSTILE_SHOWN: &str = r#"</script><b id="x">]]></title><!--&amp;\\u{1b}[31m\u{0}\u{2028}"#;

/// A profile of `cpu`, the default, and `written`, from stacks given root first.
fn profile<S: AsRef<str>>(samples: impl IntoIterator<Item = (S, [i64; 2])>) -> Profile {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("work", [("cpu", "nanoseconds"), ("written", "bytes")]).unwrap();
    for (stack, values) in samples {
        let stack = stack.as_ref().rsplit('|').filter(|name| !name.is_empty());
        let stack: Vec<_> = stack.map(|name| builder.add_named_location(name)).collect();
        builder.add_sample(kind, &values, &stack, &[]).unwrap();
    }
    builder.set_default_sample_type("cpu");
    builder.build()
}

const MS: i64 = 1_000_000;

/// From left to right, `cpu` is 50% `parse`, 25% `render` and 25% `save`; `written` is all `save`.
fn shop() -> Profile {
    profile([
        ("shop::main|shop::parse", [100 * MS, 0]),
        ("shop::main|shop::parse|shop::json::token|core::str::from_utf8", [150 * MS, 0]),
        ("shop::main|shop::parse|shop::parse|shop::json::token", [250 * MS, 0]),
        ("shop::main|shop::render|<shop::html::Page<T> as core::fmt::Display>::fmt", [250 * MS, 0]),
        ("shop::main|shop::save|shop::db::insert|std::fs::write", [250 * MS, 3 << 20]),
    ])
}

/// 100,000 distinct stacks of 10 to 40 frames with 1 ms each, and one of 1 ns that wrote everything.
fn huge() -> Profile {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut builder = profile([("main|rare|writer", [1, 4096])]).into_builder();
    let kind = builder.add_kind("work", [("cpu", "nanoseconds"), ("written", "bytes")]).unwrap();
    let names = (0..5000).map(|n| format!("app::module_{}::function_{n}", n % 40));
    let locations: Vec<_> = names.map(|name| builder.add_named_location(&name)).collect();
    for sample in 0..100_000 {
        // Five frames spell the sample's number.
        let mut stack: Vec<_> =
            (0..5).map(|at| at * 10 + sample / 10_usize.pow(at as u32) % 10).collect();
        stack.extend((0..rng.usize(5..=35)).map(|_| rng.usize(..5000)));
        let stack: Vec<_> = stack.iter().rev().map(|&n| locations[n]).collect();
        builder.add_sample(kind, &[MS, 0], &stack, &[]).unwrap();
    }
    builder.build()
}
