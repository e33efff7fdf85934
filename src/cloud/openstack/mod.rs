//! OpenStack: the `magnum` provider, and the Keystone and Nova clients that `clusterapi` shares.

mod credentials;
mod error;
mod flavor;
mod heat;
mod ini;
mod login;
mod magnum;
mod nova;
mod session;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub(super) use credentials::Credentials;
pub use credentials::is_cloud_config;
pub(super) use error::{ApiError, classify};
pub(super) use flavor::{Flavor, Flavors};
pub(super) use nova::{Nova, NovaServerGroup, Project, Server};
pub(super) use session::Session;

use super::{Provider, SetupError};
use crate::config::Config;

/// What a provider takes from the process around it.
#[derive(Clone, Debug)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// How long one request may take, and how long a write may take to show.
    pub timeout: Duration,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self { variables: variables.collect(), timeout: Duration::from_secs(30) }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

pub async fn connect(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    connect_in(&Environment::of_process(), config).await
}

pub async fn connect_in(
    environment: &Environment,
    config: &Config,
) -> Result<Arc<dyn Provider>, SetupError> {
    Ok(Arc::new(magnum::Magnum::connect(environment, config).await?))
}

/// The size that takes `leaving` machines out of a group without costing it any other.
///
/// Members above the target are an earlier removal that has not finished, perhaps this very one, so
/// they are not subtracted twice. `None` means that others are still to go, and the caller must wait.
pub(super) fn size_without(target: u32, members: usize, leaving: usize) -> Option<u32> {
    let size = members.max(target as usize).saturating_sub(leaving);
    u32::try_from(size).ok().filter(|&size| size <= target)
}

/// The part of a provider ID that every spelling of it shares.
pub(super) fn last_segment(provider_id: &str) -> &str {
    provider_id.rsplit_once('/').map_or(provider_id, |(_, last)| last)
}

/// A short digest that changes whenever `definition` does.
pub(super) fn revision(definition: &serde_json::Value) -> crate::model::Text {
    let mut sorted = definition.clone();
    sorted.sort_all_objects();
    blake3::hash(sorted.to_string().as_bytes()).to_hex()[..16].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_lowers_the_size_once() {
        for (case, target, members, leaving, size) in [
            ("at rest", 5, 5, 2, Some(3)),
            ("machines still to come", 7, 5, 1, Some(6)),
            ("repeated while the machine is still listed", 5, 6, 1, Some(5)),
            ("more are going than are named", 3, 5, 1, None),
        ] {
            assert_eq!(size_without(target, members, leaving), size, "{case}");
        }
    }
}
