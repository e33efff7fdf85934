//! Which offers each demand can use, and which it would rather.

use std::{cmp::Reverse, collections::BTreeSet};

use plimsoll_event::*;
use plimsoll_fit::HostId;
use plimsoll_model::*;

use super::Basket;
use crate::{
    blueprint::spans_zones,
    market::{Market, Offer, Source},
    provisioning,
    scene::{Demand, Scene},
    spot,
};

/// Lower is better, and outranks price.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// It has already failed while these pods waited, so every other group gets its turn first.
    failed_them: bool,
    not_the_spot_wanted: bool,
    priority: Reverse<i64>,
    sold_whole: bool,
}

pub struct Suitability {
    /// By demand, then by offer.
    verdicts: Vec<Vec<Result<Rank, Exclusion>>>,
    /// What each offer's machine has left for pods.
    pub room: Vec<Resources>,
}

/// What has happened to a demand's pods so far.
struct History {
    waiting_since: Timestamp,
    futile: BTreeSet<GroupId>,
}

impl Suitability {
    pub fn new(basket: &mut Basket<'_>) -> Self {
        let Basket { scene, market, demands, .. } = basket;
        let histories: Vec<_> = demands.iter().map(|demand| History::of(scene, demand)).collect();
        let mut all = Self {
            verdicts: vec![Vec::with_capacity(market.offers.len()); demands.len()],
            room: vec![],
        };
        for offer in &market.offers {
            let host = offer.blueprint.raise(&mut scene.sandbox);
            all.room.push(scene.sandbox.free(host).clone());
            for ((demand, history), verdicts) in
                demands.iter().zip(&histories).zip(&mut all.verdicts)
            {
                verdicts.push(judge(scene, host, offer, demand, history));
            }
            scene.sandbox.pop_host();
        }
        all
    }

    pub fn verdict(&self, demand: usize, offer: usize) -> &Result<Rank, Exclusion> {
        &self.verdicts[demand][offer]
    }

    /// The offers that suit a demand and have not run out.
    pub fn usable(
        &self,
        demand: usize,
        market: &Market<'_>,
    ) -> impl Iterator<Item = (usize, Rank)> {
        let suited = self.verdicts[demand]
            .iter()
            .enumerate()
            .filter_map(|(offer, verdict)| Some((offer, *verdict.as_ref().ok()?)));
        suited.filter(|&(offer, _)| {
            market.allowance.passed_by(&market.offers[offer].draws, 1).is_none()
        })
    }

    /// How many different ranks there are.
    pub fn ranks(&self) -> usize {
        self.verdicts.iter().flatten().flatten().collect::<BTreeSet<_>>().len()
    }
}

impl History {
    fn of(scene: &Scene<'_>, demand: &Demand) -> Self {
        let state = scene.census.state;
        let mut history = Self { waiting_since: state.now, futile: BTreeSet::new() };
        for waiting in demand.pods.iter().filter_map(|pod| state.cluster.unbound.get(&pod.key)) {
            history.waiting_since = history.waiting_since.min(waiting.since);
            history.futile.extend(waiting.futile.iter().cloned());
        }
        history
    }
}

fn judge(
    scene: &Scene<'_>,
    host: HostId,
    offer: &Offer<'_>,
    demand: &Demand,
    history: &History,
) -> Result<Rank, Exclusion> {
    let (census, spec) = (scene.census, scene.sandbox.shape(demand.shape).spec());
    let (state, by_policy) =
        (census.state, |key: &'static str| Err(Exclusion::Policy { key: Text::new_static(key) }));
    scene.sandbox.check_for_good(demand.shape, host).map_err(Exclusion::Misfit)?;
    if let Some(rule) = spec
        .spread
        .iter()
        .find(|rule| offer.blueprint.node.labels.get(&rule.topology_key).is_none())
    {
        return Err(Exclusion::Misfit(Misfit::NodeLabel { key: rule.topology_key.clone() }));
    }
    if history.futile.contains(&offer.id) {
        return Err(Exclusion::DidNotHelp {
            spans_zones: offer.group().is_some_and(|group| spans_zones(census, group)),
        });
    }
    offer.barrier.clone().map_or(Ok(()), Err)?;
    if demand.spot.map_or(offer.spot && !spot::may_use_spot(state, spec), |spot| spot != offer.spot)
    {
        return by_policy("spot_instances.enabled");
    }
    if matches!(offer.source, Source::New(_, template) if !provisioning::is_picked(&state.settings.policy, template, spec))
    {
        return by_policy("node_templates");
    }
    let backoff = state.backoffs.get(&Scope::Group(offer.id.clone()));
    Ok(Rank {
        failed_them: backoff.is_some_and(|backoff| {
            backoff.failed_at >= history.waiting_since
                && backoff.failure.class != FailureClass::Throttled
        }),
        not_the_spot_wanted: !offer.spot && spot::wants_spot(state, spec),
        priority: Reverse(offer.priority),
        sold_whole: offer.lot() > 1,
    })
}
