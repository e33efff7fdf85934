//! Reads bounds, options and the shape of a new node from a scalable object.

use std::{collections::BTreeMap, str::FromStr};

use kube::api::DynamicObject;
use plimsoll_model::*;
use serde::Deserialize;
use serde_json::Value;

use super::{
    family::{Family, OPENSHIFT},
    inventory::ObjectExt,
};

pub const MIN_SIZE: &str = "cluster-api-autoscaler-node-group-min-size";
pub const MAX_SIZE: &str = "cluster-api-autoscaler-node-group-max-size";
pub const CAPACITY_PREFIX: &str = "capacity.cluster-autoscaler.kubernetes.io/";
/// What one ResourceSlice holds.
const DEVICES_MAX: u32 = 128;
/// Marks a MachineSet as ours. Its value is the MachineSet's name.
pub const MARK: &str = "plimsoll.dev/created-as";
/// Cluster API passes only these labels of a Machine on to its node.
const NODE_LABEL_DOMAINS: [&str; 3] =
    ["node-role.kubernetes.io", "node-restriction.kubernetes.io", "node.cluster.x-k8s.io"];

fn parsed<T>(
    object: &DynamicObject,
    key: &str,
    form: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let Some(text) = object.annotation(key).map(str::trim) else { return Ok(None) };
    let fault = || format!("the annotation {key} is {text:?}: write it as {form}");
    parse(text).map(Some).ok_or_else(fault)
}

fn count(object: &DynamicObject, key: &str) -> Result<Option<u32>, String> {
    parsed(object, key, "a whole number, 0 or more", |text| text.parse().ok())
}

/// `None` if the object is not autoscaled.
pub fn bounds(family: &Family, object: &DynamicObject) -> Result<Option<(u32, u32)>, String> {
    let min_key = family.key(MIN_SIZE);
    let max_key = family.key(MAX_SIZE);
    match (count(object, &min_key)?.unwrap_or(0), count(object, &max_key)?.unwrap_or(0)) {
        (_, 0) => Ok(None),
        (min, max) if min > max => Err(format!(
            "{min_key} is {min}, above the maximum of {max}: lower the one or raise the other"
        )),
        bounds => Ok(Some(bounds)),
    }
}

pub fn options(family: &Family, object: &DynamicObject) -> Result<GroupOptions, String> {
    let key = |option: &str| family.key(&format!("autoscaling-options-{option}"));
    let span = |option| parsed(object, &key(option), "a duration, such as 10m", |t| t.parse().ok());
    let share = |option| {
        let parse = |text: &str| text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        parsed(object, &key(option), "a number from 0 to 1", parse)
    };
    Ok(GroupOptions {
        utilization_threshold: share("scaledownutilizationthreshold")?,
        gpu_utilization_threshold: share("scaledowngpuutilizationthreshold")?,
        unneeded_time: span("scaledownunneededtime")?,
        unready_time: span("scaledownunreadytime")?,
        provision_time: span("maxnodeprovisiontime")?,
        startup_time: span("maxnodestartuptime")?,
        ..GroupOptions::default()
    })
}

/// Lays what the object says over `known`, which is what its flavor or infrastructure says.
pub fn template(
    family: &Family,
    object: &DynamicObject,
    known: Template,
) -> Result<Template, String> {
    let mut template = known;
    for (name, amount) in capacity(object)? {
        // What a known machine reserves stays reserved.
        let reserved = template.capacity.get(&name).saturating_sub(template.allocatable.get(&name));
        template.capacity.set(&name, amount);
        template.allocatable.set(&name, amount.saturating_sub(reserved).max(0));
    }
    let labels = items(object, "labels").filter_map(pair::<Text>);
    template.labels = template.labels.with(node_labels(family, object)).with(labels);

    let annotated = items(object, "taints").filter_map(taint);
    let declared = object.at("/spec/template/spec/taints").as_array().into_iter().flatten();
    for taint in declared.filter_map(declared_taint).chain(annotated) {
        template.taints.retain(|old| (&old.key, old.effect) != (&taint.key, taint.effect));
        template.taints.push(taint);
    }
    template.attach_limits.extend(items(object, "csi-driver").filter_map(pair::<u32>));
    if let Some(driver) = dra_driver(object) {
        template.devices = declared_gpus(object, driver)?;
        // The driver takes the place of the device plug-in, unless a resource is named as well.
        if object.annotation(&format!("{CAPACITY_PREFIX}gpu-type")).is_none() {
            template.capacity.set(NVIDIA_GPU, 0);
            template.allocatable.set(NVIDIA_GPU, 0);
        }
    }
    Ok(template)
}

fn dra_driver(object: &DynamicObject) -> Option<&str> {
    let driver = object.annotation(&format!("{CAPACITY_PREFIX}dra-driver"));
    driver.map(str::trim).filter(|driver| !driver.is_empty())
}

