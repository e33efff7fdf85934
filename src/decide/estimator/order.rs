//! Turns the pods that fit nowhere into a claim, and gives a reason to those that it leaves out.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use plimsoll_event::*;
use plimsoll_model::*;

use super::Answers;
use crate::{
    Agenda, headroom,
    market::{Offer, Source},
    provisioning,
    purchase::{Basket, Suitability},
    scene::Demand,
};

/// New groups are made for price alone only if the order then costs at most this share, in percent.
const CLEARLY_CHEAPER: u64 = 85;
/// Each group is a lasting thing to look after, so one order makes few.
const NEW_GROUPS_MAX: usize = 3;

pub fn place(wanted: Basket<'_>, answers: &mut Answers, out: &mut Agenda) {
    let (state, demands) = (wanted.scene.census.state, wanted.demands.clone());
    let (mut basket, suits) = cheapest(wanted);
    let purchases = purchases(&mut basket, answers, out);
    if !purchases.is_empty() {
        let price = purchases.iter().map(|purchase| purchase.price).sum();
        // A plan that was cut short keeps the share of the bound that it pays for.
        let share = Price::min(price, basket.price()).per_hour() / basket.price().per_hour();
        let lower_bound =
            Price::hourly(basket.lower_bound(&suits, &demands).per_hour() * share).min(price);
        let alternatives = alternatives(&mut basket, &suits, &demands);
        out.emit(Event::Planned {
            plan: Arc::new(Plan { purchases, price, lower_bound, alternatives }),
        });
    }
    answers.fitting(
        &basket.scene,
        basket.placed.iter().filter(|(host, _)| !basket.machines.contains_key(host)),
    );
    for index in 0..basket.demands.len() {
        if basket.demands[index].pods.is_empty() {
            continue;
        }
        let unplaceable = basket.scene.sandbox.shape(basket.demands[index].shape).unplaceable();
        let reason = unplaceable.map_or_else(
            || WaitReason::NoGroup { groups: basket.exclusions(&suits, index) },
            WaitReason::Unplaceable,
        );
        answers.give(state, basket.demands[index].pods.iter().map(|pod| &**pod), reason);
    }
}

/// Shops among the groups that exist and, where that clearly pays, those that could.
fn cheapest(wanted: Basket<'_>) -> (Basket<'_>, Suitability) {
    fn shop<'a>(mut basket: Basket<'a>, more: Vec<Offer<'a>>) -> (Basket<'a>, Suitability) {
        basket.market.offers.extend(more);
        let suits = Suitability::new(&mut basket);
        (basket.shop(&suits), suits)
    }
    let (census, existing) = (wanted.scene.census, wanted.market.offers.len());
    let creatable = provisioning::offers(census, &wanted.market);
    if creatable.is_empty() || wanted.demands.is_empty() {
        return shop(wanted, vec![]);
    }
    let (plain, mut wide) = (shop(wanted.clone(), vec![]), shop(wanted.clone(), creatable));
    let mut spent = BTreeMap::<usize, u64>::new();
    for &offer in wide.0.machines.values().filter(|&&offer| offer >= existing) {
        *spent.entry(offer).or_default() += wide.0.market.offers[offer].price.0;
    }
    let allowed =
        (provisioning::room(census.state) + census.state.work.creations.len()).min(NEW_GROUPS_MAX);
    if spent.len() > allowed {
        let mut by_spend: Vec<_> = spent.into_iter().collect();
        by_spend.sort_by_key(|&(_, spent)| Reverse(spent));
        wide = shop(
            wanted,
            by_spend[..allowed]
                .iter()
                .map(|&(offer, _)| wide.0.market.offers[offer].clone())
                .collect(),
        );
    }
    let pays =
        wide.0.price().0.saturating_mul(100) <= plain.0.price().0.saturating_mul(CLEARLY_CHEAPER);
    let (left, left_without) = (wide.0.unplaced(), plain.0.unplaced());
    if left < left_without || (left == left_without && pays) { wide } else { plain }
}

/// The machines to buy now. Those of groups that do not exist yet become claims on the groups.
fn purchases(basket: &mut Basket<'_>, answers: &mut Answers, out: &mut Agenda) -> Vec<Purchase> {
    let state = basket.scene.census.state;
    let most = Some(state.settings.max_nodes_per_scaleup as usize)
        .filter(|&most| most > 0)
        .unwrap_or(usize::MAX);
    let (mut purchases, mut wanted) = (vec![], BTreeMap::new());
    let mut bought = vec![0_u32; basket.market.offers.len()];
    for (host, pods) in Basket::by_host(&basket.placed) {
        let Some(&index) = basket.machines.get(&host) else { continue };
        let offer = &basket.market.offers[index];
        if let Source::New(spec, _) = &offer.source {
            answers.give(state, pods, WaitReason::AwaitingGroup { name: spec.name.clone() });
            wanted.insert(&spec.name, spec);
        } else if purchases.len() < most {
            let real: Vec<_> = pods.into_iter().filter(|pod| !headroom::is_piece(pod)).collect();
            purchases.push(offer.purchase(
                state,
                if real.is_empty() { Purpose::Headroom } else { Purpose::Pods },
                &real,
            ));
            bought[index] += 1;
        }
    }
    for spec in wanted.into_values().filter(|spec| !state.work.creations.contains_key(&spec.name)) {
        out.emit(Event::GroupWanted { spec: spec.clone() });
    }
    for (offer, bought) in
        basket.market.offers.iter().zip(bought).filter(|(offer, _)| offer.barrier.is_none())
    {
        let Some(group) = offer.group() else { continue };
        let short = if state.settings.enforce_node_group_min_size {
            group.min.saturating_sub(group.size)
        } else {
            0
        };
        let due = if short + bought > 0 { short.max(offer.lot()) } else { 0 };
        let granted =
            (bought..due).take_while(|_| basket.market.allowance.take(&offer.draws).is_ok());
        purchases.extend(granted.map(|_| offer.purchase(state, Purpose::GroupMinimum, &[])));
    }
    purchases
}

/// How each group compares for the demand of which most pods were placed.
fn alternatives(
    basket: &mut Basket<'_>,
    suits: &Suitability,
    wanted: &[Demand],
) -> Vec<Alternative> {
    let placed = |index: &usize| wanted[*index].pods.len() - basket.demands[*index].pods.len();
    let Some(index) = (0..wanted.len()).rev().max_by_key(placed) else { return vec![] };
    let requests = &basket.scene.sandbox.shape(wanted[index].shape).spec().requests;
    let unknown =
        basket.market.unknown.iter().map(|(group, why)| (group, Verdict::RuledOut(why.clone())));
    let known = basket
        .market
        .offers
        .iter()
        .enumerate()
        .filter(|(_, offer)| offer.group().is_some())
        .map(|(number, offer)| {
            let held = requests
                .iter()
                .map(|(name, amount)| suits.room[number].get(name) / amount)
                .min()
                .unwrap_or(0);
            let usable = |_| Verdict::Usable {
                price: offer.price,
                pods: held.try_into().unwrap_or(u32::MAX),
            };
            (&offer.id, suits.verdict(index, number).clone().map_or_else(Verdict::RuledOut, usable))
        });
    known
        .chain(unknown)
        .map(|(group, verdict)| Alternative { group: group.clone(), verdict })
        .collect()
}
