//! Creating groups from a blueprint, and deleting those that carry our mark.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::{
    error::ProvideErrorMetadata,
    types::{
        InstancesDistribution, LaunchTemplate, LaunchTemplateOverrides,
        LaunchTemplateSpecification, MixedInstancesPolicy, Tag,
    },
};
use plimsoll_model::{GroupId, GroupSpec};
use serde::Deserialize;

use super::{
    Aws,
    asg::Asg,
    catalog::BLUEPRINT_TAG,
    ec2::Query,
    errors,
    instance_types::Shape,
    template::{GPU_LABEL, TAG_PREFIX},
};
use crate::{CloudError, support::CallError};

pub const CLUSTER_TAG: &str = "plimsoll:cluster";
const CREATED_AS_TAG: &str = "plimsoll:created-as";
const LABELS_TAG: &str = "plimsoll:node-labels";
const TAINTS_TAG: &str = "plimsoll:node-taints";
const TAG_VALUE_MAX: usize = 256;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subnet {
    subnet_id: String,
    availability_zone: String,
}

/// Clusters that share an account make equal specs, so the cluster is part of the name.
fn group_name(created_as: &str, cluster: &str) -> String {
    format!("{created_as}-{cluster}")
}

impl Aws {
    pub(super) fn cluster(&self) -> Result<&str, CallError> {
        let missing = || CallError::invalid("creating groups on AWS needs --cluster-name");
        self.discovery.cluster.as_deref().ok_or_else(missing)
    }

    /// The name must agree with the tags, so that someone's copy of our group is not ours.
    pub(super) fn created_as<'a>(&self, asg: &'a Asg) -> Option<&'a str> {
        let cluster = asg.tag(CLUSTER_TAG)?;
        let name = asg.tag(CREATED_AS_TAG)?;
        (self.cluster() == Ok(cluster) && asg.name == group_name(name, cluster)).then_some(name)
    }

    pub(super) async fn create(&self, spec: &GroupSpec) -> Result<(), CloudError> {
        let request =
            self.creation(spec).await.map_err(|error| self.noting_denial(error).of_read())?;
        let Some(request) = request else { return Ok(()) };
        match request.send().await {
            Ok(_) => Ok(()),
            Err(error) if error.code() == Some("AlreadyExists") => {
                Err(CloudError::Conflict(format!("{} was created meanwhile", spec.name)))
            }
            Err(error) => {
                Err(self.noting_denial(errors::of_sdk("CreateAutoScalingGroup", &error)).of_write())
            }
        }
    }

    /// Withdraws the catalogue until the next reload, so that the other offerings are not tried.
    fn noting_denial(&self, error: CallError) -> CallError {
        if matches!(error, CallError::Denied(_)) && self.catalog_filter.lock().take().is_some() {
            tracing::warn!(%error, "a permission is missing: no groups are created until a reload");
        }
        error
    }

    /// The request that creates the group, unless it exists.
    async fn creation(&self, spec: &GroupSpec) -> Result<Option<Creation>, CallError> {
        let cluster = self.cluster()?;
        let name = group_name(&spec.name, cluster);
        match self.find(&name).await? {
            Some(asg) if self.created_as(&asg).is_none() => {
                return Err(CallError::invalid(format!("{name} exists, and is not ours")));
            }
            Some(asg) if asg.is_being_deleted() => {
                return Err(CallError::Throttled(format!("{name} is still being deleted")));
            }
            Some(_) => return Ok(None),
            None => {}
        }
        let unfit = || CallError::invalid(format!("no blueprint suits {}", spec.machine_type));
        let zone = spec.zone.as_deref().ok_or_else(unfit)?;
        let shapes = self.read_shapes(&[spec.machine_type.to_string()]).await?;
        let shape = shapes.values().next().ok_or_else(unfit)?;
        let groups = self.discover().await?;
        let blueprints = self.blueprints(&groups).await?;
        let base = blueprints.iter().find(|one| one.suits(shape, zone)).ok_or_else(unfit)?.asg;
        Ok(Some(
            (self.clients.scaling.create_auto_scaling_group())
                .auto_scaling_group_name(name)
                .min_size(0)
                .desired_capacity(0)
                .max_size(i32::try_from(spec.max).unwrap_or(i32::MAX))
                .availability_zones(zone)
                .set_vpc_zone_identifier(self.subnets(base, zone).await?)
                .mixed_instances_policy(policy(base, spec))
                .set_service_linked_role_arn(base.raw.service_linked_role_arn.clone())
                .set_tags(Some(tags(base, spec, shape, cluster)?)),
        ))
    }

    /// Those of the blueprint's subnets that are in `zone`, or `None` if it uses the default ones.
    async fn subnets(&self, base: &Asg, zone: &str) -> Result<Option<String>, CallError> {
        let Some(all) = base.raw.vpc_zone_identifier().filter(|ids| !ids.is_empty()) else {
            return Ok(None);
        };
        let query =
            Query::new("DescribeSubnets").with_list("SubnetId", all.split(',').map(str::trim));
        let subnets = self.clients.ec2.list::<Subnet>(query).await?.into_iter();
        let own = subnets.filter(|subnet| subnet.availability_zone == zone);
        let ids: Vec<_> = own.map(|subnet| subnet.subnet_id).collect();
        if ids.is_empty() {
            return Err(CallError::invalid(format!("{} has no subnet in {zone}", base.name)));
        }
        Ok(Some(ids.join(",")))
    }

    pub(super) async fn delete(&self, group: &GroupId) -> Result<(), CloudError> {
        let asg = self.find(group).await.map_err(CallError::of_read)?;
        let Some(asg) = asg.filter(|asg| !asg.is_being_deleted()) else { return Ok(()) };
        if self.created_as(&asg).is_none() {
            return Err(CallError::invalid(format!("{group} was not created by us")).of_read());
        }
        let occupied = CloudError::Conflict(format!("{group} is not empty"));
        if asg.desired > 0 || !asg.raw.instances().is_empty() {
            return Err(occupied);
        }
        // Without `ForceDelete`, AWS refuses if an instance has come since.
        let request = self.clients.scaling.delete_auto_scaling_group();
        match request.auto_scaling_group_name(asg.name).send().await {
            Ok(_) => Ok(()),
            Err(error) if error.code() == Some("ResourceInUse") => Err(occupied),
            Err(error) => Err(errors::of_sdk("DeleteAutoScalingGroup", &error).of_write()),
        }
    }
}

