//! The controllers that keep each workload's pods in being.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use plimsoll_event::Event;
use plimsoll_model::*;

use super::{Cluster, Controller, Entry, Workload, key_of, scheduler::suits, scoring::shuffled};

/// A workload and its pods.
pub(super) struct Managed {
    pub def: Workload,
    spec: Shared<PodSpec>,
    /// The names of its owner objects and what each wants. Only a Deployment has several.
    revisions: Vec<(Text, u32)>,
    pods: BTreeSet<ObjectKey>,
    /// When it was last rescaled, or lost a pod otherwise than by an eviction from a sound machine.
    disturbed: Timestamp,
}

impl Managed {
    fn owner_kind(&self) -> Option<OwnerKind> {
        match self.def.controller {
            Controller::Deployment => Some(OwnerKind::ReplicaSet),
            Controller::StatefulSet => Some(OwnerKind::StatefulSet),
            Controller::Job(_) => Some(OwnerKind::Job),
            Controller::DaemonSet => Some(OwnerKind::DaemonSet),
            Controller::Custom => Some(OwnerKind::Custom),
            Controller::None => None,
        }
    }

    fn add_revision(&mut self) {
        let name = &self.def.key.name;
        let name = match self.def.controller {
            Controller::Deployment => format!("{name}-r{}", self.revisions.len() + 1).into(),
            _ => name.clone(),
        };
        self.revisions.push((name, 0));
    }
}

