//! Rules that a value's type does not express.

mod ahead;
mod disruption;
pub(super) mod notes;
mod policy;

use std::{fmt::Display, ops::RangeInclusive};

use plimsoll_model::Span;

use super::{Config, Runtime, Settings, nearest};

const PROVIDERS: [&str; 7] =
    ["externalgrpc", "magnum", "clusterapi", "openshift", "aws", "gke", "gce"];

/// Each broken rule, as the path of a key and a message.
pub(super) fn validate(config: &Config) -> Vec<(String, String)> {
    let mut rules = Rules::default();
    rules.limits(&config.settings);
    rules.rates(&config.settings);
    rules.drain_priorities(&config.settings);
    rules.provider(&config.runtime);
    rules.process(&config.runtime);
    rules.policy(&config.settings.policy, config.runtime.cloud_provider.as_deref());
    rules.broken
}

#[derive(Default)]
struct Rules {
    broken: Vec<(String, String)>,
}

impl Rules {
    fn require(&mut self, holds: bool, key: &str, message: impl Display) {
        if !holds {
            self.broken.push((key.into(), message.to_string()));
        }
    }

    fn within<T: PartialOrd + Display>(&mut self, key: &str, value: T, range: RangeInclusive<T>) {
        let message = format!("{value} is not between {} and {}", range.start(), range.end());
        self.require(range.contains(&value), key, message);
    }

    fn at_least<T: PartialOrd + Display>(&mut self, key: &str, value: T, least: T) {
        self.require(
            value >= least,
            key,
            format_args!("{value} is below the least allowed, {least}"),
        );
    }

    fn ordered(&mut self, key: &str, min: impl Into<Option<u32>>, max: impl Into<Option<u32>>) {
        if let (Some(min), Some(max)) = (min.into(), max.into()) {
            let message = format!("the minimum, {min}, is above the maximum, {max}");
            self.require(min <= max, key, message);
        }
    }

    fn limits(&mut self, settings: &Settings) {
        self.ordered("cores_total", settings.cores_total.min, settings.cores_total.max);
        self.ordered("memory_total", settings.memory_total.min, settings.memory_total.max);
        for (kind, bounds) in &settings.gpu_total {
            self.require(!kind.is_empty(), "gpu_total", "the type of GPU is missing");
            self.ordered(&format!("gpu_total.{kind}"), bounds.min, bounds.max);
        }
        self.at_least("scan_interval", settings.scan_interval, Span::millis(10));
        self.at_least("max_node_provision_time", settings.max_node_provision_time, Span::millis(1));
        self.at_least("settling_time", settings.settling_time, Span::millis(1));
        let backoff = settings.initial_node_group_backoff_duration;
        self.at_least("initial_node_group_backoff_duration", backoff, Span::millis(1));
        self.require(!settings.expander.is_empty(), "expander", "name at least one expander");
        self.require(
            settings.balancing_label.is_empty() || settings.balancing_ignore_label.is_empty(),
            "balancing_ignore_label",
            "has no effect beside balancing_label, which compares only the labels that it names",
        );
    }

    fn rates(&mut self, settings: &Settings) {
        for (key, share) in [
            ("scale_down_utilization_threshold", settings.scale_down_utilization_threshold),
            ("scale_down_gpu_utilization_threshold", settings.scale_down_gpu_utilization_threshold),
            ("memory_difference_ratio", settings.memory_difference_ratio),
            ("max_allocatable_difference_ratio", settings.max_allocatable_difference_ratio),
            ("max_free_difference_ratio", settings.max_free_difference_ratio),
            ("prices.spot_factor", settings.prices.spot_factor),
        ] {
            self.within(key, share, 0.0..=1.0);
        }
        let unready = settings.max_total_unready_percentage;
        self.within("max_total_unready_percentage", unready, 0.0..=100.0);
        let prices = &settings.prices;
        let rates = [("core", prices.core), ("memory_gib", prices.memory_gib), ("gpu", prices.gpu)];
        let rates = rates.map(|(name, price)| (name.to_owned(), price));
        let machines =
            prices.machines.iter().map(|(name, &price)| (format!("machines.{name}"), price));
        for (name, price) in rates.into_iter().chain(machines) {
            // Sums over a whole cluster must fit the integers that prices are kept in.
            self.within(&format!("prices.{name}"), price, 0.0..=1e6);
        }
        for (n, commitment) in prices.commitments.iter().enumerate() {
            let key = format!("prices.commitments[{n}]");
            let has_one_size = commitment.machines.is_some() != commitment.cores.is_some();
            self.require(has_one_size, &key, "give either machines or cores");
            let names = &commitment.applies_to;
            self.require(
                !names.is_empty(),
                &key,
                "name a group, pool or instance type in applies_to",
            );
            let is_plain = |name: &String| !name.strip_suffix('*').unwrap_or(name).contains('*');
            let message = "a * may only stand at the end of a name";
            self.require(names.iter().all(is_plain), &format!("{key}.applies_to"), message);
            self.within(&format!("{key}.price"), commitment.price, 0.0..=1e3);
        }
    }

