//! The contract that every cloud meets.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use plimsoll_config::Settings;
use plimsoll_model::{
    Failure, FailureClass, GroupId, GroupSpec, GroupStatus, MachineId, Node, Notice, Observation,
};

/// A cloud's node groups.
///
/// The caller makes one write to a group at a time, while `observe` may run beside it. A write may
/// be repeated after a crash or a lost reply, so each starts with a fresh read of its group and does
/// only what is left to do. Every call ends within a bounded time.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Reads every group that is to be scaled.
    ///
    /// `nodes` are the cluster's. A machine that has one must be reported under exactly that node's
    /// `machine`. Control-plane nodes belong to no group.
    async fn observe(&self, nodes: &[Arc<Node>]) -> Result<Observation, CloudError>;

    /// Reads only these groups, which the last `observe` gave. `None` if that fails, or would save no
    /// calls: `observe` is then called in its place.
    async fn observe_groups(
        &self,
        _groups: &BTreeSet<GroupId>,
        _nodes: &[Arc<Node>],
    ) -> Option<Vec<GroupStatus>> {
        None
    }

    /// Raises the target from `from` to `to`. Use [`check_resize`] on the fresh target.
    async fn grow(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError>;

    /// Lowers the target from `from` to `to`, to give up machines that the cloud has not named.
    ///
    /// It is a conflict if more than `to` machines exist, for then the cloud would pick a victim.
    async fn cancel(&self, group: &GroupId, from: u32, to: u32) -> Result<(), CloudError>;

    /// Removes exactly these machines, and lowers the target once for each.
    ///
    /// Those that are already gone or going, or are not members, are skipped.
    async fn remove(&self, group: &GroupId, victims: &[Victim]) -> Result<(), CloudError>;

    /// Creates an empty group that carries our mark. It is no error if that group exists.
    async fn create_group(&self, _spec: &GroupSpec) -> Result<(), CloudError> {
        Err(CloudError::misconfigured("this provider creates no groups"))
    }

    /// Deletes a group, only if it carries our mark and is empty. It is no error if it is gone.
    async fn delete_group(&self, _group: &GroupId) -> Result<(), CloudError> {
        Err(CloudError::misconfigured("this provider deletes no groups"))
    }

    /// Called after the settings are reloaded.
    fn reconfigure(&self, _settings: &Settings) {}

    /// The least time between two polls, for now. A write or `changed` is followed by one sooner.
    fn poll_gap_min(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether `changed` reports every change, so that polling is needless.
    fn is_watched(&self) -> bool {
        false
    }

    /// Returns once `observe` may give something new. Dropping the call loses no change.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Waits for interruption notices. They come again until they are acknowledged.
    async fn notices(&self) -> Result<Notices, CloudError> {
        std::future::pending().await
    }

    /// Called once the notices that came with these receipts are on disk.
    async fn acknowledge(&self, _receipts: &[String]) -> Result<(), CloudError> {
        Ok(())
    }

    /// Called once, on a clean stop.
    async fn close(&self) {}
}

/// A machine to remove, with its node if it has one.
#[derive(Clone, Debug)]
pub struct Victim {
    pub machine: MachineId,
    pub node: Option<Arc<Node>>,
}

#[derive(Clone, Debug, Default)]
pub struct Notices {
    pub notices: Vec<Notice>,
    pub receipts: Vec<String>,
}

/// How a call failed, by what the caller must do next. Messages hold no credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloudError {
    /// Nothing was changed, and the group should be avoided for a while.
    #[error("{0}")]
    Refused(Failure),
    /// Nothing was changed, because the group is not as the caller saw it. Read it and decide again.
    #[error("{0}")]
    Conflict(String),
    /// A write may or may not have taken effect: a timeout, or a lost or malformed reply.
    #[error("{0}")]
    Unknown(String),
}

impl CloudError {
    pub fn refused(class: FailureClass, message: impl AsRef<str>) -> Self {
        Self::Refused(Failure::new(class, message))
    }

    pub fn misconfigured(message: impl AsRef<str>) -> Self {
        Self::refused(FailureClass::Misconfigured, message)
    }

    pub fn is_throttled(&self) -> bool {
        matches!(self, Self::Refused(failure) if failure.class == FailureClass::Throttled)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// The configuration or the credentials are wrong. It names the cause and the remedy.
    #[error("{0}")]
    Invalid(String),
    /// The cloud did not answer; trying again may help.
    #[error("{0}")]
    Unreachable(String),
}

/// Whether a resize is still to be made, given the target that was just read.
pub fn check_resize(group: &GroupId, target: u32, from: u32, to: u32) -> Result<bool, CloudError> {
    if target == from || target == to {
        Ok(target != to)
    } else {
        Err(CloudError::Conflict(format!("{group} has a target of {target}, not {from}")))
    }
}
