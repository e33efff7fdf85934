//! For each key of `policy:`, a scene in which changing it changes what is done.

mod capacity_type;
mod evictor;
mod provisioning;
mod spot;
mod switches;

use plimsoll::config::Config;

use super::{behaviour::*, *};

/// Settings with this policy, written as in the configuration file.
fn policy(yaml: &str) -> impl Fn(&mut Settings) + use<> {
    let config = Config::from_yaml(&format!("policy: {{{yaml}}}"))
        .unwrap_or_else(|error| panic!("{yaml}: {error}"));
    move |settings| settings.policy = config.settings.policy.clone()
}

/// Runs a scene under each policy.
#[track_caller]
fn check<T: PartialEq + std::fmt::Debug, const N: usize>(
    scene: impl Fn(&str) -> T,
    rows: [(&str, T); N],
) {
    for (yaml, expected) in rows {
        assert_eq!(scene(yaml), expected, "with {{{yaml}}}");
    }
}
