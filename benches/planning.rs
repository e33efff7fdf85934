//! How long the deciders take on large inputs, and on ten times those.

use std::{sync::Arc, time::Duration};

use criterion::{Criterion, SamplingMode};
use plimsoll::{
    config::{Bounds, Settings},
    decide::{View, decide},
    event::*,
    journal::Snapshot,
    model::*,
    state::{Input, State},
};
use strum::IntoEnumIterator;

/// A made-up cluster, put together from facts.
struct World {
    state: State,
    groups: Vec<GroupStatus>,
    rng: fastrand::Rng,
}

impl World {
    fn new(groups: usize) -> Self {
        let mut world =
            Self { state: State::default(), groups: vec![], rng: fastrand::Rng::with_seed(1) };
        let unbounded = Bounds { min: 0, max: u32::MAX };
        let mut settings = Settings {
            max_nodes_per_scaleup: 0,
            cores_total: unbounded,
            memory_total: unbounded,
            ..Default::default()
        };
        let evictor = &mut settings.policy.node_downscaler.evictor;
        (evictor.enabled, evictor.replace_nodes) = (true, true);
        world.tell(Event::configured(settings.into()));
        world.groups = (0..groups).map(|index| world.group(index)).collect();
        world
    }

    fn group(&mut self, index: usize) -> GroupStatus {
        let (cores, gib_per_core) = ([16, 4, 8, 32, 64][index % 5], [4, 2, 8][index / 5 % 3]);
        let room = Resources {
            cpu: cores * 1000,
            memory: cores * gib_per_core * GIB,
            pods: 110,
            ..Default::default()
        };
        let labels = [(ZONE_LABEL, ["a", "b", "c"][index % 3])].into_iter().collect();
        let rate = (0.034 + 0.0036 * gib_per_core as f64) * (1.0 + 0.2 * self.rng.f64());
        let group = Group {
            id: format!("group-{index}").into(),
            max: 1_000_000,
            template: Some(Template {
                labels,
                capacity: room.clone(),
                allocatable: room,
                ..Default::default()
            }),
            price: Some(Price::hourly(cores as f64 * rate)),
            ..Default::default()
        };
        GroupStatus { group, ..Default::default() }
    }

    fn tell(&mut self, event: Event) {
        self.state.accept(Input::Events(Actor::PodWatcher, vec![event]), Timestamp(0));
    }

    fn spec(&mut self, cpu_max: i64) -> PodSpec {
        let cpu = self.rng.i64(cpu_max / 40..=cpu_max);
        let requests = Resources {
            cpu,
            memory: cpu * self.rng.i64(MIB / 2..7 * MIB),
            pods: 1,
            ..Default::default()
        };
        PodSpec { requests, ..Default::default() }
    }

    /// Adds a ReplicaSet, with a pod in each place.
    fn deploy(&mut self, app: &str, spec: PodSpec, places: Vec<Placement>) {
        let id = ObjectRef { kind: Kind::ReplicaSet, key: ObjectKey::new("work", app) };
        let owner = Owner { desired: places.len() as u32, ..Default::default() };
        self.tell(Event::ObjectSeen { id, object: Object::Owner(owner).into() });
        let model = Pod {
            labels: [("app", app), ("pod-template-hash", "7c5ddbdf54")].into_iter().collect(),
            spec: spec.into(),
            owner: Some(OwnerRef { kind: OwnerKind::ReplicaSet, name: app.into() }),
            ..Default::default()
        };
        for (index, placement) in places.into_iter().enumerate() {
            let key = ObjectKey::new("work", format!("{app}-7c5ddbdf54-{index:06}"));
            let uid = format!("{:036x}", self.rng.u128(..)).into();
            self.tell(Event::PodSeen {
                pod: Arc::new(Pod { key, uid, placement, ..model.clone() }),
            });
        }
    }

    fn finish(mut self) -> State {
        self.tell(Event::ClusterSynced {});
        let seen = Observation { groups: self.groups, ..Default::default() };
        self.state.accept(Input::Observed(seen), Timestamp(0) + Span::minutes(60));
        self.state
    }
}

fn pending(count: usize) -> Vec<Placement> {
    vec![Placement::Unschedulable; count]
}

fn burst(pods: usize, shapes: usize, groups: usize) -> State {
    let mut world = World::new(groups);
    for shape in 0..shapes {
        let spec = world.spec(4000);
        world.deploy(&format!("app-{shape}"), spec, pending(pods / shapes));
    }
    world.finish()
}

