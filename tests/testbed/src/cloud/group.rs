//! What the cloud has on offer.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use crate::{With, objects};

/// The node label whose value is the group's name.
pub const GROUP_LABEL: &str = "example.com/group";
/// The node label whose value is the type of GPU.
pub const GPU_LABEL: &str = "example.com/gpu";
pub(super) const SCHEME: &str = "testbed://";

pub fn provider_id(machine: &str) -> String {
    format!("{SCHEME}{machine}")
}

/// What comes of an order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Supply {
    #[default]
    Plenty,
    /// It is accepted, and then each machine fails.
    OutOfQuota,
    /// It is refused for lack of quota.
    Refused,
    /// The machines run, but never become nodes.
    NeverJoins,
    NeverReady,
    /// The target rises, but no machine appears.
    Unnamed,
}

/// The answer to `NodeGroupGetOptions`. What is `None` echoes the caller's default.
#[derive(Clone, Debug, Default)]
pub struct GroupOptions {
    pub utilization_threshold: Option<f64>,
    pub unneeded_time: Option<Duration>,
    pub provision_time: Option<Duration>,
    pub all_or_nothing: bool,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    /// All of it is allocatable, as is the memory.
    pub cores: u32,
    pub memory_gib: u32,
    /// Per hour.
    pub price: f64,
    pub min: u32,
    pub max: u32,
    pub zone: String,
    pub gpus: u32,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Value>,
    /// Whether the cloud describes the group's nodes.
    pub has_template: bool,
    pub options: Option<GroupOptions>,
    pub supply: Supply,
    /// Its nodes register with no provider ID, and for this long after they are Ready have a
    /// start-up taint and no zone.
    pub settles_after: Option<Duration>,
}

impl Group {
    pub fn new(name: &str, cores: u32, memory_gib: u32, price: f64) -> Self {
        Self {
            name: name.into(),
            cores,
            memory_gib,
            price,
            min: 0,
            max: 100,
            zone: "zone-a".into(),
            gpus: 0,
            labels: BTreeMap::new(),
            taints: vec![],
            has_template: true,
            options: None,
            supply: Supply::Plenty,
            settles_after: None,
        }
    }

    pub fn node(&self, name: &str) -> Value {
        let labels = json!({
            GROUP_LABEL: self.name,
            "node.kubernetes.io/instance-type": format!("{}c{}g", self.cores, self.memory_gib),
            "topology.kubernetes.io/zone": self.zone,
        });
        let node =
            objects::node(name, &provider_id(name), self.cores, self.memory_gib).with(json!({
                "metadata": {"labels": labels.with(json!(self.labels))},
                "spec": {"taints": self.taints},
            }));
        if self.gpus == 0 {
            return node;
        }
        let gpus = json!({"nvidia.com/gpu": self.gpus.to_string()});
        node.with(json!({
            "metadata": {"labels": {GPU_LABEL: "test-gpu"}},
            "status": {"capacity": gpus, "allocatable": gpus},
        }))
    }
}
