//! Shortens the names of functions, for a frame or a row that has no room for all of one.

/// After a separator, these do not begin a name that could stand alone: the compiler's names for copies
/// of a function, Go's for closures, and the endings of files.
const SUFFIXES: [&str; 14] = [
    "cold",
    "constprop",
    "deferwrap",
    "func",
    "gowrap",
    "isra",
    "js",
    "llvm",
    "lto_priv",
    "part",
    "php",
    "py",
    "rb",
    "so",
];

/// A Rust or C++ path without its generic arguments, and with
/// `<Type as Trait>::method` as `Type::method`. Any other name stays whole.
pub(super) fn short_name(name: &str) -> String {
    if !name.contains("::") || name.contains("operator") {
        return name.to_owned();
    }
    let mut short = String::new();
    // For each `<` that is open, whether the text inside it is being left out.
    let mut open = Vec::new();
    let mut previous = ' ';
    for (at, c) in name.char_indices() {
        let hidden = open.last() == Some(&true);
        match c {
            '<' => {
                let is_self_type = !hidden && short.trim_start_matches('&').is_empty();
                open.push(!is_self_type);
                if !hidden && short.ends_with("::") {
                    short.truncate(short.len() - 2);
                }
            }
            '>' if previous != '-' && open.is_empty() => return name.to_owned(),
            '>' if previous != '-' => open.truncate(open.len() - 1),
            ' ' if name[at..].starts_with(" as ") && !open.is_empty() => {
                open.pop();
                open.push(true);
            }
            _ if !hidden => short.push(c),
            _ => {}
        }
        previous = c;
    }
    if short.is_empty() { name.to_owned() } else { short }
}

/// The offsets at which a short name may begin once it loses parts of its package path, in Rust, C++,
/// Go, Java and their like. Text with words in it, such as a query, has none.
pub(super) fn path_ends(name: &str) -> Vec<usize> {
    let (mut ends, mut depth, mut has_slash) = (Vec::new(), 0_usize, false);
    for (at, c) in name.char_indices() {
        match c {
            '(' | '[' | '{' | '<' => depth += 1,
            ')' | ']' | '}' | '>' => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            // A signature may begin with its result's type, and end in `const`.
            ' ' if name[..at].ends_with(')') => break,
            ' ' if name.contains('(') => ends.clear(),
            ' ' | '+' => return Vec::new(),
            '/' => {
                // The dots before the first slash are those of a host's name.
                if !std::mem::replace(&mut has_slash, true) {
                    ends.clear();
                }
                ends.push(at + 1);
            }
            '.' | '\\' => ends.push(at + 1),
            ':' if name[..at].ends_with(':') => ends.push(at + 1),
            _ => {}
        }
    }
    ends.retain(|&end| {
        let rest = &name[end..];
        let word = rest.split(|c: char| !c.is_alphabetic() && c != '_').next().unwrap_or_default();
        let is_name = |c: char| !c.is_ascii_digit() && !"{.".contains(c);
        rest.starts_with(is_name) && !SUFFIXES.contains(&word)
    });
    ends
}

/// The short name in `room` characters. It loses its package path first, since the end says most. `None`
/// if there is too little room for anything.
pub(super) fn fit(name: &str, room: usize) -> Option<String> {
    let mut rest = name;
    for start in [0].into_iter().chain(path_ends(name)) {
        rest = &name[start..];
        if rest.chars().nth(room).is_none() {
            return Some(rest.to_owned());
        }
    }
    (room >= 3).then(|| rest.chars().take(room - 1).chain(['…']).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_lose_generic_arguments_and_nothing_else() {
        for (name, expected) in [
            ("app::parse::<u32, fn() -> u8>::{closure#0}", "app::parse::{closure#0}"),
            ("<app::Pool<T> as core::ops::Drop>::drop", "app::Pool::drop"),
            ("<<app::A as app::B>::C as app::D<u8>>::run", "app::A::C::run"),
            ("core::str::<impl str>::find", "core::str::find"),
            ("std::vector<int>::push_back", "std::vector::push_back"),
            ("shop::Cart::operator<<", "shop::Cart::operator<<"),
            ("SELECT a::int WHERE a > 1", "SELECT a::int WHERE a > 1"),
            ("<module>", "<module>"),
        ] {
            assert_eq!(short_name(name), expected);
        }
    }

    #[test]
    fn a_name_loses_its_package_path_first() {
        for (name, room, expected) in [
            ("shop::cart::total", 12, "cart::total"),
            ("shop::total::{closure#0}", 12, "total::{clo…"),
            ("github.com/acme/shop/cart.(*Cart).Total", 38, "acme/shop/cart.(*Cart).Total"),
            ("github.com/acme/shop/cart.(*Cart).Total", 15, "(*Cart).Total"),
            ("net/http.serve.func1", 11, "serve.func1"),
            ("main.Map[go.shape.int]", 20, "Map[go.shape.int]"),
            ("java/util/HashMap.get", 12, "HashMap.get"),
            ("int java.util.HashMap.get(java.lang.Object)", 30, "HashMap.get(java.lang.Object)"),
            ("shop::Cart::size() const", 18, "Cart::size() const"),
            ("deflate.part.0", 9, "deflate.…"),
            ("libc.so.6+0x271d0", 9, "libc.so.…"),
            ("SELECT a.b FROM t", 9, "SELECT a…"),
        ] {
            assert_eq!(fit(name, room).as_deref(), Some(expected));
        }
    }
}
