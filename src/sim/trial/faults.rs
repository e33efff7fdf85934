//! What can go wrong around an autoscaler.

use fastrand::Rng;
use plimsoll_model::*;
use serde::Serialize;

use super::{lifecycle, one_of, pick, scenario::FEATURE};
use crate::{Life, Recovery, Sim, Supply, driver::up_to};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    Crash,
    PowerCut,
    JournalLost,
    LeaderChange,
    LostReplies,
    LateCalls,
    StaleReads,
    CloudAway,
    WatchesDropped,
    WatchStalled,
    BrokerAway,
    Quota,
    StockOut,
    Throttling,
    MachinesNeverJoin,
    NodeFailure,
    SpotReclaim,
    ForeignResize,
    ClockJump,
    /// Another controller cordons or taints a node.
    Maintenance,
    /// One node loses a label that its group's nodes have.
    LabelLost,
    /// Someone deletes a Node whose machine runs on.
    NodeDeleted,
    NodeRetired,
    /// A node gets a bad condition and stays Ready, or recovers.
    NodeSick,
    /// A group gets a new image, or its platform starts or stops rolling it.
    GroupRevised,
    DaemonSetAdded,
    Pause,
}

const MAINTENANCE_TAINT: &str = "example.com/maintenance";

impl Fault {
    /// `None` if there was nothing to strike. A fault that lasts is ended by a later strike of its
    /// own kind, or by the calm.
    pub(super) fn strike(self, sim: &mut Sim, rng: &mut Rng) -> Option<()> {
        let secs = |rng: &mut Rng, longest| up_to(rng, Span::secs(longest));
        match self {
            Self::Crash => fail_over(sim, Recovery::Whole, secs(rng, 20)),
            Self::PowerCut => {
                sim.conditions().sync_lag = Span::millis(200);
                fail_over(sim, Recovery::UnsyncedLost, secs(rng, 120));
            }
            Self::JournalLost => fail_over(sim, Recovery::Empty, secs(rng, 20)),
            Self::LeaderChange => {
                // The successor waits for the lease to run out.
                fail_over(sim, Recovery::Behind(8), Span::secs(rng.u64(15..=20)));
            }
            Self::LostReplies => sim.conditions().timeouts = one_of(rng, [0, 10, 40]),
            Self::Throttling => sim.conditions().throttling = one_of(rng, [0, 10, 60]),
            Self::LateCalls => {
                sim.conditions().call_lag = secs(rng, 10);
                sim.conditions().reply_lag = secs(rng, 10);
            }
            Self::StaleReads => {
                sim.conditions().observation_lag = secs(rng, 8);
                sim.conditions().watch_lag = secs(rng, 3);
            }
            Self::BrokerAway => sim.conditions().decision_lag = secs(rng, 2),
            Self::CloudAway => sim.lose_cloud(secs(rng, 180)),
            Self::WatchesDropped => sim.drop_watches(secs(rng, 120)),
            Self::WatchStalled => {
                sim.stall_watch(one_of(rng, [Kind::Pod, Kind::Node, Kind::Job]), secs(rng, 12));
            }
            Self::ClockJump => sim.shift_clock(rng.i64(-5 * 60_000..=20 * 60_000)),
            Self::NodeFailure => return break_or_mend_a_node(sim, rng),
            Self::Maintenance | Self::LabelLost => return self.strike_node(sim, rng),
            Self::NodeDeleted
            | Self::NodeRetired
            | Self::NodeSick
            | Self::GroupRevised
            | Self::DaemonSetAdded
            | Self::Pause => return lifecycle::strike(self, sim, rng),
            Self::SpotReclaim => return reclaim(sim, rng),
            Self::Quota => {
                let used = sim.world.cloud.all_machines().iter().filter(|m| m.has_server()).count();
                let machines = (rng.u8(..3) > 0).then(|| used as i64 + rng.i64(0..=2));
                sim.world.cloud.set_quota(Quota { machines, ..Default::default() });
            }
            Self::StockOut | Self::MachinesNeverJoin | Self::ForeignResize => {
                let groups: Vec<_> = sim.world.cloud.groups().map(|g| g.group.clone()).collect();
                self.strike_group(pick(rng, &groups)?, sim, rng);
            }
        }
        Some(())
    }

    fn strike_node(self, sim: &mut Sim, rng: &mut Rng) -> Option<()> {
        let cluster = &mut sim.world.cluster;
        let nodes: Vec<_> = cluster.hosts().map(|host| host.node.name.clone()).collect();
        let name = pick(rng, &nodes)?;
        if self == Self::LabelLost {
            cluster
                .edit_node(name, |node| node.labels = node.labels.filtered(|key| key != FEATURE));
            return Some(());
        }
        let (cordons, taints) =
            one_of(rng, [(true, true), (true, false), (false, true), (false, false)]);
        maintain(sim, name, cordons, taints);
        Some(())
    }

    fn strike_group(self, group: &Group, sim: &mut Sim, rng: &mut Rng) {
        use Supply::*;
        let none = FailureClass::NoCapacity;
        let supply = match self {
            Self::StockOut => one_of(rng, [Plenty, Refused(none), Fails(none), Silent]),
            Self::MachinesNeverJoin => one_of(rng, [Plenty, NeverJoins, NeverReady]),
            _ => {
                let target =
                    sim.world.cloud.target(&group.id).saturating_add_signed(rng.i32(-2..=2));
                return sim.resize(&group.id, target.clamp(group.min, group.max));
            }
        };
        sim.world.cloud.set_supply(&group.id, supply);
    }
}

/// Sets or lifts another controller's marks.
pub(super) fn maintain(sim: &mut Sim, name: &NodeName, cordons: bool, taints: bool) {
    let cluster = &mut sim.world.cluster;
    if cluster.host(name).is_some_and(|host| host.cordoned_by_another != cordons) {
        cluster.cordon(name, cordons);
    }
    cluster.edit_node(name, |node| {
        node.taints.retain(|taint| taint.key != MAINTENANCE_TAINT);
        node.taints.extend(taints.then(|| Taint::no_schedule(MAINTENANCE_TAINT, "")));
    });
}

fn fail_over(sim: &mut Sim, recovery: Recovery, downtime: Span) {
    sim.crash(recovery);
    sim.run_for(downtime);
    sim.start();
}

fn break_or_mend_a_node(sim: &mut Sim, rng: &mut Rng) -> Option<()> {
    let cluster = &mut sim.world.cluster;
    let nodes: Vec<_> = cluster.hosts().map(|h| (h.node.name.clone(), h.is_broken())).collect();
    match pick(rng, &nodes)? {
        (node, true) => cluster.mend_node(node),
        (node, false) => cluster.break_node(node),
    }
    Some(())
}

fn reclaim(sim: &mut Sim, rng: &mut Rng) -> Option<()> {
    let cloud = &mut sim.world.cloud;
    let spot = cloud.groups().filter(|group| group.group.spot);
    let machines = spot.flat_map(|group| cloud.machines(&group.group.id));
    let running: Vec<_> = machines.filter(|m| m.life == Life::Running && !m.interrupted).collect();
    let victim = pick(rng, &running)?.id.clone();
    if rng.u8(..4) == 0 {
        cloud.warn(&victim, NoticeKind::Rebalance);
    } else {
        cloud.reclaim(&victim);
    }
    Some(())
}
