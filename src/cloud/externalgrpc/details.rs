//! What the optional calls say of a group: its template, its options and its price.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_config::Settings;
use plimsoll_model::{
    GroupId, GroupOptions, HOSTNAME_LABEL, Price, Resources, Span, Taint, Template, Text,
};

use super::{
    client::Client,
    error::{CallError, Kind},
    wire,
};

const TEMPLATE_METHOD: &str = "NodeGroupTemplateNodeInfo";
/// The kubelet's default, for a template that does not say.
const PODS_DEFAULT: i64 = 110;

#[derive(Clone, Default)]
pub struct Details {
    pub template: Option<Template>,
    pub options: GroupOptions,
    pub price: Option<Price>,
    /// The template's node, as the server wants it back when asked for a price.
    sample: Option<wire::NodeRef>,
}

impl Details {
    /// What cannot be read stays as it was. `member` is priced if there is no template.
    pub async fn read(
        client: &Client,
        group: &GroupId,
        defaults: &wire::Options,
        member: Option<wire::NodeRef>,
        earlier: Option<Self>,
    ) -> Result<Self, CallError> {
        let (template, options) =
            tokio::join!(read_template(client, group), read_options(client, group, defaults));
        // Going on without them would look like a new definition, or use the wrong timers.
        let mut errors = template.as_ref().err().into_iter().chain(options.as_ref().err());
        if let Some(error) = errors.find(|e| earlier.is_none() && e.is_transient()) {
            return Err(error.clone());
        }
        let mut details = earlier.unwrap_or_default();
        if let Some(template) = unless_failed(group, template) {
            (details.template, details.sample) = template.unzip();
        }
        details.options = unless_failed(group, options).unwrap_or(details.options);
        if let Some(node) = details.sample.clone().or(member) {
            let price = read_price(client, node).await;
            details.price = unless_failed(group, price).unwrap_or(details.price);
        }
        Ok(details)
    }

    pub fn revision(&self) -> Text {
        let encoded = self.template.as_ref().and_then(|template| serde_json::to_vec(template).ok());
        encoded.map(|bytes| blake3::hash(&bytes).to_hex()[..16].into()).unwrap_or_default()
    }
}

/// Older servers decline an optional call with an ordinary error, so that is not worth a warning.
fn unless_failed<T: Default>(group: &GroupId, result: Result<T, CallError>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(error) if error.kind == Kind::Unimplemented => Some(T::default()),
        Err(error) if error.message.to_lowercase().contains("not implemented") => {
            Some(T::default())
        }
        Err(error) => {
            tracing::warn!(%group, %error, "the provider did not describe the group");
            None
        }
    }
}

async fn read_template(
    client: &Client,
    group: &GroupId,
) -> Result<Option<(Template, wire::NodeRef)>, CallError> {
    let request = wire::GroupRef { id: group.to_string() };
    let reply: wire::TemplateReply = client.call(TEMPLATE_METHOD, request).await?;
    let described = reply.new.or(reply.old).map(describe).transpose();
    described.map_err(|cause| CallError::nonsense(TEMPLATE_METHOD, cause))
}

fn describe(node: wire::Node) -> Result<(Template, wire::NodeRef), String> {
    let wire::Metadata { name, labels, annotations } = node.metadata.unwrap_or_default();
    let wire::NodeSpec { provider_id, taints } = node.spec.unwrap_or_default();
    let wire::NodeStatus { capacity, allocatable } = node.status.unwrap_or_default();
    // Some servers fill in only one of the two.
    let either = |first: &BTreeMap<String, wire::Quantity>, second| {
        let list = if first.is_empty() { second } else { first };
        let parsed = Resources::parse(list.iter().map(|(name, amount)| (&**name, &*amount.text)));
        let mut resources = parsed.map_err(|error| error.to_string())?;
        if !list.contains_key("pods") {
            resources.pods = PODS_DEFAULT;
        }
        Ok::<_, String>(resources)
    };
    let taint = |taint: wire::Taint| match taint.effect.parse() {
        Ok(effect) => Ok(Taint { key: taint.key.into(), value: taint.value.into(), effect }),
        Err(_) => Err(format!("the taint {} has the effect {:?}", taint.key, taint.effect)),
    };
    let template = Template {
        labels: labels.iter().filter(|(key, _)| *key != HOSTNAME_LABEL).collect(),
        taints: taints.into_iter().map(taint).collect::<Result<_, _>>()?,
        capacity: either(&capacity, &allocatable)?,
        allocatable: either(&allocatable, &capacity)?,
        ..Default::default()
    };
    if template.allocatable.cpu <= 0 || template.allocatable.memory <= 0 {
        return Err("the template has no CPU or no memory".into());
    }
    Ok((template, wire::NodeRef { provider_id, name, labels, annotations }))
}

