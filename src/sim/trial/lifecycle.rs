//! The policies that replace nodes, and what gives them cause to.

use fastrand::Rng;
use plimsoll_config::{DisruptionBudget, Settings};
use plimsoll_model::*;

use super::{Fault, one_of, pick};
use crate::{Sim, Supply, Workload, check::SICKNESS};

pub(super) fn choose_policy(settings: &mut Settings, rng: &mut Rng) {
    if rng.u8(..4) == 0 {
        settings.drain_priority_config = Some("1000:120,0:600,-100:30".into());
    }
    if rng.bool() {
        return;
    }
    let lifecycle = &mut settings.policy.node_lifecycle;
    lifecycle.max_node_age = one_of(rng, [None, Some(20), Some(45)]).map(Span::minutes);
    lifecycle.replace_drifted = rng.u8(..4) > 0;
    lifecycle.replace_for_daemonsets = rng.bool();
    lifecycle.repair_defaults = rng.bool();
    if rng.bool() {
        lifecycle.drain_deadline.after = Some(Span::minutes(5));
        lifecycle.drain_deadline.bypass_pod_disruption_budgets_after =
            rng.bool().then_some(Span::minutes(5));
    }
    let budget = |nodes: &str| DisruptionBudget { nodes: nodes.into(), ..Default::default() };
    settings.policy.node_downscaler.evictor.disruption_budgets = match rng.u8(..5) {
        0 => vec![budget("2")],
        1 => vec![DisruptionBudget {
            reasons: vec!["drifted".into(), "empty".into()],
            ..budget("50%")
        }],
        2 => vec![budget("3"), DisruptionBudget { groups: vec!["g0".into()], ..budget("1") }],
        3 => vec![DisruptionBudget {
            maintenance_window: true,
            start: Some("19:30".into()),
            duration: Some(Span::minutes(23 * 60)),
            time_zone: Some("America/New_York".into()),
            ..budget("2")
        }],
        _ => vec![],
    };
}

pub(super) fn strike(fault: Fault, sim: &mut Sim, rng: &mut Rng) -> Option<()> {
    let cluster = &mut sim.world.cluster;
    let nodes: Vec<_> = cluster.hosts().map(|host| host.node.name.clone()).collect();
    match fault {
        Fault::NodeDeleted => cluster.delete_node(pick(rng, &nodes)?),
        Fault::NodeRetired => {
            cluster.edit_node(pick(rng, &nodes)?, |node| node.marks.retire ^= true)
        }
        Fault::NodeSick => cluster.edit_node(pick(rng, &nodes)?, |node| {
            let falls_sick = node.conditions.get(SICKNESS).is_none();
            let others = node.conditions.filtered(|name| name != SICKNESS);
            node.conditions = others.with(falls_sick.then_some((SICKNESS, "True")));
        }),
        Fault::DaemonSetAdded => {
            let logs = Workload::daemon_set("kube-system/logs").cpu(one_of(rng, [300, 700]));
            cluster.workloads().all(|other| other.key != logs.key).then_some(())?;
            sim.add(logs.with(|logs| logs.spec.tolerations.push(Toleration::default())));
        }
        Fault::Pause => {
            let scope =
                one_of(rng, [None, None, Some(PauseScope::ScaleDown), Some(PauseScope::All)]);
            let pause = |scope| Pause {
                scope,
                until: Timestamp::NEVER,
                reason: Text::default(),
                invalid: None,
            };
            cluster.set_pause(scope.map(pause));
        }
        _ => {
            let cloud = &mut sim.world.cloud;
            let groups: Vec<_> = cloud.groups().map(|group| group.group.id.clone()).collect();
            let group = pick(rng, &groups)?;
            if rng.u8(..4) == 0 {
                cloud.edit_group(group, |group| {
                    group.rolled_by = group.rolled_by.is_none().then(|| "an upgrade".into());
                });
            } else {
                cloud.revise(group);
                cloud.set_supply(
                    group,
                    one_of(rng, [Supply::Plenty, Supply::Plenty, Supply::NeverReady]),
                );
            }
        }
    }
    Some(())
}

/// Nodes that keep expiring would never let a run come to rest.
pub(super) fn calm(sim: &mut Sim) {
    sim.world.cluster.set_pause(None);
    let cloud = &mut sim.world.cloud;
    for group in cloud.groups().map(|group| group.group.id.clone()).collect::<Vec<_>>() {
        cloud.edit_group(&group, |group| group.rolled_by = None);
    }
    let mut settings = Settings::clone(&sim.driver.settings);
    if settings.policy.node_lifecycle.max_node_age.take().is_some() {
        sim.configure(settings);
    }
}
