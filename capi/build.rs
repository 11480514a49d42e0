//! Gives the shared library its name, and keeps it loaded once it is.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // The number is the version of the ABI, which is only ever added to, not of the release.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libstack_recorder.so.0");
        // Its threads and signal handlers may outlive a `dlclose`.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
}
