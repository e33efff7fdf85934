//! A cluster whose objects are made from their numbers, so that none need be stored.
//!
//! Each node has 30 pods. Workloads have ten, with their own requests, labels, budget and required
//! anti-affinity. A quarter are StatefulSets with a volume for each pod, and a fifth are Jobs.

const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 10;
const NAMESPACES: usize = 100;
const CREATED: &str = "2025-01-01T00:00:00Z";

pub struct Cluster {
    /// Each node's name, and the node as JSON.
    pub nodes: Vec<(String, String)>,
}

struct Workload {
    number: usize,
    kind: &'static str,
    name: String,
    namespace: String,
}

impl Workload {
    fn new(number: usize) -> Self {
        let kind = match number % 20 {
            0..5 => "StatefulSet",
            5..9 => "Job",
            _ => "ReplicaSet",
        };
        let name = format!("checkout-{number}-{:08x}", scrambled(number) as u32);
        Self { number, kind, name, namespace: format!("team-{}", number / 20 % NAMESPACES) }
    }

    fn selector(&self) -> String {
        format!(r#"{{"matchLabels":{{"app.kubernetes.io/instance":"{}"}}}}"#, self.name)
    }
}

fn scrambled(number: usize) -> u128 {
    fastrand::Rng::with_seed(number as u64).u128(..)
}

/// `more` is further fields, each after a comma.
fn metadata(namespace: &str, name: &str, seed: usize, more: &str) -> String {
    let uid = scrambled(seed);
    format!(
        r#""metadata":{{"namespace":"{namespace}","name":"{name}","uid":"{uid:036x}","resourceVersion":"1","creationTimestamp":"{CREATED}"{more}}}"#
    )
}

impl Cluster {
    pub fn pods(&self) -> usize {
        self.nodes.len() * PODS_PER_NODE
    }

    /// How many numbers [`Self::object`] takes. Some give nothing.
    pub fn numbers(&self, resource: &str) -> usize {
        match resource {
            "nodes" => self.nodes.len(),
            "namespaces" => NAMESPACES,
            "pods" | "persistentvolumes" | "persistentvolumeclaims" => self.pods(),
            "replicasets" | "statefulsets" | "jobs" | "poddisruptionbudgets" => {
                self.pods() / REPLICAS
            }
            _ => 0,
        }
    }

    pub fn object(&self, resource: &str, number: usize) -> Option<String> {
        match resource {
            "nodes" => Some(self.nodes[number].1.clone()),
            "namespaces" => {
                Some(format!("{{{}}}", metadata("", &format!("team-{number}"), number, "")))
            }
            "pods" => Some(self.pod(number, 0)),
            "persistentvolumes" | "persistentvolumeclaims" => storage(resource, number),
            _ => controller(resource, &Workload::new(number)),
        }
    }

    /// Each generation is a successor of the one before.
    pub fn pod(&self, number: usize, generation: usize) -> String {
        let workload = Workload::new(number / REPLICAS);
        let Workload { kind, name: owner, namespace, .. } = &workload;
        let (seed, replica) = (number + generation * self.pods(), number % REPLICAS);
        let name = match *kind {
            "StatefulSet" => format!("{owner}-{replica}"),
            _ => format!("{owner}-{:05x}", scrambled(seed) % (1 << 20)),
        };
        let (own_label, volumes) = match *kind {
            "StatefulSet" => (
                format!(r#""statefulset.kubernetes.io/pod-name":"{name}""#),
                format!(
                    r#"{{"name":"data","persistentVolumeClaim":{{"claimName":"data-{name}"}}}}"#
                ),
            ),
            "Job" => (
                format!(r#""batch.kubernetes.io/job-completion-index":"{replica}""#),
                String::new(),
            ),
            _ => (format!(r#""pod-template-hash":"{}""#, workload.number), String::new()),
        };
        let more = format!(
            r#","labels":{{"app.kubernetes.io/instance":"{owner}","app.kubernetes.io/managed-by":"Helm","team":"{namespace}",{own_label}}},"ownerReferences":[{{"kind":"{kind}","apiVersion":"{}/v1","name":"{owner}","uid":"u","controller":true}}]"#,
            if *kind == "Job" { "batch" } else { "apps" }
        );
        let (cpu, memory) = (200 + workload.number * 7 % 300, 256 + workload.number * 13 % 1500);
        format!(
            r#"{{{},"spec":{{"nodeName":"{}","volumes":[{volumes}],"containers":[{{"name":"main","resources":{{"requests":{{"cpu":"{cpu}m","memory":"{memory}Mi"}}}}}}],"affinity":{{"podAntiAffinity":{{"requiredDuringSchedulingIgnoredDuringExecution":[{{"topologyKey":"kubernetes.io/hostname","labelSelector":{}}}]}}}}}},"status":{{"phase":"Running","conditions":[{{"type":"Ready","status":"True"}}]}}}}"#,
            metadata(namespace, &name, seed, &more),
            self.nodes[number % self.nodes.len()].0,
            workload.selector(),
        )
    }
}

pub fn unschedulable(name: &str, cores: u32) -> String {
    format!(
        r#"{{{},"spec":{{"containers":[{{"name":"main","resources":{{"requests":{{"cpu":"{cores}"}}}}}}]}},"status":{{"phase":"Pending","conditions":[{{"type":"PodScheduled","status":"False","reason":"Unschedulable"}}]}}}}"#,
        metadata("team-0", name, name.len(), "")
    )
}

fn controller(resource: &str, workload: &Workload) -> Option<String> {
    let metadata = metadata(&workload.namespace, &workload.name, workload.number, "");
    let selector = workload.selector();
    if resource == "poddisruptionbudgets" {
        let status = r#""status":{"observedGeneration":0,"disruptionsAllowed":1}"#;
        return Some(format!(r#"{{{metadata},"spec":{{"selector":{selector}}},{status}}}"#));
    }
    let count = if workload.kind == "Job" { "parallelism" } else { "replicas" };
    (resource.strip_suffix('s') == Some(&workload.kind.to_lowercase()))
        .then(|| format!(r#"{{{metadata},"spec":{{"{count}":{REPLICAS},"selector":{selector}}}}}"#))
}

fn storage(resource: &str, pod: usize) -> Option<String> {
    let workload = Some(Workload::new(pod / REPLICAS)).filter(|one| one.kind == "StatefulSet")?;
    let volume = format!("pvc-{:036x}", scrambled(pod));
    let common = r#""accessModes":["ReadWriteOnce"],"storageClassName":"fast""#;
    Some(if resource == "persistentvolumes" {
        format!(
            r#"{{{},"spec":{{{common},"capacity":{{"storage":"10Gi"}},"csi":{{"driver":"disk.csi.example.com"}},"nodeAffinity":{{"required":{{"nodeSelectorTerms":[{{"matchExpressions":[{{"key":"topology.kubernetes.io/zone","operator":"Exists"}}]}}]}}}}}},"status":{{"phase":"Bound"}}}}"#,
            metadata("", &volume, pod, "")
        )
    } else {
        let name = format!("data-{}-{}", workload.name, pod % REPLICAS);
        let bound = r#","annotations":{"pv.kubernetes.io/bind-completed":"yes"}"#;
        format!(
            r#"{{{},"spec":{{{common},"volumeName":"{volume}","resources":{{"requests":{{"storage":"10Gi"}}}}}}}}"#,
            metadata(&workload.namespace, &name, pod, bound)
        )
    })
}
