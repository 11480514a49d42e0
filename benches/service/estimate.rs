//! A measured figure with its standard error.

use std::fmt;

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

fn mean(figures: &[f64]) -> f64 {
    figures.iter().sum::<f64>() / figures.len() as f64
}

/// The sum of the products of the figures' distances from their means.
fn co_moment(xs: &[f64], ys: &[f64]) -> f64 {
    let (mean_x, mean_y) = (mean(xs), mean(ys));
    xs.iter().zip(ys).map(|(x, y)| (x - mean_x) * (y - mean_y)).sum()
}

impl Estimate {
    pub fn mean(figures: &[f64]) -> Self {
        let count = figures.len() as f64;
        let variance = co_moment(figures, figures) / (count - 1.0);
        Self { value: mean(figures), error: (variance / count).sqrt() }
    }

    /// The `y` at an `x` of zero, on the line of least squares.
    pub fn intercept(ys: &[f64], xs: &[f64]) -> Self {
        let (count, spread) = (xs.len() as f64, co_moment(xs, xs));
        let slope = co_moment(xs, ys) / spread;
        let variance = (co_moment(ys, ys) - slope * slope * spread) / (count - 2.0);
        let error = (variance * (1.0 / count + mean(xs).powi(2) / spread)).sqrt();
        Self { value: mean(ys) - slope * mean(xs), error }
    }

    /// Turns the logarithm of a ratio into the fraction that is added.
    pub fn exp_m1(self) -> Self {
        Self { value: self.value.exp_m1(), error: self.error * self.value.exp() }
    }

    /// What is added in all by this fraction, and then by another of the result.
    pub fn compound(self, other: Self) -> Self {
        let (first, second) = (1.0 + self.value, 1.0 + other.value);
        Self {
            value: first * second - 1.0,
            error: (self.error * second).hypot(other.error * first),
        }
    }
}

/// As a percentage.
impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}% ± {:.2}", self.value * 100.0, self.error * 100.0)
    }
}
