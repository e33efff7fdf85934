//! The things that can be asked about, and which records concern them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::*;

/// Written `pod/NAMESPACE/NAME`, `node/NAME`, `group/NAME` or `record/NUMBER`, or as kubectl
/// names a CapacityBuffer, CapacityQuota or ProvisioningRequest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Subject {
    Pod(ObjectKey),
    Node(NodeName),
    Group(GroupId),
    Capacity(ObjectRef),
    Record(Seq),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} names nothing: write pod/NAMESPACE/NAME, node/NAME, group/NAME or record/NUMBER, or \
     capacitybuffer/NAMESPACE/NAME, provisioningrequest/NAMESPACE/NAME or capacityquota/NAME"
)]
pub struct SubjectError(String);

impl FromStr for Subject {
    type Err = SubjectError;

    fn from_str(text: &str) -> Result<Self, SubjectError> {
        let named = text.split_once('/').filter(|(_, name)| !name.is_empty());
        // The plurals and short forms are kubectl's.
        let subject = named.and_then(|(kind, name)| match kind {
            "pod" | "pods" | "po" => Some(ObjectKey::from(name))
                .filter(|key| !key.namespace.is_empty() && !key.name.is_empty())
                .map(Self::Pod),
            "node" | "nodes" | "no" => Some(Self::Node(name.into())),
            "group" | "groups" => Some(Self::Group(name.into())),
            "capacitybuffer" | "capacitybuffers" | "cb" => capacity(Kind::CapacityBuffer, name),
            "capacityquota" | "capacityquotas" | "cq" => capacity(Kind::CapacityQuota, name),
            "provisioningrequest" | "provisioningrequests" | "provreq" => {
                capacity(Kind::ProvisioningRequest, name)
            }
            "record" => name.parse().ok().map(Self::Record),
            _ => None,
        });
        subject.ok_or_else(|| SubjectError(text.into()))
    }
}

fn capacity(kind: Kind, name: &str) -> Option<Subject> {
    let key = ObjectKey::from(name);
    let is_whole =
        !key.name.is_empty() && key.namespace.is_empty() == (kind == Kind::CapacityQuota);
    is_whole.then_some(Subject::Capacity(ObjectRef { kind, key }))
}

impl TryFrom<String> for Subject {
    type Error = SubjectError;
    fn try_from(text: String) -> Result<Self, SubjectError> {
        text.parse()
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> Self {
        subject.to_string()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(key) => write!(f, "pod/{key}"),
            Self::Node(name) => write!(f, "node/{name}"),
            Self::Group(id) => write!(f, "group/{id}"),
            Self::Capacity(id) => write!(f, "{}/{}", id.kind.to_string().to_lowercase(), id.key),
            Self::Record(seq) => write!(f, "record/{seq}"),
        }
    }
}

impl Subject {
    /// Text that is in the stored bytes of every record that names it.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Pod(key) => Some(key.to_string()),
            Self::Node(name) => Some(name.to_string()),
            Self::Group(id) => Some(id.to_string()),
            Self::Capacity(id) => Some(id.key.to_string()),
            Self::Record(_) => None,
        }
    }

    pub fn is_in(&self, record: &Record) -> bool {
        match self {
            Self::Record(seq) => record.seq == *seq || answered(&record.event) == Some(*seq),
            _ => subjects(&record.event).contains(self),
        }
    }
}

/// The earlier record that an event answers.
pub fn answered(event: &Event) -> Option<Seq> {
    match event {
        Event::ProposalGranted { proposal } | Event::ProposalRefused { proposal, .. } => {
            Some(*proposal)
        }
        Event::ReservationClosed { reservation, .. } => Some(reservation.proposal),
        Event::Outcome { intent, .. } | Event::Settled { intent, .. } => Some(*intent),
        Event::BackedOff { cause, .. } | Event::Overtaken { cause, .. } => Some(*cause),
        _ => None,
    }
}

/// The pods, nodes and groups that an event names.
pub fn subjects(event: &Event) -> Vec<Subject> {
    let mut named = Named::default();
    named.event(event);
    named.0
}

#[derive(Default)]
struct Named(Vec<Subject>);

