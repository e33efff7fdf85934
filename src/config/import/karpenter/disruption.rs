//! Expiry, consolidation and budgets. The switches are cluster-wide here, so a NodePool that wants
//! less than the others gets a budget of zero.

use plimsoll_model::Span;
use serde_json::{Value, json};

use super::{Import, Pool, cron};
use crate::tree::{Content, Tree};

const EXPIRE_AFTER: &str = "spec.template.spec.expireAfter";
const GRACE_PERIOD: &str = "spec.template.spec.terminationGracePeriod";
const POLICY: &str = "spec.disruption.consolidationPolicy";
const CONSOLIDATE_AFTER: &str = "spec.disruption.consolidateAfter";
const BUDGETS: &str = "spec.disruption.budgets";
const NODES_DEFAULT: &str = "10%";
const WEEK: Span = Span::minutes(7 * 24 * 60);
/// Our methods that do what Karpenter calls `Underutilized`.
const UNDERUTILIZED: [&str; 3] = ["underutilized", "compaction", "replacement"];

/// What one NodePool asks for. `None` is never.
struct Terms {
    expire_after: Option<Span>,
    consolidate_after: Option<Span>,
    grace_period: Option<Span>,
    moves_pods: bool,
}

/// The reasons are spelt out, because a budget of ours with none lets empty nodes go.
fn for_all_reasons(nodes: &str) -> Value {
    let reasons = [&["empty"][..], &UNDERUTILIZED, &["drifted", "expired"]].concat();
    json!({"nodes": nodes, "reasons": reasons})
}

