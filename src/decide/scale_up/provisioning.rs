//! Groups that could be created from the cloud's catalogue.

use std::sync::{Arc, LazyLock};

use plimsoll_config::{NodeTemplate, Policy, TemplateConstraints};
use plimsoll_model::{
    ARCH_LABEL, GroupId, GroupSpec, NODE_TEMPLATE_LABEL, Offering, PodSpec, Scope, Selector, Taint,
    Text,
};
use plimsoll_state::State;

use crate::{
    ClusterStatus,
    demand::pods::SCOPED_TAINT,
    scale_up::options::{
        ExpansionOption, ExpansionOptions, Origin, backed_off, is_sized, ruled_out_by_policy,
    },
    spot::{FALLBACK_LABEL, SPOT_KEY},
    status::{capacity_type, limits::NodeCapacity, price::type_price, template_node::TemplateNode},
};

const MANAGED_LABEL: (&str, &str) = ("provisioner.cast.ai/managed-by", "cast.ai");
const GROUP_SIZE_MAX: u32 = 1000;

static DEFAULT_TEMPLATE: LazyLock<NodeTemplate> = LazyLock::new(|| NodeTemplate {
    constraints: TemplateConstraints { spot: true, ..Default::default() },
    ..Default::default()
});

/// How many more groups may be created.
pub fn room(state: &State) -> usize {
    let created =
        state.cloud.groups.values().filter(|group| group.group.created_as.is_some()).count();
    (state.settings.policy.cluster_autoscaling.max_groups as usize)
        .saturating_sub(created + state.work.creations.len())
}

/// The groups that could be created. While some are being created only those are options, so that
/// the next plan does not pick different ones for the same pods.
pub fn options<'a>(
    status: &'a ClusterStatus<'a>,
    expansion: &ExpansionOptions<'a>,
) -> Vec<ExpansionOption<'a>> {
    let state = status.state;
    let policy = &state.settings.policy;
    let creations = &state.work.creations;
    if !policy.cluster_autoscaling.enabled || (creations.is_empty() && room(state) == 0) {
        return vec![];
    }
    let exists = |name: &Text| {
        status.groups.iter().any(|group| group.state.group.created_as.as_ref() == Some(name))
    };
    let mut options = vec![];
    for template in templates(policy) {
        for offering in
            state.cloud.catalog.iter().filter(|offering| is_allowed(state, template, offering))
        {
            let specs = roles(policy, template, offering)
                .map(|role| spec(policy, template, offering, role));
            let open = specs.filter(|spec| {
                !exists(&spec.name) && (creations.is_empty() || creations.contains_key(&spec.name))
            });
            options.extend(open.map(|spec| option(state, expansion, template, offering, spec)));
        }
    }
    options.retain(|option| option.unavailable.is_none());
    options
}

fn templates(policy: &Policy) -> &[NodeTemplate] {
    if policy.node_templates.is_empty() {
        std::slice::from_ref(&*DEFAULT_TEMPLATE)
    } else {
        &policy.node_templates
    }
}

/// Every group that the policy could make of the catalogue, before any constraint on its machines.
pub fn creatable_groups(policy: &Policy, catalog: &[Offering]) -> Vec<GroupSpec> {
    let mut specs = vec![];
    for template in templates(policy).iter().filter(|_| policy.cluster_autoscaling.enabled) {
        for offering in catalog {
            let roles = roles(policy, template, offering);
            specs.extend(roles.map(|role| spec(policy, template, offering, role)));
        }
    }
    specs
}

/// Whether a pod asks for a template's nodes. One without labels is for any pod.
pub fn is_picked(policy: &Policy, template: &NodeTemplate, pod: &PodSpec) -> bool {
    let selectors = || {
        [&pod.node_selector].into_iter().chain(pod.node_affinity.iter().map(|term| &term.labels))
    };
    let selects = |key: &str| selectors().flat_map(Selector::keys).any(|selected| selected == key);
    let mut keys = template.custom_labels.keys();
    template.for_any_pod
        || selects(NODE_TEMPLATE_LABEL)
        || keys.clone().all(|key| selects(key))
        || (policy.node_templates_partial_matching_enabled && keys.any(|key| selects(key)))
}

