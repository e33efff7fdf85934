//! Random volumes, claims and classes, and the pods that mount them.

use serde_json::{Value, json};
use testbed::With;

use crate::{dice::*, probes::spec, scene::Scene};

const LIMITED_DRIVER: &str = "limited.example.com";
const OTHER_DRIVER: &str = "other.example.com";

impl Scene {
    pub fn add_attach_limit(&mut self, node: &str) {
        let limit = self.dice.maybe(85, |dice| json!({"count": dice.number(1..=3)}));
        self.objects.push(json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSINode",
            "metadata": {"name": node},
            "spec": {"drivers": [{"name": LIMITED_DRIVER, "nodeID": node, "allocatable": limit}]},
        }));
    }

    /// The volumes of a pod that uses up some of its node's attach limit.
    pub fn mount_attached(&mut self) -> Value {
        let claim = self.attached_claim();
        self.mounted.push(claim.clone());
        mounts(vec![claim])
    }

    fn attached_claim(&mut self) -> Value {
        if !self.mounted.is_empty() && self.dice.chance(30) {
            return self.dice.pick(&self.mounted);
        }
        let mode = self.dice.pick(&[
            "ReadWriteMany",
            "ReadWriteMany",
            "ReadWriteMany",
            "ReadWriteOncePod",
        ]);
        let volume = json!({"spec": {"csi": {"driver": LIMITED_DRIVER}}});
        self.bound_claim(volume, json!({"spec": {"accessModes": [mode]}}))
    }

    /// Returns the object's name.
    fn add(&mut self, version: &str, kind: &str, object: Value) -> String {
        let name = self.name(&kind.to_lowercase());
        self.objects.push(
            object.with(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}})),
        );
        name
    }

    fn volume(&mut self, patch: Value) -> String {
        let source = json!({"driver": OTHER_DRIVER, "volumeHandle": self.name("handle")});
        let volume = spec(
            json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": source}),
        );
        self.add("v1", "PersistentVolume", volume.with(patch))
    }

    fn claim(&mut self, patch: Value) -> Value {
        let claim = json!({
            "metadata": {"namespace": "work"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        });
        self.add("v1", "PersistentVolumeClaim", claim.with(patch)).into()
    }

    fn bound_claim(&mut self, volume: Value, claim: Value) -> Value {
        let bound = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": self.volume(volume)},
        });
        self.claim(bound.with(claim))
    }

    fn class(&mut self, patch: Value) -> String {
        let class =
            json!({"provisioner": OTHER_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
        self.add("storage.k8s.io/v1", "StorageClass", class.with(patch))
    }
}

fn mounts(claims: Vec<Value>) -> Value {
    let mount = |(claim, index)| json!({"name": format!("v{index}"), "persistentVolumeClaim": {"claimName": claim}});
    claims.into_iter().zip(0..).map(mount).collect()
}

fn mounting(claims: Vec<Value>) -> Value {
    json!({"metadata": {"namespace": "work"}, "spec": {"volumes": mounts(claims)}})
}

fn placed(dice: &mut Dice) -> Value {
    let term = |dice: &mut Dice| json!({"matchExpressions": [dice.node_expression()]});
    spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": dice.several(1..=2, term)}}}))
}

fn allowed(dice: &mut Dice) -> Value {
    let zone = json!({"matchLabelExpressions": [{"key": ZONE, "values": [dice.pick(&ZONES)]}]});
    let tier = json!({"matchLabelExpressions": [{"key": "tier", "values": ["gold"]}]});
    json!({"allowedTopologies": dice.pick(&[json!([]), json!([zone]), json!([zone, tier])])})
}

pub fn bound(scene: &mut Scene) -> Value {
    let claims = (0..scene.dice.number(1..=2)).map(|_| {
        let volume = placed(&mut scene.dice);
        scene.bound_claim(volume, json!({}))
    });
    mounting(claims.collect())
}

pub fn labelled(scene: &mut Scene) -> Value {
    let key = scene.dice.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]);
    let labels = json!({key: scene.dice.pick(&["a", "b", "a__c"])});
    mounting(vec![scene.bound_claim(json!({"metadata": {"labels": labels}}), json!({}))])
}

pub fn unbound(scene: &mut Scene) -> Value {
    let topologies = allowed(&mut scene.dice);
    let class = scene.class(topologies);
    let chosen = scene
        .dice
        .maybe(20, |dice| json!({"volume.kubernetes.io/selected-node": dice.pick(&NODES)}));
    let claim = json!({"metadata": {"annotations": chosen}, "spec": {"storageClassName": class}});
    mounting(vec![scene.claim(claim)])
}

