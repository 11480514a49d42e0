//! Embeds the preload library in `stackrec`.
//!
//! Cargo builds a dependency's `cdylib` together with its `rlib`, for the same target and with the
//! same profile, but on stable Rust it does not say where. It does tell the compiler where the `rlib`
//! is, and a macro runs inside the compiler. So there is no second build, and installing works
//! wherever Cargo does: offline, vendored or cross-compiled.
#![forbid(unsafe_code)]

use std::path::Path;

use proc_macro::{Literal, TokenStream};

/// Expands to the bytes of the shared library that `stackrec-preload` builds. They are empty under
/// `cargo check`, which builds no library, and for a target that has no shared libraries.
#[proc_macro]
pub fn preload_library(_: TokenStream) -> TokenStream {
    let arguments = std::env::args_os().filter_map(|argument| argument.into_string().ok());
    let arguments = arguments.flat_map(|argument| match argument.strip_prefix('@') {
        Some(file) => std::fs::read_to_string(file)
            .iter()
            .flat_map(|all| all.lines())
            .map(Into::into)
            .collect(),
        None => vec![argument],
    });
    let library = arguments
        .filter_map(|argument| {
            Some(
                argument.strip_prefix("stackrec_preload=")?.strip_suffix(".rlib")?.to_owned()
                    + ".so",
            )
        })
        .find_map(|path| Path::new(&path).canonicalize().ok()?.into_os_string().into_string().ok());
    let code = match library {
        Some(path) => format!("include_bytes!({})", Literal::string(&path)),
        None => "&[]".into(),
    };
    code.parse().expect("both forms are Rust")
}
