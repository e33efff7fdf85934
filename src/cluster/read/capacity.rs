//! CapacityBuffers, CapacityQuotas and ProvisioningRequests, and the ResourceQuotas that trim buffers.
//!
//! A CRD may be older or laxer than the API that it stands for, so each spec is checked here.

use plimsoll_model::*;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    meta::{TextMap, Wire, count, non_empty},
    parse,
    requests::{Amounts, Quantity},
    rules::LabelSelector,
    wire,
};

const POD_SETS_MAX: usize = 32;

wire! {
    struct Named {
        name: Text,
    }

    struct ScalableRef {
        api_group: Text,
        kind: Text,
        name: Text,
    }

    struct WireBuffer {
        pod_template_ref: Option<Named>,
        scalable_ref: Option<ScalableRef>,
        replicas: Value,
        percentage: Value,
        limits: Amounts,
    }

    struct Listed {
        resources: Amounts,
    }

    struct WireQuota {
        selector: LabelSelector,
        limits: Listed,
    }

    struct PodSet {
        pod_template_ref: Named,
        count: i64,
    }

    struct WireRequest {
        pod_sets: Vec<PodSet>,
        parameters: TextMap,
    }

    struct WireCondition {
        r#type: Text,
        status: Text,
        reason: Text,
        message: Text,
        observed_generation: i64,
        last_transition_time: Option<jiff::Timestamp>,
    }

    struct WireStatus {
        conditions: Vec<WireCondition>,
        replicas: Option<i64>,
        pod_template_ref: Option<Named>,
        pod_template_generation: i64,
        used: Option<Listed>,
    }

    pub struct Scopes {
        scopes: Vec<Text>,
        scope_selector: Option<Value>,
    }

    pub struct Usage {
        hard: Amounts,
        used: Amounts,
    }
}

/// A spec that cannot be used gives an object all the same, so that its status can say why.
pub fn object(kind: Kind, Wire { metadata, spec, status }: Wire<Value, Value>) -> Object {
    let text = |value: &Value| Text::from(value.as_str().unwrap_or_default());
    let (class, read) = match kind {
        Kind::CapacityBuffer => {
            let strategy = non_empty(&text(&spec["provisioningStrategy"]));
            (strategy.unwrap_or(ACTIVE_CAPACITY.into()), part(&spec).and_then(buffer))
        }
        Kind::CapacityQuota => (Text::default(), part(&spec).and_then(quota)),
        _ => (text(&spec["provisioningClassName"]), part(&spec).and_then(request)),
    };
    let malformed = |why: String| CapacitySpec::Malformed {
        message: Failure::new(FailureClass::Misconfigured, why).message,
    };
    Object::Capacity(Box::new(CapacityObject {
        created: metadata.created(),
        uid: Uid(metadata.uid),
        generation: metadata.generation,
        class,
        instance: text(&spec["parameters"]["processorInstance"]),
        spec: read.unwrap_or_else(malformed),
        status: read_status(kind, part(&status).unwrap_or_default()),
    }))
}

fn part<T: DeserializeOwned + Default>(value: &Value) -> Result<T, String> {
    if value.is_null() {
        return Ok(T::default());
    }
    parse(&value.to_string()).map_err(|error| {
        // The position is one in a text that the user has never seen.
        let cause = error.to_string();
        format!("the spec cannot be read: {}", cause.split(" at line ").next().unwrap_or_default())
    })
}

fn buffer(wire: WireBuffer) -> Result<CapacitySpec, String> {
    let shape = match (wire.pod_template_ref, wire.scalable_ref) {
        (Some(Named { name }), None) if !name.is_empty() => BufferShape::Template { name },
        (None, Some(ScalableRef { api_group, kind, name })) if !name.is_empty() => {
            let is_custom = !matches!(api_group.as_str(), "" | "apps" | "batch");
            BufferShape::Workload { kind, name, is_custom }
        }
        _ => return Err("the spec must name exactly one of podTemplateRef and scalableRef".into()),
    };
    let checked = |field: &str, value: Value| match value.as_i64() {
        Some(..0) => Err(format!("spec.{field} is negative")),
        None if !value.is_null() => Err(format!("spec.{field} is {value}, not a whole number")),
        number => Ok(number.map(count)),
    };
    let replicas = checked("replicas", wire.replicas)?;
    let percentage = checked("percentage", wire.percentage)?;
    let limits = amounts("spec.limits", &wire.limits)?;
    let has_share = percentage.is_some() && matches!(shape, BufferShape::Workload { .. });
    if replicas.is_none() && !has_share && limits.is_empty() {
        return Err("the spec needs replicas, limits, or a percentage of a scalableRef".into());
    }
    Ok(CapacitySpec::Buffer(BufferSpec { shape, replicas, percentage, limits }))
}

