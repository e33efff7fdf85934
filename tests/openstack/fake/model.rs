//! The fake's servers and groups, and how its drivers bring the one to match the other.

use std::collections::BTreeMap;

use plimsoll::model::GroupId;
use serde_json::{Value, json};

use crate::{contract::Fault, support};

pub const CLUSTER: &str = "c1c1c1c1-0000-4000-8000-000000000000";
pub const NO_VALID_HOST: &str = "No valid host was found. There are not enough hosts available.";
/// ID, name, cores, GiB of memory and GiB of disk.
pub const FLAVORS: [(&str, &str, u32, u32, u32); 3] =
    [("1", "m1.medium", 4, 8, 40), ("2", "m1.xlarge", 16, 32, 40), ("3", "v1.diskless", 4, 8, 0)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Heat,
    ClusterApi,
    Helm,
}

pub struct Cloud {
    pub driver: Driver,
    pub groups: Vec<Group>,
    pub servers: BTreeMap<String, Server>,
    pub server_groups: Vec<ServerGroup>,
    /// Each resize that Magnum accepted.
    pub resizes: Vec<Resize>,
    /// Each server that Nova was asked for, by name.
    pub launches: Vec<String>,
    /// The path of each request.
    pub requests: Vec<String>,

    pub max_minor: u32,
    pub cluster_status: &'static str,
    pub cluster_labels: Value,
    pub template_labels: Value,
    pub instances_max: usize,
    /// Under unified limits, Nova shows 0 for each limit that is not registered or enforced.
    pub registers_only_servers: bool,
    pub boots_from_volume: bool,
    pub members_max: usize,
    /// Nova's limits leave the quotas out.
    pub hides_quota: bool,
    pub hosts: usize,
    /// After this many, servers land in ERROR.
    pub launches_left: usize,
    /// Members that Heat has been told to remove stay as they were.
    pub removals_linger: bool,
    pub refuses_while_busy: bool,
    pub drops_resizes: bool,
    pub heat_names: HeatNames,
    /// Servers that a listing misses, as when their cell is down.
    pub unlisted: Vec<String>,
    pub fault: Option<Fault>,
    /// Nova answers 429, with this `Retry-After`.
    pub retry_after: Option<&'static str>,
    pub password: &'static str,
    /// Only the token of the last login works. Raising this revokes it.
    pub logins: u32,
    serial: u64,
}

/// Where Heat tells which server a member is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeatNames {
    InTheMap,
    OnlyInTheNestedList,
    Nowhere,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub group: String,
    pub count: u32,
    pub names: Vec<String>,
}

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub flavor: String,
    pub server_group: Option<String>,
    pub fault: Option<String>,
}

pub struct ServerGroup {
    pub id: String,
    pub name: String,
    pub policy: &'static str,
}

#[derive(Default)]
pub struct Group {
    pub name: String,
    pub uuid: String,
    pub role: &'static str,
    pub min: u32,
    pub max: Option<u32>,
    pub count: u32,
    pub server_group: Option<String>,
    pub members: Vec<Member>,
    pub is_updating: bool,
    pub failure: Option<String>,
    /// The last resize's `nodes_to_remove`, which replaces any before it.
    pub to_remove: Vec<String>,
    next_index: u32,
}

pub struct Member {
    pub index: String,
    pub server: Option<String>,
    pub failure: Option<String>,
    is_removed: bool,
}

impl Group {
    /// Of flavor m1.medium.
    pub fn new(name: &str, min: u32, max: u32, count: u32) -> Self {
        let (name, max) = (name.into(), Some(max));
        Self { name, role: "worker", min, max, count, is_updating: true, ..Self::default() }
    }

    pub fn id(&self) -> GroupId {
        format!("{}-{}", self.name, &self.uuid[..8]).into()
    }

    pub fn resize(&mut self, count: u32, to_remove: Vec<String>) {
        (self.count, self.to_remove, self.is_updating) = (count, to_remove, true);
    }

    pub fn server_ids(&self) -> Vec<String> {
        self.members.iter().filter_map(|member| member.server.clone()).collect()
    }
}

impl Cloud {
    pub fn new(driver: Driver, groups: impl IntoIterator<Item = Group>) -> Self {
        let mut cloud = Self {
            driver,
            groups: vec![],
            servers: BTreeMap::new(),
            server_groups: vec![],
            resizes: vec![],
            launches: vec![],
            requests: vec![],
            max_minor: 11,
            cluster_status: "UPDATE_COMPLETE",
            cluster_labels: json!({}),
            template_labels: json!({}),
            instances_max: 100,
            registers_only_servers: false,
            boots_from_volume: false,
            members_max: 100,
            hides_quota: false,
            hosts: 100,
            launches_left: usize::MAX,
            removals_linger: false,
            refuses_while_busy: false,
            drops_resizes: false,
            heat_names: HeatNames::InTheMap,
            unlisted: vec![],
            fault: None,
            retry_after: None,
            password: super::PASSWORD,
            logins: 0,
            serial: 0,
        };
        for group in groups {
            let uuid = cloud.uuid();
            cloud.groups.push(Group { uuid, ..group });
        }
        cloud.settle();
        cloud
    }

