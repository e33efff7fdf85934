//! Amounts of CPU, memory and everything else that a node offers and a pod requests.

use std::{collections::BTreeMap, ops};

use serde::{Deserialize, Serialize};

use super::{QuantityError, Text, is_default, parse_millis, parse_units};

pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;
pub const NVIDIA_GPU: &str = "nvidia.com/gpu";

/// Arithmetic saturates, because the amounts come from outside.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    /// Millicores.
    pub cpu: i64,
    /// Bytes.
    pub memory: i64,
    /// Bytes of ephemeral storage.
    #[serde(skip_serializing_if = "is_default")]
    pub storage: i64,
    /// Pod slots. A pod's requests hold 1.
    pub pods: i64,
    /// Devices and huge pages. No entry is zero.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extended: BTreeMap<Text, i64>,
}

impl Resources {
    /// Reads a Kubernetes resource list.
    pub fn parse<'a>(
        list: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, QuantityError> {
        let mut resources = Self::default();
        for (name, quantity) in list {
            resources.set_quantity(name, quantity)?;
        }
        Ok(resources)
    }

    pub fn set_quantity(&mut self, name: &str, quantity: &str) -> Result<(), QuantityError> {
        let amount = if name == "cpu" { parse_millis(quantity) } else { parse_units(quantity) };
        self.set(name, amount?);
        Ok(())
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match name {
            "cpu" => self.cpu = amount,
            "memory" => self.memory = amount,
            "ephemeral-storage" => self.storage = amount,
            "pods" => self.pods = amount,
            _ if amount == 0 => drop(self.extended.remove(name)),
            _ => drop(self.extended.insert(name.into(), amount)),
        }
    }

    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "ephemeral-storage" => self.storage,
            "pods" => self.pods,
            _ => self.extended.get(name).copied().unwrap_or(0),
        }
    }

    /// Every resource with an amount other than zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let common = [
            ("cpu", self.cpu),
            ("memory", self.memory),
            ("ephemeral-storage", self.storage),
            ("pods", self.pods),
        ];
        let extended = self.extended.iter().map(|(name, &amount)| (name.as_str(), amount));
        common.into_iter().chain(extended).filter(|&(_, amount)| amount != 0)
    }

    /// Whole GPUs of any vendor.
    pub fn gpus(&self) -> i64 {
        let gpus = self.extended.iter().filter(|(name, _)| name.ends_with("/gpu"));
        gpus.fold(0, |sum, (_, &count)| sum.saturating_add(count))
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    /// Adds `other` a number of times, which may be negative.
    pub fn add_times(&mut self, other: &Self, times: i64) {
        self.combine(other, |own, theirs| own.saturating_add(theirs.saturating_mul(times)));
    }

    /// Whether this much room holds `requests`. A request of zero fits even an overdrawn node.
    pub fn holds(&self, requests: &Self) -> bool {
        let enough = |free: i64, wanted: i64| wanted <= free || wanted <= 0;
        enough(self.cpu, requests.cpu)
            && enough(self.memory, requests.memory)
            && enough(self.pods, requests.pods)
            && enough(self.storage, requests.storage)
            && requests.extended.iter().all(|(name, &wanted)| enough(self.get(name), wanted))
    }

    /// The first of `requests` that this much room does not hold.
    pub fn lacks<'a>(&self, requests: &'a Self) -> Option<&'a str> {
        let short = requests.iter().find(|&(name, wanted)| wanted > self.get(name).max(0));
        short.map(|(name, _)| name)
    }

    fn combine(&mut self, other: &Self, merge: impl Fn(i64, i64) -> i64) {
        self.cpu = merge(self.cpu, other.cpu);
        self.memory = merge(self.memory, other.memory);
        self.storage = merge(self.storage, other.storage);
        self.pods = merge(self.pods, other.pods);
        for (name, &amount) in &other.extended {
            self.set(name, merge(self.get(name), amount));
        }
    }
}

impl ops::AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }
}

impl ops::SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }
}
