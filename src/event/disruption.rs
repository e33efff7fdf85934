//! The removals that the evictor asks the nodegroup manager for, and the terms that they run on.

use std::fmt;

use plimsoll_model::{NodeName, ObjectKey, Price, Text};
use serde::{Deserialize, Serialize};

use crate::{GivenUp, NewNode};

/// Nodes to drain and remove, and where their pods are to go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Disruption {
    #[serde(rename = "kind")]
    pub reason: DisruptionReason,
    pub terms: Terms,
    pub nodes: Vec<NodeName>,
    #[serde(rename = "purchases")]
    pub new_nodes: Vec<NewNode>,
    /// Room on nodes that stay.
    pub transfers: Vec<Transfer>,
    pub saving: Price,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub given_up: Vec<GivenUp>,
}

impl Disruption {
    pub fn moves_pods(&self) -> bool {
        !self.new_nodes.is_empty() || !self.transfers.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub node: NodeName,
    pub pods: Vec<ObjectKey>,
}

/// The name of the method that asked for a disruption, such as `empty`.
///
/// It is for people and metrics: behaviour follows from the [`Terms`]. It is not an enum, so that a
/// version can read, and even finish, a disruption by a method that it does not have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DisruptionReason(pub Text);

impl DisruptionReason {
    pub const fn new(name: &'static str) -> Self {
        Self(Text::new_static(name))
    }
}

impl PartialEq<str> for DisruptionReason {
    fn eq(&self, name: &str) -> bool {
        self.0 == name
    }
}

impl fmt::Display for DisruptionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Everything in which one method's disruptions are handled differently from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub class: DisruptionClass,
    /// It is proposed at once, and goes on while scaling has halted.
    pub urgent: bool,
    /// New nodes are ready before the first eviction, and the drain is given up if the room for its
    /// pods is lost.
    pub replacement_first: bool,
    /// It waits its turn under `max_drain_parallelism` or the disruption budgets.
    pub counts_against_budget: bool,
    /// The drain starts even if the node is needed for a minimum.
    pub may_pass_floor: bool,
    /// The pods that can be evicted are, even if others cannot be or have nowhere to go.
    pub best_effort: bool,
    pub pinning: Pinning,
    /// The disposable mark, `surge_single_replicas` and `ignore_pod_disruption_budgets` apply.
    pub evictor_options: bool,
    /// The node is down, so a rollout does not protect its pods, and its volumes will not detach.
    pub node_is_down: bool,
    /// Existing nodes that take its pods get a cooldown, as its new nodes always do.
    pub cools_destinations: bool,
    /// New pods are kept off the node while its replacement boots. In a busy cluster one would
    /// otherwise arrive before every drain, and end it.
    pub holds_source: bool,
    /// Successors may preempt the expendable pods that have taken their new node. Such pods often
    /// wait for good, and would take every replacement that is bought.
    pub preempts_expendable: bool,
    /// A pod whose PodDisruptionBudget refuses its eviction is deleted.
    pub bypasses_pdbs: bool,
}

/// How much of a choice a disruption is. A cooldown on one class also holds the later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DisruptionClass {
    /// The machine goes whatever is done.
    Forced,
    /// No working pod has to move.
    Cleanup,
    /// Working pods move.
    Relocation,
    /// Working pods move off a node that is in fair use, to save money.
    Consolidation,
}

/// Which destinations are held, so that successors can be bound to their planned places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pinning {
    None,
    NewNodes,
    All,
}

impl Terms {
    /// A drain as Cluster Autoscaler makes it.
    pub const GRACEFUL: Self = Self {
        class: DisruptionClass::Relocation,
        urgent: false,
        replacement_first: true,
        counts_against_budget: true,
        may_pass_floor: false,
        best_effort: false,
        pinning: Pinning::None,
        evictor_options: false,
        node_is_down: false,
        cools_destinations: false,
        holds_source: false,
        preempts_expendable: false,
        bypasses_pdbs: false,
    };

    /// A drain in which each pod is steered to its planned place.
    pub const PINNED: Self =
        Self { pinning: Pinning::All, evictor_options: true, ..Self::GRACEFUL };

    /// The replacement of a node for what it is, and not for what it costs. At a minimum, its
    /// successor is bought first.
    pub const ROLLING: Self = Self {
        may_pass_floor: true,
        holds_source: true,
        preempts_expendable: true,
        ..Self::PINNED
    };

    /// A drain of a machine that is about to be taken away.
    pub const FORCED: Self = Self {
        class: DisruptionClass::Forced,
        urgent: true,
        replacement_first: false,
        counts_against_budget: false,
        may_pass_floor: true,
        best_effort: true,
        pinning: Pinning::NewNodes,
        ..Self::GRACEFUL
    };

    /// Whether working pods move that could have stayed. Their workloads must then stay available.
    pub fn is_by_choice(self) -> bool {
        self.class >= DisruptionClass::Relocation
    }

    /// The terms of a disruption that was stored without any, as logic 0 did. This never changes.
    pub fn implied_by(reason: &DisruptionReason) -> Self {
        let cleanup = Self { class: DisruptionClass::Cleanup, ..Self::GRACEFUL };
        let consolidation = Self { class: DisruptionClass::Consolidation, ..Self::PINNED };
        match reason.0.as_str() {
            "interruption" => Self::FORCED,
            "never_ready" => Self { urgent: true, ..cleanup },
            "unready" => Self { node_is_down: true, ..cleanup },
            "empty" => cleanup,
            "at_risk" | "spot_restore" => Self::PINNED,
            "compaction" => consolidation,
            "replacement" => Self { cools_destinations: true, ..consolidation },
            _ => Self::GRACEFUL,
        }
    }
}

impl Default for Terms {
    fn default() -> Self {
        Self::GRACEFUL
    }
}

#[derive(Deserialize)]
struct Stored {
    kind: DisruptionReason,
    terms: Option<Terms>,
    nodes: Vec<NodeName>,
    purchases: Vec<NewNode>,
    transfers: Vec<Transfer>,
    saving: Price,
    #[serde(default)]
    given_up: Vec<GivenUp>,
}

impl From<Stored> for Disruption {
    fn from(stored: Stored) -> Self {
        let Stored { kind, terms, nodes, purchases, transfers, saving, given_up } = stored;
        let terms = terms.unwrap_or_else(|| Terms::implied_by(&kind));
        Self { reason: kind, terms, nodes, new_nodes: purchases, transfers, saving, given_up }
    }
}