    pub fn stack_id(&self) -> &'static str {
        match self.driver {
            Driver::Heat => CLUSTER,
            Driver::ClusterApi => "kube-a1b2c",
            Driver::Helm => "demo-q4wz7hxk2m5r",
        }
    }

    pub fn add_server_group(&mut self, name: &str, policy: &'static str) -> String {
        let id = self.uuid();
        self.server_groups.push(ServerGroup { id: id.clone(), name: name.into(), policy });
        id
    }

    pub fn members_of(&self, server_group: &str) -> Vec<&String> {
        let servers = self.servers.iter();
        servers
            .filter(|(_, s)| s.server_group.as_deref() == Some(server_group))
            .map(|s| s.0)
            .collect()
    }

    /// Nova refuses a server over quota, and accepts one that it then finds no host for.
    pub fn launch(
        &mut self,
        name: &str,
        flavor: &str,
        group: Option<&str>,
    ) -> Result<String, String> {
        self.launches.push(name.into());
        let members = group.map(|id| self.members_of(id)).unwrap_or_default();
        if self.servers.len() >= self.instances_max {
            return Err("Quota exceeded for instances: Requested 1, but already used all".into());
        }
        if members.len() >= self.members_max {
            return Err("Quota exceeded, too many servers in group (HTTP 403)".into());
        }
        let placed = members.iter().filter(|id| self.servers[**id].fault.is_none()).count();
        let is_spread = (self.server_groups.iter())
            .any(|known| Some(known.id.as_str()) == group && known.policy == "anti-affinity");
        let has_no_host = self.launches_left == 0 || (is_spread && placed >= self.hosts);
        self.launches_left = self.launches_left.saturating_sub(1);
        let server = Server {
            name: name.into(),
            flavor: flavor.into(),
            server_group: group.map(String::from),
            fault: has_no_host.then(|| NO_VALID_HOST.into()),
        };
        let id = self.uuid();
        self.servers.insert(id.clone(), server);
        Ok(id)
    }

    /// Finishes every resize.
    pub fn settle(&mut self) -> &mut Self {
        let mut groups = std::mem::take(&mut self.groups);
        for group in &mut groups {
            if group.is_updating {
                self.update(group);
            }
            if !self.removals_linger {
                for gone in group.members.extract_if(.., |member| member.is_removed) {
                    self.servers.remove(&gone.server.unwrap_or_default());
                }
            }
        }
        self.groups = groups;
        self
    }

    fn update(&mut self, group: &mut Group) {
        for member in &mut group.members {
            // Heat looks a name up among the indexes and in `refs_map`, and drops any other.
            let knows_ids = self.driver != Driver::Heat || self.heat_names == HeatNames::InTheMap;
            let is_named = |name: &String| {
                (knows_ids && Some(name) == member.server.as_ref())
                    || (self.driver == Driver::Heat && *name == member.index)
            };
            member.is_removed |=
                self.driver != Driver::Helm && group.to_remove.iter().any(is_named);
        }
        let mut staying: Vec<_> = group.members.iter_mut().filter(|one| !one.is_removed).collect();
        // Heat gives up the highest indexes, and Cluster API the failed and then the oldest.
        if self.driver != Driver::Heat {
            staying.reverse();
            staying.sort_by_key(|member| member.failure.is_some());
        }
        let missing = (group.count as usize).saturating_sub(staying.len());
        staying.into_iter().skip(group.count as usize).for_each(|member| member.is_removed = true);
        let mut is_refused = false;
        for _ in 0..missing {
            is_refused |= !self.add_member(group);
        }
        let mut members = group.members.iter().filter(|member| !member.is_removed);
        let failure = members.find_map(|member| member.failure.clone());
        // Under Cluster API, a group that cannot get its servers stays in progress.
        group.is_updating = self.driver != Driver::Heat && (is_refused || failure.is_some());
        group.failure = failure.filter(|_| self.driver == Driver::Heat);
    }

    /// Whether the group got a member, which under Heat it does even without a server.
    fn add_member(&mut self, group: &mut Group) -> bool {
        let index = group.next_index;
        let name = match self.driver {
            Driver::Heat => format!("demo-{}-node-{index}", group.name),
            _ => format!("{}-{}-x7k2p-{index:05}", self.stack_id(), group.name),
        };
        let (server, failure) = match self.launch(&name, "m1.medium", group.server_group.as_deref())
        {
            Ok(id) => (Some(id.clone()), self.servers[&id].fault.clone()),
            Err(_) if self.driver != Driver::Heat => return false,
            Err(refusal) => (None, Some(format!("Forbidden: resources.kube-minion: {refusal}"))),
        };
        group.next_index += 1;
        group.members.push(Member { index: index.to_string(), server, failure, is_removed: false });
        true
    }

    /// A Node for each server of a node group that runs.
    pub fn nodes(&self) -> Vec<Value> {
        let label = match self.driver {
            Driver::Heat => "magnum.openstack.org/nodegroup",
            Driver::ClusterApi => "node.cluster.x-k8s.io/nodegroup",
            Driver::Helm => "capi.stackhpc.com/node-group",
        };
        let node = |group: &Group, id: &String| {
            let server = self.servers.get(id).filter(|server| server.fault.is_none())?;
            let mut labels = json!({
                label: group.name,
                "node.kubernetes.io/instance-type": server.flavor,
                "topology.kubernetes.io/region": "north",
                "topology.kubernetes.io/zone": "az1",
            });
            if self.driver == Driver::Heat {
                labels["magnum.openstack.org/role"] = json!(group.role);
            }
            Some(support::node(&server.name, id, (4, 8), labels))
        };
        let of_group = |group: &Group| -> Vec<_> {
            group.server_ids().iter().filter_map(|id| node(group, id)).collect()
        };
        self.groups.iter().flat_map(of_group).collect()
    }

    fn uuid(&mut self) -> String {
        self.serial += 1;
        format!("{0:08x}-0000-4000-8000-{0:012x}", self.serial)
    }
}
