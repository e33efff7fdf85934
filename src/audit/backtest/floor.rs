//! The least that a set of pods can cost, if pods and machines could be split at will.

use microlp::{ComparisonOp, OptimizationDirection, Problem};
use plimsoll_model::{Price, Resources};

/// One kind of machine: its price, and its room beside the pods that every node has.
pub type Offer = (Price, Resources);

/// An hour's price. Only resources count, so no placement can cost less.
pub fn hourly(offers: &[Offer], requested: &Resources) -> f64 {
    let mut programme = Problem::new(OptimizationDirection::Minimize);
    let counts: Vec<_> = (offers.iter())
        .map(|(price, _)| programme.add_var(price.per_hour(), (0.0, f64::INFINITY)))
        .collect();
    for (name, amount) in requested.iter().filter(|&(_, amount)| amount > 0) {
        let shares = offers.iter().map(|(_, room)| room.get(name).max(0) as f64 / amount as f64);
        let terms: Vec<_> = counts.iter().copied().zip(shares).collect();
        programme.add_constraint(terms, ComparisonOp::Ge, 1.0);
    }
    let solution = programme.solve().ok().and_then(|outcome| outcome.into_solution().ok());
    solution.map_or(0.0, |solution| solution.objective())
}