fn is_allowed(state: &State, template: &NodeTemplate, offering: &Offering) -> bool {
    let policy = &state.settings.policy;
    let wanted = &template.constraints;
    let node = &offering.template;
    let listed = |list: &[String], value: Option<&Text>| {
        value.is_some_and(|value| list.iter().any(|entry| entry == value))
    };
    let architecture = node.labels.get(ARCH_LABEL).cloned().unwrap_or("amd64".into());
    let permits = |list: &[String], value| list.is_empty() || listed(list, value);
    let gpu_kind = state.cloud.info.gpu_label.as_ref().and_then(|key| node.labels.get(key));
    let gpus = &policy.cluster_autoscaling.gpu_resources;
    let gpu_listed = gpus.iter().any(|gpu| {
        gpu_kind.is_some_and(|kind| *kind == gpu.resource_type)
            || node.capacity.get(&gpu.resource_type) > 0
    });
    is_sized(
        &node.capacity,
        (wanted.min_cpu, wanted.max_cpu),
        (wanted.min_memory, wanted.max_memory),
    ) && permits(&wanted.azs, offering.zone.as_ref())
        && permits(&wanted.architectures, Some(&architecture))
        && permits(&wanted.instance_families.include, Some(&offering.family))
        && !listed(&wanted.instance_families.exclude, Some(&offering.family))
        && (!offering.custom || policy.unschedulable_pods.custom_instances_enabled)
        && (node.capacity.gpus() == 0 || gpu_listed)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    OnDemand,
    Spot,
    /// On-demand, but labelled so that pods which insist on spot can use it.
    Fallback,
}

fn roles(
    policy: &Policy,
    template: &NodeTemplate,
    offering: &Offering,
) -> impl Iterator<Item = Role> {
    let wanted = &template.constraints;
    let spot = wanted.spot && policy.spot_instances.enabled.unwrap_or(template.for_any_pod);
    let falls_back = policy.spot_instances.spot_backups.enabled && !template.for_any_pod;
    [
        (Role::OnDemand, !offering.spot && wanted.on_demand),
        (Role::Spot, offering.spot && spot),
        (Role::Fallback, !offering.spot && spot && falls_back),
    ]
    .into_iter()
    .filter_map(|(role, open)| open.then_some(role))
}

fn spec(policy: &Policy, template: &NodeTemplate, offering: &Offering, role: Role) -> GroupSpec {
    let mut labels: Vec<(&str, &str)> =
        template.custom_labels.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
    let mut taints = template.custom_taints.clone();
    if !template.name.is_empty() {
        labels.push((NODE_TEMPLATE_LABEL, &template.name));
    }
    if template.should_taint && taints.is_empty() {
        taints.push(Taint::no_schedule(NODE_TEMPLATE_LABEL, &template.name));
    }
    if role != Role::OnDemand {
        labels.push((SPOT_KEY, "true"));
        taints.extend((!template.for_any_pod).then(|| Taint::no_schedule(SPOT_KEY, "true")));
    }
    if role == Role::Fallback {
        labels.push((FALLBACK_LABEL, "true"));
    }
    if policy.is_scoped_mode {
        labels.push(MANAGED_LABEL);
        taints.push(Taint::no_schedule(SCOPED_TAINT, "true"));
    }
    let mut spec = GroupSpec {
        name: Text::default(),
        machine_type: offering.machine_type.clone(),
        zone: offering.zone.clone(),
        spot: offering.spot,
        labels: labels.into_iter().collect(),
        taints,
        max: GROUP_SIZE_MAX,
    };
    spec.name = created_name(&spec);
    spec
}

/// It follows from the rest of the spec, so that a group is never created twice.
pub fn created_name(spec: &GroupSpec) -> Text {
    let mut hasher = blake3::Hasher::new();
    let labels = spec.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let taints =
        spec.taints.iter().map(|taint| format!("{}={}:{}", taint.key, taint.value, taint.effect));
    let kind =
        format!("{} {} {}", spec.machine_type, spec.zone.as_deref().unwrap_or(""), spec.spot);
    for part in [kind].into_iter().chain(labels).chain(taints) {
        hasher.update(part.as_bytes()).update(b"\n");
    }
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = spec.machine_type.chars().map(safe).take(22).collect();
    format!("plimsoll-{stem}-{}", &hasher.finalize().to_hex()[..8]).into()
}

fn option<'a>(
    state: &State,
    expansion: &ExpansionOptions<'a>,
    template: &'a NodeTemplate,
    offering: &Offering,
    spec: GroupSpec,
) -> ExpansionOption<'a> {
    let mut node = offering.template.clone();
    node.labels =
        node.labels.with(spec.labels.iter().map(|(key, value)| (key.clone(), value.clone())));
    node.taints.extend(spec.taints.iter().cloned());
    let listed = || {
        type_price(&state.settings, Some(&offering.machine_type), &node.capacity, offering.spot).0
    };
    let id = GroupId(spec.name.clone());
    let scopes =
        [Scope::Group(id.clone())].into_iter().chain(spec.zone.clone().map(Scope::Zone)).collect();
    let mut option = ExpansionOption {
        id,
        template_node: TemplateNode::declared(
            state,
            &capacity_type::labelled(state, &node, || offering.spot),
        ),
        price: offering.price.unwrap_or_else(listed),
        committed: None,
        spot: offering.spot,
        usage: expansion.limits.usage(NodeCapacity::of_template(None, &node)),
        unavailable: None,
        priority: i64::MIN,
        origin: Origin::New(Arc::new(spec), template),
    };
    option.unavailable = backed_off(state, scopes).or_else(|| ruled_out_by_policy(state, &option));
    option
}
