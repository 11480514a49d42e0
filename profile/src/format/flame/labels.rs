//! Numbers the labels and label sets of a profile and its base, which then share them.

use std::collections::BTreeSet;

use crate::profile::Profile;
use crate::profile::latency::operations_of;
use crate::profile::table::{Lists, Rows, Strings};

pub(super) struct Labels<'a> {
    /// In order.
    pub keys: Vec<&'a str>,
    pub texts: Strings,
    /// Each distinct label, as its key and its text. First come those that stand for having no label with
    /// a key, so such a label has the number of its key.
    pub labels: Rows<(u32, u32)>,
    /// Lists of labels, in the order of their keys.
    pub sets: Lists<u32>,
    /// For each set, the latency of its operation, and then that of the outermost if they are nested.
    pub latencies: Vec<Vec<u64>>,
    /// The set for each sample of each profile, one profile after the other.
    pub of_samples: Vec<u32>,
}

impl<'a> Labels<'a> {
    pub fn new(profiles: &[&'a Profile]) -> Self {
        let keys = profiles.iter().flat_map(|profile| {
            let rows = (0..profile.label_sets.len()).flat_map(|set| profile.label_sets.get(set));
            BTreeSet::from_iter(rows.map(|row| row.key))
                .into_iter()
                .map(|it| profile.strings.get(it))
        });
        let keys = Vec::from_iter(BTreeSet::from_iter(keys));
        let (mut texts, mut labels) = (Strings::default(), Rows::default());
        for key in 0..keys.len() as u32 {
            labels.intern((key, texts.intern("[no label]")));
        }

        let (mut sets, mut latencies, mut of_samples) = (Lists::default(), vec![vec![]], vec![]);
        for profile in profiles {
            let mut known = vec![None; profile.label_sets.len() as usize];
            for (sample, row) in profile.samples().zip(profile.samples.all()) {
                of_samples.push(*known[row.labels as usize].get_or_insert_with(|| {
                    let set = sets.intern(&Vec::from_iter(sample.labels().map(|label| {
                        let key = keys.partition_point(|&key| key < label.key) as u32;
                        labels.intern((key, texts.intern(&label.value_with_unit())))
                    })));
                    let operations = operations_of(&sample).into_iter().flatten();
                    latencies.resize(sets.len() as usize, operations.map(|it| it.1).collect());
                    set
                }));
            }
        }
        Self { keys, texts, labels, sets, latencies, of_samples }
    }
}
