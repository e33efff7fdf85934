//! What becomes of our resizes: which machines answer them, and whether someone undoes them.

use plimsoll_event::Action;
use plimsoll_model::{Failure, FailureClass, MachineId, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{GroupState, MachineRecord};

/// GitOps tools sync at least hourly. A later change is someone's own plan, such as a nightly one.
const UNDONE_WITHIN: Span = Span::minutes(70);
/// Longer than the longest wait between two attempts is by default, which is a day.
const HABIT_LASTS: Span = Span::minutes(48 * 60);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    /// How many of the machines that we ordered the cloud has yet to list.
    owed: u32,
    /// Oldest first.
    vacancies: Vec<Vacancy>,
    /// The target that our last resize left, until someone else changes it.
    left_at: Option<Resize>,
    pub undone: Option<Undone>,
}

/// The place of a machine that went before it had a node. The machine that the cloud launches
/// instead inherits its clock, or a cloud that keeps retrying would never time out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Vacancy {
    since: Timestamp,
    /// The cloud showed it being destroyed. One that merely vanished may only have changed its id.
    failed: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Resize {
    at: Timestamp,
    from: u32,
    to: u32,
}

/// Someone else has taken the target back from where our resize left it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Undone {
    pub at: Timestamp,
    pub ours: u32,
    pub theirs: u32,
    /// How often in a row it was taken back to this very size, as a GitOps tool does.
    pub count: u32,
    pub is_announced: bool,
}

impl Undone {
    /// Once may be a person's correction.
    pub fn is_habit(&self) -> bool {
        self.count > 1
    }
}

impl GroupState {
    /// Whether any of its machines has had a node in this cluster.
    pub fn has_had_node(&self) -> bool {
        // A snapshot written at logic version 0 lacks `had_node`.
        self.had_node || self.learned.is_some() || self.machines.values().any(|m| m.joined)
    }

    /// Says who undid our resize, and what to do about it.
    pub fn describe_undone(&self, undone: &Undone) -> String {
        let who = self.group.resized_by.as_deref().unwrap_or("someone else");
        let Undone { ours, theirs, .. } = undone;
        let advice = if undone.is_habit() { " again: let only the autoscaler set it" } else { "" };
        format!("{who} set the size of {} back from {ours} to {theirs}{advice}", self.group.id)
    }

    pub(crate) fn note_resize(&mut self, action: &Action, at: Timestamp) {
        let (from, to) = match action {
            Action::Grow { from, to, .. } | Action::Cancel { from, to, .. } => (*from, *to),
            Action::Remove { machines, .. } => {
                // The target may not show our last removal yet.
                let from = self.orders.left_at.map_or(self.target, |last| last.to.min(self.target));
                (from, from.saturating_sub(machines.len() as u32))
            }
            _ => return,
        };
        self.orders.owed = self.orders.owed.saturating_add(to.saturating_sub(from));
        self.orders.left_at = Some(Resize { at, from, to });
    }

    /// After a write that did not happen.
    pub(crate) fn forget_resize(&mut self) {
        self.orders.left_at = None;
        self.trim_orders();
    }

    /// Takes the cloud's target. Returns a failure if it undoes an order of ours.
    pub(crate) fn set_target(&mut self, target: u32, now: Timestamp) -> Option<Failure> {
        let before = std::mem::replace(&mut self.target, target);
        if target > before {
            self.unnamed_since = None;
            self.unnamed_timed_out = false;
        }
        let is_left = |last: &mut Resize| before == last.to && target != before;
        let Resize { at, from, to } = self.orders.left_at.take_if(is_left)?;
        if (target < to) != (from < to) || at + UNDONE_WITHIN < now {
            return None;
        }
        let earlier =
            self.orders.undone.filter(|last| last.theirs == target && now < last.at + HABIT_LASTS);
        let count = earlier.map_or(1, |last| last.count.saturating_add(1));
        let undone = Undone { at: now, ours: to, theirs: target, count, is_announced: false };
        self.orders.undone = Some(undone);
        let class =
            if undone.is_habit() { FailureClass::Misconfigured } else { FailureClass::Throttled };
        (target < to).then(|| Failure::new(class, self.describe_undone(&undone)))
    }

    /// Called before a machine is dropped, or is marked as being deleted by the cloud.
    pub(crate) fn note_going(&mut self, id: &MachineId, is_destroyed: bool) {
        let Some(machine) = self.machines.get(id).filter(|m| !m.joined && !m.is_leaving()) else {
            return;
        };
        self.orders.owed += u32::from(machine.ordered);
        if !machine.is_dead() {
            let failed = is_destroyed && machine.ordered;
            self.orders.vacancies.push(Vacancy { since: machine.since, failed });
        }
    }

    /// Fits a newly listed machine into an order. Returns whether it replaces one that failed.
    pub(crate) fn answer_order(&mut self, machine: &mut MachineRecord) -> bool {
        let orders = &mut self.orders;
        machine.ordered = orders.owed > 0;
        orders.owed = orders.owed.saturating_sub(1);
        if !orders.vacancies.is_empty() {
            let Vacancy { since, failed } = orders.vacancies.remove(0);
            (machine.since, machine.timed_out) = (since, failed);
        }
        machine.timed_out
    }

    /// Whether every machine that the cloud has yet to list would replace one that failed.
    pub(crate) fn awaits_only_retries(&self) -> bool {
        let failed = self.orders.vacancies.iter().filter(|vacancy| vacancy.failed).count();
        failed > 0 && failed >= self.unnamed() as usize
    }

    /// No more can be outstanding than the target has room for.
    pub(crate) fn trim_orders(&mut self) {
        let unnamed = self.unnamed();
        self.orders.owed = self.orders.owed.min(unnamed.saturating_add(self.unconfirmed()));
        self.orders.vacancies.truncate(unnamed as usize);
    }
}

pub(crate) fn launch_failure() -> Failure {
    Failure::new(FailureClass::Timeout, "the cloud destroyed a new machine before it had a node")
}
