//! A group's target and machines.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use plimsoll_model::{Failure, FailureClass, GroupId, Machine, MachineId, MachineState};

use super::{
    client::Client,
    error::{CallError, Kind, classify},
    wire,
};

const READS_MAX: usize = 3;
/// After this long, a machine that was to go and is still listed is taken at the server's word.
const DEPARTURE_TIME_MAX: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, PartialEq)]
pub struct Roster {
    pub target: u32,
    pub machines: Vec<Machine>,
}

impl Roster {
    /// The target and the list are two calls, and a resize between them would show machines that
    /// nobody ordered, or an order that nobody placed. So if they disagree, the list is read again
    /// between two equal readings of the target.
    pub async fn read(client: &Client, group: &GroupId) -> Result<Self, CallError> {
        let (target, machines) = tokio::try_join!(target(client, group), machines(client, group))?;
        let mut roster = Self { target, machines };
        if roster.staying().count() == roster.target as usize {
            return Ok(roster);
        }
        for _ in 0..READS_MAX {
            roster.machines = self::machines(client, group).await?;
            let before = std::mem::replace(&mut roster.target, self::target(client, group).await?);
            if before == roster.target {
                return Ok(roster);
            }
        }
        let kind = Kind::Answered(FailureClass::Throttled);
        Err(CallError { method: "NodeGroupTargetSize", kind, message: "it keeps changing".into() })
    }

    /// The machines that are not being deleted.
    pub fn staying(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.state != MachineState::Deleting)
    }

    /// Leaves these machines out of the list and the target, and returns how many that was.
    pub fn exclude(&mut self, excluded: &BTreeSet<MachineId>) -> u32 {
        let count = self.staying().filter(|machine| excluded.contains(&machine.id)).count() as u32;
        self.machines.retain(|machine| !excluded.contains(&machine.id));
        self.target = self.target.saturating_sub(count);
        count
    }
}

/// Machines that we asked to have deleted. Some servers go on listing them as running, and would
/// lower the target again if asked again.
#[derive(Default)]
pub struct Departures(BTreeMap<MachineId, Departure>);

struct Departure {
    asked: Instant,
    /// Until the request is known to have worked: a target at or below this shows that it has.
    proof: Option<u32>,
}

impl Departures {
    pub fn ask(&mut self, machines: &[MachineId], target_after: u32) {
        self.0.retain(|_, departure| departure.asked.elapsed() < DEPARTURE_TIME_MAX);
        let departure = || Departure { asked: Instant::now(), proof: Some(target_after) };
        self.0.extend(machines.iter().map(|machine| (machine.clone(), departure())));
    }

    pub fn confirm(&mut self, machines: &[MachineId]) {
        for machine in machines {
            self.0.entry(machine.clone()).and_modify(|departure| departure.proof = None);
        }
    }

    pub fn withdraw(&mut self, machines: &[MachineId]) {
        self.0.retain(|machine, _| !machines.contains(machine));
    }

    pub fn mark(&mut self, roster: &mut Roster) {
        for machine in &mut roster.machines {
            let Some(departure) = self.0.get_mut(&machine.id) else { continue };
            departure.proof.take_if(|proof| roster.target <= *proof);
            if departure.proof.is_none() && departure.asked.elapsed() < DEPARTURE_TIME_MAX {
                machine.state = MachineState::Deleting;
            }
        }
    }
}

async fn target(client: &Client, group: &GroupId) -> Result<u32, CallError> {
    const METHOD: &str = "NodeGroupTargetSize";
    let target: i32 = client.call(METHOD, wire::GroupRef { id: group.to_string() }).await?;
    target.try_into().map_err(|_| CallError::nonsense(METHOD, format!("a target of {target}")))
}

async fn machines(client: &Client, group: &GroupId) -> Result<Vec<Machine>, CallError> {
    let request = wire::GroupRef { id: group.to_string() };
    let mut listed = client.call::<wire::Instances>("NodeGroupNodes", request).await?.instances;
    // One without an id cannot be removed by name, so it counts among the unnamed.
    listed.retain(|instance| !instance.id.is_empty());
    listed.sort_by(|a, b| a.id.cmp(&b.id));
    listed.dedup_by(|a, b| a.id == b.id);
    let machine = |instance: wire::Instance| {
        Machine::new(instance.id.into(), state(instance.status.unwrap_or_default()))
    };
    Ok(listed.into_iter().map(machine).collect())
}

/// As in Cluster Autoscaler, an error counts only while the machine is being created: a running
/// machine is never written off for one.
fn state(status: wire::InstanceStatus) -> MachineState {
    match (status.state, status.error.filter(|error| !error.code.is_empty())) {
        (wire::STATE_DELETING, _) => MachineState::Deleting,
        (wire::STATE_CREATING, None) => MachineState::Creating,
        (wire::STATE_CREATING, Some(error)) => {
            let message = format!("{}: {}", error.code, error.message);
            let class = classify(&message).unwrap_or(match error.class {
                wire::CLASS_OUT_OF_RESOURCES => FailureClass::NoCapacity,
                _ => FailureClass::Misconfigured,
            });
            MachineState::Failed(Failure::new(class, message))
        }
        _ => MachineState::Running,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(target: u32) -> Roster {
        let machine = |id: &str| Machine::new(id.into(), MachineState::Running);
        Roster { target, machines: vec![machine("a"), machine("b")] }
    }

    #[test]
    fn a_machine_still_listed_counts_as_leaving_once_the_target_has_fallen() {
        let mut departures = Departures::default();
        departures.ask(&["a".into()], 1);
        for (case, target, staying) in [("no effect", 2, 2), ("fallen", 1, 1), ("regrown", 2, 1)] {
            let mut roster = running(target);
            departures.mark(&mut roster);
            assert_eq!(roster.staying().count(), staying, "{case}");
        }
    }

    #[test]
    fn only_a_machine_that_is_being_created_can_fail() {
        let status = |state, code: &str| {
            let error = wire::InstanceError { code: code.into(), message: "no".into(), class: 1 };
            self::state(wire::InstanceStatus { state, error: Some(error) })
        };
        let failure = Failure::new(FailureClass::NoCapacity, "E: no");
        assert_eq!(status(2, "E"), MachineState::Failed(failure));
        assert_eq!(status(2, ""), MachineState::Creating);
        assert_eq!(
            [status(0, "E"), status(1, "E")],
            [MachineState::Running, MachineState::Running]
        );
    }
}
