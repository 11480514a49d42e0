//! Takes the registers from which the engine unwinds the caller's stack. Any context.

/// The registers that an unwind starts from.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    /// The program counter. Zero where the portable unwinder is used.
    pub pc: usize,
    /// The stack pointer. For the portable unwinder, any address inside the frame.
    pub sp: usize,
    /// The frame pointer register, whatever it holds.
    pub fp: usize,
    /// The link register of interrupted code. [`here`](Self::here) leaves it zero.
    #[cfg(target_arch = "aarch64")]
    pub lr: usize,
}

impl Registers {
    /// The registers at this point of the function that this is inlined into. Any context.
    #[cfg(all(target_os = "linux", target_arch = "x86_64", not(stack_recorder_portable)))]
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: the instructions only copy registers.
        unsafe {
            std::arch::asm!(
                "mov {fp}, rbp",
                "lea {pc}, [rip]",
                "mov {sp}, rsp",
                fp = out(reg) fp,
                pc = out(reg) pc,
                sp = out(reg) sp,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self { pc, sp, fp }
    }

    /// The registers at this point of the function that this is inlined into. Any context.
    #[cfg(all(target_os = "linux", target_arch = "aarch64", not(stack_recorder_portable)))]
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: the instructions only copy registers.
        unsafe {
            std::arch::asm!(
                "mov {fp}, x29",
                "adr {pc}, .",
                "mov {sp}, sp",
                fp = out(reg) fp,
                pc = out(reg) pc,
                sp = out(reg) sp,
                // This clobber makes the function save its return address on the stack first, which
                // is where the unwinder looks for it.
                out("lr") _,
                options(nomem, nostack, preserves_flags),
            );
        }
        Self { pc, sp, fp, lr: 0 }
    }

    /// Marks the frame of the function that this is inlined into. Any context.
    #[cfg(any(
        stack_recorder_portable,
        not(all(target_os = "linux", any(target_arch = "aarch64", target_arch = "x86_64")))
    ))]
    #[inline(always)]
    pub fn here() -> Self {
        let marker = 0u8;
        Self {
            pc: 0,
            sp: std::hint::black_box(&raw const marker) as usize,
            fp: 0,
            #[cfg(target_arch = "aarch64")]
            lr: 0,
        }
    }
}