impl Cluster {
    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.iter().map(|managed| &managed.def)
    }

    pub fn pods_of(&self, workload: &str) -> Vec<Arc<Pod>> {
        let index = self.workload_index.get(&key_of(workload));
        index.map_or_else(Vec::new, |&index| self.owned(index).cloned().collect())
    }

    /// The pod's kind of controller, and how many pods its own revision wants.
    pub(crate) fn controller_of(&self, pod: &Pod) -> Option<(Controller, u32)> {
        let Managed { def, revisions, .. } = &self.workloads[self.pods.get(&pod.key)?.workload];
        let owner = pod.owner.as_ref()?;
        let (_, wanted) = revisions.iter().find(|(name, _)| *name == owner.name)?;
        Some((def.controller, *wanted))
    }

    /// The pods of the same owner that are not being deleted, this one included.
    pub(crate) fn siblings(&self, pod: &Pod) -> Vec<&Arc<Pod>> {
        let all = self.pods.get(&pod.key).into_iter().flat_map(|entry| self.owned(entry.workload));
        all.filter(|other| other.owner == pod.owner && other.deleting.is_none()).collect()
    }

    pub(crate) fn disturbed(&self, pod: &Pod) -> Option<Timestamp> {
        Some(self.workloads[self.pods.get(&pod.key)?.workload].disturbed)
    }

    pub(crate) fn note_disturbance(&mut self, pod: &ObjectKey) {
        if let Some(entry) = self.pods.get(pod) {
            self.workloads[entry.workload].disturbed = self.now;
        }
    }

    pub(crate) fn add(&mut self, mut def: Workload) {
        let namespace = ObjectKey::global(def.key.namespace.clone());
        let labels = [("kubernetes.io/metadata.name", def.key.namespace.clone())];
        self.put_object(
            ObjectRef { kind: Kind::Namespace, key: namespace },
            Object::Namespace(labels.into_iter().collect()),
        );
        if def.controller == Controller::DaemonSet {
            def = def.tolerate(CORDON_TAINT);
        }
        self.add_claim_template(&def);
        let index = self.workloads.len();
        let spec = Shared::new(def.spec.clone());
        self.workload_index.insert(def.key.clone(), index);
        let mut managed =
            Managed { def, spec, revisions: vec![], pods: BTreeSet::new(), disturbed: self.now };
        managed.add_revision();
        self.workloads.push(managed);
        self.stale.insert(index);
        self.stir();
    }

    pub(crate) fn scale(&mut self, workload: &ObjectKey, replicas: u32) -> Option<()> {
        self.touch(workload).map(|index| self.workloads[index].def.replicas = replicas)
    }

    /// Scales the pod's workload to nothing.
    pub(crate) fn withdraw(&mut self, pod: &ObjectKey) {
        if let Some(entry) = self.pods.get(pod) {
            self.scale(&self.workloads[entry.workload].def.key.clone(), 0);
        }
    }

    pub(crate) fn roll(&mut self, deployment: &ObjectKey) -> Option<()> {
        let index = self.touch(deployment)?;
        let managed = &mut self.workloads[index];
        (managed.def.controller == Controller::Deployment).then(|| managed.add_revision())
    }

    /// Adds a replica that is already running on a node, whatever the scheduler would say.
    pub(crate) fn place(&mut self, workload: &ObjectKey, node: &NodeName) -> Option<ObjectKey> {
        self.host(node)?;
        let index = self.touch(workload)?;
        let managed = &mut self.workloads[index];
        let ordinal = managed.def.replicas;
        let revision = managed.revisions.len() - 1;
        managed.def.replicas += 1;
        let key = match managed.def.controller {
            Controller::StatefulSet => self.create(index, revision, Some(ordinal), None),
            Controller::DaemonSet => self.create(index, revision, None, Some(node)),
            _ => self.create(index, revision, None, None),
        };
        self.bind(&key, node);
        self.edit_pod(&key, |pod| pod.ready = true);
        Some(key)
    }

    fn touch(&mut self, workload: &ObjectKey) -> Option<usize> {
        let index = *self.workload_index.get(workload)?;
        self.workloads[index].disturbed = self.now;
        self.stale.insert(index);
        self.stir();
        Some(index)
    }

    pub(super) fn owned(&self, index: usize) -> impl Iterator<Item = &Arc<Pod>> {
        self.workloads[index].pods.iter().filter_map(|key| self.pod(key))
    }

    /// The pods of one revision that are not being deleted.
    fn live(&self, index: usize, revision: usize) -> Vec<Arc<Pod>> {
        let (name, _) = &self.workloads[index].revisions[revision];
        let is_of_revision = |pod: &Pod| pod.owner.as_ref().is_none_or(|owner| owner.name == *name);
        self.owned(index).filter(|p| p.deleting.is_none() && is_of_revision(p)).cloned().collect()
    }

    pub(super) fn reconcile(&mut self, index: usize) {
        if self.workloads[index].def.controller == Controller::DaemonSet {
            return self.cover_nodes(index);
        }
        self.step_rollout(index);
        self.publish_owners(index);
        if self.workloads[index].def.controller == Controller::StatefulSet {
            return self.fill_ordinals(index);
        }
        for revision in 0..self.workloads[index].revisions.len() {
            let desired = self.workloads[index].revisions[revision].1 as usize;
            let mut live = self.live(index, revision);
            for _ in live.len()..desired {
                self.create(index, revision, None, None);
            }
            if live.len() > desired {
                let mut crowds = BTreeMap::<_, u32>::new();
                for pod in self.owned(index).filter(|pod| pod.deleting.is_none()) {
                    *crowds.entry(pod.node()).or_default() += 1;
                }
                let keep_first =
                    |pod: &Arc<Pod>| Reverse(self.claim_to_stay(pod, crowds[&pod.node()]));
                live.sort_by_cached_key(keep_first);
                // Deleting a bare pod lowers its workload's count, which is low enough already.
                let replicas = self.workloads[index].def.replicas;
                live[desired..].iter().for_each(|pod| self.delete_pod(&pod.key));
                self.workloads[index].def.replicas = replicas;
            }
        }
    }

    /// Scale-in takes the pod with the least of this, as the ReplicaSet controller does: unbound,
    /// unready, of low deletion cost, beside many siblings, and young by powers of two.
    fn claim_to_stay(&self, pod: &Pod, on_its_node: u32) -> impl Ord + use<> {
        let age = self.now.since(pod.created).0.as_nanos().checked_ilog2();
        let has_no_cost = pod.deletion_cost != DeletionCost::Ours;
        (
            pod.node().is_some(),
            pod.ready,
            has_no_cost,
            Reverse(on_its_node),
            age,
            shuffled(&pod.uid),
        )
    }

    /// Of the workloads with several pods on nodes, the share that has them all on one.
    pub fn single_node_share(&self) -> f64 {
        let (mut replicated, mut exposed) = (0, 0);
        for (index, _) in
            self.workloads().enumerate().filter(|(_, w)| w.controller != Controller::DaemonSet)
        {
            let mut nodes =
                self.owned(index).filter(|p| p.deleting.is_none()).filter_map(|p| p.node());
            if let (Some(first), Some(second)) = (nodes.next(), nodes.next()) {
                replicated += 1;
                exposed += u32::from(first == second && nodes.all(|node| node == first));
            }
        }
        f64::from(exposed) / f64::from(replicated.max(1))
    }

    /// A rolling update with a surge of 25% and 25% unavailable, as is the default.
    fn step_rollout(&mut self, index: usize) {
        let newest = self.workloads[index].revisions.len() - 1;
        let is_rolling = self.workloads[index].revisions[..newest].iter().any(|old| old.1 > 0);
        let ready = if is_rolling { self.live(index, newest) } else { vec![] };
        let ready = ready.iter().filter(|pod| pod.ready).count() as u32;
        let Managed { def, revisions, .. } = &mut self.workloads[index];
        let old: u32 = revisions[..newest].iter().map(|(_, desired)| desired).sum();
        let mut surplus = old.min((old + ready).saturating_sub(def.replicas - def.replicas / 4));
        let ceiling = (def.replicas + def.replicas.div_ceil(4)).saturating_sub(old - surplus);
        revisions[newest].1 = ceiling.max(revisions[newest].1).min(def.replicas);
        for (_, desired) in &mut revisions[..newest] {
            let cut = surplus.min(*desired);
            (*desired, surplus) = (*desired - cut, surplus - cut);
        }
    }

    fn publish_owners(&mut self, index: usize) {
        let managed = &self.workloads[index];
        let Some(kind) = managed.owner_kind().and_then(OwnerKind::watched) else { return };
        let key = managed.def.key.clone();
        for (name, desired) in managed.revisions.clone() {
            let deployment = (kind == Kind::ReplicaSet).then(|| key.name.clone());
            let owner = Owner { desired, deployment, ..Default::default() };
            self.put_object(ObjectRef { kind, key: key.sibling(&name) }, Object::Owner(owner));
        }
    }

    /// A StatefulSet's pod has a successor only once it is gone.
    fn fill_ordinals(&mut self, index: usize) {
        let Managed { def, pods, .. } = &self.workloads[index];
        let mut surplus = pods.clone();
        let missing: Vec<_> =
            (0..def.replicas).filter(|&n| !surplus.remove(&numbered(&def.key, n.into()))).collect();
        for ordinal in missing {
            self.create(index, 0, Some(ordinal), None);
        }
        surplus.iter().for_each(|key| self.delete_pod(key));
    }

    fn cover_nodes(&mut self, index: usize) {
        let Managed { def, spec, .. } = &self.workloads[index];
        let id = ObjectRef { kind: Kind::DaemonSet, key: def.key.clone() };
        let daemon_set = DaemonSet { labels: def.labels.clone(), spec: spec.clone() };
        let covered: BTreeSet<_> = self.owned(index).filter_map(|pod| pinned_to(pod)).collect();
        let bare =
            self.hosts().map(|host| &host.node).filter(|node| !covered.contains(&*node.name));
        let bare: Vec<_> = bare.filter(|node| suits(spec, node)).cloned().collect();
        let is_orphan = |pod: &&Arc<Pod>| pinned_to(pod).is_some_and(|n| self.host(n).is_none());
        let orphans: Vec<_> = self.owned(index).filter(is_orphan).cloned().collect();
        self.put_object(id, Object::DaemonSet(daemon_set));
        for node in bare {
            self.create(index, 0, None, Some(&node.name));
        }
        orphans.iter().for_each(|pod| self.drop_pod(&pod.key));
    }

    fn create(
        &mut self,
        index: usize,
        revision: usize,
        ordinal: Option<u32>,
        node: Option<&NodeName>,
    ) -> ObjectKey {
        self.serial += 1;
        let managed = &mut self.workloads[index];
        let key = numbered(&managed.def.key, ordinal.map_or(self.serial, u64::from));
        let spec = node.map_or_else(|| managed.spec.clone(), |node| pin(&managed.spec, node));
        let name = managed.revisions[revision].0.clone();
        let claim = managed.def.has_volume.then(|| Text::from(format!("data-{}", key.name)));
        let pod = Arc::new(Pod {
            key: key.clone(),
            uid: format!("uid-{}", self.serial).into(),
            created: self.now,
            labels: managed.def.labels.clone(),
            spec,
            owner: managed.owner_kind().map(|kind| OwnerRef { kind, name }),
            protected_until: managed.def.protected.then_some(Timestamp::NEVER),
            claims: claim.iter().cloned().collect(),
            ..Default::default()
        });
        managed.pods.insert(key.clone());
        if let Some(claim) = &claim {
            self.provision(key.sibling(claim));
        }
        self.facts.push(Event::PodSeen { pod: pod.clone() });
        self.put_claim(&pod, None);
        self.pods.insert(key.clone(), Entry { pod, workload: index, serial: self.serial });
        self.unbound.insert(self.serial, key.clone());
        key
    }

    /// A Job's pod has done its work.
    pub(super) fn finish(&mut self, key: &ObjectKey) {
        let Some(entry) = self.pods.get(key).filter(|e| e.pod.deleting.is_none()) else { return };
        let def = &mut self.workloads[entry.workload].def;
        def.replicas = def.replicas.saturating_sub(1);
        self.drop_pod(key);
    }

    pub(super) fn disown(&mut self, index: usize, pod: &Pod) {
        self.stale.insert(index);
        let Managed { def, pods, .. } = &mut self.workloads[index];
        pods.remove(&pod.key);
        if def.controller == Controller::None && pod.deleting.is_none() && pod.node().is_some() {
            def.replicas = def.replicas.saturating_sub(1);
        }
        if def.controller != Controller::StatefulSet {
            self.delete_claims(pod);
        }
    }
}

fn numbered(workload: &ObjectKey, number: u64) -> ObjectKey {
    workload.sibling(&format!("{}-{number}", workload.name).into())
}

/// A DaemonSet's pod names its node in its affinity, and goes through the scheduler.
fn pin(spec: &PodSpec, node: &NodeName) -> Shared<PodSpec> {
    let name = vec![Requirement::equals("metadata.name", node.0.clone())];
    let node_affinity = vec![NodeTerm { name, ..Default::default() }];
    Shared::new(PodSpec { node_affinity, ..spec.clone() })
}

pub(crate) fn pinned_to(pod: &Pod) -> Option<&str> {
    if !pod.is_daemon() {
        return None;
    }
    let term = pod.spec.node_affinity.first()?;
    Some(term.name.first()?.values.first()?)
}
