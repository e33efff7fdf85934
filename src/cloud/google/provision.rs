//! Creating node pools, and deleting those that carry our mark.

use std::time::Duration;

use http::Method;
use plimsoll_config::ClusterAutoscaling;
use plimsoll_model::{GroupId, GroupSpec, Span};
use serde_json::{Value, json};

use super::{
    Google, Mode,
    api::Write,
    gke::Gke,
    machine::MachineType,
    mig::{MigId, Zone},
    pool::{CREATED_AS_LABEL, Cluster, MAX_LABEL, NodePool},
};
use crate::{
    CloudError,
    support::{CallError, NamedTaint},
};

fn refused(message: impl AsRef<str>) -> CloudError {
    CallError::invalid(message).of_read()
}

impl Google {
    fn gke(&self) -> Result<&Gke, CloudError> {
        match &self.mode {
            Mode::Gke(gke) => Ok(gke),
            Mode::Gce(_) => Err(refused("the gce provider creates and deletes no groups")),
        }
    }

    async fn write_pool(
        &self,
        gke: &Gke,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<(), CloudError> {
        let url = gke.url(&self.api, path);
        let home = gke.home(&self.api);
        let patience = Duration::from_secs(10 * 60);
        self.api.operate(Write { method, url, body, home, patience }).await
    }

    pub(super) async fn create(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        let gke = self.gke()?;
        let cluster = gke.read(&self.api).await.map_err(CallError::of_read)?;
        match cluster.pool(&spec.name) {
            Some(pool) if pool.created_with_max().is_none() => {
                return Err(refused(format!("node pool {} exists, and is not ours", spec.name)));
            }
            Some(pool) if pool.status == "STOPPING" => {
                return Err(CloudError::Conflict(format!("{} is still being deleted", spec.name)));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let zone = spec.zone.as_ref().ok_or_else(|| refused("a new pool needs a zone"))?;
        let zone = Zone { project: gke.project.clone(), name: zone.to_string() };
        let machine = self.machine_type(&zone, &spec.machine_type).await;
        let settings = self.settings();
        let config = &settings.policy.cluster_autoscaling;
        let pool = new_pool(spec, &machine.map_err(CallError::of_read)?, &cluster, config);
        self.write_pool(gke, Method::POST, &["nodePools"], Some(json!({"nodePool": pool}))).await
    }

    pub(super) async fn delete(&self, group: &GroupId) -> Result<(), CloudError> {
        let gke = self.gke()?;
        let id =
            MigId::parse(group).ok_or_else(|| refused(format!("{group} is no instance group")))?;
        let cluster = gke.read(&self.api).await.map_err(CallError::of_read)?;
        let Some(pool) = cluster.pool_of(&id).filter(|pool| pool.status != "STOPPING") else {
            return Ok(());
        };
        if pool.created_with_max().is_none() {
            return Err(refused(format!("node pool {} was not created by us", pool.name)));
        }
        if pool.autoscaling.enabled || !self.is_empty(pool).await.map_err(CallError::of_read)? {
            return Err(CloudError::Conflict(format!("node pool {} is in use", pool.name)));
        }
        self.write_pool(gke, Method::DELETE, &["nodePools", &pool.name], None).await
    }

    /// Someone may have spread our pool over more zones, and GKE deletes it with all its nodes.
    async fn is_empty(&self, pool: &NodePool) -> Result<bool, CallError> {
        for id in pool.groups() {
            let mig = id.get(&self.api).await?;
            if mig.target_size > 0 || mig.instance_count() > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn new_pool(
    spec: &GroupSpec,
    machine: &MachineType,
    cluster: &Cluster,
    config: &ClusterAutoscaling,
) -> Value {
    // Left to GKE, nodes would run as the project's default service account, which may edit it all.
    let sibling = cluster.node_pools.iter().find(|pool| pool.created_with_max().is_none());
    let defaults = &cluster.autoscaling.autoprovisioning_node_pool_defaults;
    let has_default = defaults.service_account.as_deref().is_some_and(|name| name != "default");
    let identity = match sibling {
        Some(pool) if !has_default => &pool.config,
        _ => defaults,
    };
    // An organisation's policy may demand these of every VM.
    let inherited = [Some(defaults), sibling.map(|pool| &pool.config)].into_iter().flatten();
    let disk_key = inherited.clone().find_map(|config| config.boot_disk_kms_key.as_ref());
    let shield = inherited.clone().find_map(|config| config.shielded_instance_config.as_ref());
    let network = sibling.map(|pool| &pool.network_config);
    let gpus = machine.accelerators.iter().map(|gpu| {
        json!({
            "acceleratorType": gpu.guest_accelerator_type,
            "acceleratorCount": gpu.guest_accelerator_count.to_string(),
            "gpuDriverInstallationConfig": {"gpuDriverVersion": "DEFAULT"},
        })
    });
    let seconds = |span: Option<Span>| span.map(|span| format!("{}s", span.0.as_secs_f64()));
    let mut pool = json!({
        "name": spec.name,
        "locations": [spec.zone],
        "initialNodeCount": 0,
        "config": {
            "machineType": spec.machine_type,
            "spot": spec.spot,
            "labels": spec.labels,
            "taints": spec.taints.iter().map(NamedTaint::from).collect::<Vec<_>>(),
            "accelerators": gpus.collect::<Vec<_>>(),
            "resourceLabels": {CREATED_AS_LABEL: spec.name, MAX_LABEL: spec.max.to_string()},
            "serviceAccount": identity.service_account,
            "oauthScopes": identity.oauth_scopes,
            "tags": sibling.map(|pool| &pool.config.tags),
            "diskSizeGb": config.disk_size,
            "diskType": config.disk_type,
            "bootDiskKmsKey": disk_key,
            "imageType": config.image_type,
            "shieldedInstanceConfig": switches([
                ("enableSecureBoot", config.enable_secure_boot.or(shield.map(|one| one.enable_secure_boot)), false),
                ("enableIntegrityMonitoring", config.enable_integrity_monitoring.or(shield.map(|one| one.enable_integrity_monitoring)), true),
            ]),
        },
        "networkConfig": {
            "enablePrivateNodes": network.map(|network| network.enable_private_nodes),
            "podRange": network.map(|network| &network.pod_range),
        },
        "management": switches([
            ("autoRepair", config.auto_repair, true),
            ("autoUpgrade", config.auto_upgrade, true),
        ]),
        "upgradeSettings": {
            "strategy": config.strategy,
            "maxSurge": config.max_surge,
            "maxUnavailable": config.max_unavailable,
            "blueGreenSettings": {
                "nodePoolSoakDuration": seconds(config.node_pool_soak_duration),
                "standardRolloutPolicy": {
                    "batchSoakDuration": seconds(config.batch_soak_duration),
                    "batchPercentage": config.batch_percentage,
                    "batchNodeCount": config.batch_node_count,
                },
            },
        },
    });
    prune(&mut pool);
    pool
}

/// GKE takes a switch that is missing from its block as off, so setting one sends the other's default.
fn switches(pair: [(&str, Option<bool>, bool); 2]) -> Value {
    if pair.iter().all(|(_, given, _)| given.is_none()) {
        return Value::Null;
    }
    pair.into_iter().map(|(key, given, default)| (key, given.unwrap_or(default))).collect()
}

/// Drops nulls and the blocks that they leave empty, so that GKE's own defaults apply.
fn prune(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.values_mut().for_each(prune);
        fields.retain(|_, field| !field.is_null() && *field != json!({}));
    }
}
