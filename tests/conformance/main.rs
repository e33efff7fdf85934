//! The providers' contract, run on each cloud, and what is particular to AWS and to Google.
//!
//! Magnum and MachineSets run the same contract beside their own tests.

#[cfg(feature = "aws")]
mod aws;
mod contract;
#[cfg(feature = "gke")]
mod google;
mod grpc;
mod simulated;
#[cfg(any(feature = "aws", feature = "gke"))]
mod stub;

use std::sync::Arc;

use plimsoll::model::Node;

fn node(machine: &str) -> Arc<Node> {
    let name = machine.rsplit('/').next().unwrap_or(machine).into();
    Arc::new(Node { name, machine: machine.into(), ready: true, ..Node::default() })
}
