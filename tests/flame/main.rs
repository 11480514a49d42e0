//! The flame graph as a file. `cli/tests/page` tries it in real browsers.

mod files;

use stack_recorder::Profile;

const HOSTILE: &str = "</script><b id=\"x\">]]></title><!--&amp;\\\u{1b}[31m\0\u{2028}\u{ffff}";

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