type Creation = aws_sdk_autoscaling::operation::create_auto_scaling_group::builders::CreateAutoScalingGroupFluentBuilder;

/// The blueprint's launch template with another type, so that nothing has to be copied.
fn policy(base: &Asg, spec: &GroupSpec) -> MixedInstancesPolicy {
    // Replies have both the id and the name, but a request may have only one.
    let source = base.launch_template().cloned().map(|mut source: LaunchTemplateSpecification| {
        source.launch_template_name.take_if(|_| source.launch_template_id.is_some());
        source
    });
    let template = LaunchTemplate::builder()
        .set_launch_template_specification(source)
        .overrides(LaunchTemplateOverrides::builder().instance_type(&*spec.machine_type).build());
    let distribution = InstancesDistribution::builder()
        .on_demand_base_capacity(0)
        .on_demand_percentage_above_base_capacity(if spec.spot { 0 } else { 100 });
    MixedInstancesPolicy::builder()
        .launch_template(template.build())
        .instances_distribution(distribution.build())
        .build()
}

/// The blueprint's tags, our mark, and the spec's labels and taints for both us and the kubelet.
fn tags(base: &Asg, spec: &GroupSpec, shape: &Shape, cluster: &str) -> Result<Vec<Tag>, CallError> {
    let mut tags = BTreeMap::new();
    for tag in base.raw.tags() {
        let key = tag.key().unwrap_or_default();
        if key != BLUEPRINT_TAG && !key.starts_with("aws:") && !key.starts_with("eks:") {
            let value = tag.value().unwrap_or_default().to_owned();
            tags.insert(key.to_owned(), (value, tag.propagate_at_launch() == Some(true)));
        }
    }
    let mut labels = vec![];
    let mut taints = vec![];
    let gpu = shape.gpu.iter().map(|gpu| (GPU_LABEL, gpu.label()));
    for (key, value) in spec.labels.with(gpu).iter() {
        tags.insert(format!("{TAG_PREFIX}label/{key}"), (value.to_string(), false));
        labels.push(format!("{key}={value}"));
    }
    for taint in &spec.taints {
        let rest = format!("{}:{}", taint.value, taint.effect);
        taints.push(format!("{}={rest}", taint.key));
        tags.insert(format!("{TAG_PREFIX}taint/{}", taint.key), (rest, false));
    }
    for (key, list) in [(LABELS_TAG, labels.join(",")), (TAINTS_TAG, taints.join(","))] {
        if list.len() > TAG_VALUE_MAX {
            let limit = format!("is longer than the {TAG_VALUE_MAX} characters that a tag holds");
            return Err(CallError::invalid(format!("{key} of {} {limit}", spec.name)));
        }
        tags.insert(key.into(), (list, true));
    }
    tags.insert(CLUSTER_TAG.into(), (cluster.into(), false));
    tags.insert(CREATED_AS_TAG.into(), (spec.name.to_string(), false));
    let tags = tags.into_iter().map(|(key, (value, propagate))| {
        Tag::builder().key(key).value(value).propagate_at_launch(propagate).build()
    });
    Ok(tags.collect())
}
