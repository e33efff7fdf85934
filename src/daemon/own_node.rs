//! Finds the node that the daemon runs on, for manifests that do not say.

use std::{env, path::Path, time::Duration};

use plimsoll_cluster::api::{ApiError, Collection};
use plimsoll_config::{CONFIG_BYTES_MAX, Config, read_text};
use serde_json::Value;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

const RETRY: Duration = Duration::from_secs(2);

/// `None` if the settings name it, or if this is no pod of the cluster that it scales.
pub(super) async fn find(client: &kube::Client, config: &Config) -> Option<String> {
    if config.settings.own_node.is_some() || config.runtime.kubeconfig.is_some() {
        return None;
    }
    let hostname = env::var("HOSTNAME").ok()?;
    let namespace = read_text(Path::new(NAMESPACE_FILE), CONFIG_BYTES_MAX).ok()?;
    let pod = Collection::named(namespace.trim(), "pods", &hostname);
    loop {
        match node_of(client, &pod).await {
            // On the host's network, the host name is the node's and not the pod's.
            Ok(node) => return node.or(Some(hostname)),
            Err(error) => {
                tracing::warn!("cannot find our own node, which --own-node would name: {error}")
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn node_of(client: &kube::Client, pod: &Collection) -> Result<Option<String>, ApiError> {
    let list: Value = serde_json::from_str(&pod.page(client, "").await?)?;
    Ok(list["items"][0]["spec"]["nodeName"].as_str().map(String::from))
}
