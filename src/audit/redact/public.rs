//! The text that a redacted export keeps, because the deciders know it by its spelling.

use super::tree::Place;

/// They could also be a user's names, so they keep their place in the order of names.
const WORDS: &str = "kube-system default-scheduler true amd64 cast.ai type virtual-kubelet fargate \
    lifecycle cpu memory pods ephemeral-storage True False Unknown nodes spot on-demand";

const KEYS: &str = "kubernetes.io/hostname kubernetes.io/arch kubernetes.io/os \
    topology.kubernetes.io/zone topology.kubernetes.io/region node.kubernetes.io/instance-type \
    failure-domain.beta.kubernetes.io/zone failure-domain.beta.kubernetes.io/region \
    node-role.kubernetes.io/control-plane node-role.kubernetes.io/master \
    node.kubernetes.io/not-ready node.kubernetes.io/unreachable node.kubernetes.io/unschedulable \
    node.kubernetes.io/disk-pressure node.kubernetes.io/network-unavailable \
    node.kubernetes.io/memory-pressure node.kubernetes.io/pid-pressure \
    node.kubernetes.io/out-of-service node.cloudprovider.kubernetes.io/shutdown \
    node.cluster.x-k8s.io/outdated-revision cloud.google.com/impending-node-termination \
    kops.k8s.io/scheduled-for-update NodeWithImpairedVolumes UpdateInProgress \
    ToBeDeletedByClusterAutoscaler DeletionCandidateOfClusterAutoscaler plimsoll.dev/hold \
    eks.amazonaws.com/compute-type virtual-kubelet.io/provider \
    scheduling.cast.ai/spot scheduling.cast.ai/spot-fallback scheduling.cast.ai/scoped-autoscaler \
    scheduling.cast.ai/node-template provisioner.cast.ai/managed-by \
    karpenter.sh/capacity-type eks.amazonaws.com/capacityType SPOT cloud.google.com/gke-spot \
    cloud.google.com/gke-preemptible kubernetes.azure.com/scalesetpriority \
    node.kubernetes.io/lifecycle cluster.x-k8s.io/interruptible \
    machine.openshift.io/interruptible-instance plimsoll.dev/retire \
    buffer.x-k8s.io/active-capacity check-capacity.autoscaling.x-k8s.io \
    best-effort-atomic-scale-up.autoscaling.x-k8s.io \
    Deployment ReplicaSet StatefulSet ReplicationController Job \
    Accepted Provisioned Failed BookingExpired CapacityRevoked Expired FailedToCreatePods \
    CapacityIsProvisioned CapacityIsFound CapacityIsNotFound CapacityIsOrdered \
    PodTemplateNotFound CapacityReservationTimeExpired ReadyForProvisioning Resolved Unresolved \
    LimitedByQuotas ResourceQuotasAllocated Provisioning NotReadyForProvisioning RoomIsKept \
    Valid Reconciled ValidationSucceeded ReconciliationSucceeded ValidationFailed \
    ReconciliationFailed \
    nvidia.com/gpu hugepages-2Mi hugepages-1Gi metadata.name ReadWriteOncePod Suspended \
    Ready NetworkUnavailable KernelDeadlock ReadonlyFilesystem CorruptDockerOverlay2 \
    KubeletUnhealthy ContainerRuntimeUnhealthy FrequentKubeletRestart FrequentContainerdRestart \
    FrequentUnregisterNetDevice";

/// The starts and ends that give a key a meaning, whatever the rest of it is.
const KEY_STARTS: &str = "startup-taint.cluster-autoscaler.kubernetes.io/ \
    ignore-taint.cluster-autoscaler.kubernetes.io/ status-taint.cluster-autoscaler.kubernetes.io/ \
    aws-node-termination-handler/ weave.works/kured";
const KEY_ENDS: &str = "/gpu /not-ready /agent-not-ready /uninitialized /hostname /zone zone \
    /zone-id /region nodegroup nodegroup-name nodegroup-image node-group nodepool agentpool \
    /instancegroup instance-id /worker-id /eniConfig /fluentd-ds-ready \
    vpc-block-csi-driver-labels LaunchTemplateId LaunchTemplateVersion";

pub fn is_word(text: &str) -> bool {
    WORDS.split(' ').any(|word| word == text)
}

pub fn is_key(text: &str) -> bool {
    KEYS.split(' ').any(|key| key == text) || plimsoll_decide::FIXED_MESSAGES.contains(&text)
}

/// The start and the end of a key that must stay. Either may be empty.
pub fn affixes(key: &str) -> (&'static str, &'static str) {
    let start = KEY_STARTS.split(' ').find(|start| key.starts_with(start));
    let end = KEY_ENDS.split(' ').find(|end| key.ends_with(end));
    (start.unwrap_or_default(), end.unwrap_or_default())
}

/// Whether only Plimsoll writes this field, or only a number or a time can be written in it.
pub fn is_field(Place { parent, field, in_settings, .. }: Place) -> bool {
    match (parent, field) {
        ("" | "started", "version") => true,
        ("disabled" | "scale_down_delay" | "policy", "key") | ("quota", "resource") => true,
        ("cron_job", "schedule" | "time_zone") => true,
        (_, "start" | "time_zone" | "nodes" | "reasons" | "drain_priority_config") => in_settings,
        _ => false,
    }
}