/// A claim whose driver may publish how much storage is left, for some nodes or zones.
pub fn scarce(scene: &mut Scene) -> Value {
    let publishes = scene.dice.chance(85);
    let driver =
        scene.add("storage.k8s.io/v1", "CSIDriver", spec(json!({"storageCapacity": publishes})));
    let class = scene.class(json!({"provisioner": driver}));
    for _ in 0..scene.dice.number(0..=3) {
        let dice = &mut scene.dice;
        let by_zone = json!({ZONE: dice.pick(&ZONES)});
        let by_node = json!({"kubernetes.io/hostname": dice.pick(&NODES)});
        let labels = dice.pick(&[by_zone, by_node]);
        let capacity = json!({
            "metadata": {"namespace": "work"},
            "storageClassName": class,
            "nodeTopology": dice.maybe(90, |_| json!({"matchLabels": labels})),
            "capacity": dice.maybe(90, |dice| json!(dice.pick(&["1Gi", "2Gi", "9Gi"]))),
            "maximumVolumeSize": dice.maybe(25, |dice| json!(dice.pick(&["1Gi", "3Gi"]))),
        });
        scene.add("storage.k8s.io/v1", "CSIStorageCapacity", capacity);
    }
    let size = json!({"requests": {"storage": "2Gi"}});
    mounting(vec![scene.claim(spec(json!({"storageClassName": class, "resources": size})))])
}

/// Claims that compete for a few volumes, of which not all suit them.
pub fn free(scene: &mut Scene) -> Value {
    let class = match scene.dice.chance(75) {
        true => json!({"provisioner": "kubernetes.io/no-provisioner"}),
        false => allowed(&mut scene.dice),
    };
    let class = scene.class(class);
    for gib in 1..=4 {
        let flaw = match scene.dice.number(0..=9) {
            0 => json!({"volumeMode": "Block"}),
            1 => json!({"accessModes": ["ReadOnlyMany"]}),
            2 => json!({"claimRef": {"namespace": "work", "name": "another"}}),
            _ => json!({}),
        };
        let labels = json!({"disk": scene.dice.pick(&["fast", "fast", "slow"])});
        let volume = json!({"metadata": {"labels": labels}, "spec": {"storageClassName": class, "capacity": {"storage": format!("{gib}Gi")}}});
        let volume = volume.with(placed(&mut scene.dice)).with(spec(flaw));
        let path = format!("/api/v1/persistentvolumes/{}", scene.volume(volume));
        scene.statuses.push((path, json!({"phase": "Available"})));
    }
    let sizes = scene.dice.pick(&[&[2][..], &[3], &[1, 2], &[3, 1]]);
    let claims = sizes.iter().map(|gib| {
        let selector = scene.dice.maybe(25, |_| json!({"matchLabels": {"disk": "fast"}}));
        let size = json!({"requests": {"storage": format!("{gib}Gi")}});
        scene.claim(spec(
            json!({"storageClassName": class, "resources": size, "selector": selector}),
        ))
    });
    mounting(claims.collect())
}

/// A claim that may be missing, waiting, being deleted or taken.
pub fn doubtful(scene: &mut Scene) -> Value {
    let claim = match scene.dice.number(0..=7) {
        0 => "missing".into(),
        1 => {
            let class = scene.class(json!({"volumeBindingMode": "Immediate"}));
            scene.claim(spec(json!({"storageClassName": class})))
        }
        2 => {
            let class = scene.class(json!({}));
            scene.claim(spec(json!({"storageClassName": class, "volumeName": "not-yet"})))
        }
        3 => {
            let claim = scene.bound_claim(json!({}), json!({}));
            let name = testbed::objects::text(&claim);
            scene.deletions.push(format!("/api/v1/namespaces/work/persistentvolumeclaims/{name}"));
            claim
        }
        4 | 5 if !scene.mounted.is_empty() => scene.dice.pick(&scene.mounted),
        _ => scene.bound_claim(json!({}), spec(json!({"accessModes": ["ReadWriteOncePod"]}))),
    };
    mounting(vec![claim])
}

pub fn attached(scene: &mut Scene) -> Value {
    let claims = (0..scene.dice.number(1..=2)).map(|_| {
        if scene.dice.chance(75) {
            return scene.attached_claim();
        }
        let class = scene.class(json!({"provisioner": LIMITED_DRIVER}));
        scene.claim(spec(json!({"storageClassName": class})))
    });
    mounting(claims.collect())
}
