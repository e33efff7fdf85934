//! One record in full, with what caused it and what answered it.

use std::collections::BTreeSet;

use plimsoll_event::*;
use plimsoll_model::*;
use serde_json::json;

use super::{Answer, Finding, Inquiry, STORY_MAX, bases::Bases, order::Delivery};
use crate::{Error, Result, phrase, search::Search};

/// How long after a record its answers are looked for.
const PATIENCE: Span = Span::minutes(60);
/// The fields by which one record names another.
const REFERENCES: [&str; 3] = ["claim", "intent", "cause"];

impl Inquiry<'_> {
    pub(super) fn record(&self, seq: Seq) -> Answer {
        let Some(record) = self.history.record(seq)? else {
            if (self.first..=self.history.whole_after()).contains(&seq) {
                return Err(Error::Unknown(format!(
                    "record {seq} is no longer kept. {}",
                    phrase::WITHOUT_PODS
                )));
            }
            let extent = self.history.extent()?;
            return Err(Error::Unknown(format!(
                "there is no record {seq}: the journal has {extent}"
            )));
        };
        let said = record.event.to_string();
        let text = format!("At {}: {}.", record.at, said.trim_end_matches('.'));
        let named: BTreeSet<_> = subjects(&record.event).into_iter().collect();
        let (pods, others): (Vec<_>, Vec<_>) =
            named.into_iter().partition(|subject| matches!(subject, Subject::Pod(_)));
        let mut finding =
            Finding::new("record", text, record.to_json()).related(subjects(&record.event));
        if pods.len() + others.len() > finding.related.len() {
            finding = finding.list("Nodes and groups", others).list("Pods", pods);
        }
        let mut findings = vec![finding];
        match &record.event {
            Event::Planned { plan } => {
                let bases = self.bases(&record)?;
                let deliveries = self.deliveries(&record, &plan.new_nodes, &bases)?;
                findings.extend(new_nodes(&plan.new_nodes, &deliveries, &bases));
                findings.extend(failures(&plan.new_nodes, &deliveries));
                findings.extend(bases.awaited(&plan.new_nodes));
                findings.extend(alternatives(plan, &bases));
            }
            Event::DisruptionProposed { disruption }
            | Event::DisruptionSuggested { disruption } => {
                let (bases, bought) = (self.bases(&record)?, &disruption.new_nodes);
                let deliveries = match record.event {
                    Event::DisruptionProposed { .. } => self.deliveries(&record, bought, &bases)?,
                    _ => vec![Delivery::default(); bought.len()],
                };
                findings.extend(new_nodes(bought, &deliveries, &bases));
                findings.extend(failures(bought, &deliveries));
                findings.extend(transfers(&disruption.transfers));
            }
            _ => {}
        }

        let cause = answered(&record.event).map(|cause| self.history.record(cause)).transpose()?;
        let last = self.history.seq_at(record.at + PATIENCE)?.min(self.seq);
        let search = Search::new(self.history, &REFERENCES, |r| answered(&r.event) == Some(seq))?;
        let answers = search.forward(seq + 1..=last).take(STORY_MAX - 2);
        let story = cause.flatten().into_iter().chain([record]).map(Ok).chain(answers);
        Ok((findings, story.collect::<Result<_>>()?))
    }
}

pub(super) fn purpose(new_node: &NewNode) -> String {
    let pods = phrase::count(new_node.pods.len(), "pod");
    match new_node.purpose {
        Purpose::Pods => format!("to hold {pods}"),
        Purpose::SpotBackup => format!("to hold {pods} while no spot machine was to be had"),
        Purpose::Replacement if new_node.pods.is_empty() => "in the place of another node".into(),
        Purpose::Replacement => format!("to take {pods} off other nodes"),
        Purpose::Request => "for a ProvisioningRequest".into(),
        Purpose::Buffer => "for a CapacityBuffer".into(),
        Purpose::Headroom => "as headroom".into(),
        Purpose::Schedule => "for a schedule".into(),
        Purpose::Forecast => "for pods that were forecast".into(),
        Purpose::GroupMinimum => "to bring its group up to its minimum".into(),
    }
}

fn new_nodes(new_nodes: &[NewNode], deliveries: &[Delivery], bases: &Bases) -> Option<Finding> {
    let line = |(each, delivery): (&NewNode, &Delivery)| {
        let price = phrase::qualified(each.price, bases.of(each));
        let node = delivery.node.as_ref().map_or_else(String::new, |node| format!(": node {node}"));
        format!("{} at {price}, {}{node}", each.group, purpose(each))
    };
    let text = format!("It buys {}:", phrase::count(new_nodes.len(), "machine"));
    let data = json!({"purchases": new_nodes, "deliveries": deliveries});
    let finding = Finding::new("purchases", text, data)
        .details(phrase::some(new_nodes.iter().zip(deliveries).map(line)))
        .list("Nodes", deliveries.iter().filter_map(|each| each.node.clone()).map(Subject::Node));
    (!new_nodes.is_empty()).then_some(finding)
}

/// The machines that did not work out, and the plans that made up for them.
fn failures(new_nodes: &[NewNode], deliveries: &[Delivery]) -> Option<Finding> {
    let failed = new_nodes.iter().zip(deliveries);
    let lines: Vec<_> = failed
        .filter_map(|(each, delivery)| {
            Some(format!("{}: {}", each.group, delivery.failure.as_ref()?))
        })
        .collect();
    let instead: BTreeSet<_> = deliveries.iter().flat_map(|each| each.instead.clone()).collect();
    let plans = phrase::some(instead.iter().map(|seq| format!("#{seq}"))).join(" and ");
    let sequel =
        if plans.is_empty() { plans } else { format!(" Plan {plans} bought others instead.") };
    let text = format!("{} did not work out.{sequel}", phrase::count(lines.len(), "machine"));
    let finding = Finding::new("order_failed", text, json!({"instead": instead}))
        .details(phrase::some(&lines))
        .related(instead.into_iter().map(Subject::Record));
    (!lines.is_empty()).then_some(finding)
}

fn transfers(transfers: &[Transfer]) -> Option<Finding> {
    let lines = (transfers.iter())
        .flat_map(|each| each.pods.iter().map(move |pod| format!("{pod} to {}", each.node)));
    let text = "These pods are to go to nodes that stay:";
    let finding = Finding::new("transfers", text, json!({"transfers": transfers}));
    (!transfers.is_empty()).then(|| finding.details(phrase::some(lines)))
}

pub(super) fn alternatives(plan: &Plan, bases: &Bases) -> Option<Finding> {
    let line = |Alternative { group, verdict }: &Alternative| match verdict {
        Verdict::Usable { price, pods } => {
            let price = phrase::qualified(price, bases.of_group(group));
            format!("{group}: {price} for a machine that holds {}", phrase::count(*pods, "pod"))
        }
        Verdict::RuledOut(why) => format!("{group}: {why}"),
    };
    let basis = plan.new_nodes.iter().map(|each| bases.of(each)).max().unwrap_or_default();
    let text = format!(
        "The plan cost {}, and none could cost less than {}. For its commonest kind of pod, the \
         choices were:",
        phrase::qualified(plan.price, basis),
        plan.lower_bound
    );
    let data = json!({
        "price": plan.price, "lower_bound": plan.lower_bound, "alternatives": plan.alternatives,
        "price_basis": basis,
    });
    let finding = Finding::new("alternatives", text, data)
        .details(phrase::some(plan.alternatives.iter().map(line)));
    (!plan.alternatives.is_empty()).then_some(finding)
}
