//! Parses a line of `/proc/…/maps`. Profiles of gperftools hold such lines, so every platform has this.

use std::ops::Range;

/// `START-END PERMISSIONS OFFSET DEVICE INODE PATH`
pub(crate) struct MapsLine {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    pub file_offset: u64,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub device_and_inode: ((u32, u32), u64),
    pub path: Vec<u8>,
}

impl MapsLine {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next_text = || str::from_utf8(fields.next()?).ok();
        let number = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = next_text()?.split_once('-')?;
        let is_executable = next_text()?.contains('x');
        let file_offset = number(next_text()?)?;
        let (major, minor) = next_text()?.split_once(':')?;
        let device = (number(major)? as u32, number(minor)? as u32);
        let device_and_inode = (device, next_text()?.parse().ok()?);
        let path = unescape(fields.next().unwrap_or_default().trim_ascii_start());
        let addresses = number(start)?..number(end)?;
        Some(Self { addresses, is_executable, file_offset, device_and_inode, path })
    }
}

/// The kernel escapes a line feed in a path, and nothing else.
fn unescape(mut listed: &[u8]) -> Vec<u8> {
    let mut path = Vec::new();
    while let [first, rest @ ..] = listed {
        let (byte, rest) =
            listed.strip_prefix(br"\012").map_or((*first, rest), |rest| (b'\n', rest));
        path.push(byte);
        listed = rest;
    }
    path
}
