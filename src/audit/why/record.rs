//! One record in full, with what caused it and what answered it.

use plimsoll_event::*;
use plimsoll_model::*;
use serde_json::json;

use super::{Answer, Finding, Inquiry, STORY_MAX, bases::Bases};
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
        let mut findings =
            vec![Finding::new("record", text, record.to_json()).related(subjects(&record.event))];
        match &record.event {
            Event::Planned { plan } => {
                let bases = self.bases(&record)?;
                findings.extend(new_nodes(&plan.new_nodes, &bases));
                findings.extend(alternatives(plan, &bases));
            }
            Event::DisruptionProposed { disruption }
            | Event::DisruptionSuggested { disruption } => {
                findings.extend(new_nodes(&disruption.new_nodes, &self.bases(&record)?));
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
        Purpose::Replacement => format!("to take {pods} off other nodes"),
        Purpose::Headroom => "as headroom".into(),
        Purpose::GroupMinimum => "to bring its group up to its minimum".into(),
    }
}

fn new_nodes(new_nodes: &[NewNode], bases: &Bases) -> Option<Finding> {
    let line = |each: &NewNode| {
        let price = phrase::qualified(each.price, bases.of(each));
        format!("{} at {price}, {}", each.group, purpose(each))
    };
    let text = format!("It buys {}:", phrase::count(new_nodes.len(), "machine"));
    let finding = Finding::new("purchases", text, json!({"purchases": new_nodes}));
    (!new_nodes.is_empty()).then(|| finding.details(phrase::some(new_nodes.iter().map(line))))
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
