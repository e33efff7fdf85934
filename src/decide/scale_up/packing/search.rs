//! Builds packings from filled bins, and improves them within a budget of steps.

use std::collections::BTreeMap;

use super::{
    Bin, Pattern, Problem,
    bound::{dot, lower_bound, rates},
    fill::{Filler, Pile},
};

/// About a tenth of a second of one core.
const STEPS_MAX: u64 = 6_000_000;
/// Above this many pairs of item and bin, bins are not polished and are refilled less often.
const LARGE: usize = 5_000;
/// A packing this close to the lower bound is not worth improving.
const GOOD_ENOUGH: f64 = 1.002;

/// Packs as many items as the stocks allow, as cheaply as it can.
pub fn pack(problem: Problem<'_>) -> Vec<Pattern> {
    let cheapest = Search::new(problem).run();
    if cheapest.unpacked == 0 {
        return cheapest.patterns;
    }
    // A limit was reached. If it is on the number of bins, larger bins would hold more items, so
    // try again with a flat surcharge on each bin.
    let surcharge = problem.bins.iter().map(|bin| bin.cost).fold(0.0, f64::max);
    let bins: Vec<_> =
        problem.bins.iter().map(|bin| Bin { cost: bin.cost + surcharge, ..bin.clone() }).collect();
    let fewest = Search::new(Problem { bins: &bins, ..problem }).run();
    if fewest.unpacked < cheapest.unpacked { fewest.patterns } else { cheapest.patterns }
}

#[derive(Clone)]
struct Packing {
    patterns: Vec<Pattern>,
    stocks: Vec<i64>,
    unpacked: u64,
    cost: f64,
}

struct Search<'a> {
    problem: Problem<'a>,
    filler: Filler<'a>,
    /// What each item is thought to cost at best.
    fair: Vec<f64>,
    is_large: bool,
    /// For each bin, the first that would be filled just as it is. Groups often differ only in zone.
    twins: Vec<usize>,
    rng: fastrand::Rng,
}

impl<'a> Search<'a> {
    fn new(problem: Problem<'a>) -> Self {
        let rates = rates(problem.items, problem.bins);
        // An item that is awkward on its own is worth more than its resources, so it is placed early.
        let fair = (problem.items.iter())
            .map(|item| {
                0.8 * dot(&item.size, &rates) + 0.2 * item.solo_cost(problem.bins).unwrap_or(0.0)
            })
            .collect();
        let is_large = problem.items.len() * problem.bins.len() > LARGE;
        Self {
            problem,
            filler: Filler::new(problem),
            fair,
            is_large,
            twins: if is_large { twins(problem) } else { (0..problem.bins.len()).collect() },
            rng: fastrand::Rng::with_seed(0),
        }
    }

    fn run(mut self) -> Packing {
        let Problem { items, bins, stocks } = self.problem;
        let counts: Vec<u32> = items.iter().map(|item| item.count).collect();
        let total: u64 = counts.iter().map(|&count| u64::from(count)).sum();
        let kinds = items.len() as u64;
        let budget = total
            .saturating_mul(8 * kinds * kinds)
            .saturating_mul(bins.len() as u64)
            .min(STEPS_MAX);
        let enough = lower_bound(items, bins) * GOOD_ENOUGH;
        let is_done = |best: &Packing| {
            best.patterns.is_empty() || (best.unpacked == 0 && best.cost <= enough)
        };

        let mut worth = self.fair.clone();
        let mut last = self.build(counts.clone(), &worth, stocks.to_vec());
        let mut best = last.clone();
        while self.filler.steps < budget / 3 && !is_done(&best) {
            self.reprice(&last, &mut worth);
            last = self.build(counts.clone(), &worth, stocks.to_vec());
            if (last.unpacked, last.cost) < (best.unpacked, best.cost) {
                best = last.clone();
            }
        }
        while self.filler.steps < budget && !is_done(&best) {
            self.repack_some(&mut best, &worth);
        }
        self.absorb(&mut best);
        best
    }

