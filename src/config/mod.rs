//! Settings and policy, and the flags and files that map onto them.

mod input;
mod policy;
mod runtime;
mod settings;

pub use input::*;
pub use policy::*;
pub use runtime::*;
pub use settings::*;

/// Everything that flags, variables and the file say, with defaults filled in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub settings: Settings,
    pub runtime: Runtime,
}
