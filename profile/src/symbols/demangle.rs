//! Turns a linker's symbol into the name that the programmer wrote.

use cpp_demangle::{DemangleOptions, Symbol};

/// Whether `symbol` is in one of the Rust or C++ schemes, and so holds a whole path.
pub(super) fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// The function's path, without a hash, parameters, or the suffix of a compiler's copy of it.
pub(crate) fn demangle(symbol: &str) -> String {
    let symbol = without_suffix(symbol);
    if !is_mangled(symbol) {
        return symbol.to_owned();
    }
    // Rust goes first: its legacy scheme is also valid C++, which would keep the hash.
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = Symbol::new(symbol).ok().and_then(|cpp| cpp.demangle_with_options(&options).ok());
    name.unwrap_or_else(|| symbol.to_owned())
}

/// Cuts off what compilers add to a function that they renamed, split or specialized, and what
/// linkers add to a versioned one.
fn without_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 8] = [
        ".llvm.",
        ".cold",
        ".part.",
        ".isra.",
        ".constprop.",
        ".lto_priv.",
        ".localalias",
        "@GLIBC",
    ];
    let end = if !is_mangled(symbol) {
        // Go's names, for one, have dots of their own.
        SUFFIXES.iter().filter_map(|suffix| position_of_suffix(symbol, suffix)).min()
    } else if let Some(end) = end_of_legacy_rust(symbol) {
        Some(end)
    } else {
        symbol.find(['.', '@'])
    };
    &symbol[..end.unwrap_or(symbol.len())]
}

fn position_of_suffix(symbol: &str, suffix: &str) -> Option<usize> {
    let start = symbol.find(suffix)?;
    let next = symbol[start + suffix.len()..].chars().next();
    (start > 0 && (suffix.ends_with('.') || !next.is_some_and(char::is_alphabetic)))
        .then_some(start)
}

/// Where the hash of a legacy Rust symbol ends. Such a symbol has dots before that too.
fn end_of_legacy_rust(symbol: &str) -> Option<usize> {
    symbol.rmatch_indices("17h").find_map(|(start, _)| {
        let (hash, close) = symbol.as_bytes().get(start + 3..start + 20)?.split_at(16);
        (hash.iter().all(u8::is_ascii_hexdigit) && close == b"E").then_some(start + 20)
    })
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn symbols_become_the_names_in_the_source() {
        for (symbol, name) in [
            ("_ZN3app2db5query17h0123456789abcdefE", "app::db::query"),
            ("_ZN3app2db5query17h0123456789abcdefE.llvm.8812734", "app::db::query"),
            ("_ZN3app2db5query17h0123456789abcdefE.117", "app::db::query"),
            (
                "_ZN51_$LT$app..Pool$u20$as$u20$core..ops..drop..Drop$GT$4drop17h0123456789abcdefE",
                "<app::Pool as core::ops::drop::Drop>::drop",
            ),
            ("_RNvNtCs1234_3app2db5query", "app::db::query"),
            ("_RINvCs1234_3app5parsemEB2_.llvm.42", "app::parse::<u32>"),
            ("_ZN4shop4Cart3addEid", "shop::Cart::add"),
            ("_ZN4shop4Cart3addEid.isra.0.cold", "shop::Cart::add"),
            ("_ZN4shop5totalIiEET_S1_", "shop::total<int>"),
            ("inflate.part.0.cold", "inflate"),
            ("parse.llvm.1234", "parse"),
            ("memcpy@GLIBC_2.2.5", "memcpy"),
            ("main.coldStart", "main.coldStart"),
            ("main.colder", "main.colder"),
            ("f", "f"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
