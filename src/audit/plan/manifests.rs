//! Does for manifests what a control plane would: makes their pods, and fills in their status.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_cluster::{convert, is_built_in};
use plimsoll_event::Event;
use plimsoll_model::*;
use plimsoll_sim::Availability;
use serde_json::{Value, json};

use super::{PlanInput, fields, files::Manifest};
use crate::{Result, lineage, phrase};

/// Twice what Kubernetes supports.
const PODS_MAX: usize = 300_000;
const NAME_BYTES_MAX: usize = 253;

pub(super) fn add(given: &mut PlanInput, manifests: &[Manifest], is_live: bool) -> Result<()> {
    let mut skipped = BTreeMap::<_, usize>::new();
    for manifest in manifests {
        check_spelling(manifest)?;
        check_bounds(manifest)?;
        fields::check(manifest)?;
        let object = normalised(manifest)?;
        match convert(&object).map_err(|error| manifest.invalid(error))? {
            Some(Event::ObjectGone { id }) => {
                given
                    .notes
                    .push(format!("{} {} cannot be read, and is left out.", id.kind, id.key));
            }
            Some(Event::ObjectSeen { id, .. })
                if id.kind.is_capacity() && !given.state.settings.watches(id.kind) =>
            {
                let flag = match id.kind {
                    Kind::CapacityQuota => "--capacity-quotas-enabled",
                    Kind::ProvisioningRequest => "--enable-provisioning-requests",
                    _ => {
                        "--capacity-buffer-controller-enabled and --capacity-buffer-pod-injection-enabled"
                    }
                };
                given.notes.push(format!("{} {} is left out: it needs {flag}.", id.kind, id.key));
            }
            Some(event) => given.assume([event]),
            None if controller_kind(&object).is_some() => {}
            None => *skipped.entry(kind_of(&object)).or_default() += 1,
        }
    }
    let mut replicas = count_replicas(given);
    for manifest in manifests {
        add_pods(given, manifest, &mut replicas)?;
    }
    manifests.iter().try_for_each(|manifest| settle_budget(given, manifest))?;
    if !skipped.is_empty() {
        let kinds =
            skipped.iter().filter_map(|(kind, count)| Some(format!("{count} {}", kind.as_ref()?)));
        given.notes.push(format!("Left out: {}.", kinds.collect::<Vec<_>>().join(", ")));
    }
    if !is_live {
        assume_owners(given);
        let cluster = &given.state.cluster;
        if !cluster.nodes.is_empty()
            && cluster.objects_of(Kind::PodDisruptionBudget, None).next().is_none()
        {
            given.notes.push("The files have no PodDisruptionBudget, so none is counted.".into());
        }
    }
    Ok(())
}

/// With its version, where another version of it would have been read.
fn kind_of(object: &Value) -> Option<String> {
    let (kind, version) = (object["kind"].as_str()?, object["apiVersion"].as_str());
    let is_older =
        |version: &&str| version.starts_with("resource.k8s.io/v1") && version.contains("beta");
    Some(
        version
            .filter(is_older)
            .map_or_else(|| kind.into(), |old| format!("{kind} of {old}, not v1")),
    )
}

/// Silently skipping a workload because of a typo would make the plan look cheaper than it is.
fn check_spelling(manifest: &Manifest) -> Result<()> {
    const KINDS: [&str; 14] = [
        "PodTemplate",
        "DeviceClass",
        "ResourceSlice",
        "ResourceClaim",
        "ResourceClaimTemplate",
        "Pod",
        "Node",
        "Deployment",
        "ReplicaSet",
        "ReplicationController",
        "StatefulSet",
        "DaemonSet",
        "Job",
        "PodDisruptionBudget",
    ];
    let field = |name: &str| manifest.object[name].as_str().unwrap_or_default();
    let kind = field("kind");
    let is_near = |known: &&str| {
        kind.len().abs_diff(known.len()) <= 1
            && strsim::osa_distance(&kind.to_lowercase(), &known.to_lowercase()) <= 1
    };
    match KINDS.into_iter().find(is_near) {
        Some(known) if known != kind && is_built_in(field("apiVersion")) => {
            Err(manifest.invalid(format!("there is no kind {kind}; did you mean {known}?")))
        }
        _ => Ok(()),
    }
}

