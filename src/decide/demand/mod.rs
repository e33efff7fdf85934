//! What capacity is wanted, and by whom. Scale-up buys for it, and scale-down leaves room for it.
//!
//! A new source of demand is a variant of [`Source`] and a file here.

mod ahead;
pub mod buffers;
mod headroom;
pub mod minimum;
pub mod pods;
pub mod requests;

use std::sync::Arc;

use plimsoll_config::Settings;
use plimsoll_event::{KeepReason, Purpose};
use plimsoll_model::{GroupId, Pod, Resources};

use crate::ClusterStatus;

pub struct Demand {
    pub source: Source,
    pub want: Want,
}

/// A machine that serves several sources is put down to the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Pods,
    /// Planned apart from all other demand, since it is met whole or not at all.
    Request,
    Buffer,
    Schedule,
    Forecast,
    Headroom,
    GroupMinimum,
}

pub enum Want {
    /// A node for each of these pods.
    Pods(Vec<Arc<Pod>>),
    Room(Room),
    /// More machines in one group. Those that are bought for other demand count.
    Nodes {
        group: GroupId,
        count: u32,
    },
}

/// Spare room for so many pods like `template`, which do not exist. Expendable pods give way to
/// others, so the room that they use counts as spare.
#[derive(Clone)]
pub struct Room {
    pub template: Arc<Pod>,
    pub count: usize,
    /// On spot machines, or on the others. `None` for wherever such a pod could go.
    pub spot: Option<bool>,
}

impl Source {
    /// What a machine that is bought for it is journalled as.
    pub fn purpose(self) -> Purpose {
        match self {
            Self::Pods => Purpose::Pods,
            Self::Request => Purpose::Request,
            Self::Buffer => Purpose::Buffer,
            Self::Schedule => Purpose::Schedule,
            Self::Forecast => Purpose::Forecast,
            Self::Headroom => Purpose::Headroom,
            Self::GroupMinimum => Purpose::GroupMinimum,
        }
    }

    /// Why a node stays whose room it needs.
    pub fn keep_reason(self) -> KeepReason {
        match self {
            Self::Pods | Self::Request | Self::GroupMinimum => KeepReason::Reserved {},
            Self::Buffer => KeepReason::Buffer { buffer: None },
            Self::Schedule => KeepReason::Schedule {},
            Self::Forecast => KeepReason::Forecast {},
            Self::Headroom => KeepReason::Headroom {},
        }
    }
}

/// All the room that is to be kept spare: on on-demand machines, and on spot ones.
pub fn spare_room(status: &ClusterStatus<'_>) -> [Resources; 2] {
    let mut spare = <[Resources; 2]>::default();
    for demand in all(status, vec![]) {
        if let Want::Room(Room { template, count, spot, .. }) = demand.want {
            spare[usize::from(spot == Some(true))].add_times(&template.spec.requests, count as i64);
        }
    }
    spare
}

/// Whether there may be demand while no pod waits. It spares an idle cluster the planning.
pub fn may_be_standing(settings: &Settings) -> bool {
    headroom::is_on(settings) || settings.enforce_node_group_min_size
}

/// All demand, the most urgent first. `pending` are the waiting pods that ask for a machine.
pub fn all(status: &ClusterStatus<'_>, pending: Vec<Arc<Pod>>) -> Vec<Demand> {
    let mut demands = vec![Demand { source: Source::Pods, want: Want::Pods(pending) }];
    demands.extend(buffers::demands(status.state));
    demands.extend(ahead::demands(status.state));
    demands.extend(headroom::demands(status));
    demands.extend(minimum::demands(status));
    demands
}