fn quota(wire: WireQuota) -> Result<CapacitySpec, String> {
    let nodes = wire.selector.read();
    for Requirement { key, operator, values } in &nodes.0 {
        let is_sound = match operator {
            Operator::In | Operator::NotIn => !values.is_empty(),
            Operator::Exists | Operator::DoesNotExist => values.is_empty(),
            _ => false,
        };
        if key.is_empty() || !is_sound {
            return Err(format!(
                "spec.selector has a bad term for {key:?}: In and NotIn need values, and Exists and DoesNotExist take none"
            ));
        }
    }
    let limits = amounts("spec.limits.resources", &wire.limits.resources)?;
    if limits.is_empty() {
        return Err("spec.limits.resources is empty".into());
    }
    let is_known = |name: &str| {
        ["nodes", "cpu", "memory", "ephemeral-storage", "pods"].contains(&name)
            || name.starts_with("hugepages-")
            || name.contains('/')
    };
    if let Some(name) = limits.keys().find(|name| !is_known(name)) {
        return Err(format!(
            "spec.limits.resources has {name:?}, which no node has: use nodes, cpu, memory or a name with a domain"
        ));
    }
    Ok(CapacitySpec::Quota(QuotaSpec { nodes, limits }))
}

fn request(wire: WireRequest) -> Result<CapacitySpec, String> {
    if !(1..=POD_SETS_MAX).contains(&wire.pod_sets.len()) {
        return Err(format!("spec.podSets must have 1 to {POD_SETS_MAX} entries"));
    }
    let is_bad = |set: &PodSet| set.count < 1 || set.pod_template_ref.name.is_empty();
    if let Some(index) = wire.pod_sets.iter().position(is_bad) {
        return Err(format!("spec.podSets[{index}] needs a podTemplateRef and a count above 0"));
    }
    let sets = wire.pod_sets.into_iter().map(|set| (set.pod_template_ref.name, count(set.count)));
    let pod_sets: Vec<_> = sets.collect();
    if pod_sets.iter().map(|(_, pods)| u64::from(*pods)).sum::<u64>() > IMAGINED_PODS_MAX.into() {
        return Err(format!("spec.podSets asks for more than {IMAGINED_PODS_MAX} pods"));
    }
    let no_retry = wire.parameters.get("noRetry").is_some_and(|value| value == "true");
    Ok(CapacitySpec::Request(RequestSpec { pod_sets, no_retry }))
}

fn read_status(kind: Kind, wire: WireStatus) -> CapacityStatus {
    let condition = |wire: WireCondition| StatusCondition {
        name: wire.r#type,
        holds: wire.status == "True",
        reason: wire.reason,
        message: wire.message,
        generation: wire.observed_generation,
        since: wire.last_transition_time.map(Into::into).unwrap_or_default(),
    };
    CapacityStatus {
        conditions: wire.conditions.into_iter().map(condition).collect(),
        buffer: (kind == Kind::CapacityBuffer).then(|| BufferStatus {
            replicas: wire.replicas.map(count),
            template: wire.pod_template_ref.map(|to| (to.name, wire.pod_template_generation)),
        }),
        used: wire.used.and_then(|used| amounts("", &used.resources).ok()),
    }
}

fn amounts(field: &str, wire: &Amounts) -> Result<ResourceAmounts, String> {
    let read = |(name, quantity): (&Text, &Quantity)| match amount(name, quantity) {
        Ok(amount @ 0..) => Ok((name.clone(), amount)),
        Ok(_) => Err(format!("{field}.{name} is negative")),
        Err(error) => Err(format!("{field}.{name}: {error}")),
    };
    wire.iter().map(read).collect()
}

fn amount(resource: &str, quantity: &Quantity) -> Result<i64, QuantityError> {
    let text = match quantity {
        Quantity::Text(text) => text.to_string(),
        Quantity::Number(number) => number.to_string(),
    };
    if resource == "cpu" { parse_millis(&text) } else { parse_units(&text) }
}

/// What new pods may still request. A quota with scopes covers only some pods, and is left out.
pub fn resource_quota(wire: Wire<Scopes, Usage>) -> Result<Object, QuantityError> {
    let Wire { spec, status, .. } = wire;
    let mut left = ResourceAmounts::new();
    let covers_all = spec.scopes.is_empty() && spec.scope_selector.is_none();
    for (key, hard) in status.hard.iter().filter(|_| covers_all) {
        let resource = match key.as_str() {
            "count/pods" => "pods",
            key => key.strip_prefix("requests.").unwrap_or(key),
        };
        let used = status.used.get(key).map_or(Ok(0), |used| amount(resource, used))?;
        let free = amount(resource, hard)?.saturating_sub(used).max(0);
        let least = left.entry(resource.into()).or_insert(free);
        *least = free.min(*least);
    }
    Ok(Object::ResourceQuota { left })
}
