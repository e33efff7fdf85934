//! Finds the room for the pods of one node that is to be replaced.

use std::collections::BTreeSet;

use plimsoll_event::{Disruption, Exclusion, KeepReason};
use plimsoll_fit::NodeIndex;
use plimsoll_model::GroupId;

use super::{Roll, is_due, minimum, revision};
use crate::{
    Output,
    disruption::{
        candidate::Candidate,
        cooldown,
        method::Method,
        methods::sickness,
        replacement::{Replacement, has_unexplained_machine},
        round::Round,
    },
    scale_up::options::ExpansionOption,
    spot,
};

/// Whether [`plan`] gives this reason.
pub fn is_its_verdict(reason: &KeepReason) -> bool {
    use KeepReason::*;
    matches!(
        reason,
        NoReplacement { .. }
            | GroupCannotGrow { .. }
            | MachineOnItsWay { .. }
            | AtMinimum(_)
            | MissedBefore {}
            | Contested { .. }
            | SingleNode { .. }
            | FewerZones { .. }
    )
}

pub fn plan<'a>(
    roll: &Roll,
    source: &Candidate<'a>,
    round: &Round<'a>,
    out: &mut Output,
) -> Result<Disruption, KeepReason> {
    let status = round.status;
    let unproven =
        status.groups.iter().filter(|group| revision::check(status, group, out).is_err());
    let unproven: BTreeSet<_> = unproven.map(|group| group.id.clone()).collect();
    let own = own_option(source, round, out);
    let floor = round.floors().passed_by_node(status, source.view);
    let is_at_floor = floor.is_some();
    let barring = |barred| Replacement {
        terms: roll.terms_for(source),
        barred,
        ..Replacement::for_method(roll)
    };
    let mut keepers = vec![];
    if let Some(floor) = floor {
        let own = own.clone()?;
        // After a lost journal, that may be this node's successor.
        if has_unexplained_machine(status, source.group) {
            let pod = source.movers.first().map(|pod| pod.key.clone());
            return Err(
                pod.map_or(KeepReason::AtMinimum(floor), |pod| KeepReason::MachineOnItsWay { pod })
            );
        }
        let rules = barring(unproven.clone());
        let may_buy = |option: &ExpansionOption<'_>| rules.may_buy(option, status.state, out);
        keepers = minimum::machines(source, own, round, may_buy)?;
    }

    let mut failure = None;
    for attempt in attempts(source, round, is_at_floor) {
        let mut barred = unproven.clone();
        if attempt.own_group_only {
            barred.extend(other_groups(source));
        }
        let replacement =
            Replacement { keeps_spare_room: attempt.keeps_spare_room, ..barring(barred) };
        let mut simulation = round.space().simulation.clone();
        simulation.open.retain(|&host| attempt.hosts.admit(source, host));
        match replacement.plan(simulation, &[source], round, out) {
            Ok(planned) => return Ok(minimum::add(planned, &keepers, source)),
            Err(why) => failure = Some(why),
        }
    }
    // What stops its own group is what the operator can mend.
    Err(match (failure, own) {
        (Some(KeepReason::NoReplacement { .. }), Err(why)) => why,
        (failure, _) => failure.unwrap_or(KeepReason::Queued {}),
    })
}

struct Attempt {
    hosts: Hosts,
    keeps_spare_room: bool,
    own_group_only: bool,
}

/// The existing nodes that may take the pods.
#[derive(Clone, Copy)]
enum Hosts {
    /// Those that are not to be replaced themselves, so that no pod moves twice.
    Lasting,
    /// In a group that is at its maximum, this frees the place for the first new machine.
    Any,
    /// After a miss, one new node that takes all the pods is the sure way.
    None,
}

impl Hosts {
    fn admit(self, source: &Candidate<'_>, host: NodeIndex) -> bool {
        let status = source.status;
        let view = &status.nodes[host.0];
        match self {
            Self::Lasting => !is_due(status, view) && !spot::is_node_at_risk(status, view),
            Self::Any => sickness(status.state, view).is_none(),
            Self::None => false,
        }
    }
}

/// The best first.
fn attempts(source: &Candidate<'_>, round: &Round<'_>, is_at_floor: bool) -> Vec<Attempt> {
    let choices =
        |is_worth_trying: bool| [true, false].into_iter().skip(usize::from(!is_worth_trying));
    let sure = cooldown::has_missed(source).then_some(Hosts::None);
    let mut attempts = vec![];
    for hosts in [Hosts::Lasting].into_iter().chain(sure).chain([Hosts::Any]) {
        for keeps_spare_room in choices(round.space().spare_room.is_wanted()) {
            // A machine of its own group is bought anyway, so another group's would be extra.
            for own_group_only in choices(is_at_floor) {
                attempts.push(Attempt { hosts, keeps_spare_room, own_group_only });
            }
        }
        // Cheap machines can be several where one is wanted, or take a limit's last place and yet
        // not hold all the pods.
        if !is_at_floor && !matches!(hosts, Hosts::Any) {
            attempts.push(Attempt { hosts, keeps_spare_room: false, own_group_only: true });
        }
    }
    attempts
}

fn other_groups<'a>(source: &'a Candidate<'_>) -> impl Iterator<Item = GroupId> + 'a {
    let groups = source.status.groups.iter().map(|group| group.id);
    groups.filter(|id| *id != source.group.id).cloned()
}

/// One more machine of the node's own group, or why there is none to be had.
fn own_option<'r, 'a>(
    source: &Candidate<'a>,
    round: &'r Round<'a>,
    out: &mut Output,
) -> Result<&'r ExpansionOption<'a>, KeepReason> {
    let cannot = |exclusion| KeepReason::GroupCannotGrow { exclusion: Box::new(exclusion) };
    revision::check(source.status, source.group, out)?;
    let mut options = round.options().options.iter();
    let own = options.find(|option| option.id == *source.group.id && option.is_group_itself());
    let own = own.ok_or_else(|| cannot(Exclusion::NoTemplate {}))?;
    if own.is_too_small_for_daemons(source.state) {
        let key = "node_lifecycle.replace_for_daemonsets".into();
        return Err(cannot(Exclusion::Policy { key }));
    }
    own.unavailable.clone().map_or(Ok(own), |exclusion| Err(cannot(exclusion)))
}