async fn read_price(client: &Client, node: wire::NodeRef) -> Result<Option<Price>, CallError> {
    let now = jiff::Timestamp::now().as_second();
    let [start, end] = [now, now + 3600].map(|seconds| Some(wire::Seconds { seconds, nanos: 0 }));
    let request = wire::PriceRequest {
        node: Some(node),
        start_old: start,
        end_old: end,
        start_new: start,
        end_new: end,
    };
    let price: f64 = client.call("PricingNodePrice", request).await?;
    // An empty reply reads as zero, and a free group would win every plan.
    Ok((price.is_finite() && price > 0.0).then(|| Price::hourly(price)))
}

/// Our own settings, which the server lays a group's options over.
pub fn defaults(settings: &Settings) -> wire::Options {
    let old = |Span(span)| Some(span.as_nanos().try_into().unwrap_or(i64::MAX));
    let new = |Span(span)| {
        let seconds = span.as_secs().try_into().unwrap_or(i64::MAX);
        Some(wire::Seconds { seconds, nanos: span.subsec_nanos() as i32 })
    };
    wire::Options {
        utilization_threshold: settings.scale_down_utilization_threshold,
        gpu_utilization_threshold: settings.scale_down_gpu_utilization_threshold,
        all_or_nothing: false,
        ignore_daemonsets_utilization: settings.ignore_daemonsets_utilization,
        unneeded_old: old(settings.scale_down_unneeded_time),
        unready_old: old(settings.scale_down_unready_time),
        provision_old: old(settings.max_node_provision_time),
        unneeded_new: new(settings.scale_down_unneeded_time),
        unready_new: new(settings.scale_down_unready_time),
        provision_new: new(settings.max_node_provision_time),
    }
}

async fn read_options(
    client: &Client,
    group: &GroupId,
    defaults: &wire::Options,
) -> Result<GroupOptions, CallError> {
    let request = wire::OptionsRequest { id: group.to_string(), defaults: Some(defaults.clone()) };
    let reply: wire::OptionsReply = client.call("NodeGroupGetOptions", request).await?;
    Ok(reply.options.map(|own| overrides(&convert(&own), &convert(defaults))).unwrap_or_default())
}

/// A value that only echoes our default is no override.
fn overrides(own: &GroupOptions, defaults: &GroupOptions) -> GroupOptions {
    fn differing<T: PartialEq>(own: Option<T>, default: Option<T>) -> Option<T> {
        if own == default { None } else { own }
    }
    let field = |get: fn(&GroupOptions) -> Option<Span>| differing(get(own), get(defaults));
    GroupOptions {
        utilization_threshold: differing(own.utilization_threshold, defaults.utilization_threshold),
        gpu_utilization_threshold: differing(
            own.gpu_utilization_threshold,
            defaults.gpu_utilization_threshold,
        ),
        ignore_daemonsets_utilization: differing(
            own.ignore_daemonsets_utilization,
            defaults.ignore_daemonsets_utilization,
        ),
        unneeded_time: field(|options| options.unneeded_time),
        unready_time: field(|options| options.unready_time),
        provision_time: field(|options| options.provision_time),
        ..own.clone()
    }
}

fn convert(options: &wire::Options) -> GroupOptions {
    let share = |value: f64| (0.0..=1.0).contains(&value).then_some(value);
    let span = |new: Option<wire::Seconds>, old: Option<i64>| {
        let nanos = |it: wire::Seconds| {
            it.seconds.saturating_mul(1_000_000_000).saturating_add(it.nanos.into())
        };
        Some(Span(Duration::from_nanos(new.map(nanos).or(old)?.try_into().ok()?)))
    };
    GroupOptions {
        utilization_threshold: share(options.utilization_threshold),
        gpu_utilization_threshold: share(options.gpu_utilization_threshold),
        unneeded_time: span(options.unneeded_new, options.unneeded_old),
        unready_time: span(options.unready_new, options.unready_old),
        // A server that leaves it unset sends zero, which would write every new machine off.
        provision_time: span(options.provision_new, options.provision_old)
            .filter(|&time| time != Span::ZERO),
        startup_time: None,
        ignore_daemonsets_utilization: Some(options.ignore_daemonsets_utilization),
        all_or_nothing: options.all_or_nothing,
    }
}
