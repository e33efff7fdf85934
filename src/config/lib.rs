//! Settings and policy, and the flags and files that map onto them.

#[macro_use]
mod block;

mod ahead;
mod budget;
mod changes;
mod conform;
mod cron;
mod drain_priority;
mod flags;
mod import;
mod input;
mod lifecycle;
mod load;
mod node_spec;
mod policy;
mod problem;
mod runtime;
mod settings;
mod shape;
mod tree;
mod validate;
mod window;
mod yaml;

pub use ahead::*;
pub use budget::*;
pub use changes::Change;
pub use cron::CronSchedule;
pub use drain_priority::DrainTier;
pub use flags::*;
pub use import::*;
pub use input::*;
pub use lifecycle::*;
pub use load::*;
pub use node_spec::NodeSpec;
pub use policy::*;
pub use problem::*;
pub use runtime::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use settings::*;
pub use shape::*;
pub use window::*;
pub use yaml::*;

/// Everything that flags, variables and the file say, with defaults filled in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Config {
    #[serde(flatten)]
    pub runtime: Runtime,
    #[serde(flatten)]
    pub settings: Settings,
}
