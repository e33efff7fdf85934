//! What a new node would be like, from its instance type, its group's tags and what EKS says.

use std::collections::BTreeMap;

use plimsoll_model::*;

use super::{
    asg::Asg,
    eks::{NODEGROUP_TAG, Nodegroup},
    instance_types::Shape,
    launch::Recipe,
};
use crate::support::{Warnings, kernel_memory, parse_taint, reserved_cpu, set_option};

pub const TAG_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";
pub const GPU_LABEL: &str = "k8s.amazonaws.com/accelerator";

/// What a group's definition says about its nodes.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    labels: BTreeMap<Text, Text>,
    taints: Vec<Taint>,
    resources: BTreeMap<String, String>,
    disk_gib: u32,
    efa_interfaces: usize,
    is_managed: bool,
    /// Labels or taints are stated, so those that are not may be taken to be absent.
    pub describes_nodes: bool,
    pub options: GroupOptions,
}

/// Where and on what a node runs.
pub struct Placement<'a> {
    pub region: &'a str,
    pub zone: Option<&'a str>,
    pub instance_type: Option<&'a str>,
    pub shape: &'a Shape,
    /// The pods that it holds, if its addresses are not the limit.
    pub pods: Option<i64>,
}

impl Hints {
    pub fn of(
        asg: &Asg,
        recipe: Option<&Recipe>,
        nodegroup: Option<&Nodegroup>,
        warnings: &Warnings,
    ) -> Self {
        // Bottlerocket keeps pods' data on a second volume.
        let is_bottlerocket = nodegroup.is_some_and(|one| one.has_image("BOTTLEROCKET"));
        let devices: &[_] =
            if is_bottlerocket { &["/dev/xvdb"] } else { &["/dev/xvda", "/dev/sda1"] };
        let volume = devices.iter().find_map(|device| recipe?.volumes.get(*device).copied());
        let mut hints = Self {
            disk_gib: volume.or(nodegroup.and_then(|one| one.disk_size)).unwrap_or(0),
            efa_interfaces: recipe.map_or(0, |recipe| recipe.efa_interfaces),
            ..Self::default()
        };
        if let Some(name) = asg.tag(NODEGROUP_TAG) {
            hints.labels.insert("eks.amazonaws.com/nodegroup".into(), name.into());
        }
        if let Some(nodegroup) = nodegroup {
            hints.labels.extend(nodegroup.labels().map(|(key, value)| (key.into(), value.into())));
            hints.taints.extend(nodegroup.taints());
            hints.is_managed = true;
            hints.describes_nodes = true;
        }
        for (key, value) in nodegroup.into_iter().flat_map(Nodegroup::tags).chain(asg.tags()) {
            if key.strip_prefix(TAG_PREFIX).is_some_and(|key| hints.take(key, value).is_none()) {
                let name = &asg.name;
                warnings.once(format!(
                    "the tag {key}={value} of {name} makes no sense, and is skipped"
                ));
            }
        }
        // AWS lists tags in no fixed order.
        hints.taints.sort_by(|a, b| a.key.cmp(&b.key));
        hints
    }

    fn take(&mut self, key: &str, value: &str) -> Option<()> {
        match key.split_once('/').filter(|(_, name)| !name.is_empty())? {
            ("label", name) => {
                self.labels.insert(name.into(), value.into());
                self.describes_nodes = true;
            }
            ("taint", name) => {
                let taint = parse_taint(name, value)?;
                self.taints.retain(|own| (&own.key, own.effect) != (&taint.key, taint.effect));
                self.taints.push(taint);
                self.describes_nodes = true;
            }
            ("resources", name) => {
                parse_units(value).ok().filter(|amount| *amount >= 0)?;
                self.resources.insert(name.into(), value.into());
            }
            ("autoscaling-options", name) => set_option(&mut self.options, name, value)?,
            _ => return None,
        }
        Some(())
    }

    pub fn has_label(&self, key: &str) -> bool {
        self.labels.contains_key(key)
    }

    pub fn apply_resources(&self, resources: &mut Resources) {
        for (name, quantity) in &self.resources {
            // Checked when the tag was read.
            let _ = resources.set_quantity(name, quantity);
        }
    }

    /// Only EKS's reservations are known. Elsewhere, as in Cluster Autoscaler, there are none.
    pub fn template(&self, place: &Placement) -> Template {
        self.build(place, self.is_managed.then(|| kernel_memory(place.shape.capacity().memory)))
    }

    /// For a group that we create. No node has shown its real size, and one that is too small for
    /// its pod would be bought in vain, so 7.5% of the memory is set aside for the hypervisor.
    pub fn cautious_template(&self, place: &Placement) -> Template {
        self.build(place, Some(place.shape.capacity().memory / 1000 * 75))
    }

    /// With `hidden` bytes of memory, it also has EKS's reservations.
    fn build(&self, place: &Placement, hidden: Option<i64>) -> Template {
        let labels = [
            (OS_LABEL, Some("linux")),
            (ARCH_LABEL, Some(place.shape.arch)),
            (INSTANCE_TYPE_LABEL, place.instance_type),
            (REGION_LABEL, Some(place.region)),
            (ZONE_LABEL, place.zone),
            ("topology.ebs.csi.aws.com/zone", place.zone),
        ];
        let labels: Labels = labels.into_iter().filter_map(|(k, v)| Some((k, v?))).collect();
        let mut capacity = place.shape.capacity();
        capacity.pods = place.pods.unwrap_or(capacity.pods);
        capacity.storage = i64::from(self.disk_gib) * GIB;
        capacity.set("vpc.amazonaws.com/efa", self.efa_interfaces as i64);
        let mut allocatable = capacity.clone();
        // The kubelet evicts pods to keep a tenth of the disk and 100 MiB of memory free.
        allocatable.storage -= capacity.storage / 10;
        if let Some(hidden) = hidden {
            let memory = capacity.pods.saturating_mul(11 * MIB).saturating_add(355 * MIB + hidden);
            allocatable.cpu -= reserved_cpu(capacity.cpu);
            allocatable.memory = capacity.memory.saturating_sub(memory).max(0);
            allocatable.storage = (allocatable.storage - GIB).max(0);
        }
        self.apply_resources(&mut capacity);
        self.apply_resources(&mut allocatable);
        Template {
            labels: labels.with(self.labels.clone()),
            taints: self.taints.clone(),
            allocatable,
            capacity,
            ..Template::default()
        }
    }
}
