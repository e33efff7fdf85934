//! Claims, volumes, storage classes and attach limits.

use std::collections::BTreeMap;

use plimsoll_model::{
    Claim, NodeName, Object, Operator, Requirement, Selector, StorageCapacity, StorageClass, Text,
    Volume,
};
use serde::de::IgnoredAny;

use super::{
    Unreadable,
    meta::*,
    requests::{Amounts, Quantity, Requirements, resources},
    rules::{LabelSelector, NodeSelector, node_terms, selector},
    wire,
};

/// In-tree plugins: the field of a volume, the provisioner, and the CSI driver that now serves both.
const MIGRATED: [(&str, &str, &str); 7] = [
    ("awsElasticBlockStore", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azureDisk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("azureFile", "kubernetes.io/azure-file", "file.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworxVolume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphereVolume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

wire! {
    pub struct ClaimSpec {
        volume_name: Text,
        storage_class_name: Text,
        access_modes: Vec<Text>,
        volume_mode: Text,
        resources: Requirements,
        selector: LabelSelector,
    }

    pub struct VolumeSpec {
        csi: Option<Driver>,
        node_affinity: VolumeAffinity,
        storage_class_name: Text,
        capacity: Amounts,
        access_modes: Vec<Text>,
        volume_mode: Text,
        claim_ref: Option<IgnoredAny>,
        #[serde(flatten)]
        source: BTreeMap<Text, IgnoredAny>,
    }

    struct Driver {
        driver: Text,
    }

    struct VolumeAffinity {
        required: Option<NodeSelector>,
    }

    pub struct Phase {
        phase: Text,
    }

    pub struct Class {
        provisioner: Text,
        volume_binding_mode: Text,
        allowed_topologies: Vec<Topology>,
    }

    struct Topology {
        match_label_expressions: Vec<Allowed>,
    }

    struct Allowed {
        key: Text,
        values: Vec<Text>,
    }

    pub struct Drivers {
        drivers: Vec<NodeDriver>,
    }

    struct NodeDriver {
        name: Text,
        allocatable: Allocatable,
    }

    pub struct DriverSpec {
        storage_capacity: bool,
    }

    pub struct Capacity {
        storage_class_name: Text,
        node_topology: Option<LabelSelector>,
        capacity: Option<Quantity>,
        maximum_volume_size: Option<Quantity>,
    }

struct Allocatable {
        count: Option<i64>,
    }
}

pub fn claim(Wire { metadata, spec, .. }: Wire<ClaimSpec, Nothing>) -> Result<Claim, Unreadable> {
    let bound = metadata.annotations.contains_key("pv.kubernetes.io/bind-completed");
    // The scheduler waits for a claim that names its volume as it does for one of an Immediate class.
    let awaits_named_volume = !bound && !spec.volume_name.is_empty();
    let selected_node = metadata.annotation("volume.kubernetes.io/selected-node");
    Ok(Claim {
        volume: if bound { non_empty(&spec.volume_name) } else { None },
        class: if awaits_named_volume {
            None
        } else {
            class_name(&metadata, &spec.storage_class_name)
        },
        selected_node: if bound { None } else { selected_node.map(NodeName::from) },
        bytes: resources(&spec.resources.requests)?.get("storage"),
        access_modes: spec.access_modes,
        block: spec.volume_mode == "Block",
        selector: spec.selector.read(),
        deleting: metadata.deletion_timestamp.is_some(),
    })
}

pub fn volume(
    Wire { metadata, spec, status }: Wire<VolumeSpec, Phase>,
) -> Result<Volume, Unreadable> {
    let migrated = MIGRATED.iter().find(|(field, ..)| spec.source.contains_key(*field));
    Ok(Volume {
        driver: spec.csi.map(|csi| csi.driver).or(migrated.map(|&(.., driver)| driver.into())),
        affinity: node_terms(spec.node_affinity.required.as_ref()),
        class: class_name(&metadata, &spec.storage_class_name),
        bytes: resources(&spec.capacity)?.get("storage"),
        access_modes: spec.access_modes,
        block: spec.volume_mode == "Block",
        free: status.phase == "Available"
            && spec.claim_ref.is_none()
            && metadata.deletion_timestamp.is_none(),
        labels: metadata.labels.into(),
    })
}

fn class_name(metadata: &Meta, field: &Text) -> Option<Text> {
    non_empty(metadata.annotations.get("volume.beta.kubernetes.io/storage-class").unwrap_or(field))
}

pub fn class(wire: Class) -> StorageClass {
    let migrated = MIGRATED.iter().find(|(_, provisioner, _)| *provisioner == wire.provisioner);
    let provisioner = migrated.map_or(wire.provisioner, |&(.., driver)| driver.into());
    let one_of = |Allowed { key, values }| Requirement { key, operator: Operator::In, values };
    let topologies =
        wire.allowed_topologies.into_iter().map(|term| match term.match_label_expressions {
            none if none.is_empty() => Selector::nothing(),
            allowed => Selector(allowed.into_iter().map(one_of).collect()),
        });
    StorageClass {
        provisioner: non_empty(&provisioner).filter(|name| name != "kubernetes.io/no-provisioner"),
        waits_for_pod: wire.volume_binding_mode == "WaitForFirstConsumer",
        topologies: topologies.collect(),
    }
}

pub fn driver(wire: Wire<DriverSpec, Nothing>) -> Object {
    Object::CsiDriver { publishes_capacity: wire.spec.storage_capacity }
}

pub fn capacity(wire: Capacity) -> Result<StorageCapacity, Unreadable> {
    let largest = wire.maximum_volume_size.or(wire.capacity);
    let amounts = largest.map(|size| ("storage".into(), size)).into_iter().collect();
    Ok(StorageCapacity {
        class: wire.storage_class_name,
        nodes: selector(wire.node_topology.as_ref()),
        bytes: resources(&amounts)?.get("storage"),
    })
}

pub fn attach_limits(wire: Wire<Drivers, Nothing>) -> BTreeMap<Text, u32> {
    let limit = |driver: NodeDriver| Some((driver.name, count(driver.allocatable.count?)));
    wire.spec.drivers.into_iter().filter_map(limit).collect()
}
