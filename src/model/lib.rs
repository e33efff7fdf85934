//! Compact types for what the autoscaler knows about a cluster and its cloud.

mod capacity;
mod capacity_type;
mod device;
mod failure;
mod group;
mod ids;
mod labels;
mod money;
mod node;
mod object;
mod pause;
mod pod;
mod preference;
mod provisioning;
mod quantity;
mod resources;
mod text;
mod time;
mod workload;

pub use capacity::*;
pub use capacity_type::*;
pub use device::*;
pub use failure::*;
pub use group::*;
pub use ids::*;
pub use labels::*;
pub use money::*;
pub use node::*;
pub use object::*;
pub use pause::*;
pub use pod::*;
pub use preference::*;
pub use provisioning::*;
pub use quantity::*;
pub use resources::*;
pub use text::{Text, deduplicated};
pub use time::*;
pub use workload::*;

/// A value of which equal copies share one allocation. It compares and hashes by address.
pub type Shared<T> = internment::ArcIntern<T>;

/// Lets serde leave default values out of the journal.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