/// Refuses what the API server would, where that would mislead the plan or exhaust memory.
fn check_bounds(manifest: &Manifest) -> Result<()> {
    for field in ["name", "generateName", "namespace"] {
        if manifest.object["metadata"][field]
            .as_str()
            .is_some_and(|name| name.len() > NAME_BYTES_MAX)
        {
            return Err(manifest.invalid(format!(
                "metadata.{field} is longer than the limit of {NAME_BYTES_MAX} characters"
            )));
        }
    }
    let specs =
        ["/spec", "/spec/template/spec"].iter().filter_map(|path| manifest.object.pointer(path));
    let lists = specs.flat_map(|spec| [&spec["containers"], &spec["initContainers"]]);
    for container in lists.filter_map(Value::as_array).flatten() {
        let amounts = ["requests", "limits"].map(|kind| container["resources"][kind].as_object());
        for (name, amount) in amounts.into_iter().flatten().flatten() {
            let text = amount.as_str().map_or_else(|| amount.to_string(), String::from);
            if text
                .trim_start()
                .strip_prefix('-')
                .is_some_and(|rest| parse_millis(rest).is_ok_and(|millis| millis > 0))
            {
                return Err(
                    manifest.invalid(format!("{name} is {amount}, and may not be negative"))
                );
            }
        }
    }
    Ok(())
}

/// Makes up a name where the server would, and reads the counts that people quote.
fn normalised(manifest: &Manifest) -> Result<Value> {
    let mut object = manifest.object.clone();
    let counts =
        ["replicas", "parallelism", "completions", "priority", "terminationGracePeriodSeconds"];
    let is_ours = controller_kind(&object).is_some()
        || object["kind"] == "Pod"
        || object["kind"] == "DaemonSet";
    if is_ours && object["metadata"]["name"].as_str().is_none_or(str::is_empty) {
        let kind = object["kind"].as_str().unwrap_or_default();
        let prefix = object["metadata"]["generateName"].as_str();
        let prefix =
            prefix.ok_or_else(|| manifest.invalid(format!("a {kind} has no metadata.name")))?;
        let suffix = blake3::hash(manifest.place.as_bytes()).to_hex();
        object["metadata"]["name"] = format!("{prefix}{}", &suffix[..8]).into();
    }
    for (spec, name) in
        ["/spec", "/spec/template/spec"].iter().flat_map(|spec| counts.map(|name| (spec, name)))
    {
        let Some(field) =
            object.pointer_mut(&format!("{spec}/{name}")).filter(|f| is_ours && !f.is_null())
        else {
            continue;
        };
        let number = field.as_f64().or_else(|| field.as_str()?.trim().parse().ok());
        let number = number.filter(|number| number.fract() == 0.0).map(|number| number as i64);
        let number = number.filter(|&number| number >= 0 || name == "priority");
        *field = number
            .ok_or_else(|| manifest.invalid(format!("{name} is {field}, not a whole number")))?
            .into();
    }
    Ok(object)
}

/// The kind of owner that this object's pods have.
fn controller_kind(object: &Value) -> Option<OwnerKind> {
    if !is_built_in(object["apiVersion"].as_str().unwrap_or_default()) {
        return None;
    }
    match object["kind"].as_str()? {
        "Deployment" | "ReplicaSet" => Some(OwnerKind::ReplicaSet),
        "ReplicationController" => Some(OwnerKind::ReplicationController),
        "StatefulSet" => Some(OwnerKind::StatefulSet),
        "Job" => Some(OwnerKind::Job),
        _ => None,
    }
}

type Replicas = BTreeMap<(ObjectKey, OwnerKind), usize>;

