//! How many nodes may be disrupted at once, by reason and by group.

use plimsoll_config::DisruptionBudget;
use plimsoll_event::{DisruptionReason, KeepReason};
use plimsoll_model::Timestamp;
use plimsoll_state::{Drain, State};

use crate::{ClusterStatus, GroupView, Output};

/// One node's disruption, as the budgets see it.
#[derive(Clone, Copy)]
pub struct Disrupted<'a> {
    pub reason: &'a str,
    pub group: &'a GroupView<'a>,
    /// An empty node is only given back. That counts only against a budget that names its reason.
    pub is_cleanup: bool,
}

impl<'a> Disrupted<'a> {
    pub fn new(reason: &'a DisruptionReason, group: &'a GroupView<'a>) -> Self {
        Self { reason: &reason.0, group, is_cleanup: false }
    }

    /// `None` for a drain that no budget has a say in.
    pub fn of(status: &'a ClusterStatus<'a>, drain: &'a Drain) -> Option<Self> {
        let terms = drain.terms();
        let group = status.group(&drain.group).filter(|_| terms.counts_against_budget)?;
        let is_cleanup = drain.planned.is_empty() && !terms.holds_source;
        Some(Self { is_cleanup, ..Self::new(&drain.reason, group) })
    }
}

/// The disruption budgets as they stand now, and how much of each is used.
#[derive(Clone)]
pub struct Budgets<'a> {
    status: &'a ClusterStatus<'a>,
    caps: Vec<Cap<'a>>,
    /// The disruptions that no open budget covers, which `max_drain_parallelism` bounds.
    uncovered: u32,
}

#[derive(Clone)]
struct Cap<'a> {
    budget: &'a DisruptionBudget,
    nodes: u32,
    used: u32,
    /// Set while its window is closed.
    opens: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DrainCap {
    pub nodes: usize,
    /// It comes from a disruption budget, and not from `max_drain_parallelism`.
    pub is_budget: bool,
}

impl DrainCap {
    pub fn reached(self) -> KeepReason {
        KeepReason::DisruptionBudget { nodes: self.nodes as u32 }
    }
}

impl<'a> Budgets<'a> {
    /// With these drains counted. It asks for another look when a window opens or closes.
    pub fn now(
        status: &'a ClusterStatus<'a>,
        counts: impl Fn(&Drain) -> bool,
        out: &mut Output,
    ) -> Self {
        let state = status.state;
        let stated = &state.settings.policy.node_downscaler.evictor.disruption_budgets;
        let caps = stated.iter().map(|budget| Cap::new(budget, status, out)).collect();
        let mut budgets = Self { status, caps, uncovered: 0 };
        let drains = state.work.drains.values().filter(|drain| counts(drain));
        drains.filter_map(|drain| Disrupted::of(status, drain)).for_each(|one| budgets.spend(one));
        budgets
    }

    pub fn spend(&mut self, node: Disrupted<'_>) {
        let mut is_covered = false;
        for cap in self.caps.iter_mut().filter(|cap| cap.opens.is_none() && cap.covers(node)) {
            cap.used += 1;
            is_covered = true;
        }
        self.uncovered += u32::from(!is_covered && !node.is_cleanup);
    }

    /// Fails unless one more such node may be disrupted now.
    pub fn check(&self, node: Disrupted<'_>) -> Result<(), KeepReason> {
        self.check_stated(node)?;
        let cap = self.cap(node);
        if !cap.is_budget && !node.is_cleanup && self.uncovered as usize >= cap.nodes {
            return Err(cap.reached());
        }
        Ok(())
    }

    /// The same, without `max_drain_parallelism`. It suits a disruption whose nodes take turns.
    pub fn check_stated(&self, node: Disrupted<'_>) -> Result<(), KeepReason> {
        if let Some(opens) = self.next_window(node) {
            return Err(KeepReason::OutsideWindow { opens });
        }
        let spent = self.open_caps(node).filter(|cap| cap.used >= cap.nodes);
        spent
            .map(|cap| cap.nodes)
            .min()
            .map_or(Ok(()), |nodes| Err(KeepReason::DisruptionBudget { nodes }))
    }

    /// How many such nodes may be disrupted at once, whatever is under way.
    pub fn cap(&self, node: Disrupted<'_>) -> DrainCap {
        let open = self.open_caps(node).map(|cap| cap.nodes);
        let lowest = open.chain(self.next_window(node).map(|_| 0)).min();
        let nodes = lowest.unwrap_or(self.status.state.settings.max_drain_parallelism);
        DrainCap { nodes: nodes as usize, is_budget: lowest.is_some() }
    }

    /// The highest cap that any group has for any of these reasons.
    pub fn widest(&self, reasons: &[&str]) -> DrainCap {
        let nodes = self.status.groups.iter().flat_map(|group| {
            reasons.iter().map(move |&reason| Disrupted { reason, group, is_cleanup: false })
        });
        let parallelism = self.status.state.settings.max_drain_parallelism as usize;
        let widest = nodes.map(|node| self.cap(node)).max();
        widest.unwrap_or(DrainCap { nodes: parallelism, is_budget: false })
    }

    fn open_caps(&self, node: Disrupted<'_>) -> impl Iterator<Item = &Cap<'a>> {
        self.caps.iter().filter(move |cap| cap.opens.is_none() && cap.covers(node))
    }

    /// When a maintenance window next opens for the node, if it has any and none is open.
    fn next_window(&self, node: Disrupted<'_>) -> Option<Timestamp> {
        let windows = self.caps.iter().filter(|cap| cap.budget.maintenance_window);
        // An open one has no time, and so is the least.
        windows.filter(|cap| cap.covers(node)).map(|cap| cap.opens).min()?
    }
}

impl<'a> Cap<'a> {
    fn new(budget: &'a DisruptionBudget, status: &ClusterStatus<'_>, out: &mut Output) -> Self {
        let total = if budget.groups.is_empty() {
            status.nodes.len()
        } else {
            let groups = status.groups.iter().filter(|group| is_over(budget, group));
            groups.map(|group| group.nodes.len()).sum()
        };
        let nodes = budget.cap(total as u32).unwrap_or(0);
        Self { budget, nodes, used: 0, opens: closed_until(budget, status.state.now, out) }
    }

    fn covers(&self, node: Disrupted<'_>) -> bool {
        let reasons = &self.budget.reasons;
        let is_named = reasons.iter().any(|reason| reason == node.reason);
        (is_named || (reasons.is_empty() && !node.is_cleanup)) && is_over(self.budget, node.group)
    }
}

fn is_over(budget: &DisruptionBudget, group: &GroupView<'_>) -> bool {
    budget.groups.is_empty() || budget.groups.iter().any(|name| group.answers_to(name))
}

fn closed_until(budget: &DisruptionBudget, now: Timestamp, out: &mut Output) -> Option<Timestamp> {
    let window = budget.window();
    if window.is_always_open() {
        return None;
    }
    let Some(opening) = window.current_or_next(now) else { return Some(Timestamp::NEVER) };
    out.requeue_at(opening.closes);
    (!out.due_or_requeue(opening.opens)).then_some(opening.opens)
}

/// How many drains run under the evictor's options.
pub fn evictor_drains(state: &State) -> usize {
    state.work.drains.values().filter(|drain| drain.terms().evictor_options).count()
}
