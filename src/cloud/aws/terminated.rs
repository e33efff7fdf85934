//! Instances that we have terminated, which a read may still show in service for a moment.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::asg::Asg;

const REMEMBERED: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Terminated(Mutex<BTreeMap<String, Termination>>);

struct Termination {
    group: String,
    at: Instant,
    /// It has left a group whose warm pool may give it back.
    may_return: bool,
}

impl Terminated {
    pub fn insert(&self, group: &str, instance: &str) {
        let mut instances = self.0.lock();
        instances.retain(|_, one| one.at.elapsed() < REMEMBERED);
        let termination =
            Termination { group: group.into(), at: Instant::now(), may_return: false };
        instances.insert(instance.into(), termination);
    }

    pub fn contains(&self, instance: &str) -> bool {
        self.0.lock().get(instance).is_some_and(|one| one.at.elapsed() < REMEMBERED)
    }

    /// Forgets the instances that are back from the group's warm pool.
    pub fn note(&self, asg: &Asg) {
        if asg.raw.warm_pool_configuration().is_none() {
            return;
        }
        self.0.lock().retain(|id, one| {
            one.may_return |=
                one.group == asg.name && asg.members.iter().all(|member| member.instance != *id);
            !(one.may_return && asg.live().any(|member| member.instance == *id))
        });
    }
}
