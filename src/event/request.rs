//! How far a ProvisioningRequest has got.

use std::fmt::{self, Display, Formatter};

use plimsoll_model::{ObjectKey, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::WaitReason;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestProgress {
    pub stage: RequestStage,
    /// How many attempts have missed.
    pub misses: u32,
    /// How many orders the present attempt has placed.
    pub orders: u32,
    /// How a request with several pod sets was packed. Placing its pods one set after another could
    /// fail on the very machines that were bought for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layout: Vec<NodeLayout>,
    /// Once pods have used part of a booking: what is left of each pod set. It outlasts those pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unused: Vec<u32>,
}

/// So many nodes each hold these numbers of pods, by pod set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeLayout {
    pub nodes: u32,
    pub pods: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestStage {
    New {},
    /// A PodTemplate has not been seen. It may be created just after its request.
    Incomplete {
        template: Text,
        until: Timestamp,
    },
    /// All its pods have room, some of it on machines that are still to come.
    Ordered {},
    /// All its pods had room on ready nodes, which is kept until then.
    Booked {
        until: Timestamp,
    },
    /// It holds no room, and is tried again then.
    Missed {
        reason: RequestMiss,
        until: Timestamp,
    },
    BookingExpired {},
    Failed {
        reason: RequestMiss,
    },
}

impl Default for RequestStage {
    fn default() -> Self {
        Self::New {}
    }
}

/// Why a request does not get its capacity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestMiss {
    /// The ready nodes lack room for so many of this template's pods.
    NoRoom {
        template: Text,
        pods: u32,
    },
    /// Nothing can be bought for so many of them.
    NoMachines {
        template: Text,
        pods: u32,
        reason: Box<WaitReason>,
    },
    /// It needs more machines than one plan may buy.
    TooLarge {
        machines: u32,
        most: u32,
    },
    /// So many orders in a row did not bring all its machines.
    FellShort {
        orders: u32,
    },
    /// An expendable pod that waits would take its new machines, and could not be preempted.
    Contested {
        pod: ObjectKey,
    },
    NoTemplate {
        template: Text,
    },
    Malformed {
        message: Text,
    },
    Expired {},
}

impl Display for RequestStage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::New {} => write!(f, "is accepted"),
            Self::Incomplete { template, .. } => write!(f, "waits for PodTemplate {template}"),
            Self::Ordered {} => write!(f, "waits for machines that are on their way"),
            Self::Booked { until } => write!(f, "has room for all its pods until {until}"),
            Self::Missed { reason, until } => write!(f, "is tried again at {until}: {reason}"),
            Self::BookingExpired {} => write!(f, "has come to the end of its booking"),
            Self::Failed { reason } => write!(f, "has failed: {reason}"),
        }
    }
}

impl Display for RequestMiss {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoom { template, pods } => {
                write!(f, "no ready node has room for {pods} of the pods of {template}")
            }
            Self::NoMachines { template, pods, reason } => {
                write!(f, "no machine can be had for {pods} of the pods of {template}: {reason}")
            }
            Self::TooLarge { machines, most } => {
                write!(f, "it needs {machines} machines, and max_nodes_per_scaleup is {most}")
            }
            Self::FellShort { orders } => {
                write!(f, "{orders} orders in a row did not bring all its machines")
            }
            Self::Contested { pod } => write!(
                f,
                "expendable pods such as {pod} would take its new machines, and its own pods could \
                 not preempt them"
            ),
            Self::NoTemplate { template } => write!(f, "there is no PodTemplate {template}"),
            Self::Malformed { message } => f.write_str(message),
            Self::Expired {} => write!(f, "it has found no capacity in 7 days"),
        }
    }
}
