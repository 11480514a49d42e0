//! Gives the heap's raw samples their blocks' true sizes.
//!
//! A sum's label `bytes` may be rounded to a size class, and a raw sample is recorded under its sum's
//! labels. So the heap then puts the true size in the payload, as a little-endian `i64`.

use super::Profile;

impl Profile {
    /// Moves each such size from the payload to the label.
    pub(crate) fn restore_block_sizes(&mut self) {
        let mut labels = Vec::new();
        for row in &mut self.raw.rows {
            let payload = self.raw.payloads.get(row.payload);
            let ("allocations", Ok(size)) = (self.strings.get(row.kind), payload.try_into()) else {
                continue;
            };
            self.label_sets.get(row.labels).clone_into(&mut labels);
            if let Some(label) = labels.iter_mut().find(|of| self.strings.get(of.key) == "bytes") {
                label.number = label.number.and(Some(i64::from_le_bytes(size)));
                (row.labels, row.payload) = (self.label_sets.intern(&labels), 0);
            }
        }
        self.label_sets.drop_index();
    }
}
