//! Fills one bin with as much worth as can quickly be found.

use super::Problem;

#[derive(Clone, Copy, PartialEq)]
enum Prefer {
    /// The most worth for its share of the room that is left, which keeps that room in proportion.
    Dense,
    /// The most worth, to close a gap.
    Large,
}

pub struct Filler<'a> {
    problem: Problem<'a>,
    /// Each item looked at is a step.
    pub steps: u64,
    /// The items' sizes, end to end, and their caps. Reading them from the items misses the cache.
    sizes: Vec<f64>,
    caps: Vec<u32>,
    room: Vec<f64>,
    scarcity: Vec<f64>,
    taken: Vec<u32>,
    /// How many items in the bin conflict with each.
    blocked: Vec<u32>,
    contents: Vec<usize>,
    eligible: Vec<usize>,
    open: Vec<usize>,
    added: Vec<(usize, u32)>,
}

/// What is still to be packed, and what each item is worth.
#[derive(Clone, Copy)]
pub struct Pile<'a> {
    pub counts: &'a [u32],
    pub worth: &'a [f64],
    /// The items whose count may be above zero.
    pub active: &'a [usize],
}

impl<'a> Filler<'a> {
    pub fn new(problem: Problem<'a>) -> Self {
        let zeros = vec![0; problem.items.len()];
        Self {
            problem,
            steps: 0,
            sizes: problem.items.iter().flat_map(|item| &item.size).copied().collect(),
            caps: problem.items.iter().map(|item| item.cap).collect(),
            room: vec![],
            scarcity: vec![],
            taken: zeros.clone(),
            blocked: zeros,
            contents: vec![],
            eligible: vec![],
            open: vec![],
            added: vec![],
        }
    }

    /// With `polish`, it also tries taking each item out in favour of others.
    pub fn fill(&mut self, bin: usize, pile: Pile<'_>, polish: bool) -> Vec<(usize, u32)> {
        let items = self.problem.items;
        self.room.clone_from(&self.problem.bins[bin].room);
        self.eligible.clear();
        self.eligible.extend(
            pile.active.iter().filter(|&&item| pile.counts[item] > 0 && items[item].bins[bin]),
        );
        self.top_up(pile, Prefer::Dense, None);
        if polish {
            for item in self.contents.clone() {
                for prefer in [Prefer::Large, Prefer::Dense] {
                    self.try_without(item, pile, prefer);
                }
            }
            self.top_up(pile, Prefer::Large, None);
        }
        let mut pattern: Vec<_> =
            self.contents.iter().map(|&item| (item, self.taken[item])).collect();
        pattern.sort_unstable();
        pattern.iter().for_each(|&(item, count)| self.change(item, -i64::from(count)));
        pattern
    }

    fn try_without(&mut self, item: usize, pile: Pile<'_>, prefer: Prefer) {
        if self.taken[item] == 0 {
            return;
        }
        self.change(item, -1);
        if self.top_up(pile, prefer, Some(item)) <= pile.worth[item] {
            while let Some((other, count)) = self.added.pop() {
                self.change(other, -i64::from(count));
            }
            self.change(item, 1);
        }
    }

    /// Adds items until none fits, and returns their worth.
    fn top_up(&mut self, pile: Pile<'_>, prefer: Prefer, except: Option<usize>) -> f64 {
        self.open.clone_from(&self.eligible);
        self.added.clear();
        let mut gained = 0.0;
        while let Some(item) = self.pick(pile, prefer, except) {
            let entry = &self.problem.items[item];
            let most =
                entry.fit(&self.room).min(entry.cap.min(pile.counts[item]) - self.taken[item]);
            // Several at a time while there is much room, for speed.
            let count = (most / 3).max(1);
            self.change(item, count.into());
            self.added.push((item, count));
            gained += pile.worth[item] * f64::from(count);
        }
        gained
    }

    fn pick(&mut self, pile: Pile<'_>, prefer: Prefer, except: Option<usize>) -> Option<usize> {
        self.steps += self.open.len() as u64 + 4;
        self.scarcity.clear();
        self.scarcity.extend(self.room.iter().map(|room| 1.0 / room.max(0.5)));
        let mut best = (None, f64::MIN);
        let dimensions = self.room.len();
        self.open.retain(|&item| {
            let size = &self.sizes[item * dimensions..][..dimensions];
            let mut largest = f64::MIN_POSITIVE;
            let mut fits = true;
            for ((size, room), scarcity) in size.iter().zip(&self.room).zip(&self.scarcity) {
                fits &= size <= room;
                largest = if size * scarcity > largest { size * scarcity } else { largest };
            }
            if !fits
                || self.taken[item] >= self.caps[item].min(pile.counts[item])
                || self.blocked[item] > 0
                || except == Some(item)
            {
                return false;
            }
            let score =
                if prefer == Prefer::Dense { pile.worth[item] / largest } else { pile.worth[item] };
            if score > best.1 {
                best = (Some(item), score);
            }
            true
        });
        best.0
    }

    fn change(&mut self, item: usize, count: i64) {
        let entry = &self.problem.items[item];
        self.room.iter_mut().zip(&entry.size).for_each(|(room, size)| *room -= size * count as f64);
        let before = self.taken[item];
        self.taken[item] = (i64::from(before) + count) as u32;
        if before == 0 {
            self.contents.push(item);
            entry.conflicts.iter().for_each(|&other| self.blocked[other] += 1);
        } else if self.taken[item] == 0 {
            self.contents.retain(|&other| other != item);
            entry.conflicts.iter().for_each(|&other| self.blocked[other] -= 1);
        }
    }
}
