//! The taints that say how one node stands, and nothing about its group.

use plimsoll_config::Settings;
use plimsoll_model::{CANDIDATE_TAINT, CORDON_TAINT, DRAIN_TAINT, HOLD_TAINT};

pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// Whether a taint means that its node cannot take pods yet, or any more.
pub fn means_not_ready(key: &str, settings: &Settings) -> bool {
    const PREFIXES: [&str; 2] = [
        "startup-taint.cluster-autoscaler.kubernetes.io/",
        "ignore-taint.cluster-autoscaler.kubernetes.io/",
    ];
    const ENDINGS: [&str; 3] = ["/not-ready", "/agent-not-ready", "/uninitialized"];
    matches!(
        key.strip_prefix("node.kubernetes.io/"),
        Some("unreachable" | "disk-pressure" | "network-unavailable")
    ) || ENDINGS.iter().any(|ending| key.ends_with(ending))
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || settings.startup_taint.iter().any(|taint| taint == key)
        || settings.startup_taint_prefix.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether a taint reflects one node's temporary state, and so does not belong in a template.
pub fn is_transient(key: &str, settings: &Settings) -> bool {
    const KEYS: [&str; 13] = [
        DRAIN_TAINT,
        CANDIDATE_TAINT,
        CORDON_TAINT,
        HOLD_TAINT,
        SHUTDOWN_TAINT,
        "node.kubernetes.io/memory-pressure",
        "node.kubernetes.io/pid-pressure",
        "node.kubernetes.io/out-of-service",
        "node.cluster.x-k8s.io/outdated-revision",
        "cloud.google.com/impending-node-termination",
        "kops.k8s.io/scheduled-for-update",
        "NodeWithImpairedVolumes",
        "UpdateInProgress",
    ];
    const PREFIXES: [&str; 3] = [
        "status-taint.cluster-autoscaler.kubernetes.io/",
        "aws-node-termination-handler/",
        "weave.works/kured",
    ];
    KEYS.contains(&key)
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || settings.status_taint.iter().any(|taint| taint == key)
        || means_not_ready(key, settings)
}
