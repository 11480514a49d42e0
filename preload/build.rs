//! How the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // Its symbol table is enough to tell its frames from the program's, and is quick to read.
        println!("cargo::rustc-link-arg-cdylib=-Wl,--strip-debug,--build-id");
    }
}
