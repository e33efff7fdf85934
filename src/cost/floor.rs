//! The least that a set of pods can cost, if pods and machines could be split at will.

use microlp::{ComparisonOp, OptimizationDirection, Problem};
use plimsoll_config::Commitment;
use plimsoll_model::{Price, Resources};

/// One kind of machine.
pub struct Offer {
    pub price: Price,
    /// Beside the pods that every node has.
    pub room: Resources,
    /// The index of each commitment that covers it, and how much of that one machine uses.
    pub committed: Vec<(usize, u32)>,
}

/// An hour's price. Only resources count, so no placement can cost less.
pub fn hourly(offers: &[Offer], commitments: &[Commitment], requested: &Resources) -> f64 {
    let mut programme = Problem::new(OptimizationDirection::Minimize);
    let mut machines = vec![];
    let mut uses = vec![vec![]; commitments.len()];
    for Offer { price, room, committed } in offers {
        machines.push((programme.add_var(price.per_hour(), (0.0, f64::INFINITY)), room));
        for &(index, amount) in committed {
            let price = commitments[index].price * f64::from(amount);
            let count = programme.add_var(price, (0.0, f64::INFINITY));
            machines.push((count, room));
            uses[index].push((count, f64::from(amount)));
        }
    }
    for (terms, commitment) in uses.into_iter().zip(commitments) {
        programme.add_constraint(terms, ComparisonOp::Le, commitment.size().into());
    }
    for (name, amount) in requested.iter().filter(|&(_, amount)| amount > 0) {
        let share = |room: &Resources| room.get(name).max(0) as f64 / amount as f64;
        let terms: Vec<_> = machines.iter().map(|&(count, room)| (count, share(room))).collect();
        programme.add_constraint(terms, ComparisonOp::Ge, 1.0);
    }
    let solution = programme.solve().ok().and_then(|outcome| outcome.into_solution().ok());
    solution.map_or(0.0, |solution| solution.objective())
}