    fn provider(&mut self, runtime: &Runtime) {
        for (n, spec) in runtime.nodes.iter().enumerate() {
            if let Err(why) = spec.parse::<super::NodeSpec>() {
                self.require(false, &format!("nodes[{n}]"), format_args!("{spec:?}: {why}"));
            }
        }
        let Some(provider) = runtime.cloud_provider.as_deref() else { return };
        let advice = match nearest(provider, PROVIDERS) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("use one of {}", PROVIDERS.join(", ")),
        };
        let unknown = format!("there is no provider {provider:?}: {advice}");
        self.require(PROVIDERS.contains(&provider), "cloud_provider", unknown);
        let authoritative = runtime.clusterapi_cloud_config_authoritative;
        for (key, given, owner) in [
            ("aws_interruption_queue", runtime.aws_interruption_queue.is_some(), "aws"),
            ("clusterapi_cloud_config_authoritative", authoritative, "clusterapi"),
        ] {
            self.only_with(key, given, owner, Some(provider));
        }
    }

    fn only_with(&mut self, key: &str, given: bool, owner: &str, provider: Option<&str>) {
        if let Some(provider) = provider {
            let message = format!("works only with the provider {owner}, not with {provider:?}");
            self.require(!given || provider == owner, key, message);
        }
    }

    fn process(&mut self, runtime: &Runtime) {
        if runtime.leader_elect {
            let lease = runtime.leader_elect_lease_duration;
            let renew = runtime.leader_elect_renew_deadline;
            let retry = runtime.leader_elect_retry_period;
            let message =
                format!("{renew} must be shorter than leader_elect_lease_duration, {lease}");
            self.require(renew < lease, "leader_elect_renew_deadline", message);
            let message =
                format!("{retry} must be shorter than leader_elect_renew_deadline, {renew}");
            self.require(retry < renew, "leader_elect_retry_period", message);
            self.at_least("leader_elect_retry_period", retry, Span::millis(1));
            self.at_least("leader_elect_lease_duration", lease, Span::secs(1));
        }
        for (key, name) in [
            ("namespace", &runtime.namespace),
            ("status_config_map_name", &runtime.status_config_map_name),
            ("leader_elect_resource_name", &runtime.leader_elect_resource_name),
        ] {
            let allowed =
                |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
            let valid = name.starts_with(char::is_alphanumeric) && name.chars().all(allowed);
            self.require(valid, key, format_args!("{name:?} is not a Kubernetes name"));
        }
        for (key, address) in [("address", &runtime.address), ("api_address", &runtime.api_address)]
        {
            let valid =
                address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            self.require(valid, key, format_args!("{address:?} is not HOST:PORT or :PORT"));
        }
        self.at_least("journal_max_mib", runtime.journal_max_mib, 1);
        self.at_least("journal_max_age", runtime.journal_max_age, Span::secs(1));
        self.at_least(
            "journal_decisions_max_age",
            runtime.journal_decisions_max_age,
            Span::secs(1),
        );
        self.at_least("max_inactivity", runtime.max_inactivity, Span::millis(1));
        self.at_least("max_failing_time", runtime.max_failing_time, Span::millis(1));
        self.nats(runtime);
    }

    fn nats(&mut self, runtime: &Runtime) {
        self.within("nats_replicas", runtime.nats_replicas, 1..=5);
        for (key, file) in [
            ("nats_credentials", &runtime.nats_credentials),
            ("nats_nkey", &runtime.nats_nkey),
            ("nats_ca", &runtime.nats_ca),
            ("nats_cert", &runtime.nats_cert),
            ("nats_key", &runtime.nats_key),
            ("nats_signing_key", &runtime.nats_signing_key),
        ] {
            self.require(file.is_none() || runtime.nats_url.is_some(), key, "needs nats_url");
        }
        let cert = runtime.nats_cert.is_some();
        let key = runtime.nats_key.is_some();
        self.require(key || !cert, "nats_cert", "needs nats_key");
        self.require(cert || !key, "nats_key", "needs nats_cert");
        let both = runtime.nats_credentials.is_some() && runtime.nats_nkey.is_some();
        self.require(!both, "nats_nkey", "give either this or nats_credentials, which holds a key");
    }
}