/// `gpu-count` devices, of which no more is known than that they are GPUs.
fn declared_gpus(object: &DynamicObject, driver: &str) -> Result<Vec<Shared<Device>>, String> {
    let key = format!("{CAPACITY_PREFIX}gpu-count");
    let form = format!("a whole number up to {DEVICES_MAX}");
    let parse = |text: &str| text.parse().ok().filter(|&count| count <= DEVICES_MAX);
    let gpu = |index| Device {
        driver: driver.into(),
        name: format!("gpu-{index}").into(),
        attributes: [(format!("{driver}/type").into(), Attribute::String("gpu".into()))].into(),
        ..Device::default()
    };
    Ok((0..parsed(object, &key, &form, parse)?.unwrap_or(0)).map(gpu).map(Shared::new).collect())
}

/// The list items that `template` passes over. Cluster Autoscaler skips them too, so they can have
/// been there for years.
pub fn skipped_items(object: &DynamicObject) -> Vec<String> {
    let skipped = |name: &'static str, form: &'static str, is_sound: fn(&str) -> bool| {
        items(object, name).filter(move |item| !is_sound(item)).map(move |item| {
            format!("{item:?} in {CAPACITY_PREFIX}{name} is skipped: write it as {form}")
        })
    };
    skipped("labels", "key=value", |item| pair::<Text>(item).is_some())
        .chain(skipped("taints", "key=value:Effect", |item| taint(item).is_some()))
        .chain(skipped("csi-driver", "driver=limit", |item| pair::<u32>(item).is_some()))
        .collect()
}

/// By resource name. The newer family of keys comes last, and so wins.
pub fn capacity(object: &DynamicObject) -> Result<BTreeMap<String, i64>, String> {
    let key = |name: &str| format!("{CAPACITY_PREFIX}{name}");
    let gpu = object.annotation(&key("gpu-type")).unwrap_or(NVIDIA_GPU);
    let mut amounts = BTreeMap::new();
    for (annotation, name, unit) in [
        ("vCPU", "cpu", 1000),
        ("memoryMb", "memory", MIB),
        ("GPU", gpu, 1),
        ("maxPods", "pods", 1),
    ] {
        let amount = count(object, &format!("{OPENSHIFT}/{annotation}"))?;
        amounts.extend(amount.map(|amount| (name.into(), i64::from(amount) * unit)));
    }
    for (annotation, name) in [
        ("cpu", "cpu"),
        ("memory", "memory"),
        ("ephemeral-disk", "ephemeral-storage"),
        ("gpu-count", gpu),
        ("maxPods", "pods"),
    ] {
        let parse = if name == "cpu" { parse_millis } else { parse_units };
        let parse = |text: &str| parse(text).ok().filter(|&amount| amount >= 0);
        let amount = parsed(object, &key(annotation), "a quantity, such as 4 or 16Gi", parse)?;
        amounts.extend(amount.map(|amount| (name.into(), amount)));
    }
    // magnum-cluster-api writes GiB with no unit, and no node's disk is under a MiB.
    amounts.entry("ephemeral-storage".into()).and_modify(|disk| {
        if *disk < MIB {
            *disk *= GIB;
        }
    });
    Ok(amounts)
}

fn node_labels(family: &Family, object: &DynamicObject) -> BTreeMap<Text, Text> {
    let read =
        |pointer| BTreeMap::<Text, Text>::deserialize(object.at(pointer)).unwrap_or_default();
    if family.is_openshift() {
        return read("/spec/template/spec/metadata/labels");
    }
    let mut labels = read("/spec/template/metadata/labels");
    labels.retain(|key, _| {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        let is_under = |allowed: &&str| {
            domain.strip_suffix(allowed).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'))
        };
        NODE_LABEL_DOMAINS.iter().any(is_under)
    });
    labels
}

fn items<'a>(object: &'a DynamicObject, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    split(object.annotation(&format!("{CAPACITY_PREFIX}{name}")).unwrap_or_default())
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn pair<T: FromStr>(item: &str) -> Option<(Text, T)> {
    let (key, value) = item.split_once('=').filter(|(key, _)| !key.is_empty())?;
    Some((key.trim().into(), value.trim().parse().ok()?))
}

fn taint(item: &str) -> Option<Taint> {
    let (pair, effect) = item.rsplit_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Some(Taint { key: key.into(), value: value.into(), effect: effect.parse().ok()? })
}

fn declared_taint(taint: &Value) -> Option<Taint> {
    Some(Taint {
        key: taint["key"].as_str()?.into(),
        value: taint["value"].as_str().unwrap_or_default().into(),
        effect: taint["effect"].as_str()?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn a_list_of_taints_reads_back(pairs in prop::collection::vec(("[a-z./]{1,9}", "[a-z]{0,4}"), 0..4)) {
            let written: Vec<_> = pairs.iter().map(|(k, v)| format!("{k}={v}:NoSchedule")).collect();
            let expected = pairs.iter().map(|(key, value)| Taint::no_schedule(key, value));
            let read: Vec<_> = split(&written.join(", ")).filter_map(taint).collect();
            prop_assert_eq!(read, expected.collect::<Vec<_>>());
        }
    }
}
