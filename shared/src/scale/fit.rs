//! Online least squares with forgetting, a prior, and no negative coefficient.

use serde::{Deserialize, Serialize};

use super::{all_within, blend};

const TERMS: usize = 3;
/// In ticks.
const MEMORY: f32 = 64.0;
/// Bounds a term over its error, so that single precision still tells the terms apart.
const LARGEST_TERM: f32 = 1e3;

/// What is believed of a coefficient before any sample.
#[derive(Clone, Copy)]
pub struct Prior {
    pub mean: f32,
    pub deviation: f32,
}

/// The normal equations, in units of the priors: the upper triangle row by row, each row with its right side.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fit([f32; 9]);

fn cells() -> impl Iterator<Item = (usize, usize)> {
    (0..TERMS).flat_map(|row| (row..=TERMS).map(move |column| (row, column)))
}

impl Fit {
    /// Learns that `terms`, times the coefficients, sum to `value`, give or take `error`.
    pub fn learn(
        &mut self,
        priors: &[Prior; TERMS],
        terms: [f32; TERMS],
        value: f32,
        error: f32,
        ticks: f32,
    ) {
        let mut row = [value / error; TERMS + 1];
        for at in 0..TERMS {
            row[at] = terms[at] * priors[at].deviation / error;
        }
        let shrink = (row.iter().fold(0.0, |most, term| term.max(most)) / LARGEST_TERM).max(1.0);
        for (cell, (a, b)) in self.0.iter_mut().zip(cells()) {
            blend(cell, row[a] / shrink * row[b] / shrink * MEMORY, ticks, MEMORY);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0.0; 9]
    }

    pub fn is_valid(&self) -> bool {
        all_within(&self.0, 0.0, 2.0 * MEMORY * LARGEST_TERM * LARGEST_TERM)
    }

    pub fn coefficients(&self, priors: &[Prior; TERMS]) -> [f32; TERMS] {
        let mut equations = [[0.0; TERMS + 1]; TERMS];
        for (&cell, (row, column)) in self.0.iter().zip(cells()) {
            equations[row][column] = f64::from(cell);
            if column < TERMS {
                equations[column][row] = f64::from(cell);
            }
        }
        for (at, prior) in priors.iter().enumerate() {
            // The second part outweighs the rounding of the sums.
            equations[at][at] += 1.0 + equations[at][at] * 1e-5;
            equations[at][TERMS] += f64::from(prior.mean / prior.deviation);
        }
        let mut solution = solve(equations);
        for _ in 0..TERMS {
            let negative = (0..TERMS).filter(|&at| solution[at] < 0.0);
            let Some(worst) = negative.min_by(|&a, &b| solution[a].total_cmp(&solution[b])) else { break };
            equations[worst] = [0.0; TERMS + 1];
            equations[worst][worst] = 1.0;
            solution = solve(equations);
        }
        std::array::from_fn(|at| {
            let Prior { mean, deviation } = priors[at];
            if solution[at].abs() < 1e6 { solution[at].max(0.0) as f32 * deviation } else { mean }
        })
    }
}

/// Gauss-Jordan. The prior keeps the pivots positive.
fn solve(mut equations: [[f64; TERMS + 1]; TERMS]) -> [f64; TERMS] {
    for at in 0..TERMS {
        let pivot = equations[at];
        for (row, equation) in equations.iter_mut().enumerate() {
            let factor = if row == at { 0.0 } else { equation[at] / pivot[at] };
            for column in at..=TERMS {
                equation[column] -= factor * pivot[column];
            }
        }
    }
    std::array::from_fn(|at| equations[at][TERMS] / equations[at][at])
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRIORS: [Prior; 3] = [Prior { mean: 1.0, deviation: 5.0 }; 3];

    fn fitted(truth: [f32; 3]) -> [f32; 3] {
        let mut fit = Fit::default();
        for step in 0..200 {
            let terms = [1.0, (step % 7) as f32, (step % 5) as f32];
            fit.learn(&PRIORS, terms, terms.iter().zip(truth).map(|(x, w)| x * w).sum(), 0.1, 1.0);
        }
        fit.coefficients(&PRIORS)
    }

    #[test]
    fn samples_replace_the_prior() {
        assert_eq!(Fit::default().coefficients(&PRIORS), [1.0; 3]);
        let found = fitted([3.0, 0.5, 2.0]);
        assert!(found.iter().zip([3.0, 0.5, 2.0]).all(|(a, b)| (a - b).abs() < 0.01), "{found:?}");
    }

    #[test]
    fn no_coefficient_is_negative() {
        let found = fitted([9.0, -1.0, 2.0]);
        assert!(found[1] == 0.0 && (found[0] - 6.0).abs() < 0.5, "{found:?}");
    }
}
