//! OpenStack: the `magnum` provider, and the Keystone and Nova clients that `clusterapi` shares.

mod client;
mod credentials;
mod error;
mod flavor;
mod heat;
mod login;
mod magnum;
mod nova;
mod session;

use std::sync::Arc;

pub(super) use credentials::Credentials;
pub use credentials::is_cloud_config;
pub(super) use error::{ApiError, classify};
pub(super) use flavor::{Flavor, Flavors};
pub(super) use nova::{Nova, NovaServerGroup, Project, Server};
use plimsoll_config::Config;
pub(super) use session::Session;

use super::{Environment, Provider, SetupError};

pub async fn connect(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    connect_in(&Environment::of_process(), config).await
}

pub async fn connect_in(
    environment: &Environment,
    config: &Config,
) -> Result<Arc<dyn Provider>, SetupError> {
    Ok(Arc::new(magnum::Magnum::connect(environment, config).await?))
}
