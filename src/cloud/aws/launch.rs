//! What a group launches, from its launch template, launch configuration or mixed policy.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{
    InstanceRequirements, InstancesDistribution, LaunchTemplateOverrides,
    LaunchTemplateSpecification,
};
use serde::Deserialize;

use super::{
    Aws,
    asg::Asg,
    ec2::{Items, Query},
    instance_types::Shape,
};
use crate::support::CallError;

const BY_ID: &str = "LaunchTemplateId";

/// A version of a launch template, or a launch configuration.
#[derive(Clone, Debug, Default)]
pub struct Recipe {
    /// Changes with every edit.
    pub identity: String,
    instance_type: Option<String>,
    /// The least that a template that picks types by their attributes accepts.
    minimums: Option<Shape>,
    pub spot: bool,
    /// The GiB of each EBS volume, by its device's name.
    pub volumes: BTreeMap<String, u32>,
    pub efa_interfaces: usize,
    /// Its instances' tags are in their metadata.
    pub exposes_tags: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Template { key: &'static str, name: String, version: String },
    Configuration(String),
}

#[derive(Clone)]
pub struct Launch {
    pub recipe: Recipe,
    pub types: Vec<String>,
    /// The type that its template is named after. The core sizes a group by nodes of that type.
    pub smallest: Option<String>,
    /// The least that any of its instances has.
    pub shape: Shape,
    /// Some or all instances are spot.
    pub spot: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    launch_template_id: String,
    version_number: u64,
    launch_template_data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    instance_type: Option<String>,
    instance_market_options: Option<Market>,
    instance_requirements: Option<Requirements>,
    #[serde(default)]
    block_device_mapping_set: Items<Mapping>,
    #[serde(default)]
    network_interface_set: Items<Interface>,
    #[serde(default)]
    metadata_options: MetadataOptions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mapping {
    device_name: String,
    ebs: Volume,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    volume_size: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    interface_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MetadataOptions {
    instance_metadata_tags: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Market {
    market_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Requirements {
    v_cpu_count: Range,
    memory_mi_b: Range,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    min: u32,
}

impl Source {
    pub fn of_template(template: &LaunchTemplateSpecification) -> Option<Self> {
        let (key, name) = match template.launch_template_id() {
            Some(id) => (BY_ID, id),
            None => ("LaunchTemplateName", template.launch_template_name()?),
        };
        let version = template.version().unwrap_or("$Default").into();
        Some(Self::Template { key, name: name.into(), version })
    }

    /// Its [`Recipe::identity`], unless only EC2 can tell what its name or version stands for.
    pub fn fixed_identity(&self) -> Option<String> {
        match self {
            Self::Template { key, name, version } => {
                let number: u64 = version.parse().ok().filter(|_| *key == BY_ID)?;
                Some(format!("{name}:{number}"))
            }
            Self::Configuration(name) => Some(name.clone()),
        }
    }
}

impl Asg {
    pub fn launch_template(&self) -> Option<&LaunchTemplateSpecification> {
        let mixed = || self.raw.mixed_instances_policy()?.launch_template();
        self.raw.launch_template().or_else(|| mixed()?.launch_template_specification())
    }

    pub fn overrides(&self) -> &[LaunchTemplateOverrides] {
        let mixed = self.raw.mixed_instances_policy().and_then(|mix| mix.launch_template());
        mixed.map_or(&[], |template| template.overrides())
    }

    pub fn source(&self) -> Option<Source> {
        match self.launch_template() {
            Some(template) => Source::of_template(template),
            None => Some(Source::Configuration(self.raw.launch_configuration_name()?.into())),
        }
    }

    pub fn distribution(&self) -> Option<&InstancesDistribution> {
        self.raw.mixed_instances_policy()?.instances_distribution()
    }

    fn mixes_in_spot(&self) -> bool {
        let mix = self.distribution();
        let on_demand = mix.and_then(|mix| mix.on_demand_percentage_above_base_capacity());
        on_demand.is_some_and(|percent| percent < 100)
    }
}

impl Launch {
    pub fn may_give(&self, instance_type: Option<&str>) -> bool {
        self.types.is_empty() || self.types.iter().any(|own| Some(&**own) == instance_type)
    }
}

fn minimums(wanted: &InstanceRequirements) -> Shape {
    let least = |min: Option<i32>| min.unwrap_or(0).max(0).unsigned_abs();
    Shape::at_least(
        least(wanted.v_cpu_count().and_then(|range| range.min())),
        least(wanted.memory_mib().and_then(|range| range.min())),
    )
}

impl Aws {
    pub(super) async fn launch(&self, asg: &Asg) -> Result<Launch, CallError> {
        let source = asg.source();
        let source = source.ok_or_else(|| CallError::invalid("it has no launch template"))?;
        let recipe = self.recipes.get(&source, self.read_recipe(&source)).await?;
        let overrides = asg.overrides().iter();
        let mut types: Vec<_> = overrides.clone().filter_map(|o| o.instance_type.clone()).collect();
        let mut shapes: Vec<_> =
            overrides.filter_map(|one| one.instance_requirements().map(minimums)).collect();
        if types.is_empty() && shapes.is_empty() {
            types.extend(recipe.instance_type.clone());
            shapes.extend(recipe.minimums.clone());
        }
        let named = self.shapes.get(&types, self.read_shapes(&types)).await?;
        let smallest = types.iter().min_by_key(|name| named.get(*name).map(Shape::size)).cloned();
        shapes.extend(named.into_values());
        let shape = shapes.into_iter().reduce(Shape::least);
        let shape = shape.ok_or_else(|| CallError::invalid("it names no instance type"))?;
        Ok(Launch { spot: recipe.spot || asg.mixes_in_spot(), recipe, types, smallest, shape })
    }

    pub(super) async fn read_recipe(&self, source: &Source) -> Result<Recipe, CallError> {
        match source {
            Source::Template { key, name, version } => {
                let query = Query::new("DescribeLaunchTemplateVersions")
                    .with(*key, name)
                    .with_list("LaunchTemplateVersion", [version]);
                let found: Option<Version> = self.clients.ec2.list(query).await?.pop();
                let missing = format!("launch template {name} has no version {version}");
                found.map(Recipe::from).ok_or(CallError::Missing(missing))
            }
            Source::Configuration(name) => self.read_configuration(name).await,
        }
    }

    async fn read_configuration(&self, name: &str) -> Result<Recipe, CallError> {
        let request =
            self.clients.scaling.describe_launch_configurations().launch_configuration_names(name);
        let reply = self.read("DescribeLaunchConfigurations", || request.clone().send()).await?;
        let missing = || CallError::Missing(format!("there is no launch configuration {name}"));
        let found = reply.launch_configurations().first().ok_or_else(missing)?;
        let volumes = found.block_device_mappings().iter().filter_map(|one| {
            Some((one.device_name()?.into(), one.ebs()?.volume_size()?.try_into().ok()?))
        });
        Ok(Recipe {
            identity: name.into(),
            instance_type: found.instance_type.clone(),
            spot: found.spot_price().is_some_and(|price| !price.is_empty()),
            volumes: volumes.collect(),
            ..Recipe::default()
        })
    }
}

impl From<Version> for Recipe {
    fn from(version: Version) -> Self {
        let data = version.launch_template_data;
        let market = data.instance_market_options.and_then(|options| options.market_type);
        let mappings = data.block_device_mapping_set.item.into_iter();
        let interfaces = data.network_interface_set.item.iter();
        Self {
            identity: format!("{}:{}", version.launch_template_id, version.version_number),
            instance_type: data.instance_type,
            minimums: (data.instance_requirements)
                .map(|wanted| Shape::at_least(wanted.v_cpu_count.min, wanted.memory_mi_b.min)),
            spot: market.as_deref() == Some("spot"),
            volumes: mappings
                .filter_map(|one| Some((one.device_name, one.ebs.volume_size?)))
                .collect(),
            efa_interfaces: interfaces.filter(|one| one.interface_type.starts_with("efa")).count(),
            exposes_tags: data.metadata_options.instance_metadata_tags == "enabled",
        }
    }
}
