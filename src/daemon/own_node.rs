//! Finds the node that the daemon runs on, for manifests that do not say.

use std::{env, path::Path, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ListParams};

use crate::config::{CONFIG_BYTES_MAX, Config, read_text};

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// `None` if the settings name it, or if this is no pod of the cluster that it scales.
pub(super) async fn find(client: &kube::Client, config: &Config) -> Option<String> {
    if config.settings.own_node.is_some() || config.runtime.kubeconfig.is_some() {
        return None;
    }
    let hostname = env::var("HOSTNAME").ok()?;
    let namespace = read_text(Path::new(NAMESPACE_FILE), CONFIG_BYTES_MAX).ok()?;
    let pods = Api::<Pod>::namespaced(client.clone(), namespace.trim());
    let named = ListParams::default().fields(&format!("metadata.name={hostname}"));
    loop {
        let error = match tokio::time::timeout(TIMEOUT, pods.list(&named)).await {
            // On the host's network, the host name is the node's and not the pod's.
            Ok(Ok(found)) => {
                let node = found.into_iter().find_map(|pod| pod.spec?.node_name);
                return node.or(Some(hostname));
            }
            Ok(Err(error)) => error.to_string(),
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::warn!("cannot find our own node, which --own-node would name: {error}");
        tokio::time::sleep(RETRY).await;
    }
}
