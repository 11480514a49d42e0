//! Decides once whether this target gets the tuned code or the portable fallback.
//! Cargo.toml has the same condition, for the fallback's dependencies.
//!
//! It also tells the crate whether it is unoptimized, and so needs much more stack, and whether the
//! program around it probably is, and so has a frame for every call.

use std::env::var;

fn main() {
    let is = |name: &str, values: &[&str]| var(name).is_ok_and(|value| values.contains(&&*value));
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(tuned, unoptimized, unoptimized_program)");
    if is("CARGO_CFG_TARGET_OS", &["linux"])
        && is("CARGO_CFG_TARGET_ARCH", &["aarch64", "x86_64"])
        && var("CARGO_CFG_STACK_RECORDER_PORTABLE").is_err()
    {
        println!("cargo::rustc-cfg=tuned");
    }
    if is("OPT_LEVEL", &["0"]) {
        println!("cargo::rustc-cfg=unoptimized");
    }
    // A debug build may optimize single packages, such as this one.
    if is("OPT_LEVEL", &["0"]) || is("PROFILE", &["debug"]) {
        println!("cargo::rustc-cfg=unoptimized_program");
    }
}
