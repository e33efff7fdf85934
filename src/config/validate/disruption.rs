//! The rules of the settings that say when and how nodes are disrupted.

use std::collections::BTreeSet;

use plimsoll_model::{Span, is_usual_condition};

use super::Rules;
use crate::{BUDGET_REASONS, DisruptionBudget, NodeLifecycle, Settings, drain_priority, nearest};

impl Rules {
    /// `prefix` is the budget's path, with its final dot.
    pub(super) fn budget(&mut self, prefix: &str, budget: &DisruptionBudget) {
        let at = |key: &str| format!("{prefix}{key}");
        let message = format!("{:?} is neither a count nor a percentage up to 100%", budget.nodes);
        self.require(budget.cap(0).is_some(), &at("nodes"), message);
        self.window(prefix, budget.window());
        for reason in &budget.reasons {
            let advice = match nearest(reason, BUDGET_REASONS) {
                Some(near) => format!("did you mean {near}?"),
                None => format!("use one of {}", BUDGET_REASONS.join(", ")),
            };
            let message = format!("there is no reason {reason:?}: {advice}");
            self.require(BUDGET_REASONS.contains(&&**reason), &at("reasons"), message);
        }
        if budget.maintenance_window {
            let message = "this window never closes: give it days or a duration";
            self.require(!budget.window().is_always_open(), &at("maintenance_window"), message);
        }
    }

    pub(super) fn lifecycle(&mut self, lifecycle: &NodeLifecycle) {
        let at = |key: &str| format!("policy.node_lifecycle.{key}");
        if let Some(age) = lifecycle.max_node_age {
            self.at_least(&at("max_node_age"), age, Span::secs(1));
        }
        self.within(&at("max_unhealthy_percentage"), lifecycle.max_unhealthy_percentage, 1..=100);
        for (n, rule) in lifecycle.repair.iter().enumerate() {
            let at = |key: &str| at(&format!("repair[{n}].{key}"));
            let name = &rule.condition;
            if name.is_empty() {
                self.require(false, &at("condition"), "is missing");
            } else if let Some(meant) = rule.miscased() {
                self.require(false, &at("condition"), format_args!("did you mean {meant}?"));
            } else {
                let message = format!("say which status of {name:?} means trouble");
                self.require(!rule.statuses().is_empty(), &at("status"), message);
            }
            if let Some(status) = rule.status.map(<&str>::from) {
                let message = format!("every healthy node has {name}={status}");
                self.require(!is_usual_condition(name, status), &at("status"), message);
            }
        }
        let deadline = &lifecycle.drain_deadline;
        self.require(
            deadline.after.is_some() || deadline.bypass_pod_disruption_budgets_after.is_none(),
            &at("drain_deadline.bypass_pod_disruption_budgets_after"),
            "needs drain_deadline.after, whose Event comes first",
        );
    }

    pub(super) fn drain_priorities(&mut self, settings: &Settings) {
        const KEY: &str = "drain_priority_config";
        let Some(text) = &settings.drain_priority_config else { return };
        let mut seen = BTreeSet::new();
        for entry in drain_priority::parse(text) {
            match entry {
                Ok(tier) => {
                    let message = format!("the priority {} is listed twice", tier.priority);
                    self.require(seen.insert(tier.priority), KEY, message);
                }
                Err(entry) => {
                    let message = format!("{entry:?} is not PRIORITY:SECONDS, like 1000:60");
                    self.require(false, KEY, message);
                }
            }
        }
        let usual = Settings::default().max_graceful_termination_sec;
        let message = "give either this or max_graceful_termination_sec";
        self.require(settings.max_graceful_termination_sec == usual, KEY, message);
    }
}
