//! What becomes of each of Cluster Autoscaler's flags. `docs/flags.md` is generated from this.

use std::{collections::BTreeMap, sync::LazyLock};

use crate::{Shape, keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Sets the key at this path.
    Honoured(&'static str),
    /// Another name for the key at this path. The key's own flag wins over it.
    Alias(&'static str),
    /// Accepted, with a line at start-up that gives this reason.
    NotNeeded(&'static str),
    /// Refused for this reason, unless its value is the harmless one.
    Unsupported { harmless: &'static str, why: &'static str },
}

#[derive(Clone, Copy, Debug)]
pub struct Flag {
    pub class: Class,
    pub shape: &'static Shape,
}

/// Every flag but `--config`, by name.
pub fn flags() -> &'static BTreeMap<String, Flag> {
    static FLAGS: LazyLock<BTreeMap<String, Flag>> = LazyLock::new(|| {
        // A flag is honoured because a field carries it, so the table cannot claim too much.
        let honoured = keys()
            .iter()
            .filter(|(_, key)| !matches!(key.shape, Shape::Block(_)))
            .map(|(name, key)| (name.as_str(), Class::Honoured(name), &key.shape));
        let aliases = ALIASES.iter().filter_map(|&(name, path)| {
            Some((name, Class::Alias(path), &crate::shape::key_at(path)?.shape))
        });
        let others = OTHERS.iter().flat_map(|&(class, flags)| {
            flags.iter().map(move |&(name, shape)| (name, class, shape))
        });
        let all = honoured.chain(aliases).chain(others);
        all.map(|(name, class, shape)| (name.replace('_', "-"), Flag { class, shape })).collect()
    });
    &FLAGS
}

const ALIASES: &[(&str, &str)] = &[
    ("ignore-taint", "startup_taint"),
    ("max-autoprovisioned-node-group-count", "policy.cluster_autoscaling.max_groups"),
    ("max-empty-bulk-delete", "max_scale_down_parallelism"),
    ("scale-down-delay", "scale_down_delay_after_add"),
];

const SWITCH: &Shape = &Shape::Switch;
const INTEGER: &Shape = &Shape::Integer { min: i64::MIN, max: i64::MAX };
const NUMBER: &Shape = &Shape::Number;
const DURATION: &Shape = &Shape::Duration;
const TEXT: &Shape = &Shape::Text;

const fn refused_unless(harmless: &'static str, why: &'static str) -> Class {
    Class::Unsupported { harmless, why }
}

use Class::NotNeeded;

type Named = (&'static str, &'static Shape);

const OTHERS: &[(Class, &[Named])] = &[
    (
        NotNeeded("logs have one layout, and go unbuffered to standard error or to --log-file"),
        &[
            ("add-dir-header", SWITCH),
            ("alsologtostderr", SWITCH),
            ("log-backtrace-at", TEXT),
            ("log-dir", TEXT),
            ("log-file-max-size", INTEGER),
            ("log-flush-frequency", DURATION),
            ("log-json-info-buffer-size", TEXT),
            ("log-json-split-stream", SWITCH),
            ("log-text-info-buffer-size", TEXT),
            ("log-text-split-stream", SWITCH),
            ("logtostderr", SWITCH),
            ("one-output", SWITCH),
            ("skip-headers", SWITCH),
            ("skip-log-headers", SWITCH),
            ("stderrthreshold", TEXT),
            ("vmodule", TEXT),
        ],
    ),
    (
        NotNeeded("the daemon reacts to events, and a slow cloud call holds up no other group"),
        &[
            ("async-node-groups", SWITCH),
            ("frequent-loops-enabled", SWITCH),
            ("parallel-scale-up", SWITCH),
        ],
    ),
    (
        NotNeeded("planning is bounded in steps, so that it can be replayed, and has no tuning"),
        &[
            ("cluster-snapshot-parallelism", INTEGER),
            ("fastpath-binpacking-enabled", SWITCH),
            ("max-binpacking-time", DURATION),
            ("max-nodegroup-binpacking-duration", DURATION),
            ("predicate-parallelism", INTEGER),
        ],
    ),
    (
        NotNeeded("every node is examined for removal, not a sample"),
        &[
            ("max-node-skip-eval-time-tracker-enabled", SWITCH),
            ("scale-down-candidates-pool-min-count", INTEGER),
            ("scale-down-candidates-pool-ratio", NUMBER),
            ("scale-down-non-empty-candidates-count", INTEGER),
            ("scale-down-simulation-timeout", DURATION),
        ],
    ),
    (
        NotNeeded("requests to the API server are JSON, and are bounded by how many are in flight"),
        &[
            ("kube-api-content-type", TEXT),
            ("kube-client-burst", INTEGER),
            ("kube-client-qps", NUMBER),
        ],
    ),
    (
        NotNeeded("the journal records every fact and decision: see `plimsoll export`"),
        &[
            ("debugging-snapshot-enabled", SWITCH),
            ("node-removal-latency-tracking-enabled", SWITCH),
        ],
    ),
    (
        NotNeeded("unneeded clocks and the measured shapes of nodes are kept in the journal"),
        &[("node-deletion-candidate-ttl", DURATION), ("node-info-cache-expire-time", DURATION)],
    ),
    (
        NotNeeded("it concerns Cluster Autoscaler's Go runtime and libraries"),
        &[("feature-gates", TEXT), ("profiling", SWITCH)],
    ),
    (
        NotNeeded("instance types are read from EC2, and measured on live nodes"),
        &[("aws-use-static-instance-list", SWITCH)],
    ),
    (
        NotNeeded("the Google provider paces its own calls"),
        &[
            ("bulk-mig-instances-listing-enabled", SWITCH),
            ("gce-concurrent-refreshes", INTEGER),
            ("gce-mig-instances-min-refresh-wait-time", DURATION),
        ],
    ),
    (
        NotNeeded("it concerns load balancers, which an autoscaler does not touch"),
        &[("cloud-provider-gce-l7lb-src-cidrs", TEXT), ("cloud-provider-gce-lb-src-cidrs", TEXT)],
    ),
    (
        NotNeeded("groups are ranked by the price of a whole machine, which `prices` can set"),
        &[("gce-expander-ephemeral-storage-support", SWITCH)],
    ),
    (
        NotNeeded("a node's pods are read afresh after it is tainted"),
        &[("dynamic-node-delete-delay-after-taint-enabled", SWITCH)],
    ),
    (
        NotNeeded("volume attach limits are always counted"),
        &[("enable-csi-node-aware-scheduling", SWITCH)],
    ),
    (NotNeeded("DaemonSets are always counted on new nodes"), &[("force-ds", SWITCH)]),
    (NotNeeded("failed machines are always cleared"), &[("force-delete-failed-nodes", SWITCH)]),
    (
        NotNeeded("a new node is never taken to be cordoned"),
        &[("scale-from-unschedulable", SWITCH)],
    ),
    (
        NotNeeded("--max-bulk-soft-taint-count alone bounds soft taints"),
        &[("max-bulk-soft-taint-time", DURATION)],
    ),
    (
        NotNeeded("--max-drain-parallelism alone sets how many nodes drain at once"),
        &[("parallel-drain", SWITCH)],
    ),
    (
        NotNeeded("the machines of a group that are due together are removed together"),
        &[("node-deletion-batcher-interval", DURATION)],
    ),
    (
        NotNeeded("a CapacityBuffer's pods are read as their template or workload has them"),
        &[("capacity-buffer-pod-dry-run-enabled", SWITCH)],
    ),
    (
        NotNeeded(
            "ProvisioningRequests are always judged in batches, and the journal has their waits",
        ),
        &[
            ("check-capacity-batch-processing", SWITCH),
            ("check-capacity-provisioning-request-batch-timebox", DURATION),
            ("check-capacity-provisioning-request-max-batch-size", INTEGER),
            ("provisioning-request-max-backoff-cache-size", INTEGER),
        ],
    ),
    (
        NotNeeded("it only tunes a feature that is off"),
        &[("grpc-expander-cert", TEXT), ("pod-injection-limit", INTEGER)],
    ),
    (
        refused_unless(
            "false",
            "pods are not guessed from replica counts: use headroom, a CapacityBuffer or the forecast",
        ),
        &[("enable-proactive-scaleup", SWITCH)],
    ),
    (
        refused_unless("false", "creating groups needs limits: use policy.cluster_autoscaling"),
        &[("node-autoprovisioning-enabled", SWITCH)],
    ),
    (refused_unless("binpacking", "there is one estimator"), &[("estimator", TEXT)]),
    (
        refused_unless(
            "",
            "an outside choice cannot be replayed: use --expander=priority or `prices`",
        ),
        &[("grpc-expander-url", TEXT)],
    ),
    (
        refused_unless("", "only the filters of the default scheduler profile are simulated"),
        &[("scheduler-config-file", TEXT)],
    ),
];
