//! Disruption budgets.

use std::collections::BTreeSet;

use plimsoll_model::*;

use super::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    MinAvailable(u32),
    MaxUnavailable(u32),
    /// Of the pods that the workloads want, rounded up.
    MinAvailablePercent(u32),
    MaxUnavailablePercent(u32),
    /// `MaxUnavailable`, with `unhealthyPodEvictionPolicy: AlwaysAllow`.
    MaxUnavailableHealthy(u32),
}

impl Cluster {
    pub fn add_budget(&mut self, key: ObjectKey, selector: Selector, availability: Availability) {
        self.budgets.insert(key.clone(), (selector, availability));
        self.publish_budget(key);
        self.stir();
    }

    /// The names of the budgets that cover a pod, with how many ready pods each has to spare.
    pub(crate) fn budgets_of<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a ObjectKey, i64)> {
        let covering = self.budgets.iter().filter(|(key, (selector, _))| {
            key.namespace == pod.key.namespace && selector.matches(&pod.labels)
        });
        covering.map(|(key, _)| (key, self.spare(key)))
    }

    /// Whether a pod that is not ready may be evicted.
    pub(crate) fn spares_unready(&self, budget: &ObjectKey) -> bool {
        matches!(self.budgets[budget].1, Availability::MaxUnavailableHealthy(_))
            || self.spare(budget) >= 0
    }

    fn spare(&self, budget: &ObjectKey) -> i64 {
        let (selector, availability) = &self.budgets[budget];
        let mut ready = 0;
        let mut expected = 0_u32;
        for (index, def) in self.workloads().enumerate() {
            if def.key.namespace == budget.namespace && selector.matches(&def.labels) {
                ready += self.owned(index).filter(|pod| pod.ready).count() as i64;
                expected += def.replicas;
            }
        }
        let share = |percent: u32| expected.saturating_mul(percent).div_ceil(100);
        ready
            - i64::from(match *availability {
                Availability::MinAvailablePercent(percent) => share(percent),
                Availability::MaxUnavailablePercent(percent) => {
                    expected.saturating_sub(share(percent))
                }
                Availability::MinAvailable(count) => count,
                Availability::MaxUnavailable(count)
                | Availability::MaxUnavailableHealthy(count) => expected.saturating_sub(count),
            })
    }

    /// Of the budgets that cover these workloads.
    pub(super) fn publish_budgets(&mut self, workloads: &BTreeSet<usize>) {
        let covers_one = |(key, (selector, _)): &(&ObjectKey, &(Selector, _))| {
            let mut changed = workloads.iter().map(|&index| &self.workloads[index].def);
            changed.any(|def| def.key.namespace == key.namespace && selector.matches(&def.labels))
        };
        let stale: Vec<_> =
            self.budgets.iter().filter(covers_one).map(|(key, _)| key.clone()).collect();
        stale.into_iter().for_each(|key| self.publish_budget(key));
    }

    fn publish_budget(&mut self, key: ObjectKey) {
        let allowed = self.spare(&key).try_into().unwrap_or(0);
        let selector = self.budgets[&key].0.clone();
        let budget = Budget { selector, allowed, spares_unready: self.spares_unready(&key) };
        self.put_object(ObjectRef { kind: Kind::PodDisruptionBudget, key }, Object::Budget(budget));
    }
}
