//! Plans a move for which machines may be bought.

use plimsoll_event::*;
use plimsoll_model::*;

use super::{candidate::Candidate, relocation::proposal};
use crate::{
    market::Market,
    purchase::{Basket, Suitability},
    scene::{Scene, tainted},
    spot,
};

/// How long a group is left out of replacements after one did not work out, each time.
const MISS_MEMORY: Span = Span::minutes(24 * 60);

/// Without `budget` any price will do. An interruption goes ahead even if pods are left over.
pub fn replace<'a>(
    mut scene: Scene<'a>,
    kind: MoveKind,
    sources: &[&Candidate<'a>],
    budget: Option<Price>,
) -> Option<Move> {
    let (census, state) = (scene.census, scene.census.state);
    scene.open.retain(|host| !sources.iter().any(|source| source.host == *host));
    for source in sources {
        scene.sandbox.retaint(source.host, tainted(source.view.node));
        source.movers.iter().for_each(|pod| scene.put(pod, source.host, -1));
    }
    let (mut demands, mut placed) =
        (scene.demands(sources.iter().flat_map(|source| source.movers.iter().copied())), vec![]);
    for demand in &mut demands {
        let spec = scene.sandbox.shape(demand.shape).spec();
        let restored = kind == MoveKind::SpotRestore && spot::wants_spot(state, spec);
        demand.spot =
            if restored { Some(true) } else { (!spot::may_use_spot(state, spec)).then_some(false) };
    }
    scene.settle_all(&mut demands, &mut placed);

    let mut market = Market::new(census);
    let missed = |group| {
        state
            .work
            .missed
            .get(group)
            .is_some_and(|&(at, times)| state.now < at + MISS_MEMORY.times(times))
    };
    let offers = std::mem::take(&mut market.offers).into_iter();
    let excluded: Vec<_> = state
        .work
        .missed
        .keys()
        .filter(|group| kind == MoveKind::Replacement && missed(*group))
        .collect();
    market.offers =
        offers.filter(|offer| offer.lot() == 1 && !excluded.contains(&&offer.id)).collect();
    let mut basket = Basket::new(scene, market, demands);
    let suits = Suitability::new(&mut basket);
    if budget.is_some_and(|budget| basket.least_price(&suits) >= budget) {
        return None;
    }
    let mut basket = basket.shop(&suits);
    if (basket.unplaced() > 0 && kind != MoveKind::Interruption)
        || budget.is_some_and(|budget| basket.price() >= budget)
    {
        return None;
    }
    if kind == MoveKind::Replacement && is_like_for_like(&basket, sources) {
        return None;
    }
    placed.append(&mut basket.placed);
    let mut planned = proposal(&basket.scene, kind, sources, &placed);
    for (host, pods) in Basket::by_host(&placed) {
        if let Some(offer) = basket.machines.get(&host).map(|&offer| &basket.market.offers[offer]) {
            planned.purchases.push(offer.purchase(state, Purpose::Replacement, &pods));
        }
    }
    planned.saving = planned.saving.saturating_sub(basket.price());
    Some(planned)
}

/// Buying fewer of the very machines that go would move every pod for the sake of a repacking.
fn is_like_for_like(basket: &Basket<'_>, sources: &[&Candidate<'_>]) -> bool {
    let mut bought = basket.machines.values().map(|&offer| &basket.market.offers[offer]);
    !basket.machines.is_empty()
        && bought.all(|offer| {
            sources.iter().all(|source| {
                offer.price >= source.group.price
                    && offer.blueprint.node.capacity == source.view.node.capacity
            })
        })
}
