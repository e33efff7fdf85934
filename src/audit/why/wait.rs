//! How long a pod waited for its node, and what was bought for it.

use plimsoll_event::*;
use plimsoll_model::*;
use serde_json::json;

use super::{Finding, Inquiry, misses};
use crate::{Result, Subject, phrase};

/// Each is followed through the journal, and a pod that nothing helps may have very many.
const PLANS_TOLD: usize = 3;

impl Inquiry<'_> {
    pub(super) fn wait(&self, pod: &Pod, records: &[Record]) -> Result<Vec<Finding>> {
        let is_own = |record: &Record, wanted: fn(&Pod) -> bool| matches!(&record.event, Event::PodSeen { pod: seen } if seen.uid == pod.uid && wanted(seen));
        let refused = |r: &Record| is_own(r, |pod| pod.placement == Placement::Unschedulable);
        let Some(start) = records.iter().position(refused) else { return Ok(vec![]) };
        let records = &records[start..];
        let bound = records.iter().position(|r| is_own(r, |pod| pod.node().is_some()));
        let mut findings = vec![];
        if let Some(bound) = bound {
            let (since, until) = (records[0].at, records[bound].at);
            let text =
                format!("It waited {} for a node, from {since}.", phrase::elapsed(until, since));
            findings.push(Finding::new("waited", text, json!({"since": since, "until": until})));
        }

        let for_it = |record| {
            let record: &Record = record;
            let Event::Planned { plan } = &record.event else { return None };
            let index = plan.new_nodes.iter().position(|each| each.pods.contains(&pod.key))?;
            Some((record, plan, index))
        };
        let plans: Vec<_> =
            records[..bound.unwrap_or(records.len())].iter().filter_map(for_it).collect();
        if plans.is_empty() && bound.is_some() {
            let text = "No machine was bought for it: it got room that was there or on its way.";
            findings.push(Finding::new("not_bought", text, json!({})));
        }
        for &(record, plan, index) in &plans[plans.len().saturating_sub(PLANS_TOLD)..] {
            let bases = self.bases(record)?;
            let delivery = self.deliveries(record, &plan.new_nodes, &bases)?.swap_remove(index);
            let new_node = &plan.new_nodes[index];
            let (seq, group) = (record.seq, &new_node.group);
            let price = phrase::qualified(new_node.price, bases.of(new_node));
            let ordered =
                format!("Plan #{seq} ordered a machine of group {group} for it, at {price}");
            let (kind, text) = match (&delivery.failure, &delivery.node) {
                (Some(failure), _) => ("order_failed", format!("{ordered}, but {failure}.")),
                (None, Some(node)) => ("bought", format!("{ordered}. It became node {node}.")),
                (None, None) => ("bought", format!("{ordered}.")),
            };
            let data = json!({
                "claim": seq, "at": record.at, "group": group, "price": new_node.price,
                "node": delivery.node, "failure": delivery.failure,
            });
            let finding = Finding::new(kind, text, data).related([Subject::Record(seq)]);
            findings.push(finding.related(delivery.node.map(Subject::Node)));
            if delivery.failure.is_none() {
                let pods: usize = plan.new_nodes.iter().map(|each| each.pods.len()).sum();
                let text = format!(
                    "That plan held {} for {}, and none could cost less than {}. By this pod's \
                     requests, selectors and tolerations, the best value first, the choices were:",
                    phrase::count(pods, "pod"),
                    plan.price,
                    plan.lower_bound
                );
                let data = json!({"price": plan.price, "lower_bound": plan.lower_bound});
                let choices = misses::choices(bases.state(), pod);
                findings.push(Finding::new("choices", text, data).details(choices));
            }
        }
        Ok(findings)
    }
}
