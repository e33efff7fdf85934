//! Picks the few small sets of nodes whose replacement is worth planning in full.
//!
//! It goes by CPU and memory alone, so it can look at hundreds of sets for the cost of one plan.

use std::cmp::Reverse;

use plimsoll_fit::NodeIndex;
use plimsoll_model::{Price, Resources};

use super::{candidate::Candidate, payback::Payback, round::Round};
use crate::simulation::bulk;

/// Single nodes, pairs and triples are drawn from so many of the most wasteful.
const POOL_SIZES: [usize; 3] = [40, 14, 9];
const SHORTLIST: usize = 3;
/// Only so many of the nodes with the most room are tried as destinations.
const DESTINATIONS_MAX: usize = 32;

type Size = [i64; 2];

fn size(resources: &Resources) -> Size {
    [resources.cpu, resources.memory]
}

fn holds(room: Size, size: Size) -> bool {
    room[0] >= size[0] && room[1] >= size[1]
}

/// The most promising first. `worst_first` are the nodes that may be replaced.
pub fn promising<'c, 'a>(
    worst_first: &[&'c Candidate<'a>],
    size_max: usize,
    payback: Payback,
    round: &Round<'a>,
) -> Vec<Vec<&'c Candidate<'a>>> {
    let simulation = &round.space().simulation;
    let mut spare: Vec<_> = simulation.open.iter().copied().enumerate().collect();
    spare.sort_by_key(|&(_, host)| Reverse(bulk(simulation.snapshot.free(host))));
    spare.truncate(DESTINATIONS_MAX);
    spare.sort_unstable();
    let options = round.options().options.iter().filter(|option| option.unavailable.is_none());
    let mut estimator = Estimator {
        spare: spare
            .iter()
            .map(|&(_, host)| (host, size(simulation.snapshot.free(host))))
            .collect(),
        offers: options.map(|option| (option.price, size(&option.template_node.free()))).collect(),
    };
    estimator.offers.sort();

    let pool = |members: usize| worst_first.len().min(POOL_SIZES[members - 1]);
    let mut sets: Vec<_> = (0..pool(1)).map(|a| vec![a]).collect();
    sets.extend((0..pool(2)).flat_map(|a| (0..a).map(move |b| vec![b, a])));
    let triples = |a: usize| (0..a).flat_map(move |b| (0..b).map(move |c| vec![c, b, a]));
    sets.extend((0..pool(3)).flat_map(triples));

    let mut ranked = vec![];
    for set in sets.into_iter().filter(|set| set.len() <= size_max) {
        let sources: Vec<_> = set.into_iter().map(|index| worst_first[index]).collect();
        let Some(bought) = estimator.price_of_rest(&sources) else { continue };
        let present = sources.iter().map(|source| source.group.price).sum();
        let net = payback.net(present, bought, sources.iter().map(|s| s.movers.len()).sum());
        if net > 0.0 {
            ranked.push((net, sources));
        }
    }
    ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
    ranked.into_iter().take(SHORTLIST).map(|(_, sources)| sources).collect()
}

struct Estimator {
    /// In the order in which a plan would fill them.
    spare: Vec<(NodeIndex, Size)>,
    /// The cheapest first.
    offers: Vec<(Price, Size)>,
}

impl Estimator {
    /// The price of one or two machines for the pods that find no room on the other nodes.
    fn price_of_rest(&self, sources: &[&Candidate<'_>]) -> Option<Price> {
        let stays = |(host, _): &&(NodeIndex, Size)| sources.iter().all(|s| s.host != *host);
        let mut rooms: Vec<_> = self.spare.iter().filter(stays).map(|(_, room)| *room).collect();
        let pods = sources.iter().flat_map(|source| &source.movers);
        let mut pods: Vec<_> = pods.map(|pod| &pod.spec.requests).collect();
        pods.sort_by_key(|requests| Reverse(bulk(requests)));
        let mut rest = [0_i64; 2];
        for pod in pods.into_iter().map(size) {
            match rooms.iter_mut().find(|room| holds(**room, pod)) {
                Some(room) => *room = [room[0] - pod[0], room[1] - pod[1]],
                None => rest = [0, 1].map(|d| rest[d].saturating_add(pod[d])),
            }
        }
        if rest == [0, 0] {
            return Some(Price::default());
        }
        let cheapest_for = |wanted: Size| {
            self.offers.iter().find(|(_, room)| holds(*room, wanted)).map(|(price, _)| *price)
        };
        let pairs = self.offers.iter().filter_map(|&(price, room)| {
            Some(price + cheapest_for([0, 1].map(|d| rest[d].saturating_sub(room[d])))?)
        });
        pairs.chain(cheapest_for(rest)).min()
    }
}
