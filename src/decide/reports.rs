//! The status that each CapacityBuffer, CapacityQuota and ProvisioningRequest is to have.

use std::sync::Arc;

use plimsoll_event::{Action, RequestMiss, RequestStage};
use plimsoll_model::{
    BufferStatus, CapacityObject, CapacitySpec, CapacityStatus, Kind, ObjectKey, ObjectRef, Span,
    StatusCondition,
};
use plimsoll_state::State;

use crate::{
    Output,
    demand::{
        buffers::{self, Buffer},
        requests::{self, Request},
    },
};

/// How long the watch gets to show a write, and how long a failed one is not repeated.
const REPEAT_AFTER: Span = Span::secs(15);
const IN_FLIGHT_MAX: usize = 64;
/// A reason can name every group, and the API server takes 32,768 characters.
const MESSAGE_CHARS_MAX: usize = 2000;

const SERVED: &str = "Plimsoll serves this request";
const HAS_ROOM: &str = "all its pods have room on ready nodes";
const RESOLVED: &str = "its shape and size are known";
const UNTRIMMED: &str = "no ResourceQuota trims it";
const KEPT: &str = "its room is bought and kept";
const ENFORCED: &str = "it is enforced";
/// The messages that hold no name.
pub const FIXED_MESSAGES: [&str; 6] = [SERVED, HAS_ROOM, RESOLVED, UNTRIMMED, KEPT, ENFORCED];

/// A condition's type, whether it holds, its reason and its message.
type Finding = (&'static str, bool, &'static str, String);

pub fn write_all(state: &State, out: &mut Output) {
    let is_report = |action: &&Action| matches!(action, Action::Report { .. });
    let in_flight = state.work.intents.values().filter(is_report).count();
    let due = capacity_statuses(state).into_iter().filter_map(|(object, status)| {
        let uid = state.cluster.capacity_object(&object)?.uid.clone();
        is_due(state, &object, &status, out).then(|| Action::Report {
            object,
            uid,
            status: Arc::new(status),
        })
    });
    let due: Vec<_> = due.take(IN_FLIGHT_MAX.saturating_sub(in_flight)).collect();
    due.into_iter().for_each(|report| out.emit(report));
}

fn is_due(state: &State, id: &ObjectRef, wanted: &CapacityStatus, out: &mut Output) -> bool {
    let Some(entry) = state.cluster.objects.get(id) else { return false };
    if entry.object.as_capacity().is_some_and(|object| object.status.shows(wanted)) {
        return false;
    }
    match state.work.capacity.reports.get(id) {
        Some(last) if state.work.intents.contains_key(&last.intent) => false,
        Some(last) if last.is_pretended && !state.settings.dry_run => true,
        // A write that left no trace, as when an old CRD drops a field, would leave none again.
        Some(last) if *last.status == *wanted => {
            (!last.is_done || entry.changed >= last.at)
                && out.due_or_requeue(last.at + REPEAT_AFTER)
        }
        _ => true,
    }
}

/// Of every object that is ours to report on.
pub fn capacity_statuses(state: &State) -> Vec<(ObjectRef, CapacityStatus)> {
    let settings = &state.settings;
    let id = |kind, key: &ObjectKey| ObjectRef { kind, key: key.clone() };
    let mut all = vec![];
    for request in requests::all(state) {
        all.push((id(Kind::ProvisioningRequest, request.key), of_request(&request)));
    }
    if settings.watches(Kind::CapacityBuffer) {
        for buffer in buffers::all(state) {
            all.push((id(Kind::CapacityBuffer, buffer.key), of_buffer(state, &buffer)));
        }
    }
    if settings.capacity_quotas_enabled {
        for (key, quota) in state.cluster.capacity_objects(Kind::CapacityQuota) {
            all.push((id(Kind::CapacityQuota, key), of_quota(state, quota)));
        }
    }
    all.retain(|(_, status)| !status.conditions.is_empty());
    all
}

fn with_conditions(object: &CapacityObject, findings: Vec<Finding>) -> CapacityStatus {
    let condition = |(name, holds, reason, message): Finding| StatusCondition {
        name: name.into(),
        holds,
        reason: reason.into(),
        message: message.chars().take(MESSAGE_CHARS_MAX).collect(),
        generation: object.generation,
        ..Default::default()
    };
    CapacityStatus {
        conditions: findings.into_iter().map(condition).collect(),
        ..Default::default()
    }
}

