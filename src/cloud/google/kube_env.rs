//! What the `kube-env` of an instance template tells autoscalers. The rest of it is secret.

use std::collections::BTreeMap;

use plimsoll_config::parse_yaml;
use plimsoll_model::*;
use serde::Deserialize;

use crate::support::{CallError, parse_taint, set_option};

#[derive(Default)]
pub struct KubeEnv(BTreeMap<String, String>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct Keys {
    autoscaler_env_vars: Option<String>,
    node_labels: Option<String>,
    node_taints: Option<String>,
    kubelet_test_args: Option<String>,
}

fn invalid(entry: &str) -> CallError {
    CallError::invalid(format!("{entry:?} in its kube-env makes no sense"))
}

impl KubeEnv {
    pub fn parse(text: &str) -> Result<Self, CallError> {
        let keys: Keys =
            parse_yaml(text).map_err(|_| CallError::invalid("its kube-env is not YAML"))?;
        let mut arguments = keys.kubelet_test_args.iter().flat_map(|all| all.split_whitespace());
        let older = [
            ("node_labels", keys.node_labels.as_deref()),
            ("node_taints", keys.node_taints.as_deref()),
            ("kube_reserved", arguments.find_map(|one| one.strip_prefix("--kube-reserved="))),
        ];
        let older = older.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let newer = keys.autoscaler_env_vars.iter().flat_map(|all| all.split(';'));
        let newer = newer.filter_map(|variable| variable.trim().split_once('='));
        let unquoted = |value: &str| value.trim_matches([' ', '"', '\'']).to_owned();
        Ok(Self(older.chain(newer).map(|(name, value)| (name.into(), unquoted(value))).collect()))
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(String::as_str)
    }

    fn entries(&self, variable: &str) -> impl Iterator<Item = &str> {
        self.get(variable).unwrap_or_default().split(',').filter(|entry| !entry.is_empty())
    }

    fn pairs(&self, variable: &str) -> impl Iterator<Item = (&str, &str)> {
        self.entries(variable).map(|one| one.split_once('=').unwrap_or((one, "")))
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let platform = [(OS_LABEL, self.get("os")), (ARCH_LABEL, self.get("arch"))];
        let platform = platform.into_iter().filter_map(|(key, value)| Some((key, value?)));
        platform.chain(self.pairs("node_labels"))
    }

    pub fn taints(&self) -> Result<Vec<Taint>, CallError> {
        let taint = |entry: &str| {
            let (key, rest) = entry.split_at(entry.find(['=', ':']).unwrap_or(entry.len()));
            parse_taint(key, rest.trim_start_matches('=')).ok_or_else(|| invalid(entry))
        };
        self.entries("node_taints").map(taint).collect()
    }

    /// An option that makes no sense is skipped.
    pub fn options(&self) -> GroupOptions {
        let mut options = GroupOptions::default();
        for (name, value) in self.pairs("autoscaling_options") {
            set_option(&mut options, name, value);
        }
        options
    }

    pub fn resources(&self, variable: &str) -> Result<Resources, CallError> {
        let mut resources = Resources::default();
        for (name, quantity) in self.pairs(variable) {
            if resources.set_quantity(name, quantity).is_err() || resources.get(name) < 0 {
                return Err(invalid(&format!("{name}={quantity}")));
            }
        }
        Ok(resources)
    }

    pub fn allocatable(&self, capacity: &Resources) -> Result<Resources, CallError> {
        let reserved = self.resources("kube_reserved")?;
        let left = |whole: i64, reserved: i64, signal, default| {
            let threshold = self.threshold(signal, whole).unwrap_or(default);
            whole.saturating_sub(reserved).saturating_sub(threshold).max(0)
        };
        Ok(Resources {
            cpu: (capacity.cpu - reserved.cpu).max(0),
            memory: left(capacity.memory, reserved.memory, "memory.available", 100 * MIB),
            storage: left(
                capacity.storage,
                reserved.storage,
                "nodefs.available",
                capacity.storage / 10,
            ),
            ..capacity.clone()
        })
    }

    /// How much the kubelet keeps free by evicting pods, if that is not its default.
    fn threshold(&self, signal: &str, whole: i64) -> Option<i64> {
        let (_, value) = self.pairs("evictionHard").find(|(name, _)| *name == signal)?;
        let amount = match value.strip_suffix('%') {
            Some(percent) => (whole as f64 * percent.parse::<f64>().ok()? / 100.0) as i64,
            None => parse_units(value).ok()?,
        };
        (amount >= 0).then_some(amount)
    }
}
