//! The short table that a profile prints as.

use std::cmp::Reverse;
use std::fmt;

use super::text::human_total;
use super::{human_value, printable};
use crate::host::OwnWork;
use crate::profile::table::Strings;
use crate::profile::top::{NO_STACK, function_name};
use crate::profile::{Charge, Profile, SampleType, saturate};

/// The functions shown for each sample type. They are few, so that several sample types fit on a
/// screen.
const ROWS: usize = 5;

/// The top functions of each sample type, then the warnings.
///
/// A sample whose leaf is in the kernel, the standard library, the C library, a lock, an executor or
/// Go's runtime is charged to its nearest caller outside them. Threads that wait for work make one
/// row. The layout is for people and may change.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let _own_work = OwnWork::begin();
        f.write_str("Top functions")?;
        if self.header.duration_nanos > 0 {
            write!(f, " over {}", human_value(self.header.duration_nanos, "nanoseconds"))?;
        }
        f.write_str(" (std, libc, lock and executor frames count towards their caller)")?;

        let (names, charged) = charged_functions(self);
        for (column, sample_type) in self.sample_types().iter().enumerate() {
            let mut sums = vec![0i128; names.len() as usize];
            for (sample, &name) in self.samples().zip(&charged) {
                sums[name as usize] += i128::from(sample.values()[column]);
            }
            let rows = (0..).zip(sums).filter(|&(_, sum)| sum != 0);
            write_table(f, sample_type, rows.map(|(name, sum)| (names.get(name), sum)))?;
        }
        if !self.warnings().is_empty() {
            f.write_str("\n")?;
        }
        self.warnings().iter().try_for_each(|text| write!(f, "\nwarning: {}", printable(text)))
    }
}

/// For each sample, the name of the row that it is charged to.
fn charged_functions(profile: &Profile) -> (Strings, Vec<u32>) {
    let mut names = Strings::default();
    let charged = profile.samples().zip(profile.charges()).map(|(sample, charge)| match charge {
        Charge::Idle => names.intern(Charge::IDLE_NAME),
        Charge::Frame { cut } => {
            names.intern(&sample.frames().nth(cut).map_or(NO_STACK.into(), function_name))
        }
    });
    let charged = charged.collect();
    (names, charged)
}

fn write_table<'a>(
    f: &mut fmt::Formatter<'_>,
    sample_type: &SampleType,
    rows: impl Iterator<Item = (&'a str, i128)>,
) -> fmt::Result {
    let mut rows: Vec<(&str, i128)> = rows.collect();
    let value = |sum: i128| human_value(saturate(sum), sample_type.unit());
    let total = human_total(saturate(rows.iter().map(|row| row.1).sum()), sample_type);
    write!(f, "\n\n{}: {total}", printable(sample_type.name()))?;
    if rows.is_empty() {
        return write!(f, "\n  {}", sample_type.why_empty());
    }

    // Shares are of the sum of absolute values, so that they make sense for a difference of
    // profiles too.
    let whole = rows.iter().map(|row| row.1.abs()).sum::<i128>() as f64;
    rows.sort_unstable_by_key(|&(name, sum)| (Reverse(sum.abs()), name));
    let idle = rows.iter().position(|row| row.0 == Charge::IDLE_NAME).map(|at| rows.remove(at));
    let others = format!("({} others)", rows.len().saturating_sub(ROWS));
    if rows.len() > ROWS + 1 {
        let rest = rows.drain(ROWS..).map(|row| row.1).sum();
        rows.push((&others, rest));
    }
    rows.extend(idle);
    let width = rows.iter().map(|row| value(row.1).chars().count()).fold(9, usize::max);
    rows.iter().try_for_each(|&(name, sum)| {
        let share = 100.0 * sum as f64 / whole;
        write!(f, "\n  {:>width$} {share:6.1}%  {}", value(sum), printable(name))
    })
}