/// Kueue admits a workload on `Provisioned`, and until then shows that condition's message.
fn of_request(request: &Request<'_>) -> CapacityStatus {
    let stage = &request.progress.stage;
    let standing = format!("the request {stage}");
    let provisioned = |holds, reason, message| ("Provisioned", holds, reason, message);
    let found = if request.is_atomic() { "CapacityIsProvisioned" } else { "CapacityIsFound" };
    let mut findings = match stage {
        RequestStage::New {} => return CapacityStatus::default(),
        RequestStage::Incomplete { .. } => {
            vec![provisioned(false, "PodTemplateNotFound", standing)]
        }
        RequestStage::Ordered {} => vec![provisioned(false, "CapacityIsOrdered", standing)],
        RequestStage::Booked { .. } => {
            vec![provisioned(true, found, HAS_ROOM.into())]
        }
        RequestStage::Missed { reason, .. } => {
            vec![provisioned(false, "CapacityIsNotFound", reason.to_string())]
        }
        RequestStage::BookingExpired {} => {
            vec![("BookingExpired", true, "CapacityReservationTimeExpired", standing)]
        }
        RequestStage::Failed { reason } => {
            let cause = match reason {
                RequestMiss::Expired {} => "Expired",
                RequestMiss::NoTemplate { .. } | RequestMiss::Malformed { .. } => {
                    "FailedToCreatePods"
                }
                _ => "CapacityIsNotFound",
            };
            vec![("Failed", true, cause, reason.to_string())]
        }
    };
    findings.insert(0, ("Accepted", true, "Accepted", SERVED.into()));
    with_conditions(request.object, findings)
}

fn of_buffer(state: &State, Buffer { key, object, chunks }: &Buffer<'_>) -> CapacityStatus {
    let settings = &state.settings;
    let mut findings = vec![];
    let is_controller = settings.capacity_buffer_controller_enabled;
    if is_controller {
        findings.push(match chunks {
            Ok(_) => ("ReadyForProvisioning", true, "Resolved", RESOLVED.into()),
            Err(why) => ("ReadyForProvisioning", false, "Unresolved", why.clone()),
        });
        let quota = chunks.as_ref().ok().and_then(|chunks| chunks.trimmed_by.as_ref());
        let message = quota.map_or_else(
            || UNTRIMMED.into(),
            |name| format!("ResourceQuota {name} allows no more"),
        );
        findings.push(("LimitedByQuotas", quota.is_some(), "ResourceQuotasAllocated", message));
    }
    if settings.capacity_buffer_pod_injection_enabled {
        findings.push(match (chunks, state.work.capacity.short_buffers.get(*key)) {
            (Err(why), _) => ("Provisioning", false, "NotReadyForProvisioning", why.clone()),
            (Ok(_), Some(why)) => {
                ("Provisioning", false, "CapacityIsNotFound", format!("a chunk lacks room: {why}"))
            }
            (Ok(_), None) => ("Provisioning", true, "RoomIsKept", KEPT.into()),
        });
    }
    let resolved = chunks.as_ref().map(|chunks| BufferStatus {
        replicas: Some(chunks.count),
        template: chunks.template.clone(),
    });
    let buffer = is_controller.then(|| resolved.unwrap_or_default());
    CapacityStatus { buffer, ..with_conditions(object, findings) }
}

fn of_quota(state: &State, object: &CapacityObject) -> CapacityStatus {
    let conditions = |holds, [valid, reconciled]: [&'static str; 2], message: String| {
        let findings = vec![
            ("Valid", holds, valid, message.clone()),
            ("Reconciled", holds, reconciled, message),
        ];
        with_conditions(object, findings)
    };
    match &object.spec {
        CapacitySpec::Quota(quota) => {
            let nodes = state.cluster.nodes.values().map(|entry| &entry.node);
            let nodes: Vec<_> = nodes.filter(|node| quota.nodes.matches(&node.labels)).collect();
            let used = |resource: &str| match resource {
                "nodes" => nodes.len() as i64,
                _ => nodes
                    .iter()
                    .map(|node| node.capacity.get(resource))
                    .fold(0, i64::saturating_add),
            };
            let used = quota.limits.keys().map(|name| (name.clone(), used(name))).collect();
            let reasons = ["ValidationSucceeded", "ReconciliationSucceeded"];
            CapacityStatus { used: Some(used), ..conditions(true, reasons, ENFORCED.into()) }
        }
        CapacitySpec::Malformed { message } => {
            let reasons = ["ValidationFailed", "ReconciliationFailed"];
            conditions(false, reasons, format!("it is not enforced: {message}"))
        }
        _ => CapacityStatus::default(),
    }
}
