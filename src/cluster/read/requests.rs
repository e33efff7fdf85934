//! Quantities, and the total that the scheduler charges a pod.

use std::collections::BTreeMap;

use plimsoll_model::{QuantityError, Resources, Text, parse_millis};
use serde::Deserialize;

use super::{
    meta::condition,
    pod::{Spec, Status},
    wire,
};

/// Far above any real machine, and low enough for sums over a cluster to stay exact.
const AMOUNT_MAX: i64 = 1 << 50;

pub type Amounts = BTreeMap<Text, Quantity>;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a quantity must be text or a number")]
pub enum Quantity {
    Text(Text),
    Number(serde_json::Number),
}

wire! {
    pub struct Requirements {
        pub requests: Amounts,
        limits: Amounts,
    }

    pub struct Container {
        name: Text,
        resources: Requirements,
        restart_policy: Text,
        pub ports: Vec<Port>,
    }

    pub struct Port {
        pub container_port: u16,
        pub host_port: u16,
        pub protocol: Text,
        #[serde(rename = "hostIP")]
        pub host_ip: Text,
    }

    pub struct ContainerStatus {
        name: Text,
        allocated_resources: Amounts,
        resources: Requirements,
    }
}

impl Container {
    /// Of an init container: whether it keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

pub fn resources(amounts: &Amounts) -> Result<Resources, QuantityError> {
    Ok(rounded_up(&thousandths(amounts)?))
}

/// While a pod is resized in place, these three can differ.
#[derive(Clone, Copy)]
enum View {
    Desired,
    Allocated,
    Actuated,
}

impl View {
    /// What the status says in this view, if anything.
    fn pick<'a>(self, allocated: &'a Amounts, actuated: &'a Amounts) -> Option<&'a Amounts> {
        let said = |amounts: &'a Amounts| Some(amounts).filter(|amounts| !amounts.is_empty());
        match self {
            Self::Desired => None,
            Self::Allocated => said(allocated).or(said(actuated)),
            Self::Actuated => said(actuated).or(said(allocated)),
        }
    }
}

pub fn total(spec: &Spec, status: &Status) -> Result<Resources, QuantityError> {
    let pending = condition(&status.conditions, "PodResizePending");
    let infeasible = pending.map_or(&status.resize, |pending| &pending.reason) == "Infeasible";
    let mut total = total_in(View::Allocated, spec, status)?;
    total.raise_to(&total_in(View::Actuated, spec, status)?);
    if !infeasible {
        total.raise_to(&total_in(View::Desired, spec, status)?);
    }
    total += &thousandths(&spec.overhead)?;
    Ok(Resources { pods: 1, ..rounded_up(&total) })
}

fn total_in(view: View, spec: &Spec, status: &Status) -> Result<Resources, QuantityError> {
    let requests = |container: &Container, statuses: &[ContainerStatus]| {
        let own = statuses.iter().find(|status| status.name == container.name);
        match own.and_then(|own| view.pick(&own.allocated_resources, &own.resources.requests)) {
            Some(reported) => thousandths(reported),
            // A limit without a request is the request. Servers fill that in, but not in templates.
            None => {
                thousandths(container.resources.limits.iter().chain(&container.resources.requests))
            }
        }
    };
    let mut total = Resources::default();
    let mut peak = Resources::default();
    for container in &spec.init_containers {
        if container.is_sidecar() {
            total += &requests(container, &status.init_container_statuses)?;
        } else {
            let mut alone = requests(container, &[])?;
            alone += &total;
            peak.raise_to(&alone);
        }
    }
    for container in &spec.containers {
        total += &requests(container, &status.container_statuses)?;
    }
    total.raise_to(&peak);

    let is_huge = |name: &str| name.starts_with("hugepages-");
    let defaults: Vec<_> = spec
        .resources
        .limits
        .iter()
        .filter(|(name, _)| is_huge(name) || !is_requested(spec, name))
        .collect();
    let reported = view.pick(&status.allocated_resources, &status.resources.requests);
    for (name, desired) in defaults.into_iter().chain(&spec.resources.requests) {
        if name == "cpu" || name == "memory" || is_huge(name) {
            let quantity = reported.and_then(|reported| reported.get(name)).unwrap_or(desired);
            total.set(name, quantity.thousandths()?);
        }
    }
    Ok(total)
}

fn is_requested(spec: &Spec, name: &str) -> bool {
    let mut all = spec.containers.iter().chain(&spec.init_containers).map(|c| &c.resources);
    all.any(|own| own.requests.contains_key(name) || own.limits.contains_key(name))
}

impl Quantity {
    fn thousandths(&self) -> Result<i64, QuantityError> {
        let amount = match self {
            Self::Text(text) => parse_millis(text.trim()),
            Self::Number(number) => parse_millis(&number.to_string()),
        };
        Ok(amount?.clamp(0, AMOUNT_MAX * 1000))
    }
}

/// The scheduler adds before it rounds, and `1.1Gi` is not a whole number of bytes.
fn thousandths<'a>(
    amounts: impl IntoIterator<Item = (&'a Text, &'a Quantity)>,
) -> Result<Resources, QuantityError> {
    let mut resources = Resources::default();
    for (name, quantity) in amounts {
        resources.set(name, quantity.thousandths()?);
    }
    Ok(resources)
}

fn rounded_up(thousandths: &Resources) -> Resources {
    let mut resources = Resources::default();
    for (name, amount) in thousandths.iter() {
        let amount = if name == "cpu" { amount } else { amount.saturating_add(999) / 1000 };
        resources.set(name, amount.min(AMOUNT_MAX));
    }
    resources
}