/// A fifth of the shapes have anti-affinity or a spread, and a sixth as many pods again fit nothing.
fn constrained(pods: usize, shapes: usize) -> State {
    let mut world = World::new(15);
    for shape in 0..shapes {
        let (app, mut spec) = (format!("app-{shape}"), world.spec(4000));
        let selector = Selector::equals("app", &app);
        match shape % 10 {
            0 => spec.anti_affinity.push(AffinityTerm {
                topology_key: HOSTNAME_LABEL.into(),
                selector,
                namespaces: vec!["work".into()],
                namespace_selector: None,
            }),
            1 => spec.spread.push(Spread {
                topology_key: ZONE_LABEL.into(),
                selector,
                max_skew: 1,
                min_domains: 3,
                honor_node_affinity: true,
                honor_taints: false,
            }),
            _ => {}
        }
        world.deploy(&app, spec, pending(pods / shapes));
    }
    let hopeless =
        PodSpec { node_selector: Selector::equals(ZONE_LABEL, "nowhere"), ..world.spec(4000) };
    world.deploy("hopeless", hopeless, pending(pods / 6));
    world.finish()
}

/// Nodes of 16 cores with 30 pods each, and one pod that fits none of them.
fn running(nodes: usize, cpu_max: i64) -> State {
    let mut world = World::new(15);
    let template = world.groups[0].group.template.clone().unwrap_or_default();
    let name = |index: usize| format!("ip-10-0-{index:05}.eu-west-1.compute.internal");
    for index in 0..nodes {
        let machine = MachineId::from(format!("aws:///eu-west-1a/i-{index:017x}"));
        world.groups[0].machines.push(Machine::new(machine.clone(), MachineState::Running));
        world.groups[0].target += 1;
        let node = Node {
            name: name(index).into(),
            machine,
            labels: template.labels.with([(HOSTNAME_LABEL, name(index))]),
            ready: true,
            capacity: template.capacity.clone(),
            allocatable: template.allocatable.clone(),
            ..Default::default()
        };
        world.tell(Event::NodeSeen { node: node.into() });
    }
    let (shapes, replicas) = (500, nodes * 30 / 500);
    for shape in 0..shapes {
        let places = (0..replicas)
            .map(|replica| Placement::Bound(name((shape * replicas + replica) % nodes).into()));
        let spec = world.spec(cpu_max);
        world.deploy(&format!("app-{shape}"), spec, places.collect());
    }
    let mut late = world.spec(4000);
    late.requests.cpu = 15_000;
    world.deploy("late", late, pending(1));
    world.finish()
}

/// Builds the state only if the benchmark is selected, and checks that the decider had work to do.
fn bench(criterion: &mut Criterion, name: &str, decider: Decider, build: impl Fn() -> State) {
    let mut group = criterion.benchmark_group(name);
    let mut state = None;
    group.sampling_mode(SamplingMode::Flat).bench_function(decider.to_string(), |bencher| {
        let state = state.get_or_insert_with(|| {
            let state = build();
            let outcome =
                decide(decider, &View::new(state.clone())).events.into_iter().find_map(|event| {
                    match event {
                        Event::Planned { plan } => Some(format!(
                            "{} machines at {}, bound {}",
                            plan.new_nodes.len(),
                            plan.price,
                            plan.lower_bound
                        )),
                        Event::DisruptionProposed { disruption } => {
                            Some(format!("a move of {} nodes", disruption.nodes.len()))
                        }
                        _ => None,
                    }
                });
            println!("{name}: {}", outcome.expect("a plan or a move"));
            state
        });
        bencher.iter(|| decide(decider, &View::new(state.clone())));
    });
}

/// The process's peak while it holds the cluster, runs every decider and writes a snapshot.
fn report_memory() {
    let state = running(5_000, 900);
    Decider::iter().for_each(|decider| drop(decide(decider, &View::new(state.clone()))));
    Snapshot { state, ..Snapshot::empty() }.write(std::io::sink()).expect("a snapshot");
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!("peak memory with 5,000 nodes and 150,000 pods: {}", peak.unwrap_or("unknown").trim());
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    report_memory();
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100));
    let all = &mut quick.measurement_time(Duration::from_secs(1)).configure_from_args();
    bench(all, "burst", Decider::Estimator, || burst(150_000, 500, 100));
    bench(all, "constrained", Decider::Estimator, || constrained(30_000, 50));
    bench(all, "one pod", Decider::Estimator, || running(5_000, 900));
    bench(all, "compaction, half full", Decider::ScaleDownPlanner, || running(5_000, 450));
    bench(all, "compaction, nearly full", Decider::ScaleDownPlanner, || running(5_000, 900));
    bench(all, "compaction with headroom", Decider::ScaleDownPlanner, || {
        let mut state = running(5_000, 450);
        let headroom = &mut Arc::make_mut(&mut state.settings).policy.unschedulable_pods.headroom;
        headroom.enabled = true;
        headroom.cpu_percentage = 10;
        state
    });
    bench(all, "10x burst pods", Decider::Estimator, || burst(1_500_000, 500, 100));
    bench(all, "10x burst shapes", Decider::Estimator, || burst(150_000, 5_000, 100));
    bench(all, "10x burst groups", Decider::Estimator, || burst(150_000, 500, 1_000));
    bench(all, "10x constrained pods", Decider::Estimator, || constrained(300_000, 50));
    bench(all, "10x constrained shapes", Decider::Estimator, || constrained(30_000, 500));
    bench(all, "10x one pod", Decider::Estimator, || running(50_000, 900));
    all.final_summary();
}
