use proptest::{collection::vec, prelude::*};

use super::*;

fn item(size: [f64; 2], count: u32, bins: usize) -> Item {
    Item { size: size.into(), count, cap: u32::MAX, conflicts: vec![], bins: vec![true; bins] }
}

fn bin(room: [f64; 2], cost: f64) -> Bin {
    Bin { room: room.into(), cost, usage: vec![(0, 1)] }
}

fn cost(patterns: &[Pattern], bins: &[Bin]) -> f64 {
    patterns.iter().map(|pattern| bins[pattern.bin].cost * f64::from(pattern.times)).sum()
}

#[test]
fn complementary_items_share_a_bin() {
    let items = [item([3.0, 1.0], 10, 3), item([1.0, 3.0], 10, 3)];
    let bins = [bin([3.0, 1.0], 3.0), bin([1.0, 3.0], 3.0), bin([4.0, 4.0], 5.0)];
    let patterns = pack(Problem { items: &items, bins: &bins, stocks: &[99] });
    assert_eq!(cost(&patterns, &bins), 50.0);
}

#[test]
fn a_cap_on_the_number_of_bins_buys_larger_ones() {
    let items = [item([1.0, 1.0], 8, 2)];
    let bins = [bin([1.0, 1.0], 1.0), bin([4.0, 4.0], 5.0)];
    let cost_with =
        |stock| cost(&pack(Problem { items: &items, bins: &bins, stocks: &[stock] }), &bins);
    assert_eq!((cost_with(8), cost_with(2)), (8.0, 10.0));
}

#[test]
fn a_bin_is_not_bought_if_the_next_one_holds_everything() {
    let items = [item([1.0, 1.0], 5, 2)];
    let only_one = Bin { usage: vec![(1, 1)], ..bin([3.0, 3.0], 1.0) };
    let bins = [bin([8.0, 8.0], 4.0), only_one];
    let patterns = pack(Problem { items: &items, bins: &bins, stocks: &[9, 1] });
    assert_eq!(cost(&patterns, &bins), 4.0);

    // Here repacking leaves the large bin in the middle of the list.
    let items = [item([1850.0, 256.0], 1, 3), item([975.0, 640.0], 2, 3)];
    let only_two = Bin { usage: vec![(1, 1)], ..bin([1900.0, 3968.0], 0.088) };
    let bins = [bin([7900.0, 16256.0], 0.352), bin([3900.0, 16256.0], 0.18), only_two];
    let patterns = pack(Problem { items: &items, bins: &bins, stocks: &[9, 2] });
    assert_eq!(cost(&patterns, &bins), 0.18, "{patterns:?}");
}

proptest! {
    #![proptest_config(seeded::config())]

    #[test]
    fn a_packing_breaks_no_rule_and_respects_the_bound(
        wanted in vec((1..9_u32, 0..9_u32, 1..12_u32, 1..6_u32, vec(any::<bool>(), 3)), 2..5),
        offered in vec((4..20_u32, 4..20_u32, 1..9_u32), 3),
        stock in 0..60_i64,
    ) {
        let mut items: Vec<_> = (wanted.into_iter())
            .map(|(x, y, count, cap, bins)| Item { cap, bins, ..item([x.into(), y.into()], count, 0) })
            .collect();
        (items[0].conflicts, items[1].conflicts) = (vec![1], vec![0]);
        let bins: Vec<_> = offered.into_iter().map(|(x, y, cost)| bin([x.into(), y.into()], cost.into())).collect();
        let patterns = pack(Problem { items: &items, bins: &bins, stocks: &[stock] });

        let mut packed: Vec<_> = items.iter().map(|item| Item { count: 0, ..item.clone() }).collect();
        for Pattern { bin, items: contents, times } in &patterns {
            for d in 0..2 {
                let used: f64 = contents.iter().map(|&(i, count)| items[i].size[d] * f64::from(count)).sum();
                prop_assert!(used <= bins[*bin].room[d]);
            }
            prop_assert!(contents.iter().filter(|(i, _)| *i < 2).count() < 2);
            for &(i, count) in contents {
                prop_assert!(items[i].bins[*bin] && count <= items[i].cap);
                packed[i].count += count * times;
            }
        }
        let bought: i64 = patterns.iter().map(|pattern| i64::from(pattern.times)).sum();
        prop_assert!(bought <= stock);
        for (packed, item) in packed.iter().zip(&items) {
            let may_be_left = bought == stock || item.solo_cost(&bins).is_none();
            prop_assert!(packed.count == item.count || (packed.count < item.count && may_be_left));
        }
        prop_assert!(lower_bound(&packed, &bins) <= cost(&patterns, &bins) + 1e-6);
    }
}
