//! Picks the few small sets of nodes whose replacement is worth planning in full.
//!
//! It leaves out the rules between pods, so it can look at hundreds of sets for the cost of one plan.

use std::cmp::Reverse;

use plimsoll_fit::{ClusterSnapshot, NodeIndex, admits};
use plimsoll_model::{Pod, Price, Resources};

use super::{candidate::Candidate, payback::Payback, round::Round};
use crate::{scale_up::options::ExpansionOption, simulation::bulk, spot};

/// Single nodes, pairs and triples are drawn from so many of the most wasteful.
const POOL_SIZES: [usize; 3] = [40, 14, 9];
const SHORTLIST: usize = 6;
/// Only so many of the nodes with the most room are tried as destinations.
const DESTINATIONS_MAX: usize = u32::BITS as usize;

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

    let hosts: Vec<_> = spare.into_iter().map(|(_, host)| host).collect();
    let options = round.options().options.iter().filter(|option| option.unavailable.is_none());
    let mut options: Vec<_> = options.map(|option| (option, option.template_node.free())).collect();
    options.sort_by_key(|(option, _)| option.price);
    let source = |candidate: &&Candidate<'a>| {
        let state = candidate.state;
        let suits = |(option, room): &(&ExpansionOption<'_>, Resources)| {
            candidate.movers.iter().all(|pod| {
                let extended = &pod.spec.requests.extended;
                (!option.spot || spot::may_use_spot(state, &pod.spec))
                    && extended.keys().all(|name| room.get(name) > 0)
                    && admits(&option.template_node.node, &pod.spec)
            })
        };
        let pods = candidate.movers.iter().map(|pod| Mover::new(pod, &hosts, &simulation.snapshot));
        Source {
            host: candidate.host,
            pods: pods.collect(),
            offers: options.iter().map(suits).collect(),
        }
    };
    let estimator = Estimator {
        sources: worst_first.iter().take(POOL_SIZES[0]).map(source).collect(),
        spare: hosts.iter().map(|&host| (host, size(simulation.snapshot.free(host)))).collect(),
        offers: options.iter().map(|(option, room)| (option.price, size(room))).collect(),
    };

    let pool = |members: usize| worst_first.len().min(POOL_SIZES[members - 1]);
    let mut sets: Vec<_> = (0..pool(1)).map(|a| vec![a]).collect();
    sets.extend((0..pool(2)).flat_map(|a| (0..a).map(move |b| vec![b, a])));
    let triples = |a: usize| (0..a).flat_map(move |b| (0..b).map(move |c| vec![c, b, a]));
    sets.extend((0..pool(3)).flat_map(triples));

    let mut ranked = vec![];
    for set in sets.into_iter().filter(|set| set.len() <= size_max) {
        let Some(bought) = estimator.price_of_rest(&set) else { continue };
        let sources: Vec<_> = set.into_iter().map(|index| worst_first[index]).collect();
        let present = sources.iter().map(|source| source.group.price).sum();
        let net = payback.net(present, bought, sources.iter().map(|s| s.movers.len()).sum());
        if net > 0.0 {
            ranked.push((net, sources));
        }
    }
    ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
    ranked.into_iter().take(SHORTLIST).map(|(_, sources)| sources).collect()
}

struct Source {
    host: NodeIndex,
    pods: Vec<Mover>,
    /// Whether each offer admits all of its pods.
    offers: Vec<bool>,
}

struct Mover {
    size: Size,
    bulk: i64,
    /// A bit for each destination that it could go to as that is now.
    destinations: u32,
}

impl Mover {
    fn new(pod: &Pod, hosts: &[NodeIndex], snapshot: &ClusterSnapshot<'_>) -> Self {
        let requests = &pod.spec.requests;
        let takes = |&host: &NodeIndex| {
            snapshot.free(host).holds(requests) && admits(snapshot.node(host), &pod.spec)
        };
        let destinations =
            hosts.iter().rev().fold(0, |bits, host| bits << 1 | u32::from(takes(host)));
        Self { size: size(requests), bulk: bulk(requests), destinations }
    }
}

struct Estimator {
    sources: Vec<Source>,
    /// In the order in which a plan would fill them.
    spare: Vec<(NodeIndex, Size)>,
    /// The cheapest first.
    offers: Vec<(Price, Size)>,
}

impl Estimator {
    /// The price of one or two machines for the pods that find no room on the other nodes.
    fn price_of_rest(&self, set: &[usize]) -> Option<Price> {
        let sources = || set.iter().map(|&index| &self.sources[index]);
        let room = |&(host, room): &(NodeIndex, Size)| {
            if sources().all(|s| s.host != host) { room } else { [-1, -1] }
        };
        let mut rooms: Vec<_> = self.spare.iter().map(room).collect();
        let mut pods: Vec<_> = sources().flat_map(|source| &source.pods).collect();
        pods.sort_by_key(|pod| Reverse(pod.bulk));
        let mut rest = None::<Size>;
        for &Mover { size, destinations, .. } in pods {
            let mut open = rooms.iter_mut().enumerate().take_while(|(n, _)| destinations >> n > 0);
            match open.find(|(n, room)| destinations >> n & 1 == 1 && holds(**room, size)) {
                Some((_, room)) => *room = [0, 1].map(|d| room[d] - size[d]),
                None => {
                    rest = Some([0, 1].map(|d| rest.unwrap_or_default()[d].saturating_add(size[d])))
                }
            }
        }
        let Some(rest) = rest else { return Some(Price::default()) };
        let suited = (0..self.offers.len()).filter(|&offer| sources().all(|s| s.offers[offer]));
        let offers: Vec<_> = suited.map(|offer| self.offers[offer]).collect();
        let cheapest_for = |wanted: Size| {
            offers.iter().find(|(_, room)| holds(*room, wanted)).map(|(price, _)| *price)
        };
        let pairs = offers.iter().filter_map(|&(price, room)| {
            Some(price + cheapest_for([0, 1].map(|d| rest[d].saturating_sub(room[d])))?)
        });
        pairs.chain(cheapest_for(rest)).min()
    }
}
