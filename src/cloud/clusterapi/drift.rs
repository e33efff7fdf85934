//! Which Machines are no longer what their group would create.

use std::collections::BTreeSet;

use plimsoll_model::Text;
use serde_json::{Value, json};

use super::{
    family::Kind,
    inventory::{Object, ObjectExt, Scalable},
};
use crate::common::revision;

/// Keys of a providerSpec that say nothing of the machine itself.
const BOOKKEEPING: [&str; 5] =
    ["apiVersion", "kind", "metadata", "credentialsSecret", "cloudsSecret"];

#[derive(Default)]
pub struct Drift {
    pub launches: Vec<Text>,
    /// Of each of the group's Machines, in their order. It is short if they are not known.
    pub revisions: Vec<Text>,
    pub rolled_by: Option<Text>,
}

impl Drift {
    pub fn of(group: &Scalable) -> Self {
        match group.kind {
            Kind::MachineDeployment => Self::of_deployment(group),
            Kind::MachineSet => Self::of_set(group).unwrap_or_default(),
            _ => Self::default(),
        }
    }

    /// A Machine refers to copies of its templates, so only its MachineSet names the originals.
    fn of_deployment(group: &Scalable) -> Self {
        let current = rollout_revision(&group.object);
        let of_machine = |machine: &Object| {
            let owner = machine.owner(Kind::MachineSet);
            let set = group.sets.iter().find(|set| set.metadata.uid.as_deref() == owner);
            set.map(rollout_revision).unwrap_or_default()
        };
        let revisions: Vec<_> = group.machines.iter().map(of_machine).collect();
        // The controller owns any such rollout: it picks the MachineSet that shrinks.
        let is_rolling = group.is_rolling() || revisions.iter().any(|own| *own != current);
        let waits = ["/spec/strategy/type", "/spec/rollout/strategy/type"]
            .iter()
            .any(|pointer| group.object.text(pointer) == Some("OnDelete"));
        let rollout = if waits {
            "its MachineDeployment's OnDelete rollout, which waits for Machines to be deleted"
        } else {
            "its MachineDeployment's rollout"
        };
        Self { launches: vec![current], revisions, rolled_by: is_rolling.then(|| rollout.into()) }
    }

    /// Webhooks and controllers add, drop and change fields on their way into a Machine. So a
    /// difference counts only if it cannot be one of those.
    fn of_set(group: &Scalable) -> Option<Self> {
        let wanted = launch_fields(group.object.at("/spec/template/spec"));
        let edits = group.object.managers_of("template").filter_map(|entry| entry.time.as_ref());
        let edited = edits.max()?;
        let created = |machine: &Object| machine.metadata.creation_timestamp.clone();
        let differences = |machine: &Object| {
            let mut found = BTreeSet::new();
            compare(&wanted, &launch_fields(machine.at("/spec")), "", &mut found);
            found
        };
        // It was made from this very template, so it shows what becomes of one.
        let newest = group.machines.iter().max_by_key(|machine| created(machine));
        let newest = newest.filter(|machine| created(machine).as_ref() > Some(edited));
        let expected = newest.map(differences);
        let counts = |difference: &Difference| match &expected {
            Some(expected) => expected.iter().all(|other| other.path != difference.path),
            None => !difference.is_missing,
        };
        let current = revision(&wanted);
        let of_machine = |machine: &Object| {
            let is_older = created(machine).is_some_and(|at| at < *edited);
            if is_older && differences(machine).iter().any(counts) {
                revision(&launch_fields(machine.at("/spec")))
            } else {
                current.clone()
            }
        };
        let revisions = group.machines.iter().map(of_machine).collect();
        Some(Self { launches: vec![current], revisions, rolled_by: None })
    }
}

/// The fields whose change makes Cluster API create another MachineSet.
fn rollout_revision(owner: &Object) -> Text {
    let spec = owner.at("/spec/template/spec");
    let bootstrap = &spec["bootstrap"];
    let references = [&spec["infrastructureRef"], &bootstrap["configRef"]]
        .map(|reference| [&reference["kind"], &reference["name"]]);
    revision(&(references, &bootstrap["dataSecretName"], &spec["version"], &spec["failureDomain"]))
}

