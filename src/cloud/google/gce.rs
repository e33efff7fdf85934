//! Plain instance groups, found by their URL or by the start of their name.

use std::collections::BTreeMap;

use plimsoll_config::{NodeSpec, Runtime};
use serde::Deserialize;

use super::{
    Google,
    mig::{MigId, Zone},
    site::{Site, region_of},
};
use crate::{SetupError, common::last_segment, node_specs, support::CallError};

pub struct Rules {
    pub named: BTreeMap<MigId, (u32, u32)>,
    prefixes: Vec<(String, (u32, u32))>,
    /// The project, and the zone or region, that prefixes apply in.
    place: Option<(String, String)>,
}

#[derive(Deserialize)]
struct Region {
    zones: Vec<String>,
}

impl Rules {
    pub fn new(runtime: &Runtime, site: &Site) -> Result<Self, SetupError> {
        let mut named = BTreeMap::new();
        for NodeSpec { min, max, name } in node_specs(&runtime.nodes)? {
            let form = "https://www.googleapis.com/compute/v1/projects/P/zones/Z/instanceGroups/G";
            let invalid = SetupError::Invalid(format!("--nodes: write {name:?} as {form}"));
            named.insert(MigId::parse(&name).ok_or(invalid)?, (min, max));
        }
        let mut prefixes = vec![];
        for rule in &runtime.node_group_auto_discovery {
            let form = "write it as mig:namePrefix=PREFIX,min=N,max=N, with min at most max";
            let invalid =
                SetupError::Invalid(format!("--node-group-auto-discovery={rule}: {form}"));
            let (prefix, bounds) = parse_rule(rule).ok_or(invalid)?;
            if !prefix.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
                return Err(SetupError::Invalid(format!(
                    "--node-group-auto-discovery={rule}: namePrefix is the start of a name, and \
                     not a regular expression: give the flag once for each prefix"
                )));
            }
            prefixes.push((prefix, bounds));
        }
        if named.is_empty() && prefixes.is_empty() {
            return Err(SetupError::Invalid(
                "no groups to scale: give --nodes=min:max:URL or \
                 --node-group-auto-discovery=mig:namePrefix=PREFIX,min=N,max=N"
                    .into(),
            ));
        }
        let place = (!prefixes.is_empty()).then(|| site.place("mig: discovery")).transpose()?;
        let place = place.map(|(project, location)| (project.into(), location.into()));
        Ok(Self { named, prefixes, place })
    }

    pub fn bounds(&self, id: &MigId) -> Option<(u32, u32)> {
        let is_near = self.place.as_ref().is_some_and(|(project, location)| {
            let zone = &id.zone;
            *project == zone.project
                && (*location == zone.name || location == region_of(&zone.name))
        });
        let rule = self.prefixes.iter().find(|(prefix, _)| is_near && id.name.starts_with(prefix));
        self.named.get(id).or(rule.map(|(_, bounds)| bounds)).copied()
    }
}

fn parse_rule(rule: &str) -> Option<(String, (u32, u32))> {
    let mut prefix = None;
    let mut min = 0;
    let mut max = None;
    for part in rule.strip_prefix("mig:")?.split(',') {
        match part.split_once('=')? {
            ("namePrefix", text) if !text.is_empty() => prefix = Some(text.to_owned()),
            ("min", number) => min = number.parse().ok()?,
            ("max", number) => max = Some(number.parse().ok()?),
            _ => return None,
        }
    }
    Some((prefix?, (min, max.filter(|max| min <= *max)?)))
}

impl Google {
    /// The zones that may hold a group that the rules take in.
    pub(super) async fn zones_for(&self, rules: &Rules) -> Result<Vec<Zone>, CallError> {
        let mut zones: Vec<_> = rules.named.keys().map(|id| id.zone.clone()).collect();
        let Some((project, location)) = &rules.place else { return Ok(zones) };
        // Another cluster's groups may have the same prefix in the zone next door.
        let links = if region_of(location) == location {
            let url = self.api.compute(project, &["regions", location]);
            let read = async { Ok(self.api.get::<Region>(&url).await?.zones) };
            self.region_zones.get(&(), read).await?
        } else {
            vec![location.clone()]
        };
        let zone =
            |link: &String| Zone { project: project.clone(), name: last_segment(link).into() };
        zones.extend(links.iter().map(zone));
        Ok(zones)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_discovery_rule_needs_a_prefix_and_sound_bounds() {
        assert_eq!(parse_rule("mig:max=3,namePrefix=w"), Some(("w".into(), (0, 3))));
        for rule in [
            "mig:namePrefix=,max=3",
            "mig:namePrefix=w",
            "mig:namePrefix=w,min=4,max=3",
            "mig:name=w,max=3",
        ] {
            assert_eq!(parse_rule(rule), None, "{rule}");
        }
    }
}