    /// A bin that was bought for the remainder may have room for all that a better-value one holds.
    /// That is the last, or after a repacking the emptiest.
    fn absorb(&self, best: &mut Packing) {
        let bins = self.problem.bins;
        let waste =
            |pattern: &Pattern| bins[pattern.bin].cost - worth_of(&pattern.items, &self.fair);
        let indexes = 0..best.patterns.len();
        let emptiest = (indexes.clone().filter(|&index| best.patterns[index].times == 1))
            .max_by(|&a, &b| waste(&best.patterns[a]).total_cmp(&waste(&best.patterns[b])));
        for index in indexes.last().into_iter().chain(emptiest) {
            if best.patterns[index].times != 1 {
                continue;
            }
            let mut roomy = best.patterns.remove(index);
            for pattern in &mut best.patterns {
                while pattern.times > 0 && self.add_to(&mut roomy, &pattern.items) {
                    pattern.times -= 1;
                    draw(&mut best.stocks, &bins[pattern.bin], -1);
                    best.cost -= bins[pattern.bin].cost;
                }
            }
            best.patterns.insert(index, roomy);
        }
        best.patterns.retain(|pattern| pattern.times > 0);
    }

    /// Adds the items to a pattern if they all fit.
    fn add_to(&self, pattern: &mut Pattern, more: &[(usize, u32)]) -> bool {
        let Problem { items, bins, .. } = self.problem;
        let mut all = BTreeMap::<usize, u32>::new();
        for &(item, count) in pattern.items.iter().chain(more) {
            *all.entry(item).or_default() += count;
        }
        let used =
            |d: usize| all.iter().map(|(&i, &n)| items[i].size[d] * f64::from(n)).sum::<f64>();
        let is_allowed = |(&item, &count): (&usize, &u32)| {
            let item = &items[item];
            item.bins[pattern.bin]
                && count <= item.cap
                && !item.conflicts.iter().any(|other| all.contains_key(other))
        };
        let mut room = bins[pattern.bin].room.iter().enumerate();
        let fits = room.all(|(d, &room)| used(d) <= room) && all.iter().all(is_allowed);
        if fits {
            pattern.items = all.into_iter().collect();
        }
        fits
    }

    /// Buys the bin with the most worth for its cost, as often as it can be, until nothing is left.
    fn build(&mut self, mut counts: Vec<u32>, worth: &[f64], mut stocks: Vec<i64>) -> Packing {
        let bins = self.problem.bins;
        let mut active: Vec<usize> = (0..counts.len()).filter(|&item| counts[item] > 0).collect();
        // A bin's value only falls as items run out, so one that is out of date needs filling again
        // only when it would be the best.
        let mut values = vec![f64::INFINITY; bins.len()];
        let mut fillings = vec![None::<Vec<(usize, u32)>>; bins.len()];
        let mut patterns = vec![];
        let mut cost = 0.0;
        let doubt = if self.is_large { 0.99 } else { 1.0 };
        while !active.is_empty() {
            let value =
                |bin: usize| values[bin] * if fillings[bin].is_some() { 1.0 } else { doubt };
            let best = (0..bins.len()).rev().max_by(|&a, &b| value(a).total_cmp(&value(b)));
            let Some(bin) = best.filter(|&bin| values[bin] > 0.0) else { break };
            let in_stock = bins[bin]
                .usage
                .iter()
                .map(|&(stock, amount)| (stocks[stock] / amount).max(0))
                .min();
            let in_stock = u32::try_from(in_stock.unwrap_or(i64::MAX)).unwrap_or(u32::MAX);
            if in_stock == 0 {
                values[bin] = 0.0;
                continue;
            }
            let Some(items) = fillings[bin].clone() else {
                let items = self.filler.fill(
                    bin,
                    Pile { counts: &counts, worth, active: &active },
                    !self.is_large,
                );
                let value = worth_of(&items, worth) / bins[bin].cost;
                for twin in (0..bins.len()).filter(|&other| self.twins[other] == self.twins[bin]) {
                    if values[twin] > 0.0 {
                        values[twin] = value;
                        fillings[twin] = Some(items.clone());
                    }
                }
                continue;
            };
            let times =
                items.iter().map(|&(item, count)| counts[item] / count).fold(in_stock, u32::min);
            items.iter().for_each(|&(item, count)| counts[item] -= count * times);
            draw(&mut stocks, &bins[bin], times.into());
            cost += bins[bin].cost * f64::from(times);
            patterns.push(Pattern { bin, items, times });
            active.retain(|&item| counts[item] > 0);
            for filling in &mut fillings {
                filling.take_if(|items| items.iter().any(|&(item, count)| counts[item] < count));
            }
        }
        Packing {
            patterns,
            stocks,
            unpacked: counts.iter().map(|&count| u64::from(count)).sum(),
            cost,
        }
    }

