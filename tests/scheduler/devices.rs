//! The same comparison for pods with ResourceClaims. Each node has devices of its own drawing, some
//! of them allocated.

use serde_json::{Value, json};
use testbed::{
    ControlPlane, With,
    devices::{self, API, DRIVER, selectors, wanting},
    objects::{self, NAMESPACE},
};

use crate::{dice::Dice, oracle::Oracle, *};

const NIC_DRIVER: &str = "nic.example.com";
const NODES: usize = 12;
const PROBES_PER_RULE: usize = 8;
const CASES_MIN: usize = 200;
/// Published by both drivers.
const ROOT: &str = "resource.kubernetes.io/pcieRoot";

/// A rule's name, and how to draw the `devices` of each claim of a pod that tries it.
type Rule = (&'static str, fn(&mut Dice) -> Vec<Value>);

const RULES: [Rule; 9] = [
    ("counts", |dice| vec![wanting(json!({"count": dice.number(1..=3)}))]),
    ("selectors", |dice| vec![wanting(json!({"selectors": selector(dice)}))]),
    ("all devices", |dice| {
        vec![wanting(json!({"allocationMode": "All", "selectors": selector(dice)}))]
    }),
    ("admin access", |dice| {
        let count = dice.number(1..=4);
        vec![wanting(json!({"adminAccess": true, "count": count}))]
    }),
    ("several requests", |dice| {
        vec![json!({"requests": [exactly(dice, "a"), exactly(dice, "b")]})]
    }),
    ("several claims", |dice| {
        let mut claim = || json!({"requests": [exactly(dice, "a")]});
        vec![claim(), claim()]
    }),
    ("firstAvailable", |dice| vec![json!({"requests": [first_available(dice)]})]),
    ("constraints", |dice| {
        let attribute = dice.pick(&[ROOT, "gpu.example.com/model"]);
        let constraints = json!([{"matchAttribute": attribute}]);
        vec![wanting(json!({"count": 2})).with(json!({"constraints": constraints}))]
    }),
    ("constraints between requests", |dice| {
        let nic = json!({"name": "nic", "exactly": {"deviceClassName": "nic"}});
        let tied = dice.pick(&[json!([]), json!(["nic", "any"]), json!(["nic", "any/first"])]);
        let constraints = json!([{"matchAttribute": ROOT, "requests": tied}]);
        vec![json!({"requests": [nic, first_available(dice)], "constraints": constraints})]
    }),
];
const ALLOCATED: &str = "claims that have their devices";

fn selector(dice: &mut Dice) -> Value {
    let expression = dice.pick(&[
        "OWN.model == 'a100'",
        "OWN.model in ['t4', 'l4'] && OWN.index < 3",
        "OWN.model.upperAscii().matches('^[AL]')",
        "has(OWN.ecc) && OWN.ecc",
        "OWN.?ecc.orValue(true)",
        "OWN.exists(name, name.startsWith('ec'))",
        "cel.bind(own, OWN, own.index % 2 == 1 || own.model.endsWith('00'))",
        "OWN.version.isGreaterThan(semver('1.9.0'))",
        "OWN.version.compareTo(semver('2.0.0')) < 0 && OWN.version.major() == 1",
        "MEMORY.compareTo(quantity('40Gi')) >= 0",
        "MEMORY.isLessThan(quantity('42G'))",
        "MEMORY == quantity('16384Mi')",
        "!has(device.attributes['unknown.example.com'].any) && OWN.index == 0",
        "device.attributes['resource.kubernetes.io'].pcieRoot != 'pci0'",
    ]);
    let expression = expression.replace("OWN", &format!("device.attributes['{DRIVER}']"));
    selectors(&expression.replace("MEMORY", &format!("device.capacity['{DRIVER}'].memory")))
}

fn request(dice: &mut Dice) -> Value {
    let count = dice.pick(&[1, 1, 2]);
    json!({"deviceClassName": "gpu", "count": count, "selectors": dice.maybe(60, selector)})
}

fn exactly(dice: &mut Dice, name: &str) -> Value {
    json!({"name": name, "exactly": request(dice)})
}

fn first_available(dice: &mut Dice) -> Value {
    let alternatives = ["first", "second"].map(|name| request(dice).with(json!({"name": name})));
    json!({"name": "any", "firstAvailable": alternatives})
}

fn gpu(dice: &mut Dice, index: u32) -> Value {
    let attributes = json!({
        "model": {"string": dice.pick(&["a100", "a100", "t4", "l4"])},
        "index": {"int": index},
        "gpu.example.com/version": {"version": dice.pick(&["1.2.0", "1.10.0", "2.0.0-rc.1", "2.0.0"])},
        ROOT: {"string": dice.pick(&["pci0", "pci1"])},
    });
    let ecc = dice.maybe(50, |dice| json!({"bool": dice.chance(60)}));
    json!({
        "name": format!("gpu-{index}"),
        "attributes": attributes.with(json!({"ecc": ecc})),
        "capacity": {"memory": {"value": dice.pick(&["16Gi", "40Gi", "40G", "80Gi"])}},
    })
}

/// Returns the names of the claims that were given devices on it.
async fn add_node(plane: &ControlPlane, dice: &mut Dice, node: &str) -> Vec<String> {
    plane.create(objects::node(node, node, 8, 32)).await;
    let gpus: Vec<_> = (0..dice.pick(&[0, 2, 3, 4, 5, 6])).map(|index| gpu(dice, index)).collect();
    let parts: Vec<_> = gpus.chunks(dice.pick(&[2, 8])).collect();
    for (index, part) in parts.iter().enumerate() {
        let pool = json!({"spec": {"pool": {"generation": 2, "resourceSliceCount": parts.len()}}});
        plane
            .create(devices::slice(&format!("{node}-{index}"), node, json!(part)).with(pool))
            .await;
    }
    if !gpus.is_empty() && dice.chance(40) {
        let outdated = json!([gpu(dice, 8), gpu(dice, 9)]);
        plane.create(devices::slice(&format!("{node}-old"), node, outdated)).await;
    }
    if dice.chance(80) {
        let root = json!({ROOT: {"string": dice.pick(&["pci0", "pci1"])}});
        let nics = devices::slice(
            &format!("{node}-nic"),
            node,
            json!([{"name": "nic", "attributes": root}]),
        );
        plane.create(nics.with(json!({"spec": {"driver": NIC_DRIVER}}))).await;
    }
    let mut claims = vec![];
    for gpu in &gpus {
        if !dice.chance(30) {
            continue;
        }
        let name = format!("{node}-{}", objects::text(&gpu["name"]));
        let admin = dice.maybe(25, |_| true.into());
        plane.create(devices::claim(&name, wanting(json!({"adminAccess": admin})))).await;
        let given = json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": gpu["name"], "adminAccess": admin});
        let here =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let allocation =
            json!({"devices": {"results": [given]}, "nodeSelector": {"nodeSelectorTerms": [here]}});
        let path = format!("{API}/namespaces/{NAMESPACE}/resourceclaims/{name}/status");
        // The scheduler would take back the devices of a claim that only a refused pod uses.
        let users = json!([{"resource": "pods", "name": "user", "uid": "user"}]);
        plane
            .patch(&path, json!({"status": {"allocation": allocation, "reservedFor": users}}))
            .await;
        claims.push(name);
    }
    claims
}

/// Creates a pod that names its claims, or does for it what the claim controller would.
async fn add_probe(plane: &ControlPlane, name: &str, wanted: Vec<Value>, from_template: bool) {
    let pod = objects::pod(name, 100, 64);
    let names: Vec<_> = (0..wanted.len()).map(|index| format!("{name}-{index}")).collect();
    let mut made = json!({});
    if from_template {
        // No template exists, so the verdicts must come from the claims that were made.
        let entry = |name| json!({"name": name, "resourceClaimTemplateName": "gone"});
        let entries: Vec<_> = names.iter().map(entry).collect();
        let uid = &plane.create(pod.with(json!({"spec": {"resourceClaims": entries}}))).await["metadata"]
            ["uid"];
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true});
        made = json!({"ownerReferences": [owner]});
        let statuses: Vec<_> =
            names.iter().map(|n| json!({"name": n, "resourceClaimName": n})).collect();
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}/status");
        plane.patch(&path, json!({"status": {"resourceClaimStatuses": statuses}})).await;
    } else {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        plane.create(pod.with(devices::naming(&names))).await;
    }
    for (name, wanted) in names.iter().zip(wanted) {
        let entry = json!({"annotations": {"resource.kubernetes.io/pod-claim-name": name}});
        let metadata = made.clone().with(entry);
        plane.create(devices::claim(name, wanted).with(json!({"metadata": metadata}))).await;
    }
}

