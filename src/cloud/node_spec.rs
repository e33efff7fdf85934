//! The `--nodes=min:max:name` flag.

use super::SetupError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub min: u32,
    pub max: u32,
    pub name: String,
}

impl NodeSpec {
    pub fn parse_all(specs: &[String]) -> Result<Vec<Self>, SetupError> {
        specs.iter().map(|spec| Self::parse(spec)).collect()
    }

    fn parse(spec: &str) -> Result<Self, SetupError> {
        let invalid = |why: &str| SetupError::Invalid(format!("--nodes={spec}: {why}"));
        let parts: Vec<_> = spec.splitn(3, ':').collect();
        let &[min, max, name] = parts.as_slice() else {
            return Err(invalid("write it as min:max:name"));
        };
        let (Ok(min), Ok(max)) = (min.parse(), max.parse()) else {
            return Err(invalid("min and max must be whole numbers, 0 or more"));
        };
        if min > max {
            return Err(invalid("min is above max; lower the one or raise the other"));
        }
        if name.is_empty() {
            return Err(invalid("the group's name is missing"));
        }
        Ok(Self { min, max, name: name.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_colons() {
        let spec = NodeSpec::parse("0:3:https://example.test/mig").unwrap();
        assert_eq!(spec, NodeSpec { min: 0, max: 3, name: "https://example.test/mig".into() });
    }

    #[test]
    fn bad_specs_name_their_fault() {
        for (spec, fault) in
            [("1:2", "min:max:name"), ("-1:2:a", "whole"), ("3:2:a", "above"), ("1:2:", "missing")]
        {
            assert!(NodeSpec::parse(spec).unwrap_err().to_string().contains(fault), "{spec}");
        }
    }
}
