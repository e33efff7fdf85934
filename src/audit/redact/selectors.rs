//! Stands in for CEL selectors, which could say anything and fit no aliases.
//!
//! Each is tried on each device as it really is. The device gets the verdict as an attribute, and
//! the selector becomes a look-up of that.

use std::collections::BTreeSet;

use plimsoll_fit::{check_selector, selector_matches};
use plimsoll_model::{Device, Shared, Text};

use super::tree::{Place, Tree};

const DOMAIN: &str = "redacted";

#[derive(Default)]
pub struct Selectors(BTreeSet<Text>);

pub fn is_selector(place: Place) -> bool {
    place.field == "selectors"
}

pub fn is_device(tree: &Tree, place: Place) -> bool {
    place.field.ends_with("devices") && tree.field("driver").and(tree.field("name")).is_some()
}

impl Selectors {
    pub fn add(&mut self, expression: &str) {
        self.0.insert(expression.into());
    }

    /// One that cannot be used stays so.
    pub fn alias(&self, expression: &str) -> String {
        let known = self.0.iter().enumerate().find(|(_, known)| **known == expression);
        match known.filter(|(_, known)| check_selector(known).is_ok()) {
            Some((number, _)) => format!("device.attributes[{DOMAIN:?}].s{number}"),
            None => "(".into(),
        }
    }

    /// A selector that fails on the device leaves no attribute, so that its alias fails too.
    pub fn add_verdicts(&self, tree: &mut Tree) {
        let bytes = rmp_serde::to_vec(tree).unwrap_or_default();
        let (Ok(device), Tree::Map(fields)) = (rmp_serde::from_slice::<Device>(&bytes), tree)
        else {
            return;
        };
        let device = Shared::from(device);
        let verdicts = self.0.iter().enumerate().filter_map(|(number, selector)| {
            let verdict = Tree::Bool(selector_matches(selector, &device).ok()?);
            let key = Tree::Public(format!("{DOMAIN}/s{number}"));
            Some((key, Tree::Map(vec![(Tree::Word("bool"), verdict)])))
        });
        match fields.iter_mut().find(|(name, _)| *name == Tree::Word("attributes")) {
            Some((_, Tree::Map(attributes))) => attributes.extend(verdicts),
            _ => fields.push((Tree::Word("attributes"), Tree::Map(verdicts.collect()))),
        }
    }
}