/// What a MachineSet hands to a Machine as it is, in either family.
fn launch_fields(spec: &Value) -> Value {
    let mut provider = spec["providerSpec"]["value"].as_object().cloned().unwrap_or_default();
    provider.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
    json!({"provider": provider, "version": spec["version"], "zone": spec["failureDomain"]})
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Difference {
    path: String,
    /// The Machine has no such field, which a webhook that does not know it may have dropped.
    is_missing: bool,
}

/// Finds what `wanted` states and `actual` does not have. What `actual` adds may be a default.
fn compare(wanted: &Value, actual: &Value, path: &str, found: &mut BTreeSet<Difference>) {
    match wanted {
        // Go leaves such values out, or takes them as a request for the default.
        Value::Null | Value::Bool(false) => {}
        _ if wanted == "" || wanted == 0 => {}
        Value::Object(fields) => {
            for (key, value) in fields {
                compare(value, &actual[key], &format!("{path}/{key}"), found);
            }
        }
        // Items may have been reordered or added, so each is compared with the one most like it.
        Value::Array(items) => {
            let candidates = actual.as_array().map_or(&[][..], Vec::as_slice);
            for (index, item) in items.iter().enumerate() {
                let against = |candidate| {
                    let mut own = BTreeSet::new();
                    compare(item, candidate, &format!("{path}/{index}"), &mut own);
                    own
                };
                let nearest = candidates.iter().map(against).min_by_key(BTreeSet::len);
                found.extend(nearest.unwrap_or_else(|| against(&Value::Null)));
            }
        }
        _ if wanted == actual => {}
        _ => drop(found.insert(Difference { path: path.into(), is_missing: actual.is_null() })),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Which of the Machines have drifted. The template was last edited at second 30, and each
    /// Machine has the second of its creation and its providerSpec.
    fn drifted(template: Value, machines: &[(u32, Value)]) -> Vec<bool> {
        let time = |second: u32| format!("2027-01-01T00:00:{second:02}Z");
        let object = |value| Arc::new(serde_json::from_value(value).unwrap());
        let edit = json!({"time": time(30), "fieldsV1": {"f:spec": {"f:template": {}}}});
        let machine = |(second, spec): &(u32, Value)| {
            object(json!({
                "metadata": {"creationTimestamp": time(*second)},
                "spec": {"providerSpec": {"value": spec}},
            }))
        };
        let drift = Drift::of(&Scalable {
            kind: Kind::MachineSet,
            object: object(json!({
                "metadata": {"managedFields": [edit]},
                "spec": {"template": {"spec": {"providerSpec": {"value": template}}}},
            })),
            sets: vec![],
            machines: machines.iter().map(machine).collect(),
            infrastructure: None,
        });
        drift.revisions.iter().map(|own| !drift.launches.contains(own)).collect()
    }

    #[test]
    fn only_a_value_that_both_state_tells_against_a_machine_by_itself() {
        let disk = |gib| json!({"ebs": {"size": gib}});
        for (case, template, machine, expected) in [
            ("another image", json!({"ami": {"id": "b"}}), json!({"ami": {"id": "a"}}), true),
            ("a larger disk", json!({"disks": [disk(9)]}), json!({"disks": [disk(5)]}), true),
            ("another tag", json!({"tags": ["a", "b"]}), json!({"tags": ["a"]}), true),
            ("an added tag", json!({"tags": ["b"]}), json!({"tags": ["a", "b"]}), false),
            ("a default", json!({"region": ""}), json!({"region": "north", "index": 0}), false),
            ("an unknown field", json!({"novel": {"on": true}}), json!({}), false),
            ("a new API name", json!({"apiVersion": "b"}), json!({"apiVersion": "a"}), false),
        ] {
            assert_eq!(drifted(template, &[(10, machine)]), [expected], "{case}");
        }
    }

    #[test]
    fn a_machine_made_since_the_last_edit_shows_which_differences_count() {
        let template = || json!({"image": "b", "group": "g"});
        let overridden = json!({"image": "by-policy", "group": "g"});
        let without = json!({"image": "b"});
        for (case, old, new, expected) in [
            ("a field that new ones get", without.clone(), template(), true),
            ("a field that is dropped", without.clone(), without, false),
            ("a field that is overridden", overridden.clone(), overridden, false),
        ] {
            assert_eq!(drifted(template(), &[(10, old), (31, new)]), [expected, false], "{case}");
        }
        assert_eq!(
            drifted(template(), &[(30, json!({"image": "a"}))]),
            [false],
            "too near to tell"
        );
    }
}
