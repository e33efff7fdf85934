//! What EKS says of a managed node group's nodes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use plimsoll_model::{OS_LABEL, Taint};
use serde::Deserialize;
use tokio::time::Instant;

use super::{
    Aws,
    asg::Asg,
    signing::{Endpoint, Signer},
};
use crate::support::{CallError, NamedTaint};

const ACTION: &str = "eks:DescribeNodegroup";
pub const NODEGROUP_TAG: &str = "eks:nodegroup-name";
/// A private cluster may have no route to EKS, and its looks must not wait for one each time.
const TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(5 * 60);

pub struct Eks {
    signer: Arc<Signer>,
    endpoint: Endpoint,
    silent_at: Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Reply {
    nodegroup: Nodegroup,
}

/// EKS writes `null` for what a group lacks.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Nodegroup {
    status: Option<String>,
    capacity_type: Option<String>,
    ami_type: Option<String>,
    /// In GiB. A group with a launch template of its own has it there.
    pub disk_size: Option<u32>,
    labels: Option<BTreeMap<String, String>>,
    taints: Option<Vec<NamedTaint>>,
    tags: Option<BTreeMap<String, String>>,
}

impl Asg {
    /// The cluster and the name of the managed node group that it belongs to.
    pub fn nodegroup(&self) -> Option<(&str, &str)> {
        self.tag("eks:cluster-name").zip(self.tag(NODEGROUP_TAG))
    }
}

impl Nodegroup {
    pub fn is_updating(&self) -> bool {
        self.status.as_deref() == Some("UPDATING")
    }

    pub fn has_image(&self, family: &str) -> bool {
        self.ami_type.as_ref().is_some_and(|name| name.starts_with(family))
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let added = [
            ("eks.amazonaws.com/capacityType", self.capacity_type.as_deref()),
            (OS_LABEL, self.has_image("WINDOWS").then_some("windows")),
        ];
        let added = added.into_iter().filter_map(|(key, value)| Some((key, value?)));
        added.chain(self.labels.iter().flatten().map(|(key, value)| (&**key, &**value)))
    }

    pub fn taints(&self) -> impl Iterator<Item = Taint> {
        self.taints.iter().flatten().filter_map(NamedTaint::taint)
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.tags.iter().flatten().map(|(key, value)| (&**key, &**value))
    }
}

impl Eks {
    pub fn new(signer: Arc<Signer>, endpoint: Endpoint) -> Self {
        Self { signer, endpoint, silent_at: Mutex::default() }
    }

    pub async fn describe(&self, cluster: &str, name: &str) -> Result<Arc<Nodegroup>, CallError> {
        if self.silent_at.lock().is_some_and(|at| at.elapsed() < PAUSE_AFTER_SILENCE) {
            return Err(CallError::TimedOut(format!("{ACTION} got no reply in time")));
        }
        let mut url = self.endpoint.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["clusters", cluster, "node-groups", name]);
        }
        let request = self.signer.request(&self.endpoint, &url, None).await?.timeout(TIMEOUT);
        let reply = self.signer.exchange(&self.endpoint, ACTION, request).await;
        let (status, body) = reply.inspect_err(|error| {
            if matches!(error, CallError::TimedOut(_)) {
                *self.silent_at.lock() = Some(Instant::now());
            }
        })?;
        // The body of a refusal can quote the request, with its session token.
        let message = format!("{ACTION} got HTTP {}", status.as_u16());
        match status.as_u16() {
            200 => {
                serde_json::from_slice(&body).map(|reply: Reply| Arc::new(reply.nodegroup)).map_err(
                    |_| CallError::Broken(format!("{message} with a body that makes no sense")),
                )
            }
            401 | 403 => Err(CallError::Denied(message)),
            400 | 404 => Err(CallError::Missing(message)),
            _ => Err(CallError::Broken(message)),
        }
    }
}

impl Aws {
    /// `None` for a group that EKS does not manage or has never described. It is scaled regardless.
    pub(super) async fn nodegroup(&self, asg: &Asg) -> Option<Arc<Nodegroup>> {
        let (cluster, name) = asg.nodegroup()?;
        let read = self.nodegroups.get(&asg.name, self.clients.eks.describe(cluster, name)).await;
        if let Err(error) = &read {
            self.warnings.once(format!(
                "{error}: an empty managed node group may lack the labels and taints that its tags do not state"
            ));
        }
        self.last_nodegroups.or_last(&asg.name, read.ok())
    }
}
