//! How fast a journal is folded, reopened and searched. Run it with `cargo bench --bench journal`.
//!
//! Without `--bench`, as under `cargo test`, everything is a thousandth of its size.

use std::{hint::black_box, sync::Arc, time::Duration};

use criterion::{BatchSize, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use plimsoll::{
    audit::{self, Export, History, WhyQuery},
    event::{Actor, Event, Record},
    journal::{Checkpointer, Journal, JournalError, Retention, Snapshot},
    model::*,
    state::{Input, State},
};
use tempfile::TempDir;

const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 50;
/// The daemon's default size.
const RETENTION: Retention =
    Retention { age: Span::minutes(7 * 24 * 60), bytes: 512 << 20, ..Retention::ALL };

fn scaled(size: usize) -> usize {
    if std::env::args().any(|word| word == "--bench") { size } else { size.div_ceil(1000) }
}

/// A cluster whose oldest pod is replaced again and again, at 100 records a second.
struct Churn {
    state: State,
    nodes: usize,
    replaced: usize,
}

impl Churn {
    fn new(nodes: usize) -> (Self, Vec<Record>) {
        let mut churn = Self { state: State::default(), nodes, replaced: 0 };
        let machine =
            |index| Machine::new(node_name(index).0.as_str().into(), MachineState::Running);
        let group = GroupStatus {
            group: Group { id: "workers".into(), max: 10_000, ..Group::default() },
            target: nodes as u32,
            machines: (0..nodes).map(machine).collect(),
            shortfall: None,
        };
        let cloud = Observation { groups: vec![group], ..Observation::default() };
        let mut records = churn.state.accept(Input::Observed(cloud), plimsoll::sim::START);
        let pods = (0..nodes * PODS_PER_NODE).map(|index| churn.pod(index, true, true));
        let events = (0..nodes).map(node).chain(pods).chain([Event::ClusterSynced {}]).collect();
        records.extend(churn.accept(events));
        (churn, records)
    }

    fn accept(&mut self, events: Vec<Event>) -> Vec<Record> {
        let now = self.state.now + Span::millis(40);
        self.state.accept(Input::Events(Actor::PodWatcher, events), now)
    }

    fn pod(&self, index: usize, bound: bool, ready: bool) -> Event {
        let workload = index % (self.nodes * PODS_PER_NODE) / REPLICAS;
        let cpu = 100 + workload as i64 % 20 * 50;
        let requests = Resources { cpu, memory: 256 * MIB, pods: 1, ..Resources::default() };
        let node = Placement::Bound(node_name(index % self.nodes));
        let pod = Pod {
            key: self.key(index),
            uid: format!("{index:08x}-5e1d-4c0a-9b7e-3f2a6d8c1b04").into(),
            created: self.state.now,
            labels: [("app", format!("app-{workload}")), ("pod-template-hash", "7c9f8d6b5".into())]
                .into_iter()
                .collect(),
            spec: PodSpec { requests, ..PodSpec::default() }.into(),
            owner: Some(OwnerRef {
                kind: OwnerKind::ReplicaSet,
                name: format!("app-{workload}-7c9f8d6b5").into(),
            }),
            placement: if bound { node } else { Placement::Untried },
            ready,
            ..Pod::default()
        };
        Event::PodSeen { pod: Arc::new(pod) }
    }

    fn key(&self, index: usize) -> ObjectKey {
        let workload = index % (self.nodes * PODS_PER_NODE) / REPLICAS;
        ObjectKey::new(
            format!("team-{}", workload % 40),
            format!("app-{workload}-7c9f8d6b5-{index:x}"),
        )
    }

    fn records(&mut self, count: usize) -> Vec<Record> {
        let mut records = Vec::with_capacity(count);
        while records.len() < count {
            let (old, new) = (self.replaced, self.replaced + self.nodes * PODS_PER_NODE);
            let life = [(false, false), (true, false), (true, true)]
                .map(|(bound, ready)| self.pod(new, bound, ready));
            records.extend(
                self.accept(
                    [Event::PodGone { pod: self.key(old) }].into_iter().chain(life).collect(),
                ),
            );
            self.replaced += 1;
        }
        records
    }
}

fn node_name(index: usize) -> NodeName {
    format!("prod-workers-k3x9w2-node-{index}").into()
}

fn node(index: usize) -> Event {
    let (name, zone) = (node_name(index), format!("zone-{}", index % 3));
    let room = Resources { cpu: 32_000, memory: 128 * GIB, pods: 110, ..Resources::default() };
    let labels =
        [(HOSTNAME_LABEL, &*name), (ZONE_LABEL, &zone), (OS_LABEL, "linux")].into_iter().collect();
    let (machine, created) = (name.0.as_str().into(), plimsoll::sim::START);
    let (capacity, allocatable) = (room.clone(), room);
    let node = Node {
        name,
        machine,
        created,
        labels,
        ready: true,
        capacity,
        allocatable,
        ..Node::default()
    };
    Event::NodeSeen { node: Arc::new(node) }
}

/// Writes at least `least` records with snapshots as the daemon takes them, and stops where the
/// next is due: the most that a reader ever has to fold.
fn store(nodes: usize, least: usize) -> (TempDir, Churn) {
    let dir = TempDir::new().unwrap();
    let mut journal = Journal::create(dir.path(), &Snapshot::empty()).unwrap();
    let (mut churn, listed) = Churn::new(nodes);
    let mut checkpointer = Checkpointer::new(RETENTION);
    listed.chunks(1000).for_each(|commit| drop(journal.append_unsynced(commit).unwrap()));
    loop {
        checkpointer.tend(&journal, &churn.state);
        checkpointer.finish();
        journal.append_unsynced(&churn.records(scaled(1000))).unwrap();
        let is_due = journal.checkpoint_is_due(churn.state.now, RETENTION);
        if churn.state.seq >= least as u64 && (is_due || scaled(1000) < 1000) {
            journal.sync().unwrap();
            return (dir, churn);
        }
    }
}

fn fold(criterion: &mut Criterion) {
    let (mut churn, _) = Churn::new(scaled(5_000));
    let start = churn.state.clone();
    let records = churn.records(scaled(200_000));
    let mut head = plimsoll::journal::Head { seq: start.seq, ..Snapshot::empty().head };
    let stored = Snapshot { head: head.clone(), state: start.clone() };
    let envelopes = head.seal(&records);
    let mut group = criterion.benchmark_group("fold");
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(records.len() as u64));
    group.bench_function("records", |bencher| {
        let fold = |state: &mut State| records.iter().for_each(|record| state.apply(record));
        bencher.iter_batched_ref(|| start.clone(), fold, BatchSize::PerIteration);
    });
    group.bench_function("stored_bytes", |bencher| {
        let fold = |snapshot: &mut Snapshot| {
            snapshot.advance(envelopes.iter().cloned().map(Ok::<_, JournalError>)).unwrap();
        };
        bencher.iter_batched_ref(|| stored.clone(), fold, BatchSize::PerIteration);
    });
    group.finish();
}