    /// Moves each item's worth towards what it cost in the last packing.
    fn reprice(&mut self, last: &Packing, worth: &mut [f64]) {
        let mut paid = vec![(0.0, 0.0); worth.len()];
        for pattern in &last.patterns {
            let markup = self.problem.bins[pattern.bin].cost / worth_of(&pattern.items, worth);
            for &(item, count) in &pattern.items {
                let count = f64::from(count) * f64::from(pattern.times);
                paid[item] = (paid[item].0 + markup * count, paid[item].1 + count);
            }
        }
        for (worth, (markups, count)) in worth.iter_mut().zip(paid).filter(|(_, paid)| paid.1 > 0.0)
        {
            *worth *= 0.7 + 0.3 * (markups / count).min(2.0) + 0.004 * (self.rng.f64() - 0.5);
        }
    }

    /// Empties a wasteful bin and a few others, and keeps their repacking unless it costs more.
    fn repack_some(&mut self, best: &mut Packing, worth: &[f64]) {
        let bins = self.problem.bins;
        let waste = |pattern: &Pattern| bins[pattern.bin].cost / worth_of(&pattern.items, worth);
        let mut any = || self.rng.u32(..best.patterns.len() as u32) as usize;
        let first = [any(), any(), any()]
            .into_iter()
            .max_by(|&a, &b| waste(&best.patterns[a]).total_cmp(&waste(&best.patterns[b])));
        let others: Vec<_> = (0..1 + any() % 4).map(|_| any()).collect();

        let mut counts = vec![0; worth.len()];
        let mut stocks = best.stocks.clone();
        let mut cost = 0.0;
        let mut emptied = vec![];
        for index in first.into_iter().chain(others) {
            let pattern = &mut best.patterns[index];
            let times = self.rng.u32(pattern.times.min(1)..=pattern.times);
            pattern.times -= times;
            pattern.items.iter().for_each(|&(item, count)| counts[item] += count * times);
            draw(&mut stocks, &bins[pattern.bin], -i64::from(times));
            cost += bins[pattern.bin].cost * f64::from(times);
            emptied.push((index, times));
        }
        let shaken: Vec<f64> =
            worth.iter().map(|worth| worth * (0.97 + 0.06 * self.rng.f64())).collect();
        self.filler.steps += worth.len() as u64;
        let repacked = self.build(counts, &shaken, stocks);
        if repacked.unpacked == 0 && repacked.cost <= cost * (1.0 + 1e-9) {
            best.patterns.retain(|pattern| pattern.times > 0);
            best.patterns.extend(repacked.patterns);
            best.stocks = repacked.stocks;
            best.cost = best.cost - cost + repacked.cost;
        } else {
            emptied.into_iter().for_each(|(index, times)| best.patterns[index].times += times);
        }
    }
}

fn twins(Problem { items, bins, .. }: Problem<'_>) -> Vec<usize> {
    let are_alike = |one: usize, other: usize| {
        (bins[one].cost, &bins[one].room) == (bins[other].cost, &bins[other].room)
            && items.iter().all(|item| item.bins[one] == item.bins[other])
    };
    (0..bins.len())
        .map(|bin| (0..bin).find(|&first| are_alike(first, bin)).unwrap_or(bin))
        .collect()
}

fn worth_of(items: &[(usize, u32)], worth: &[f64]) -> f64 {
    items.iter().map(|&(item, count)| worth[item] * f64::from(count)).sum()
}

fn draw(stocks: &mut [i64], bin: &Bin, times: i64) {
    bin.usage.iter().for_each(|&(stock, amount)| stocks[stock] -= amount * times);
}
