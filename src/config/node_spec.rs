//! The `--nodes=min:max:name` flag.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub min: u32,
    pub max: u32,
    pub name: String,
}

impl FromStr for NodeSpec {
    type Err = &'static str;

    fn from_str(spec: &str) -> Result<Self, Self::Err> {
        let parts: Vec<_> = spec.splitn(3, ':').collect();
        let &[min, max, name] = parts.as_slice() else {
            return Err("write it as min:max:name, like 1:10:workers");
        };
        let (Ok(min), Ok(max)) = (min.parse(), max.parse()) else {
            return Err("min and max must be whole numbers, 0 or more");
        };
        if min > max {
            return Err("min is above max; lower the one or raise the other");
        }
        if name.is_empty() {
            return Err("the group's name is missing");
        }
        Ok(Self { min, max, name: name.into() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_may_hold_colons() {
        let spec = NodeSpec::from_str("0:3:https://example.test/mig").unwrap();
        assert_eq!(spec, NodeSpec { min: 0, max: 3, name: "https://example.test/mig".into() });
    }

    #[test]
    fn bad_specs_name_their_fault() {
        for (spec, fault) in
            [("1:2", "min:max:name"), ("-1:2:a", "whole"), ("3:2:a", "above"), ("1:2:", "missing")]
        {
            assert!(NodeSpec::from_str(spec).unwrap_err().contains(fault), "{spec}");
        }
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn whatever_parses_is_ordered_and_keeps_its_name(text in "[-+019]{0,11}:[019]{0,11}[:aé]{0,4}") {
            if let Ok(NodeSpec { min, max, name }) = text.parse() {
                prop_assert!(min <= max && !name.is_empty() && text.ends_with(&name));
            }
        }
    }
}