impl Named {
    fn pods<'a>(&mut self, keys: impl IntoIterator<Item = &'a ObjectKey>) -> &mut Self {
        self.0.extend(keys.into_iter().cloned().map(Subject::Pod));
        self
    }

    fn nodes<'a>(&mut self, names: impl IntoIterator<Item = &'a NodeName>) -> &mut Self {
        self.0.extend(names.into_iter().cloned().map(Subject::Node));
        self
    }

    fn groups<'a>(&mut self, ids: impl IntoIterator<Item = &'a GroupId>) -> &mut Self {
        self.0.extend(ids.into_iter().cloned().map(Subject::Group));
        self
    }

    fn capacity<'a>(
        &mut self,
        kind: Kind,
        keys: impl IntoIterator<Item = &'a ObjectKey>,
    ) -> &mut Self {
        let ids = keys.into_iter().map(|key| ObjectRef { kind, key: key.clone() });
        self.0.extend(ids.map(Subject::Capacity));
        self
    }

    fn new_nodes(&mut self, new_nodes: &[NewNode]) -> &mut Self {
        self.groups(new_nodes.iter().map(|new_node| &new_node.group))
            .pods(new_nodes.iter().flat_map(|new_node| &new_node.pods))
    }

    fn action(&mut self, action: &Action) -> &mut Self {
        self.nodes(action.node()).groups(action.group());
        match action {
            Action::Report { object, .. } => self.capacity(object.kind, [&object.key]),
            Action::Bind { pods, .. } => self.pods(pods.iter().map(|pod| &pod.key)),
            Action::Rank { pod, .. } | Action::Evict { pod, .. } | Action::Restart { pod, .. } => {
                self.pods([&pod.key])
            }
            _ => self,
        }
    }

    fn event(&mut self, event: &Event) -> &mut Self {
        match event {
            Event::PodSeen { pod } => self.pods([&pod.key]).nodes(pod.node()),
            Event::PodGone { pod } => self.pods([pod]),
            Event::PodsWaiting { pods, .. }
            | Event::ReservationClosed { reason: ReservationEnd::DidNotHelp { pods }, .. } => {
                self.pods(pods)
            }
            Event::NodeSeen { node } => self.nodes([&node.name]),
            Event::NodeKept {
                node,
                reason:
                    KeepReason::Blocked { pod, .. }
                    | KeepReason::NoRoom { pod, .. }
                    | KeepReason::SingleNode { pod }
                    | KeepReason::FewerZones { pod },
            }
            | Event::DrainAbandoned {
                node,
                reason:
                    AbandonReason::Blocked { pod, .. }
                    | AbandonReason::PodArrived { pod }
                    | AbandonReason::EvictionRefused { pod, .. }
                    | AbandonReason::PodLingered { pod }
                    | AbandonReason::PlanMissed { pod },
            } => self.nodes([node]).pods([pod]),
            Event::NodeGone { node }
            | Event::NodeUnneeded { node }
            | Event::NodeKept { node, .. }
            | Event::NodeDrained { node }
            | Event::DrainBlocked { node, .. }
            | Event::DrainOverdue { node, .. }
            | Event::DrainAbandoned { node, .. }
            | Event::ProposalRefused { reason: Refusal::NodeTaken { node }, .. } => {
                self.nodes([node])
            }
            Event::Halted { unready: nodes, .. } | Event::NodesPassedOver { nodes, .. } => {
                self.nodes(nodes)
            }
            Event::CooldownSet { subject: CooldownSubject::Node(node), .. }
            | Event::Overtaken {
                reason: Overtaking::NotDrained { node } | Overtaking::RemovalUnderWay { node },
                ..
            } => self.nodes([node]),
            Event::GroupSeen { group } => self.groups([&group.id]),
            Event::GroupGone { group }
            | Event::GroupUnreadable { group, .. }
            | Event::MachinesSeen { group, .. }
            | Event::TemplateLearned { group, .. }
            | Event::GroupRetried { group, .. }
            | Event::MachinesSpared { group, .. }
            | Event::MachinesOrphaned { group, .. }
            | Event::ResizeUndone { group, .. }
            | Event::ScaleUpTimedOut { group, .. }
            | Event::Settled { group, .. }
            | Event::CooldownSet { subject: CooldownSubject::Group(group), .. }
            | Event::Overtaken { reason: Overtaking::GroupRedefined { group }, .. }
            | Event::BackoffForgotten { scope: Scope::Group(group) }
            | Event::BackedOff { scope: Scope::Group(group), .. }
            | Event::ProposalRefused {
                reason: Refusal::Group { group, .. } | Refusal::GroupGone { group },
                ..
            } => self.groups([group]),
            Event::GroupBanned { group, node, pods, .. } => {
                self.groups([group]).nodes([node]).pods(pods)
            }
            Event::ObjectSeen { id, .. } | Event::ObjectGone { id } if id.kind.is_capacity() => {
                self.capacity(id.kind, [&id.key])
            }
            Event::BufferShort { buffer, .. } => self.capacity(Kind::CapacityBuffer, [buffer]),
            Event::RequestAdvanced { request, .. } => {
                self.capacity(Kind::ProvisioningRequest, [request])
            }
            Event::Planned { plan } => {
                self.new_nodes(&plan.new_nodes).capacity(Kind::ProvisioningRequest, &plan.request)
            }
            Event::DisruptionProposed { disruption }
            | Event::DisruptionSuggested { disruption } => self
                .nodes(&disruption.nodes)
                .new_nodes(&disruption.new_nodes)
                .nodes(disruption.transfers.iter().map(|transfer| &transfer.node))
                .pods(disruption.transfers.iter().flat_map(|transfer| &transfer.pods)),
            Event::Intent { action } | Event::Outcome { action, .. } => self.action(action),
            _ => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_group_id_may_hold_slashes_and_a_pod_needs_its_namespace() {
        assert_eq!("group/MachineSet/ns/a".parse(), Ok(Subject::Group("MachineSet/ns/a".into())));
        assert_eq!("pods/shop/web".parse(), Ok(Subject::Pod("shop/web".into())));
        for text in ["", "pod", "pod/web", "pod//web", "pod/shop/", "node/", "record/x", "job/a"] {
            assert_eq!(text.parse::<Subject>(), Err(SubjectError(text.into())));
        }
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn whatever_parses_prints_to_the_same_subject(text in "(pod|no|group|record)?[/a1+é]{0,8}") {
            if let Ok(subject) = text.parse::<Subject>() {
                prop_assert_eq!(subject.to_string().parse(), Ok(subject));
            }
        }
    }
}
