//! Plimsoll's own keys in the status ConfigMap, so that kubectl alone can show them.

use plimsoll_config::Settings;
use plimsoll_cost::{By, Cause, Gap, IDLE, blocked_nodes, split};
use plimsoll_decide::{ClusterStatus, unknown_pools};
use plimsoll_model::Price;
use plimsoll_state::State;
use serde_json::{Map, Value, json};
use strum::VariantArray;

/// Each key with its YAML.
pub fn render(state: &State) -> [(&'static str, String); 3] {
    let status = ClusterStatus::of(state);
    let documents =
        [("policy", policy(&status)), ("cost", cost(&status)), ("blockers", blockers(&status))];
    documents.map(|(key, document)| {
        (key, serde_saphyr::to_string(&document).unwrap_or_else(|_| document.to_string()))
    })
}

fn policy(status: &ClusterStatus) -> Value {
    let state = status.state;
    let changes = state.settings.changes_from(&Settings::default());
    let in_force: Map<_, _> = changes.into_iter().map(|change| (change.key, change.to)).collect();
    let mut document = json!({"accepted": state.rejected_config.is_none(), "inForce": in_force});
    if let Some(message) = &state.rejected_config {
        document["error"] = message.as_str().into();
    }
    let unknown = unknown_pools(status);
    if !unknown.is_empty() {
        document["unknownNodePools"] = unknown.into();
    }
    document
}

fn cost(status: &ClusterStatus) -> Value {
    let gap = Gap::of(status);
    let causes = Cause::VARIANTS.iter();
    let above: Map<_, _> =
        causes.map(|&cause| (cause.to_string(), monthly(gap.of_cause(cause)).into())).collect();
    json!({
        "monthly": monthly(status.hourly_cost().per_hour()),
        "idle": monthly(split(status.state, &By::Group)[IDLE]),
        "floor": monthly(gap.floor),
        "aboveFloor": above,
    })
}

fn blockers(status: &ClusterStatus) -> Value {
    let rows = blocked_nodes(status).into_iter();
    rows.map(
        |row| json!({"node": row.node, "monthly": monthly(row.price.per_hour()), "why": row.text}),
    )
    .collect()
}

fn monthly(hourly: f64) -> u64 {
    Price::hourly(hourly).per_month().round() as u64
}