impl Import {
    pub(super) fn disruption(&mut self, pools: &[Pool<'_>]) {
        let origin = &pools[0].object.origin;
        let terms: Vec<_> = pools.iter().map(|pool| self.terms(pool)).collect();
        let mut longest = |path: &str, of: fn(&Terms) -> Option<Span>| {
            let longest = terms.iter().filter_map(of).max()?;
            if terms.iter().filter_map(of).any(|own| own != longest) {
                let message = format!("the NodePools differ, and all get the longest, {longest}");
                self.note(origin, path, message);
            }
            Some(longest)
        };
        let max_age = longest(EXPIRE_AFTER, |own| own.expire_after);
        let wait = longest(CONSOLIDATE_AFTER, |own| own.consolidate_after);
        let deadline = longest(GRACE_PERIOD, |own| own.grace_period);
        let moves_pods = terms.iter().any(|own| own.moves_pods);
        let seconds = wait.map(|wait| wait.0.as_secs().min(u32::MAX.into()));

        let mut put = |path, value: Value| self.set(path, Tree::made(origin, value));
        let text = |span: Option<Span>| json!(span.map(|span| span.to_string()));
        put("policy.node_lifecycle.replace_drifted", true.into());
        put("policy.node_lifecycle.max_node_age", text(max_age));
        put("policy.node_lifecycle.drain_deadline.after", text(deadline));
        put("policy.node_downscaler.empty_nodes.delay_seconds", json!(seconds));
        if moves_pods {
            put("scale_down_unneeded_time", text(wait));
            let minutes = seconds.map(|seconds| seconds.div_ceil(60));
            let evictor = json!({"enabled": true, "replace_nodes": true, "node_grace_period_minutes": minutes});
            put("policy.node_downscaler.evictor", evictor);
            let message = "unlike Karpenter, it leaves single replicas, Jobs and StatefulSets where \
                they are, unless evictor.aggressive_mode is on";
            self.note(origin, "consolidation", message);
        }
        let message = "is on, as in Karpenter: nodes of your groups that have an older launch \
            template or image are replaced from the start";
        self.note(origin, "replace_drifted", message);

        let budgets = pools.iter().zip(&terms).map(|(pool, own)| {
            let mut budgets = self.budgets(pool);
            let mut barred = vec![];
            barred.extend(own.consolidate_after.is_none().then_some("empty"));
            barred.extend(UNDERUTILIZED.iter().filter(|_| !own.moves_pods));
            barred.extend((own.expire_after.is_none() && max_age.is_some()).then_some("expired"));
            budgets.extend((!barred.is_empty()).then(|| json!({"nodes": "0", "reasons": barred})));
            budgets
        });
        let budgets: Vec<_> = budgets.collect();
        self.set_budgets(pools, &budgets);
    }

    fn terms(&mut self, pool: &Pool<'_>) -> Terms {
        let mut duration = |path, default| {
            let Some(value) = pool.object.get(path) else { return default };
            let text = value.as_text().unwrap_or_default();
            let span = text.parse().ok();
            if span.is_none() && text != "Never" {
                self.refuse(
                    value,
                    path,
                    format_args!("{text:?} is not a duration, like 720h or 1m30s"),
                );
            }
            span
        };
        let expire_after = duration(EXPIRE_AFTER, Some(Span::minutes(720 * 60)));
        let consolidate_after = duration(CONSOLIDATE_AFTER, Some(Span::ZERO));
        let grace_period = duration(GRACE_PERIOD, None);
        if let Some(value) = pool.object.get(GRACE_PERIOD) {
            let message = "now only raises an Event and an alert. Karpenter deletes the pods past \
                their PodDisruptionBudgets; for that, set \
                policy.node_lifecycle.drain_deadline.bypass_pod_disruption_budgets_after yourself";
            self.note(&value.origin, GRACE_PERIOD, message);
        }
        let mut moves_pods = consolidate_after.is_some();
        if let Some(value) = pool.object.get(POLICY) {
            match value.as_text().unwrap_or_default() {
                "WhenEmptyOrUnderutilized" => {}
                "WhenEmpty" => moves_pods = false,
                "Balanced" => {
                    let message = "to weigh evictions against savings, set evictor.eviction_cost";
                    self.note(&value.origin, POLICY, message);
                }
                other => {
                    let known = "WhenEmpty, WhenEmptyOrUnderutilized, Balanced";
                    self.refuse(value, POLICY, format_args!("{other:?} is not one of {known}"));
                }
            }
        }
        Terms { expire_after, consolidate_after, grace_period, moves_pods }
    }

    fn budgets(&mut self, pool: &Pool<'_>) -> Vec<Value> {
        if pool.object.get(BUDGETS).is_none() {
            return vec![for_all_reasons(NODES_DEFAULT)];
        }
        let read = pool.object.items_at(BUDGETS).iter().flat_map(|budget| {
            self.budget(budget).map_err(|why| self.refuse(budget, BUDGETS, why)).unwrap_or_default()
        });
        read.collect()
    }

    /// One of ours for each time of day at which it begins.
    fn budget(&mut self, budget: &Tree) -> Result<Vec<Value>, String> {
        self.expect_block(budget, BUDGETS);
        let known = ["nodes", "reasons", "schedule", "duration"];
        if let Some((key, _)) = budget.entries().find(|(key, _)| !known.contains(key)) {
            return Err(format!("{key:?} is not one of {}", known.join(", ")));
        }
        let text = |key| budget.get(key).map(|value| value.as_text().unwrap_or_default());
        let mut ours = for_all_reasons(text("nodes").unwrap_or(NODES_DEFAULT));
        let mut reasons = vec![];
        for reason in budget.items_at("reasons") {
            match reason.as_text().unwrap_or_default() {
                "Empty" => reasons.push("empty"),
                "Underutilized" => reasons.extend(UNDERUTILIZED),
                "Drifted" => reasons.push("drifted"),
                other => {
                    return Err(format!("{other:?} is not one of Empty, Underutilized, Drifted"));
                }
            }
        }
        if !reasons.is_empty() {
            ours["reasons"] = reasons.into();
        }
        let (schedule, duration) = match (text("schedule"), text("duration")) {
            (None, None) => return Ok(vec![ours]),
            (Some(schedule), Some(duration)) => (schedule, duration),
            _ => return Err("schedule and duration go together".into()),
        };
        let duration: Span =
            duration.parse().map_err(|_| format!("{duration:?} is not a duration, like 8h"))?;
        let Some(weekly) = cron::weekly(schedule)?.filter(|_| duration <= WEEK) else {
            let message = format!(
                "{schedule:?} for {duration} cannot be written as weekly windows, so this budget \
                 applies at all times until you give it days, start and duration"
            );
            self.note(&budget.origin, BUDGETS, message);
            return Ok(vec![ours]);
        };
        ours["duration"] = duration.to_string().into();
        if !weekly.days.is_empty() {
            ours["days"] = weekly.days.into();
        }
        let starting = |start: String| {
            ours["start"] = start.into();
            ours.clone()
        };
        Ok(weekly.starts.into_iter().map(starting).collect())
    }

    /// A budget that every NodePool has covers the whole cluster, and so the groups that exist too.
    fn set_budgets(&mut self, pools: &[Pool<'_>], budgets: &[Vec<Value>]) {
        let mut merged = vec![];
        for (number, (pool, own)) in pools.iter().zip(budgets).enumerate() {
            let origin = &pool.object.get(BUDGETS).unwrap_or(pool.object).origin;
            for budget in own {
                let mut budget = budget.clone();
                if !budgets.iter().all(|others| others.contains(&budget)) {
                    budget["groups"] = json!([pool.name]);
                    let message = format!(
                        "those with `groups: [{}]` hold only for groups that are created from that \
                         template: add the ids of your own groups that run its pods",
                        pool.name
                    );
                    self.note(origin, "disruption_budgets", message);
                } else if number > 0 {
                    continue;
                }
                merged.push(Tree::made(origin, budget));
            }
        }
        let merged = Tree::new(&pools[0].object.origin, Content::List(merged));
        self.set("policy.node_downscaler.evictor.disruption_budgets", merged);
    }
}
