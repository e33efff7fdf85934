//! The headroom that the policy asks for, counted as docs/policy.md defines it, and the room of
//! CapacityBuffers whose pods have no rules.

use plimsoll_config::Settings;
use plimsoll_model::*;

use crate::{Host, SPOT_TOLERATION, SimGroup, World};

/// So many equal pieces of spare room, on spot machines, on the others, or on either.
pub(super) struct Buffer<'a> {
    world: &'a World,
    cutoff: i32,
    pub spot: Option<bool>,
    /// Whether spot machines may be bought for it.
    buys_spot: bool,
    pub pieces: i64,
    pub piece: Resources,
}

pub(super) fn buffers<'a>(world: &'a World, settings: &Settings) -> Vec<Buffer<'a>> {
    let policy = &settings.policy.unschedulable_pods;
    let cutoff = settings.expendable_pods_priority_cutoff;
    let mut buffers = vec![];
    for (spot, share) in [(false, &policy.headroom), (true, &policy.headroom_spot)] {
        let mut requested = Resources::default();
        for host in world.cluster.hosts().filter(|host| world.is_spot(host) == spot) {
            for pod in &host.pods {
                if !pod.is_node_local() && pod.deleting.is_none() && pod.spec.priority >= cutoff {
                    requested += &pod.spec.requests;
                }
            }
        }
        let cpu = requested.cpu * i64::from(share.cpu_percentage) / 100;
        let memory = requested.memory * i64::from(share.memory_percentage) / 100;
        let pieces = ((cpu + 999) / 1000).max((memory + 4 * GIB - 1) / (4 * GIB));
        if share.enabled && pieces > 0 {
            let piece = Resources {
                cpu: cpu / pieces,
                memory: memory / pieces,
                pods: 1,
                ..Default::default()
            };
            buffers.push(Buffer {
                world,
                cutoff,
                spot: Some(spot),
                buys_spot: spot,
                pieces,
                piece,
            });
        }
    }
    for (key, object) in world.cluster.capacity_objects() {
        if let CapacitySpec::Buffer(BufferSpec { shape, replicas: Some(pieces @ 1..), .. }) =
            &object.spec
            && let BufferShape::Template { name } = shape
            && let Some(pod) = world.cluster.pod_like(key.sibling(name))
        {
            let buys_spot = settings.policy.spot_instances.enabled.is_none();
            let (pieces, piece) = (i64::from(*pieces), pod.spec.requests.clone());
            buffers.push(Buffer { world, cutoff, spot: None, buys_spot, pieces, piece });
        }
    }
    buffers
}

pub(super) fn spoilt(piece: &Resources, pod: &Pod) -> i64 {
    let spoilt = |(name, size): (&str, i64)| (pod.spec.requests.get(name) + size - 1) / size;
    piece.iter().map(spoilt).max().unwrap_or(0)
}

impl Buffer<'_> {
    pub fn is_met_by<'h>(&self, hosts: impl Iterator<Item = &'h Host>) -> bool {
        self.shortfall(hosts) <= 0
    }

    /// How many pieces these nodes have no room for.
    pub fn shortfall<'h>(&self, hosts: impl Iterator<Item = &'h Host>) -> i64 {
        let usable =
            hosts.filter(|host| self.spot.is_none_or(|spot| self.world.is_spot(host) == spot));
        self.pieces - usable.map(|host| self.pieces_on(host)).sum::<i64>()
    }

    pub fn pieces_on_new(&self, group: &SimGroup, next: &Host) -> i64 {
        let suits = if group.group.spot { self.buys_spot } else { self.spot != Some(true) };
        if suits { self.pieces_on(next) } else { 0 }
    }

    /// The most pieces that a pod can spoil, wherever it lands.
    pub fn pieces_spoilt_by(&self, pod: &Pod) -> i64 {
        spoilt(&self.piece, pod)
    }

    fn pieces_on(&self, host: &Host) -> i64 {
        let bars = |taint: &Taint| {
            taint.effect != Effect::PreferNoSchedule
                && !(self.spot == Some(true) && taint.key == SPOT_TOLERATION)
        };
        if host.node.taints.iter().any(bars) {
            return 0;
        }
        let mut free = host.node.allocatable.clone();
        for pod in host.pods.iter().filter(|pod| pod.spec.priority >= self.cutoff) {
            free -= &pod.spec.requests;
        }
        self.piece.iter().map(|(name, size)| free.get(name).max(0) / size).min().unwrap_or(0)
    }
}
