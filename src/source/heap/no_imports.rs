//! Stands in for `imports` and `system` on platforms where nothing can be rebound. Any context.

pub(super) mod imports {
    use crate::rebind::Rebinding;

    pub struct Rebound(Rebinding);

    impl Rebound {
        pub fn expect() {}

        pub fn start() -> Self {
            Self(Rebinding::start(&[]))
        }

        pub fn gap(&self) -> Option<(String, bool)> {
            self.0.gap().map(|gap| (gap.to_string(), gap.is_total()))
        }

        pub fn misses_new(&self) -> bool {
            false
        }

        pub fn is_malloc_in_program(&self) -> bool {
            false
        }
    }
}

pub(super) mod system {
    use std::alloc::Layout;

    #[inline(always)]
    pub fn is_system<A>() -> bool {
        let _ = size_of::<A>();
        false
    }

    pub fn allocate(_: Layout, _: bool) -> Option<*mut u8> {
        None
    }

    pub unsafe fn reallocate(_: *mut u8, _: Layout, _: usize) -> Option<*mut u8> {
        None
    }

    pub unsafe fn free(_: *mut u8) -> Option<()> {
        None
    }
}
