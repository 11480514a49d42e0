//! Reads the profiles of gperftools, and the heap dumps of jemalloc, whose format grew out of them.
//!
//! Each file is a list of stacks of bare addresses with their counts, and then a copy of
//! `/proc/self/maps`. `cpu` and `heap` parse the first part. `stacks` keeps it until the second part
//! says which file each address is in.

pub(super) mod cpu;
pub(super) mod heap;
mod stacks;
