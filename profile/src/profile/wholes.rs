//! What counts as 100% of each sample type, for `stackrec`'s tables and for the flame graph's page.

use super::{Profile, SampleType};

/// A profile's sums without their signs, which are taken before a selection narrows it.
#[derive(Clone, Debug, Default)]
pub struct Wholes(Vec<(SampleType, f64)>);

impl Wholes {
    /// The sum of each of the profile's sample types.
    pub fn of(profile: &Profile) -> Self {
        let types = profile.sample_types().iter().enumerate();
        Self(types.map(|(column, of)| (of.clone(), absolute_sum(profile, column))).collect())
    }

    /// The sum for the sample type of this name, in the unit that it has now. Combining two profiles may
    /// have changed the power of ten in that.
    pub fn get(&self, of: &SampleType) -> Option<f64> {
        let (before, sum) = self.0.iter().find(|(before, _)| before.name() == of.name())?;
        Some(sum * 10_f64.powi((before.exponent() - of.exponent()).min(f64::MAX_10_EXP)))
    }
}

/// The sum of a sample type's values without their signs.
pub fn absolute_sum(profile: &Profile, column: usize) -> f64 {
    let values = profile.samples().map(|sample| u128::from(sample.values()[column].unsigned_abs()));
    values.sum::<u128>() as f64
}
