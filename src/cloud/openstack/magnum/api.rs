//! Magnum's routes for one cluster.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_model::{Failure, FailureClass, GroupId, Taint};
use reqwest::{Method, Url};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::{
    SetupError,
    openstack::{
        ApiError, Session,
        error::{optional, permitted},
        session::Service,
    },
};

const SERVICE_TYPES: &[&str] =
    &["container-infra", "container-infrastructure-management", "container-infrastructure"];
/// The minor microversions that brought node groups, a size of zero, and node labels and taints.
const NODE_GROUPS: u32 = 9;
const SIZE_ZERO: u32 = 10;
const NODE_LABELS: u32 = 14;
const PAGES_MAX: usize = 100;
/// The driver setting that marks a group as ours. Its value is the group's name.
pub const MARK: &str = "plimsoll_created_as";

pub struct Api {
    service: Service,
    minor: u32,
    cluster: String,
}

#[derive(Debug, Deserialize)]
pub struct Cluster {
    pub uuid: String,
    pub status: String,
    /// A Heat stack's ID, or the cluster's name in Cluster API. Microversion 1.13 renames it.
    #[serde(default, alias = "cluster_id", deserialize_with = "or_default")]
    pub stack_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: DriverSettings,
    cluster_template_id: Option<String>,
}

/// What Magnum calls labels. They never reach a node.
#[derive(Debug, Default, Deserialize)]
pub struct DriverSettings(pub BTreeMap<String, Value>);

/// An entry of the list, whose bounds are always wrong and so are not read.
#[derive(Debug, Deserialize)]
pub struct Summary {
    pub uuid: String,
    pub name: String,
    pub role: String,
}

#[derive(Debug, Deserialize)]
pub struct NodeGroup {
    #[serde(flatten)]
    pub summary: Summary,
    pub node_count: u32,
    pub status: String,
    pub status_reason: Option<String>,
    pub stack_id: Option<String>,
    pub image_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub flavor_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub min_node_count: u32,
    /// Magnum enforces 0 as no limit.
    #[serde(default, deserialize_with = "or_default")]
    pub max_node_count: u32,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: DriverSettings,
    #[serde(default, deserialize_with = "or_default")]
    pub node_labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "taints")]
    pub node_taints: Vec<Taint>,
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// A taint's value may be null.
fn taints<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Taint>, D::Error> {
    let taints: Vec<serde_json::Map<String, Value>> = or_default(deserializer)?;
    let read = |mut taint: serde_json::Map<String, Value>| {
        taint.retain(|_, value| !value.is_null());
        Taint::deserialize(Value::Object(taint)).map_err(serde::de::Error::custom)
    };
    taints.into_iter().map(read).collect()
}

impl DriverSettings {
    pub fn get(&self, key: &str) -> Option<String> {
        let value = self.0.get(key).filter(|value| !value.is_null())?;
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        Some(text).filter(|text| !text.is_empty())
    }

    pub fn zone(&self) -> Option<String> {
        self.get("availability_zone")
    }

    pub fn boot_volume_gib(&self) -> Option<u32> {
        self.get("boot_volume_size")?.parse().ok()
    }
}

impl Cluster {
    /// In any other state, Magnum answers 202 and drops a resize.
    pub fn refusal(&self) -> Option<Failure> {
        let class = match self.status.split_once('_') {
            Some(("DELETE", _)) => FailureClass::Misconfigured,
            Some(("UPDATE", _) | (_, "COMPLETE")) => return None,
            Some((_, "IN_PROGRESS")) => FailureClass::Throttled,
            _ => FailureClass::Misconfigured,
        };
        let message = format!("Magnum takes no resize while the cluster is {}", self.status);
        Some(Failure::new(class, message))
    }
}

impl Summary {
    pub fn id(&self) -> GroupId {
        format!("{}-{}", self.name, self.uuid.split('-').next().unwrap_or_default()).into()
    }
}

impl NodeGroup {
    /// The name counts too, because a copy of one of our groups inherits the setting.
    pub fn is_ours(&self) -> bool {
        self.labels.get(MARK).as_ref() == Some(&self.summary.name)
    }

    pub fn failure(&self) -> Option<&str> {
        let reason = self.status_reason.as_deref().unwrap_or(&self.status);
        self.status.ends_with("_FAILED").then_some(reason)
    }
}

