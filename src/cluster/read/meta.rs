//! What objects of every kind have in common.

use std::collections::BTreeMap;

use plimsoll_model::*;

use super::wire;

pub type TextMap = BTreeMap<Text, Text>;

/// CAST AI's marks against removal, which may be annotations or labels, on pods or nodes.
const REMOVAL_DISABLED: [&str; 2] =
    ["autoscaling.cast.ai/removal-disabled", "beta.evictor.cast.ai/eviction-disabled"];
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

wire! {
    pub struct Wire<Spec: Default, Status: Default> {
        pub metadata: Meta,
        pub spec: Spec,
        pub status: Status,
    }

    pub struct Identity {
        pub name: Text,
        pub namespace: Text,
        pub resource_version: Text,
    }

    pub struct Meta {
        pub uid: Text,
        pub resource_version: Text,
        pub generation: i64,
        pub creation_timestamp: Option<jiff::Timestamp>,
        pub deletion_timestamp: Option<jiff::Timestamp>,
        pub labels: TextMap,
        pub annotations: TextMap,
        pub owner_references: Vec<Reference>,
    }

    pub struct Reference {
        pub api_version: Text,
        pub kind: Text,
        pub name: Text,
        pub uid: Text,
        pub controller: bool,
    }

    pub struct Condition {
        pub r#type: Text,
        pub status: Text,
        pub reason: Text,
        pub message: Text,
    }

    pub struct Nothing {}
}

impl Identity {
    pub fn key(&self, kind: Kind) -> ObjectKey {
        use Kind::*;
        let namespace = match kind {
            Pause => "",
            Node | Namespace | PersistentVolume | StorageClass | CsiNode | CsiDriver => "",
            CapacityQuota => "",
            DeviceClass | ResourceSlice => "",
            _ if self.namespace.is_empty() => "default",
            _ => &self.namespace,
        };
        ObjectKey::new(namespace, self.name.clone())
    }
}

impl Meta {
    pub fn created(&self) -> Timestamp {
        self.creation_timestamp.map(Into::into).unwrap_or_default()
    }

    pub fn controller(&self) -> Option<&Reference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(Text::as_str)
    }

    pub fn says_true(&self, key: &str) -> bool {
        self.annotation(key) == Some("true")
    }

    pub fn removal_disabled(&self) -> Option<&'static str> {
        let labelled = |key: &str| self.labels.get(key).is_some_and(|value| value == "true");
        REMOVAL_DISABLED.into_iter().find(|key| self.says_true(key) || labelled(key))
    }
}

/// Custom resources borrow the names of built-in kinds, as OpenKruise's StatefulSet does.
pub fn is_built_in(api_version: &str) -> bool {
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    matches!(group, "" | "apps" | "batch" | "extensions" | "policy" | "storage.k8s.io")
        // Its earlier versions have other fields.
        || api_version == "resource.k8s.io/v1"
}

pub fn condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == name)
}

pub fn is_true(conditions: &[Condition], name: &str) -> bool {
    condition(conditions, name).is_some_and(|condition| condition.status == "True")
}

pub fn non_empty(text: &Text) -> Option<Text> {
    (!text.is_empty()).then(|| text.clone())
}

pub fn count(number: i64) -> u32 {
    u32::try_from(number.max(0)).unwrap_or(u32::MAX)
}
