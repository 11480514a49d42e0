//! Finds the threads and processes that have started lately, by trying each ID that the kernel has
//! given out. While none starts, that is one read.

use crate::outside::procfs::{self, Status};

/// With more new IDs than this, listing all processes is quicker.
const MOST_IDS: u32 = 2000;

/// An ID is given out a moment before its thread shows in `/proc`, so it is tried this often.
const ATTEMPTS: u32 = 3;

pub struct NewTasks {
    newest: u32,
    /// The IDs to try, in order, each with how often it has been tried.
    untried: Vec<(u32, u32)>,
}

impl NewTasks {
    /// Begins after the ID `newest`.
    pub fn after(newest: u32) -> Self {
        Self { newest, untried: Vec::new() }
    }

    /// The new threads, parents before their children. `None` if the IDs are too many, or have wrapped.
    pub fn find(&mut self) -> Option<Vec<(u32, Status)>> {
        let newest = procfs::newest_id()?;
        let known = std::mem::replace(&mut self.newest, newest);
        newest.checked_sub(known).filter(|&count| count <= MOST_IDS)?;
        self.untried.extend((known + 1..=newest).map(|id| (id, 0)));
        let mut found = Vec::new();
        self.untried.retain_mut(|(id, attempts)| {
            *attempts += 1;
            let status = procfs::status(*id).map(|status| found.push((*id, status)));
            status.is_none() && *attempts < ATTEMPTS
        });
        Some(found)
    }
}
