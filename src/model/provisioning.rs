//! The cloud's catalogue, and the groups that can be made from it.

use serde::{Deserialize, Serialize};

use super::{Labels, Price, PriceBasis, Taint, Template, Text, is_default};

/// A kind of machine that a new group could have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offering {
    /// The flavor, instance type or machine type.
    pub machine_type: Text,
    /// Such as `m6i` or `e2`.
    pub family: Text,
    pub zone: Option<Text>,
    pub spot: bool,
    /// A shape that is made to measure, as GCP allows.
    pub custom: bool,
    pub price: Option<Price>,
    /// Meaningless without `price`.
    #[serde(skip_serializing_if = "is_default")]
    pub price_basis: PriceBasis,
    /// A node of such a group, before the labels and taints of its [`GroupSpec`].
    pub template: Template,
}

/// A group to create, with no machines and a minimum of zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupSpec {
    /// A DNS label of at most 40 characters that starts with `plimsoll-`. Equal specs get equal names.
    pub name: Text,
    pub machine_type: Text,
    pub zone: Option<Text>,
    pub spot: bool,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub max: u32,
}
