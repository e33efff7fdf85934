//! The protocol's messages, as far as we use them.
//!
//! Releases renumbered some fields, and a server ignores the numbers that it does not know. So we
//! send both the `old` and the `new` field, and read whichever is set.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Clone, Message)]
pub struct GroupRef {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, Message)]
pub struct Groups {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Group>,
}

#[derive(Clone, Message)]
pub struct Group {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min: i32,
    #[prost(int32, tag = "3")]
    pub max: i32,
}

#[derive(Clone, Message)]
pub struct Instances {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<Instance>,
}

#[derive(Clone, Message)]
pub struct Instance {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub status: Option<InstanceStatus>,
}

pub const STATE_CREATING: i32 = 2;
pub const STATE_DELETING: i32 = 3;

#[derive(Clone, Message)]
pub struct InstanceStatus {
    #[prost(int32, tag = "1")]
    pub state: i32,
    #[prost(message, optional, tag = "2")]
    pub error: Option<InstanceError>,
}

pub const CLASS_OUT_OF_RESOURCES: i32 = 1;

#[derive(Clone, Message)]
pub struct InstanceError {
    /// Empty means that there is no error.
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(int32, tag = "3")]
    pub class: i32,
}

#[derive(Clone, Message)]
pub struct Resize {
    #[prost(int32, tag = "1")]
    pub delta: i32,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, Message)]
pub struct Deletion {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeRef>,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, Message)]
pub struct NodeRef {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub struct PriceRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<NodeRef>,
    #[prost(message, optional, tag = "2")]
    pub start_old: Option<Seconds>,
    #[prost(message, optional, tag = "3")]
    pub end_old: Option<Seconds>,
    #[prost(message, optional, tag = "4")]
    pub start_new: Option<Seconds>,
    #[prost(message, optional, tag = "5")]
    pub end_new: Option<Seconds>,
}

/// A time since the epoch, or a new duration.
#[derive(Clone, Copy, Message)]
pub struct Seconds {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Clone, Message)]
pub struct OptionsRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub defaults: Option<Options>,
}

#[derive(Clone, Message)]
pub struct OptionsReply {
    #[prost(message, optional, tag = "1")]
    pub options: Option<Options>,
}

/// An old duration is a message of one field, in nanoseconds, which is how prost wraps an `i64`.
#[derive(Clone, Message)]
pub struct Options {
    #[prost(double, tag = "1")]
    pub utilization_threshold: f64,
    #[prost(double, tag = "2")]
    pub gpu_utilization_threshold: f64,
    #[prost(message, optional, tag = "3")]
    pub unneeded_old: Option<i64>,
    #[prost(message, optional, tag = "4")]
    pub unready_old: Option<i64>,
    #[prost(message, optional, tag = "5")]
    pub provision_old: Option<i64>,
    #[prost(bool, tag = "6")]
    pub all_or_nothing: bool,
    #[prost(bool, tag = "7")]
    pub ignore_daemonsets_utilization: bool,
    #[prost(message, optional, tag = "8")]
    pub unneeded_new: Option<Seconds>,
    #[prost(message, optional, tag = "9")]
    pub unready_new: Option<Seconds>,
    #[prost(message, optional, tag = "10")]
    pub provision_new: Option<Seconds>,
}

#[derive(Clone, Message)]
pub struct TemplateReply {
    #[prost(message, optional, tag = "1")]
    pub old: Option<Node>,
    #[prost(message, optional, tag = "2")]
    pub new: Option<Node>,
}

#[derive(Clone, Message)]
pub struct Node {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Metadata>,
    #[prost(message, optional, tag = "2")]
    pub spec: Option<NodeSpec>,
    #[prost(message, optional, tag = "3")]
    pub status: Option<NodeStatus>,
}

#[derive(Clone, Message)]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub struct NodeSpec {
    #[prost(string, tag = "3")]
    pub provider_id: String,
    #[prost(message, repeated, tag = "5")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, Message)]
pub struct Taint {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(string, tag = "3")]
    pub effect: String,
}

#[derive(Clone, Message)]
pub struct NodeStatus {
    #[prost(btree_map = "string, message", tag = "1")]
    pub capacity: BTreeMap<String, Quantity>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub allocatable: BTreeMap<String, Quantity>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Quantity {
    #[prost(string, tag = "1")]
    pub text: String,
}
