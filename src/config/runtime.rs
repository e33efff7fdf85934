//! How the daemon connects, stores and reports. None of it is journalled.

use std::path::PathBuf;

use plimsoll_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Runtime {
    /// The cluster's name: Magnum's or GKE's, and a part of every NATS subject.
    pub cluster_name: Option<String>,
    /// `externalgrpc`, `magnum`, `clusterapi`, `openshift`, `aws`, `gke` or `gce`.
    pub cloud_provider: Option<String>,
    /// The provider's own configuration file.
    pub cloud_config: Option<PathBuf>,
    /// Groups to scale, each as `min:max:name`.
    pub nodes: Vec<String>,
    /// Rules for finding groups, such as `magnum:role=worker`.
    pub node_group_auto_discovery: Vec<String>,
    /// Without `cloud_config`, Cluster API objects are in the cluster that the daemon runs in.
    pub clusterapi_cloud_config_authoritative: bool,
    /// The URL of an SQS queue that receives AWS's interruption events.
    pub aws_interruption_queue: Option<String>,

    /// A kubeconfig file. Left out: the pod's service account, else the usual kubeconfig.
    pub kubeconfig: Option<PathBuf>,
    /// The API server's URL, in place of the kubeconfig's.
    pub kubernetes: Option<String>,
    /// The User-Agent of requests to the API server.
    pub user_agent: String,
    /// Read devices and the claims on them, where `resource.k8s.io/v1` is served and allowed.
    pub enable_dynamic_resource_allocation: bool,
    /// With `gce`: discover groups in the whole region of the cloud config's `local-zone`.
    pub regional: bool,
    /// The namespace of the Lease and the ConfigMaps.
    pub namespace: String,
    /// Keep Cluster Autoscaler's status ConfigMap up to date.
    pub write_status_configmap: bool,
    /// The name of the status ConfigMap.
    pub status_config_map_name: String,
    /// Record a Kubernetes Event again even if the same one was recorded in the last five minutes.
    pub record_duplicated_events: bool,

    /// Act only while holding the lock.
    pub leader_elect: bool,
    /// How long a standby waits for the leader to renew.
    pub leader_elect_lease_duration: Span,
    /// How long the leader keeps acting without having renewed.
    pub leader_elect_renew_deadline: Span,
    /// The time between attempts to take or renew the lock.
    pub leader_elect_retry_period: Span,
    /// The kind of lock.
    pub leader_elect_resource_lock: LockKind,
    /// The name of the lock.
    pub leader_elect_resource_name: String,
    /// The namespace of the lock, if not `namespace`.
    pub leader_elect_resource_namespace: Option<String>,

    /// Where the journal is kept. Left out, history does not outlast the process.
    pub data_dir: Option<PathBuf>,
    /// How long events are kept.
    pub journal_max_age: Span,
    /// How long decisions, nodes and prices are kept, once the other events have gone.
    pub journal_decisions_max_age: Span,
    /// How many MiB the journal may take.
    pub journal_max_mib: u64,

    /// NATS servers, separated by commas. Left out, events stay in the process.
    pub nats_url: Option<String>,
    /// A NATS credentials file.
    pub nats_credentials: Option<PathBuf>,
    /// A file with an NKey seed.
    pub nats_nkey: Option<PathBuf>,
    /// The authority of the NATS servers' certificates.
    pub nats_ca: Option<PathBuf>,
    /// A client certificate for NATS.
    pub nats_cert: Option<PathBuf>,
    /// That certificate's key.
    pub nats_key: Option<PathBuf>,
    /// How many servers keep a copy of the stream.
    pub nats_replicas: u32,
    /// The encoding of event payloads.
    pub nats_payload: PayloadFormat,
    /// A file with the secret that signs the stream. Standbys follow only a signed stream.
    pub nats_signing_key: Option<PathBuf>,

    /// Where `/metrics` and `/health-check` are served.
    pub address: String,
    /// Where the page and its JSON API are served.
    pub api_address: String,
    /// A file with the bearer token that the API asks for. Needed on any address but loopback.
    pub api_token_file: Option<PathBuf>,
    /// The health check fails after this long without activity.
    pub max_inactivity: Span,
    /// The health check fails after this long without a complete view of cluster and cloud.
    pub max_failing_time: Span,
    /// Also export gauges for each group.
    pub emit_per_nodegroup_metrics: bool,
    /// How log lines are written.
    pub logging_format: LogFormat,
    /// A file to append log lines to, in place of standard error.
    pub log_file: Option<PathBuf>,
    /// Verbosity: up to 4 logs decisions, 5 adds details, 6 adds everything.
    pub v: u32,
}

impl Default for Runtime {
    fn default() -> Self {
        Self {
            cluster_name: None,
            cloud_provider: None,
            cloud_config: None,
            nodes: vec![],
            node_group_auto_discovery: vec![],
            clusterapi_cloud_config_authoritative: false,
            aws_interruption_queue: None,
            kubeconfig: None,
            kubernetes: None,
            user_agent: "plimsoll".into(),
            enable_dynamic_resource_allocation: true,
            regional: false,
            namespace: "kube-system".into(),
            write_status_configmap: true,
            status_config_map_name: "cluster-autoscaler-status".into(),
            record_duplicated_events: false,
            leader_elect: true,
            leader_elect_lease_duration: Span::secs(15),
            leader_elect_renew_deadline: Span::secs(10),
            leader_elect_retry_period: Span::secs(2),
            leader_elect_resource_lock: LockKind::Leases,
            leader_elect_resource_name: "cluster-autoscaler".into(),
            leader_elect_resource_namespace: None,
            data_dir: None,
            journal_max_age: Span::minutes(7 * 24 * 60),
            journal_decisions_max_age: Span::minutes(90 * 24 * 60),
            journal_max_mib: 512,
            nats_url: None,
            nats_credentials: None,
            nats_nkey: None,
            nats_ca: None,
            nats_cert: None,
            nats_key: None,
            nats_replicas: 1,
            nats_payload: PayloadFormat::Msgpack,
            nats_signing_key: None,
            address: ":8085".into(),
            api_address: "127.0.0.1:8086".into(),
            api_token_file: None,
            max_inactivity: Span::minutes(10),
            max_failing_time: Span::minutes(15),
            emit_per_nodegroup_metrics: false,
            logging_format: LogFormat::Text,
            log_file: None,
            v: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LockKind {
    Leases,
    ConfigMaps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PayloadFormat {
    Msgpack,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}