/// Pods count towards their owner and its Deployment. Where the ReplicaSet was not dumped, its name
/// is the Deployment's and the pod's template hash.
fn count_replicas(PlanInput { state, .. }: &PlanInput) -> Replicas {
    let mut replicas = Replicas::new();
    for pod in state.cluster.pods.values().filter(|pod| pod.deleting.is_none()) {
        let Some(((kind, name), owner)) = lineage::controller(state, pod).zip(pod.owner.as_ref())
        else {
            continue;
        };
        let hash = if name == owner.name { pod.labels.get("pod-template-hash") } else { None };
        let unhashed = hash.and_then(|hash| name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        let deployment = unhashed.map_or_else(|| name.clone(), Text::from);
        for name in std::collections::BTreeSet::from([deployment, owner.name.clone()]) {
            *replicas.entry((pod.key.sibling(&name), kind)).or_default() += 1;
        }
    }
    replicas
}

/// Adds the pods that a workload wants and the input does not have.
fn add_pods(given: &mut PlanInput, manifest: &Manifest, replicas: &mut Replicas) -> Result<()> {
    let Some(kind) = controller_kind(&manifest.object) else { return Ok(()) };
    let mut object = normalised(manifest)?;
    object["kind"] = kind.to_string().into();
    let converted = convert(&object).map_err(|error| manifest.invalid(error))?;
    let Some(Event::ObjectSeen { id, object: seen }) = converted else {
        return Err(manifest.invalid("its metadata, spec or status cannot be read"));
    };
    let Object::Owner(owner) = &*seen else { return Ok(()) };
    let present = replicas.entry((id.key.clone(), kind)).or_default();
    let missing = (owner.desired as usize).saturating_sub(*present);
    // A Deployment's pods are added for the Deployment, so not again for its ReplicaSet.
    if missing == 0 || owner.deployment.is_some() {
        return Ok(());
    }
    if given.state.cluster.pods.len() + missing > PODS_MAX {
        return Err(
            manifest.invalid(format!("it takes the input past the limit of {PODS_MAX} pods"))
        );
    }
    *present += missing;
    let model =
        model_pod(&object, &id.key).ok_or_else(|| manifest.invalid("it has no pod template"))?;
    let owner = Some(OwnerRef { kind, name: id.key.name.clone() });
    let keys = (0..).map(|number| id.key.sibling(&format!("{}-{number}", id.key.name).into()));
    let pods: Vec<_> = (keys
        .filter(|key| !given.state.cluster.pods.contains_key(key))
        .take(missing))
    .map(|key| Pod { uid: key.to_string().into(), key, owner: owner.clone(), ..Pod::clone(&model) })
    .map(|pod| Event::PodSeen { pod: Arc::new(pod) })
    .collect();
    if object["spec"]["volumeClaimTemplates"].is_array() {
        given.notes.push(format!("The volume claim templates of {} are left out.", id.key));
    }
    given.assume([Event::ObjectSeen { id, object: seen }].into_iter().chain(pods));
    Ok(())
}

/// The name of a workload that no other controls, and a pod of it.
pub(super) fn template(manifest: &Manifest) -> Result<Option<(ObjectKey, Pod)>> {
    let Some(kind) = controller_kind(&manifest.object) else { return Ok(None) };
    let mut object = normalised(manifest)?;
    object["kind"] = kind.to_string().into();
    let Ok(Some(Event::ObjectSeen { id, object: seen })) = convert(&object) else {
        return Ok(None);
    };
    let is_top = matches!(&*seen, Object::Owner(owner) if owner.deployment.is_none());
    let owner = Some(OwnerRef { kind, name: id.key.name.clone() });
    let pod = model_pod(&object, &id.key).filter(|_| is_top);
    Ok(pod.map(|pod| (id.key, Pod { owner, ..Pod::clone(&pod) })))
}

/// A budget's name, and what its spec asks for.
pub(super) fn availability(
    Manifest { object, .. }: &Manifest,
) -> Option<(ObjectKey, Availability)> {
    use Availability::*;
    let Ok(Some(Event::ObjectSeen { id, .. })) = convert(object) else { return None };
    let read = |name: &str, count: fn(u32) -> Availability, share: fn(u32) -> Availability| {
        let field = &object["spec"][name];
        let text = field.as_str().map_or_else(|| field.to_string(), String::from);
        text.strip_suffix('%').map_or(text.parse().map(count), |n| n.parse().map(share)).ok()
    };
    let availability = read("maxUnavailable", MaxUnavailable, MaxUnavailablePercent)
        .or_else(|| read("minAvailable", MinAvailable, MinAvailablePercent));
    availability.filter(|_| id.kind == Kind::PodDisruptionBudget).map(|stated| (id.key, stated))
}

fn model_pod(workload: &Value, key: &ObjectKey) -> Option<Arc<Pod>> {
    let template = &workload["spec"]["template"];
    let labels = &template["metadata"]["labels"];
    let annotations = &template["metadata"]["annotations"];
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": labels, "annotations": annotations});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.get("spec")?});
    match convert(&pod).ok()?? {
        Event::PodSeen { pod } => Some(pod),
        _ => None,
    }
}

/// Works out what a budget with no status allows, as if every pod were ready.
fn settle_budget(given: &mut PlanInput, manifest: &Manifest) -> Result<()> {
    let object = &manifest.object;
    if object["kind"] != "PodDisruptionBudget" || object["status"]["observedGeneration"].is_number()
    {
        return Ok(());
    }
    let Ok(Some(Event::ObjectSeen { id, object: seen })) = convert(object) else { return Ok(()) };
    let Object::Budget(budget @ Budget { selector, .. }) = &*seen else { return Ok(()) };
    let covers =
        |pod: &&Arc<Pod>| pod.key.namespace == id.key.namespace && selector.matches(&pod.labels);
    let pods = given.state.cluster.pods.values().filter(covers).count() as u64;
    let amount = |name: &str| {
        let field = &object["spec"][name];
        let text = field.as_str().map_or_else(|| field.to_string(), String::from);
        let number = match text.strip_suffix('%') {
            Some(percent) => percent.parse().map(|n: u64| n.saturating_mul(pods).div_ceil(100)),
            None => text.parse(),
        };
        let invalid =
            |_| manifest.invalid(format!("{name} is {field}, not a count or a percentage"));
        (!field.is_null()).then(|| number.map_err(invalid)).transpose()
    };
    let spare = amount("minAvailable")?.map(|least| pods.saturating_sub(least));
    let allowed = amount("maxUnavailable")?.or(spare).unwrap_or(0).min(pods) as u32;
    let object = Arc::new(Object::Budget(Budget { allowed, ..budget.clone() }));
    given.assume([Event::ObjectSeen { id, object }]);
    Ok(())
}

/// A dump of only nodes and pods would otherwise show every pod as having lost its controller.
fn assume_owners(given: &mut PlanInput) {
    let cluster = &given.state.cluster;
    let mut missing = BTreeMap::new();
    for pod in cluster.pods.values() {
        let Some((owner, kind)) = pod.owner.as_ref().and_then(|o| Some((o, o.kind.watched()?)))
        else {
            continue;
        };
        let id = ObjectRef { kind, key: pod.key.sibling(&owner.name) };
        if !cluster.objects.contains_key(&id) {
            missing.entry(id).or_insert_with(|| match kind {
                Kind::DaemonSet => Object::DaemonSet(DaemonSet {
                    labels: pod.labels.clone(),
                    spec: pod.spec.clone(),
                }),
                _ => {
                    let desired = cluster.replicas(&pod.key.namespace, owner);
                    Object::Owner(Owner { desired, ..Owner::default() })
                }
            });
        }
    }
    if !missing.is_empty() {
        let count = phrase::count(missing.len(), "controller");
        given.notes.push(format!("The files lack {count} of their pods, taken to exist."));
    }
    given.assume(
        missing.into_iter().map(|(id, object)| Event::ObjectSeen { id, object: Arc::new(object) }),
    );
}
