//! Workloads under names that outlast their rollouts and runs, and their rises.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, ObjectKey, PodSpec, Shared, Text, Timestamp};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
pub enum WorkloadKind {
    /// Also any other controller of ReplicaSets, such as an Argo Rollout.
    #[default]
    Deployment,
    StatefulSet,
    /// The Jobs of one CronJob, or those whose names differ only in a generated ending.
    Job,
    /// Any other controller of pods.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkloadRef {
    pub kind: WorkloadKind,
    pub key: ObjectKey,
}

impl fmt::Display for WorkloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            WorkloadKind::Other => write!(f, "workload {}", self.key),
            kind => write!(f, "{kind} {}", self.key),
        }
    }
}

/// A workload went from so many pods to so many, in one step or a few quick ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rise {
    pub at: Timestamp,
    pub ended: Timestamp,
    pub from: u32,
    pub to: u32,
}

impl Rise {
    pub fn pods(&self) -> u32 {
        self.to.saturating_sub(self.from)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CronJob {
    pub schedule: Text,
    pub time_zone: Option<Text>,
    /// How many pods a run starts with. None while it is suspended.
    pub pods: u32,
    /// The labels and spec of its pods.
    pub labels: Labels,
    pub spec: Shared<PodSpec>,
}