async fn set_up(plane: &ControlPlane, seed: u64) -> Vec<(&'static str, ObjectKey)> {
    let dice = &mut Dice(fastrand::Rng::with_seed(seed));
    let mut allocated = vec![];
    for index in 0..NODES {
        allocated.extend(add_node(plane, dice, &format!("seed{seed}-n{index}")).await);
    }
    let mut probes = vec![];
    for (rule, draw) in RULES.iter().flat_map(|rule| [*rule; PROBES_PER_RULE]) {
        let name = format!("seed{seed}-probe{}", probes.len());
        add_probe(plane, &name, draw(dice), dice.chance(50)).await;
        probes.push((rule, ObjectKey::new(NAMESPACE, name)));
    }
    for claim in allocated {
        plane.create(objects::pod(&claim, 100, 64).with(devices::naming(&[&claim]))).await;
        probes.push((ALLOCATED, ObjectKey::new(NAMESPACE, claim)));
    }
    probes
}

pub async fn compare(plane: &ControlPlane, oracle: &Oracle, seeds: Range<u64>) {
    let label = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    plane.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), label).await;
    plane.create(devices::class("gpu", DRIVER)).await;
    plane.create(devices::class("nic", NIC_DRIVER)).await;
    let mut findings = Findings::default();
    for seed in seeds {
        let probes = set_up(plane, seed).await;
        let view = View::start(plane.client(), &Config::default());
        let state = view.synced().await;
        let scheduler = oracle.run_scheduler();
        let judged = |state: &State| {
            probes
                .iter()
                .all(|(_, pod)| state.cluster.pods[pod].placement == Placement::Unschedulable)
        };
        view.until("the scheduler's verdicts", judged).await;
        drop((scheduler, view));

        for (rule, pod) in &probes {
            findings.cases += 1;
            let accepted = oracle.accepted(pod);
            for (node, verdict) in fit::verdicts(&state.cluster, &state.cluster.pods[pod]) {
                if verdict.is_ok() != accepted.contains(&node) {
                    findings
                        .disagreements
                        .push(format!("{rule}: {pod} on {node}: we say {verdict:?}"));
                }
                findings.count(
                    rule,
                    &verdict,
                    &["no_devices", "devices_taken", "device_claim_elsewhere"],
                );
            }
        }
        clear(plane).await;
        plane.delete(&format!("{API}/resourceslices")).await;
    }
    findings.conclude(RULES.iter().map(|(name, _)| *name).chain([ALLOCATED]), CASES_MIN);
}
