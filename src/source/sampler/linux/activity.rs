//! What a thread's `syscall` file in `/proc` says.

use std::ffi::c_long;

/// What a thread is doing.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Activity {
    /// On a processor, or waiting for one.
    Running,
    /// Asleep or stopped.
    Blocked {
        /// The system call's number. It is negative outside a call, as in a page fault.
        call: c_long,
        /// The stack pointer.
        sp: usize,
        /// The program counter.
        pc: usize,
    },
    /// The thread runs no user code: it is a main thread that has exited, or a worker of io_uring.
    Absent,
}

impl Activity {
    /// The line is `running`, or a call's number, its arguments, the stack pointer and the program
    /// counter.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let call = match words.next()? {
            "running" => return Some(Self::Running),
            number => number.parse().ok()?,
        };
        let mut last = || usize::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
        let (pc, sp) = (last()?, last()?);
        Some(if pc == 0 { Self::Absent } else { Self::Blocked { call, sp, pc } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_the_syscall_file_is_understood() {
        let blocked = |call| Some(Activity::Blocked { call, sp: 0x7ffc, pc: 0x55aa });
        for (line, expected) in [
            ("running\n", Some(Activity::Running)),
            ("202 0x1 0x89 0x0 0x0 0x0 0xffffffff 0x7ffc 0x55aa\n", blocked(202)),
            ("-1 0x7ffc 0x55aa\n", blocked(-1)),
            ("-1 0x0 0x0\n", Some(Activity::Absent)),
            ("202 0x1\n", None),
            ("", None),
        ] {
            assert_eq!(Activity::parse(line), expected, "{line:?}");
        }
    }
}
