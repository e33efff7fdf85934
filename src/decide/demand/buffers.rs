//! CapacityBuffers: spare room in the shape of a pod template, or of a workload's pods.

use std::{cmp::Reverse, sync::Arc};

use plimsoll_model::{
    ACTIVE_CAPACITY, BufferShape, BufferSpec, BufferStatus, CapacityObject, CapacitySpec,
    IMAGINED_PODS_MAX, Kind, Object, ObjectKey, OwnerKind, OwnerRef, Pod, ResourceAmounts, Text,
};
use plimsoll_state::{Cluster, State};
use rustc_hash::FxHashMap;

use super::{Demand, Room, Source, Want, requests::pod_template};

pub struct Buffer<'a> {
    pub key: &'a ObjectKey,
    pub object: &'a CapacityObject,
    /// Or why it has none.
    pub chunks: Result<Chunks, String>,
}

pub struct Chunks {
    /// Has the buffer's key.
    pub pod: Arc<Pod>,
    pub count: u32,
    /// The name and generation of the PodTemplate.
    pub template: Option<(Text, i64)>,
    /// The ResourceQuota that allows no more.
    pub trimmed_by: Option<Text>,
}

pub fn is_on(state: &State) -> bool {
    state.settings.capacity_buffer_pod_injection_enabled
        && state.cluster.objects_of(Kind::CapacityBuffer, None).next().is_some()
}

/// The largest chunks first, as they are the hardest to find room for.
pub fn demands(state: &State) -> Vec<Demand> {
    if !is_on(state) {
        return vec![];
    }
    let mut all: Vec<_> = all(state).into_iter().filter_map(|one| one.chunks.ok()).collect();
    all.retain(|chunks| chunks.count > 0);
    all.sort_by_key(|chunks| {
        let requests = &chunks.pod.spec.requests;
        Reverse((requests.gpus(), requests.cpu, requests.memory))
    });
    let room =
        |Chunks { pod, count, .. }| Room { template: pod, count: count as usize, spot: None };
    let demand = |chunks| Demand { source: Source::Buffer, want: Want::Room(room(chunks)) };
    all.into_iter().map(demand).collect()
}

/// The buffers that are ours. The oldest comes first, and has the first claim on a ResourceQuota.
pub fn all(state: &State) -> Vec<Buffer<'_>> {
    let cluster = &state.cluster;
    let mut quotas = FxHashMap::default();
    let mut buffers = vec![];
    for (key, object) in cluster.capacity_objects(Kind::CapacityBuffer) {
        let chunks = match &object.spec {
            _ if object.class != ACTIVE_CAPACITY => continue,
            _ if !state.settings.capacity_buffer_controller_enabled => {
                as_stated(cluster, key, object)
            }
            CapacitySpec::Buffer(spec) => {
                as_specified(cluster, key, spec).map(|chunks| trimmed(cluster, chunks, &mut quotas))
            }
            CapacitySpec::Malformed { message } => Err(message.to_string()),
            _ => continue,
        };
        buffers.push(Buffer { key, object, chunks });
    }
    buffers
}

/// What another controller has made of the spec.
fn as_stated(
    cluster: &Cluster,
    key: &ObjectKey,
    object: &CapacityObject,
) -> Result<Chunks, String> {
    let status = &object.status;
    match status.holding("ReadyForProvisioning").and(status.buffer.as_ref()) {
        Some(BufferStatus { replicas: Some(count), template: Some((name, _)) }) => {
            Ok(Chunks { count: IMAGINED_PODS_MAX.min(*count), ..of_template(cluster, key, name)? })
        }
        _ => {
            Err("no controller has made it ready, and capacity_buffer_controller_enabled is off"
                .into())
        }
    }
}

fn as_specified(cluster: &Cluster, key: &ObjectKey, spec: &BufferSpec) -> Result<Chunks, String> {
    let (chunks, share) = match &spec.shape {
        BufferShape::Template { name } => (of_template(cluster, key, name)?, None),
        BufferShape::Workload { kind, name, is_custom } => {
            let target = key.sibling(name);
            let (pod, replicas) = workload(cluster, &target, kind, *is_custom)?;
            let share = |percent| (u64::from(percent) * u64::from(replicas)).div_ceil(100);
            (shaped_like(key, pod, None)?, spec.percentage.map(share))
        }
    };
    let wanted = spec.replicas.map(u64::from).max(share);
    let count = wanted.into_iter().chain(allowed_by(&spec.limits, &chunks.pod)).min();
    let count = count.ok_or("spec.limits names no resource that its pods request")?;
    Ok(Chunks { count: count.min(IMAGINED_PODS_MAX.into()) as u32, ..chunks })
}

