//! Variable-sized vector bin packing, on counts of equal items.
//!
//! A linear programme prices each resource, and so gives each item a worth. Bins are then filled
//! with as much worth as they hold, and the best value for money is bought as often as it can be.
//! Later passes raise the worth of items that packed badly, and repack a few bins at a time.

mod bound;
mod fill;
mod search;
#[cfg(test)]
mod tests;

pub use bound::lower_bound;
pub use search::pack;

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub size: Vec<f64>,
    pub count: u32,
    /// The most that one bin may hold.
    pub cap: u32,
    /// Other items that it may not share a bin with. The relation is symmetric.
    pub conflicts: Vec<usize>,
    /// Whether each kind of bin may hold it.
    pub bins: Vec<bool>,
}

#[derive(Clone, Debug)]
pub struct Bin {
    pub room: Vec<f64>,
    /// Above zero.
    pub cost: f64,
    /// What one such bin uses up: an index into [`Problem::stocks`], and the amount.
    pub usage: Vec<(usize, i64)>,
}

#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub items: &'a [Item],
    pub bins: &'a [Bin],
    /// What is left of each limit that bins count against.
    pub stocks: &'a [i64],
}

/// A way to fill a bin, and how many bins are filled so.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub bin: usize,
    pub items: Vec<(usize, u32)>,
    pub times: u32,
}

impl Item {
    /// How many fit in this much room.
    fn fit(&self, room: &[f64]) -> u32 {
        let each = self.size.iter().zip(room).filter(|(size, _)| **size > 0.0);
        each.fold(self.cap, |most, (size, room)| most.min((room / size) as u32))
    }

    /// The least that one such item costs, in bins that hold no other kind.
    fn solo_cost(&self, bins: &[Bin]) -> Option<f64> {
        let usable = bins.iter().zip(&self.bins).filter(|(_, usable)| **usable);
        let shares = usable.map(|(bin, _)| bin.cost / f64::from(self.fit(&bin.room)));
        shares.filter(|share| share.is_finite()).min_by(f64::total_cmp)
    }
}
