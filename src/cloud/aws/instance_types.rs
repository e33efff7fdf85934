//! The sizes of EC2's instance types.

use std::collections::BTreeMap;

use plimsoll_model::{MIB, Resources};
use serde::Deserialize;

use super::{
    Aws,
    ec2::{Items, Query},
};
use crate::support::CallError;

/// The most types that one request may name.
pub const TYPES_MAX: usize = 100;
/// The kubelet's default, to which EKS too holds most types.
pub const PODS_USUAL: i64 = 110;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    cores: u32,
    memory_mib: u32,
    pub arch: &'static str,
    pub gpu: Option<Gpu>,
    neuron_devices: u32,
    neuron_cores: u32,
    /// How many pods the VPC CNI has addresses for, without prefix delegation.
    pub addresses: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpu {
    manufacturer: String,
    name: String,
    #[serde(default)]
    count: u32,
    /// A share of a GPU has a `count` of 0, and is one device to its node.
    logical_gpu_count: Option<u32>,
}

impl Gpu {
    /// Such as `nvidia-t4`.
    pub fn label(&self) -> String {
        format!("{}-{}", self.manufacturer, self.name).to_lowercase().replace(' ', "-")
    }

    fn devices(&self) -> u32 {
        self.logical_gpu_count.unwrap_or(self.count)
    }

    fn resource(&self) -> String {
        match &*self.manufacturer.to_lowercase() {
            "habana" => "habana.ai/gaudi".into(),
            maker => format!("{maker}.com/gpu"),
        }
    }
}

impl Shape {
    pub fn at_least(cores: u32, memory_mib: u32) -> Self {
        Self {
            cores,
            memory_mib,
            arch: "amd64",
            gpu: None,
            neuron_devices: 0,
            neuron_cores: 0,
            addresses: None,
        }
    }

    /// What a pod can count on, whichever of the two it gets.
    pub fn least(self, other: Self) -> Self {
        let gpus = self.gpu.zip(other.gpu);
        Self {
            cores: self.cores.min(other.cores),
            memory_mib: self.memory_mib.min(other.memory_mib),
            arch: self.arch,
            gpu: gpus
                .map(|(own, theirs)| if own.devices() <= theirs.devices() { own } else { theirs }),
            neuron_devices: self.neuron_devices.min(other.neuron_devices),
            neuron_cores: self.neuron_cores.min(other.neuron_cores),
            addresses: self.addresses.into_iter().chain(other.addresses).min(),
        }
    }

    pub fn size(&self) -> (u32, u32) {
        (self.cores, self.memory_mib)
    }

    pub fn capacity(&self) -> Resources {
        let mut capacity = Resources {
            cpu: i64::from(self.cores) * 1000,
            memory: i64::from(self.memory_mib) * MIB,
            pods: self.addresses.map_or(PODS_USUAL, |limit| limit.min(PODS_USUAL)),
            ..Resources::default()
        };
        if let Some(gpu) = &self.gpu {
            capacity.set(&gpu.resource(), gpu.devices().into());
        }
        capacity.set("aws.amazon.com/neuron", self.neuron_devices.into());
        capacity.set("aws.amazon.com/neuroncore", self.neuron_cores.into());
        capacity
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceType {
    instance_type: String,
    v_cpu_info: Cores,
    memory_info: Memory,
    processor_info: Processor,
    gpu_info: Option<Gpus>,
    #[serde(default)]
    neuron_info: Neurons,
    #[serde(default)]
    network_info: Network,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cores {
    default_v_cpus: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    size_in_mi_b: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Processor {
    supported_architectures: Items<String>,
}

#[derive(Deserialize)]
struct Gpus {
    gpus: Items<Gpu>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Neurons {
    neuron_devices: Items<Neuron>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Neuron {
    count: u32,
    core_info: Count,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Count {
    count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    maximum_network_interfaces: u16,
    default_network_card_index: u16,
    network_cards: Items<Card>,
    ipv4_addresses_per_interface: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Card {
    network_card_index: u16,
    maximum_network_interfaces: u16,
}

impl Network {
    /// The CNI uses one card. Each interface keeps an address, and two pods are on the host's network.
    fn pods(&self) -> Option<i64> {
        let mut cards = self.network_cards.item.iter();
        let card = cards.find(|card| card.network_card_index == self.default_network_card_index);
        let interfaces =
            card.map_or(self.maximum_network_interfaces, |card| card.maximum_network_interfaces);
        let addresses = i64::from(interfaces) * (i64::from(self.ipv4_addresses_per_interface) - 1);
        (addresses > 0).then_some(addresses + 2)
    }
}

impl Aws {
    pub(super) async fn read_shapes(
        &self,
        types: &[String],
    ) -> Result<BTreeMap<String, Shape>, CallError> {
        let mut shapes = BTreeMap::new();
        for types in types.chunks(TYPES_MAX) {
            let query = Query::new("DescribeInstanceTypes").with_list("InstanceType", types);
            for found in self.clients.ec2.list::<InstanceType>(query).await? {
                let architectures = found.processor_info.supported_architectures.item;
                let is_arm = architectures.iter().any(|arch| arch.starts_with("arm64"));
                let neuron =
                    found.neuron_info.neuron_devices.item.into_iter().next().unwrap_or_default();
                let shape = Shape {
                    cores: found.v_cpu_info.default_v_cpus,
                    memory_mib: found.memory_info.size_in_mi_b,
                    arch: if is_arm { "arm64" } else { "amd64" },
                    gpu: found.gpu_info.and_then(|info| info.gpus.item.into_iter().next()),
                    neuron_devices: neuron.count,
                    neuron_cores: neuron.count.saturating_mul(neuron.core_info.count),
                    addresses: found.network_info.pods(),
                };
                shapes.insert(found.instance_type, shape);
            }
        }
        Ok(shapes)
    }
}
