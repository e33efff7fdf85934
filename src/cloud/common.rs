//! What several providers need, whatever their cloud.

use std::{collections::BTreeMap, error::Error, time::Duration};

use plimsoll_model::Text;

/// What a provider takes from the process around it.
#[derive(Clone, Debug)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// How long one request may take, and how long a write may take to show.
    pub timeout: Duration,
}

impl Environment {
    pub(super) fn of_process() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self { variables: variables.collect(), timeout: Duration::from_secs(30) }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// An error's message followed by those of its causes, which are often the ones that tell.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut messages: Vec<_> = chain.map(ToString::to_string).collect();
    messages.dedup();
    messages.join(": ")
}

/// The size that takes `leaving` machines out of a group without costing it any other.
///
/// Members above the target are an earlier removal that has not finished, perhaps this very one, so
/// they are not subtracted twice. `None` means that others are still to go, and the caller must wait.
pub fn size_without(target: u32, members: usize, leaving: usize) -> Option<u32> {
    let size = members.max(target as usize).saturating_sub(leaving);
    u32::try_from(size).ok().filter(|&size| size <= target)
}

/// The part of a provider ID, or of a link, that every spelling of it shares.
pub fn last_segment(provider_id: &str) -> &str {
    provider_id.rsplit_once('/').map_or(provider_id, |(_, last)| last)
}

/// A short digest that changes whenever `definition` does.
pub fn revision(definition: &impl serde::Serialize) -> Text {
    let mut sorted = serde_json::to_value(definition).unwrap_or_default();
    sorted.sort_all_objects();
    blake3::hash(sorted.to_string().as_bytes()).to_hex()[..16].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_lowers_the_size_once() {
        for (case, target, members, leaving, size) in [
            ("at rest", 5, 5, 2, Some(3)),
            ("machines still to come", 7, 5, 1, Some(6)),
            ("repeated while the machine is still listed", 5, 6, 1, Some(5)),
            ("more are going than are named", 3, 5, 1, None),
        ] {
            assert_eq!(size_without(target, members, leaving), size, "{case}");
        }
    }
}