impl Api {
    pub async fn connect(
        session: &Arc<Session>,
        name: &str,
    ) -> Result<(Self, Cluster), SetupError> {
        let mut service = session.service("Magnum", SERVICE_TYPES).await?;
        let above = service.root.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        service.root.set_path(&format!("{above}/"));
        let versions: Value = service.get(service.root.clone()).await?;
        let newest = versions["versions"][0]["max_version"].as_str().unwrap_or_default();
        let Some(minor) = newest.strip_prefix("1.").and_then(|minor| minor.parse::<u32>().ok())
        else {
            return Err(SetupError::Unreachable("Magnum did not say which version it is".into()));
        };
        if minor < NODE_GROUPS {
            return Err(SetupError::Invalid(format!(
                "this Magnum stops at API version {newest}, and node groups need 1.{NODE_GROUPS} \
                 (the Train release): upgrade Magnum"
            )));
        }
        let minor = minor.min(NODE_LABELS);
        service.microversion = Some(format!("container-infra 1.{minor}"));
        let api = Self { service, minor, cluster: name.into() };
        let cluster = api.cluster().await.map_err(|error| match error.status() {
            Some(404) => SetupError::Invalid(format!(
                "Magnum has no cluster {name:?} in this project: give --cluster-name a name or \
                 an ID from `openstack coe cluster list`"
            )),
            Some(409) => SetupError::Invalid(format!(
                "several clusters are named {name:?}: give --cluster-name the cluster's ID"
            )),
            _ => error.into(),
        })?;
        Ok((Self { cluster: cluster.uuid.clone(), ..api }, cluster))
    }

    pub fn allows_zero(&self) -> bool {
        self.minor >= SIZE_ZERO
    }

    pub fn allows_node_labels(&self) -> bool {
        self.minor >= NODE_LABELS
    }

    pub async fn cluster(&self) -> Result<Cluster, ApiError> {
        self.service.get(self.url(&[])).await
    }

    /// Empty if the template is hidden from this project.
    pub async fn template_settings(&self, cluster: &Cluster) -> Result<DriverSettings, ApiError> {
        #[derive(Default, Deserialize)]
        struct Template {
            #[serde(default, deserialize_with = "or_default")]
            labels: DriverSettings,
        }
        let Some(id) = &cluster.cluster_template_id else { return Ok(DriverSettings::default()) };
        let url = self.service.url(&["v1", "clustertemplates", id]);
        permitted(self.service.get(url).await).map(|Template { labels }| labels)
    }

    pub async fn list(&self) -> Result<Vec<Summary>, ApiError> {
        #[derive(Deserialize)]
        struct Page {
            nodegroups: Vec<Summary>,
            next: Option<String>,
        }
        let mut all = Vec::new();
        let mut url = self.url(&["nodegroups"]);
        for _ in 0..PAGES_MAX {
            let page: Page = self.service.get(url.clone()).await?;
            // The link itself can name an address behind the proxy.
            let marker = page.next.and(page.nodegroups.last()).map(|last| last.uuid.clone());
            all.extend(page.nodegroups);
            let Some(marker) = marker else { return Ok(all) };
            url.query_pairs_mut().clear().append_pair("marker", &marker);
        }
        Err(ApiError::Lost(format!("Magnum lists more than {PAGES_MAX} pages of node groups")))
    }

    pub async fn group(&self, name_or_uuid: &str) -> Result<Option<NodeGroup>, ApiError> {
        optional(self.service.get(self.url(&["nodegroups", name_or_uuid])).await)
    }

    pub async fn resize(&self, uuid: &str, size: u32, remove: &[&str]) -> Result<(), ApiError> {
        let body = json!({"nodegroup": uuid, "node_count": size, "nodes_to_remove": remove});
        self.write(Method::POST, &["actions", "resize"], Some(&body)).await
    }

    pub async fn create(&self, group: &Value) -> Result<(), ApiError> {
        self.write(Method::POST, &["nodegroups"], Some(group)).await
    }

    pub async fn delete(&self, uuid: &str) -> Result<(), ApiError> {
        optional(self.write(Method::DELETE, &["nodegroups", uuid], None).await).map(drop)
    }

    async fn write(
        &self,
        how: Method,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<(), ApiError> {
        self.service.call(how, self.url(path), body).await.map(drop)
    }

    fn url(&self, path: &[&str]) -> Url {
        self.service.url(&[&["v1", "clusters", &self.cluster], path].concat())
    }
}
