//! One module for each cloud, behind one trait.

#[cfg(feature = "aws")]
pub mod aws;
mod check;
pub mod clusterapi;
mod common;
mod externalgrpc;
#[cfg(feature = "gke")]
pub mod google;
mod ini;
pub mod openstack;
#[cfg(any(feature = "aws", feature = "gke"))]
mod support;
mod throttle;

use std::sync::Arc;

pub use check::{CloudConfig, check};
pub use common::Environment;
use futures::future::BoxFuture;
use plimsoll_config::{Config, NodeSpec};
pub use plimsoll_provider::*;

/// The advice for a provider that is not built in.
pub const OTHER_CLOUDS: &str = "For any other cloud, run Cluster Autoscaler's provider for it as a \
    gRPC server, and use externalgrpc: see docs/providers/externalgrpc.md";

/// Builds the configured provider and checks its credentials, changing nothing.
pub fn connect(config: &Config) -> BoxFuture<'_, Result<Arc<dyn Provider>, SetupError>> {
    // An async function is compiled in each crate that awaits it, and this one holds every SDK.
    Box::pin(connect_named(config))
}

async fn connect_named(config: &Config) -> Result<Arc<dyn Provider>, SetupError> {
    match config.runtime.cloud_provider.as_deref() {
        Some("externalgrpc") => externalgrpc::connect(config).await,
        Some("magnum") => openstack::connect(config).await,
        Some("clusterapi" | "openshift") => clusterapi::connect(config).await,
        #[cfg(feature = "aws")]
        Some("aws") => aws::connect(config).await,
        #[cfg(feature = "gke")]
        Some("gke" | "gce") => google::connect(config).await,
        other => Err(unknown_provider(other)),
    }
}

fn unknown_provider(name: Option<&str>) -> SetupError {
    let known = PROVIDERS.join(", ");
    SetupError::Invalid(match name {
        Some(name) => {
            format!("this build has no cloud provider {name:?}: use one of {known}. {OTHER_CLOUDS}")
        }
        None => format!("--cloud-provider is missing: use one of {known}"),
    })
}

pub fn node_specs(specs: &[String]) -> Result<Vec<NodeSpec>, SetupError> {
    let parse = |spec: &String| {
        spec.parse().map_err(|why| SetupError::Invalid(format!("--nodes={spec}: {why}")))
    };
    specs.iter().map(parse).collect()
}

const PROVIDERS: &[&str] = &[
    "externalgrpc",
    "magnum",
    "clusterapi",
    "openshift",
    #[cfg(feature = "aws")]
    "aws",
    #[cfg(feature = "gke")]
    "gke",
    #[cfg(feature = "gke")]
    "gce",
];
