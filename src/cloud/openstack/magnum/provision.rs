//! Node groups of our own making, from Nova's flavors.

use std::collections::BTreeSet;

use plimsoll_model::{GroupId, GroupSpec, Offering, Text};
use serde_json::json;

use super::{
    Magnum,
    api::{MARK, NodeGroup},
    members::{Survey, staying},
};
use crate::CloudError;

const ROLE: &str = "worker";

fn refused(message: String) -> Result<(), CloudError> {
    Err(CloudError::misconfigured(message))
}

impl Magnum {
    /// Every flavor, in the cluster's own zone and in each that one of `groups` uses.
    pub(super) fn catalog<'a>(
        &self,
        survey: &Survey,
        groups: impl Iterator<Item = &'a NodeGroup>,
    ) -> Vec<Offering> {
        // A group that could never be emptied could never be deleted.
        let can_empty = self.api.allows_zero() && survey.driver.removal_refused().is_none();
        if !self.memory().offers_catalog || !can_empty {
            return vec![];
        }
        let settings = &self.cluster.labels;
        let used = groups.filter_map(|group| group.labels.zone()).map(Some);
        let zones: BTreeSet<_> = used.chain([settings.zone()]).collect();
        let flavors = survey.project.flavors.0.iter();
        let bootable = flavors.filter(|flavor| flavor.can_boot(self.boot_volume_gib(settings)));
        let offerings = bootable.flat_map(|flavor| {
            zones.iter().map(move |zone| {
                let mut template = self.template(flavor, settings, zone.clone());
                // The first label holds the group's name, which is not known yet.
                let by_role = survey.driver.node_labels("", ROLE).into_iter().skip(1);
                template.labels = template.labels.with(by_role);
                flavor.offering(zone.as_ref().map(Text::from), template)
            })
        });
        offerings.collect()
    }

    pub(super) async fn create(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        let name = &spec.name;
        match self.api.group(name).await? {
            Some(group) if !group.is_ours() => {
                return refused(format!("someone else has a node group named {name}"));
            }
            Some(group) if group.status.starts_with("DELETE") => {
                return Err(CloudError::Conflict(format!("{name} is still being deleted")));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let mut body = json!({
            "name": name,
            "role": ROLE,
            "flavor_id": spec.machine_type,
            "node_count": 0,
            "min_node_count": 0,
            "max_node_count": spec.max,
            "labels": {MARK: name},
            "merge_labels": true,
        });
        if let Some(zone) = &spec.zone {
            body["labels"]["availability_zone"] = json!(zone);
        }
        if !spec.labels.is_empty() || !spec.taints.is_empty() {
            if !self.api.allows_node_labels() {
                return refused(format!(
                    "{name} needs node labels or taints, which need Magnum API version 1.14: \
                     upgrade Magnum, or take them out of the node template"
                ));
            }
            (body["node_labels"], body["node_taints"]) = (json!(spec.labels), json!(spec.taints));
        }
        self.api.create(&body).await.map_err(|error| error.after_write())?;
        self.read_back(name, &format!("the creation of {name}"), |read| read.is_some()).await
    }

    pub(super) async fn delete(&self, id: &GroupId) -> Result<(), CloudError> {
        let listed = self.api.list().await?;
        let Some(summary) = listed.iter().find(|group| group.id() == *id) else { return Ok(()) };
        let is_going = |read: Option<&NodeGroup>| {
            read.is_none_or(|read| read.status.starts_with("DELETE") && read.failure().is_none())
        };
        match self.api.group(&summary.uuid).await? {
            read if is_going(read.as_ref()) => return Ok(()),
            Some(group) if group.is_ours() => {}
            _ => return refused(format!("{id} was not created by Plimsoll, so it is kept")),
        }
        let Some(fresh) = self.fresh(id, &[]).await? else { return Ok(()) };
        if fresh.group.node_count > 0 || staying(&fresh.members).next().is_some() {
            return Err(CloudError::Conflict(format!("{id} is not empty")));
        }
        self.api.delete(&summary.uuid).await.map_err(|error| error.after_write())?;
        self.read_back(&summary.uuid, &format!("the deletion of {id}"), is_going).await
    }
}
