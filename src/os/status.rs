//! Parses a thread's `status` file in `/proc`. Any context.

/// The value on the line that starts with `name`, such as `"State:"`. The file as a whole may not be
/// UTF-8, since it has the thread's name.
pub fn status_field<'a>(status: &'a [u8], name: &str) -> Option<&'a str> {
    let mut lines = status.split(|&byte| byte == b'\n');
    str::from_utf8(lines.find_map(|line| line.strip_prefix(name.as_bytes()))?.trim_ascii()).ok()
}

/// The thread's ID in its own PID namespace, as `gettid` returns it. `/proc` numbers threads as the
/// namespace that mounted it does, which may be an outer one.
pub fn innermost_thread_id(status: &[u8]) -> Option<u32> {
    status_field(status, "NSpid:")?.split_ascii_whitespace().last()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_id_is_the_last_of_nspid_whatever_the_threads_name() {
        let status = b"Name:\t\xff NSpid: 9\nPid:\t4021\nNSpid:\t4021\t17\t2\n";
        assert_eq!(innermost_thread_id(status), Some(2));
        assert_eq!(status_field(status, "Pid:"), Some("4021"));
        assert_eq!(innermost_thread_id(b"Pid:\t4021\n"), None);
    }
}
