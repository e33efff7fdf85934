//! What a new node would be like, from its instance type and its group's node-template tags.

use std::collections::BTreeMap;

use plimsoll_model::*;

use super::{asg::Asg, instance_types::Shape};
use crate::support::{Warnings, allocatable_after_reservations, kernel_memory, parse_taint};

pub const TAG_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";
pub const GPU_LABEL: &str = "k8s.amazonaws.com/accelerator";

/// What a group's tags say about its nodes.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    labels: BTreeMap<Text, Text>,
    taints: Vec<Taint>,
    resources: BTreeMap<String, String>,
    pub options: GroupOptions,
}

/// Where and on what a node runs.
pub struct Placement<'a> {
    pub region: &'a str,
    pub zone: Option<&'a str>,
    pub instance_type: Option<&'a str>,
    pub shape: &'a Shape,
}

impl Hints {
    pub fn of(asg: &Asg, warnings: &Warnings) -> Self {
        let mut hints = Self::default();
        if let Some(name) = asg.tag("eks:nodegroup-name") {
            hints.labels.insert("eks.amazonaws.com/nodegroup".into(), name.into());
        }
        for (key, value) in asg.tags() {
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
        let share = || value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let options = &mut self.options;
        match key.split_once('/').filter(|(_, name)| !name.is_empty())? {
            ("label", name) => drop(self.labels.insert(name.into(), value.into())),
            ("taint", name) => self.taints.push(parse_taint(name, value)?),
            ("resources", name) => {
                parse_units(value).ok().filter(|amount| *amount >= 0)?;
                self.resources.insert(name.into(), value.into());
            }
            ("autoscaling-options", name) => match name {
                "scaledownutilizationthreshold" => options.utilization_threshold = Some(share()?),
                "scaledowngpuutilizationthreshold" => {
                    options.gpu_utilization_threshold = Some(share()?);
                }
                "scaledownunneededtime" => options.unneeded_time = Some(value.parse().ok()?),
                "scaledownunreadytime" => options.unready_time = Some(value.parse().ok()?),
                "maxnodeprovisiontime" => options.provision_time = Some(value.parse().ok()?),
                "ignoredaemonsetsutilization" => {
                    options.ignore_daemonsets_utilization =
                        Some(value.to_lowercase().parse().ok()?);
                }
                _ => return None,
            },
            _ => return None,
        }
        Some(())
    }

    /// Like Cluster Autoscaler, it takes all of the capacity to be allocatable.
    pub fn template(&self, place: &Placement) -> Template {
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
        for (name, quantity) in &self.resources {
            // Checked when the tag was read.
            let _ = capacity.set_quantity(name, quantity);
        }
        Template {
            labels: labels.with(self.labels.clone()),
            taints: self.taints.clone(),
            allocatable: capacity.clone(),
            capacity,
            ..Template::default()
        }
    }

    /// For a group that we create. No node has shown its real size, so reservations are estimated.
    pub fn cautious_template(&self, place: &Placement) -> Template {
        let mut template = self.template(place);
        template.allocatable = allocatable_after_reservations(&template.capacity);
        template.allocatable.memory -= kernel_memory(template.capacity.memory);
        template
    }
}