fn restart(criterion: &mut Criterion) {
    let (dir, churn) = store(scaled(5_000), 0);
    let pods = churn.state.cluster.pods.len();
    // Shared labels and specs would otherwise be in memory already.
    drop(churn);
    criterion.bench_function("restart", |bencher| {
        let open = |()| {
            let (journal, state) = Journal::open(dir.path()).unwrap();
            assert_eq!(state.cluster.pods.len(), pods);
            (journal, state)
        };
        bencher.iter_batched(|| (), open, BatchSize::PerIteration);
    });
}

/// Each time includes opening the directory or reading the file.
fn why(criterion: &mut Criterion) {
    let (dir, churn) = store(scaled(500), scaled(1_000_000));
    let mut file = Vec::new();
    audit::export(&audit::open_directory(dir.path()).unwrap(), &Default::default(), &mut file)
        .unwrap();
    let mut group = criterion.benchmark_group("why");
    group.sampling_mode(SamplingMode::Flat);
    for (case, subject) in [
        ("new_pod", audit::Subject::Pod(churn.key(churn.replaced))),
        ("oldest_pod", audit::Subject::Pod(churn.key(0))),
        ("oldest_node", audit::Subject::Node(node_name(0))),
    ] {
        let query = WhyQuery { subject: subject.into(), at: None };
        let ask = |history: &dyn History| drop(black_box(audit::why(history, &query).unwrap()));
        group.bench_function(format!("directory/{case}"), |bencher| {
            bencher.iter(|| ask(&audit::open_directory(dir.path()).unwrap()));
        });
        group.bench_function(format!("export/{case}"), |bencher| {
            bencher.iter(|| ask(&Export::read(&*file).unwrap()));
        });
    }

    group.finish();
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500));
    targets = fold, restart, why
}
criterion_main!(benches);