fn of_template(cluster: &Cluster, key: &ObjectKey, name: &Text) -> Result<Chunks, String> {
    let (pod, generation) = pod_template(cluster, key.sibling(name))
        .ok_or_else(|| format!("there is no PodTemplate {name}"))?;
    shaped_like(key, &pod, Some((name.clone(), generation)))
}

/// A chunk has no volumes: those of one replica say nothing of where the next may go.
fn shaped_like(
    key: &ObjectKey,
    pod: &Pod,
    template: Option<(Text, i64)>,
) -> Result<Chunks, String> {
    if let Some(what) = &pod.spec.unmodelled {
        return Err(format!("Plimsoll cannot simulate its pods ({what})"));
    }
    if !pod.spec.device_claims.is_empty() {
        return Err("no room is kept for pods with dynamic resource claims".into());
    }
    let (labels, spec) = (pod.labels.clone(), pod.spec.clone());
    let pod = Arc::new(Pod { key: key.clone(), labels, spec, ..Default::default() });
    Ok(Chunks { pod, count: 0, template, trimmed_by: None })
}

/// A workload's newest pod, and how many replicas it wants.
fn workload<'a>(
    cluster: &'a Cluster,
    key: &'a ObjectKey,
    kind: &str,
    is_custom: bool,
) -> Result<(&'a Pod, u32), String> {
    let owner_kind = match kind {
        _ if is_custom => OwnerKind::ReplicaSet,
        "Deployment" | "ReplicaSet" => OwnerKind::ReplicaSet,
        "StatefulSet" => OwnerKind::StatefulSet,
        "ReplicationController" => OwnerKind::ReplicationController,
        "Job" => OwnerKind::Job,
        _ => return Err(format!("a {kind} has no replicas to take a share of")),
    };
    let (name, namespace) = (Some(&key.name), Some(&key.namespace));
    let mut owners = vec![];
    let mut replicas = 0_u32;
    for (own, object) in
        owner_kind.watched().into_iter().flat_map(|k| cluster.objects_of(k, namespace))
    {
        let Object::Owner(owner) = object else { continue };
        let stands_for = match kind {
            _ if is_custom => owner.parent.as_ref(),
            "Deployment" => owner.deployment.as_ref(),
            _ => Some(&own.name),
        };
        if stands_for == name {
            owners.push(OwnerRef { kind: owner_kind, name: own.name.clone() });
            replicas = replicas.saturating_add(owner.desired);
        }
    }
    // An operator that makes its pods itself says how many it wants only by making them.
    if is_custom && owners.is_empty() {
        let owner = OwnerRef { kind: OwnerKind::Custom, name: key.name.clone() };
        replicas = cluster.replicas(&key.namespace, &owner);
        owners.push(owner);
    }
    let is_its = |pod: &&Arc<Pod>| pod.owner.as_ref().is_some_and(|owner| owners.contains(owner));
    let newest = cluster.pods_in(namespace).filter(is_its).max_by_key(|pod| pod.created);
    let pod = newest.ok_or_else(|| format!("no pod of {kind} {} shows its shape", key.name))?;
    Ok((pod, replicas))
}

/// How many such pods the amounts allow. `None` if they request none of those resources.
fn allowed_by(amounts: &ResourceAmounts, pod: &Pod) -> Option<u64> {
    let requests = pod.spec.requests.iter();
    let allowed = requests.filter_map(|(name, size)| amounts.get(name)?.checked_div(size));
    allowed.min().map(|count| count.max(0) as u64)
}

/// Room is of no use to pods that the namespace may not create. `quotas` is what earlier buffers left.
fn trimmed(
    cluster: &Cluster,
    mut chunks: Chunks,
    quotas: &mut FxHashMap<Text, Vec<(Text, ResourceAmounts)>>,
) -> Chunks {
    let pod = chunks.pod.clone();
    let quotas = quotas.entry(pod.key.namespace.clone()).or_insert_with(|| {
        let all = cluster.objects_of(Kind::ResourceQuota, Some(&pod.key.namespace));
        let amounts = |(key, object): (&ObjectKey, &Object)| match object {
            Object::ResourceQuota { left } => Some((key.name.clone(), left.clone())),
            _ => None,
        };
        all.filter_map(amounts).collect()
    });
    for (name, left) in quotas.iter() {
        if let Some(allowed) = allowed_by(left, &pod).filter(|&n| n < chunks.count.into()) {
            (chunks.count, chunks.trimmed_by) = (allowed as u32, Some(name.clone()));
        }
    }
    for (resource, left) in quotas.iter_mut().flat_map(|(_, left)| left) {
        let taken = pod.spec.requests.get(resource).saturating_mul(chunks.count.into());
        *left = left.saturating_sub(taken);
    }
    chunks
}
