//! Keeps a path, which may be any bytes, in text without loss.
//!
//! A pprof file's strings must be UTF-8, or strict readers refuse the whole file. So a byte that is
//! not UTF-8 is spelled as U+FFFD and two hexadecimal digits. A U+FFFD that is really in the path
//! is spelled byte by byte too, so that no two paths have the same text.

use std::fmt::Write;
use std::path::PathBuf;

const ESCAPE: char = char::REPLACEMENT_CHARACTER;

/// The path as [`Mapping::path`](super::Mapping::path) spells it.
pub fn to_text(path: &[u8]) -> String {
    let escape = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "{ESCAPE}{byte:02X}");
        }
    };
    let mut text = String::new();
    for chunk in path.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                ESCAPE => escape(&mut text, "\u{FFFD}".as_bytes()),
                _ => text.push(character),
            }
        }
        escape(&mut text, chunk.invalid());
    }
    text
}

/// The inverse of [`to_text`]. A U+FFFD without digits stands for itself.
pub(crate) fn to_bytes(text: &str) -> Vec<u8> {
    let mut parts = text.split(ESCAPE);
    let mut path = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let digits = part.get(..2).filter(|it| it.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte @ 0x80..) => path.extend([byte].into_iter().chain(part[2..].bytes())),
            _ => path.extend(format!("{ESCAPE}{part}").bytes()),
        }
    }
    path
}

/// A path that a file or another process has named. Only Unix has paths that are not Unicode.
pub(crate) fn from_bytes(path: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(path).into_owned().into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_comes_back_from_its_text() {
        assert_eq!(to_text("/café/a b\n".as_bytes()), "/café/a b\n");
        assert_eq!(to_text(b"/caf\xe9/m"), "/caf\u{FFFD}E9/m");
        assert_eq!(to_bytes("/caf\u{FFFD}/m"), "/caf\u{FFFD}/m".as_bytes());

        let pieces: [&[u8]; 7] =
            [b"/", b"E9", b"\xe9", b"\xef\xbf", "\u{FFFD}".as_bytes(), "é".as_bytes(), b"\xbd"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let path = [(); 6].map(|()| pieces[random.usize(..pieces.len())]).concat();
            assert_eq!(to_bytes(&to_text(&path)), path);
        }
    }
}
