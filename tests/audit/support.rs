//! A morning in a small cluster, and the means to ask the binary about it.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::{Arc, LazyLock},
};

use plimsoll::{
    config::Settings,
    event::{Event, Record},
    http::api,
    journal::{Journal, Retention, Snapshot},
    model::*,
    sim::{START, Sim, SimGroup, Supply, Workload},
    state::State,
};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::watch;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_plimsoll");

/// - 0 min: `small-1` is busy, `small-2` is under-used, and `small-3` has a pod with local data.
/// - 10 min: `small-2` is drained.
/// - 20 min: a burst. The cheaper group, `large`, is out of quota, so `small` grows.
/// - 30 min: a pod that fits no machine arrives, and the daemon restarts.
/// - 40 min: the burst ends, and its nodes go ten minutes later.
pub fn morning(settings: Settings) -> Sim {
    let mut sim = Sim::new(settings);
    let out_of_quota = Supply::Fails(FailureClass::Quota);
    sim.add_group(SimGroup::new("small", 0..=20).price(0.2));
    sim.add_group(
        SimGroup::new("large", 0..=5).cpus(16).memory_gib(64).price(0.7).supply(out_of_quota),
    );
    sim.add_group(
        SimGroup::new("gpu", 0..=2).cpus(64).price(3.0).taint(Taint::no_schedule("gpu", "")),
    );
    let nodes = sim.add_nodes("small", 3);
    sim.add(Workload::deployment("shop/web", 0));
    let cache = Workload::deployment("shop/cache", 0).cpu(500);
    sim.add(cache.with(|cache| cache.spec.marks.local_volume = Some("scratch".into())));
    for (workload, node) in [("web", 0), ("web", 0), ("web", 0), ("web", 1), ("cache", 2)] {
        sim.place(&format!("shop/{workload}"), &nodes[node]);
    }
    sim.run_to(minute(20));
    sim.add(Workload::deployment("shop/orders", 4).cpu(4000));
    sim.run_to(minute(30));
    sim.add(Workload::stateful_set("lab/model", 1).cpu(32_000));
    sim.restart();
    sim.run_to(minute(40));
    sim.scale("shop/orders", 0);
    sim.run_to(minute(60));
    sim
}

pub static MORNING: LazyLock<Vec<Record>> =
    LazyLock::new(|| morning(Settings::default()).records().to_vec());

/// The demo's day.
pub static DAY: LazyLock<Vec<Record>> =
    LazyLock::new(|| plimsoll::sim::play_a_day().0.records().to_vec());

pub fn minute(minutes: u64) -> Timestamp {
    START + Span::minutes(minutes)
}

pub fn first(wanted: impl Fn(&Event) -> bool) -> &'static Record {
    MORNING.iter().find(|record| wanted(&record.event)).expect("such an event")
}

/// Appends records, with a snapshot whenever a quarter of an hour has begun.
pub fn append(journal: &mut Journal, state: &mut State, records: &[Record]) {
    let quarter = |record: &Record| record.at.0 / (15 * 60_000);
    for (index, commit) in records.chunk_by(|a, b| quarter(a) == quarter(b)).enumerate() {
        if index > 0 {
            journal.checkpoint(state).run(Retention::ALL).unwrap();
        }
        journal.append(commit).unwrap();
        commit.iter().for_each(|record| state.apply(record));
    }
}

/// A scratch directory with a stopped daemon's journal in `data`.
pub struct Stopped(TempDir);

impl Stopped {
    pub fn with(records: &[Record]) -> Self {
        let this = Self::empty();
        let mut journal = Journal::create(&this.path("data"), &Snapshot::empty()).unwrap();
        append(&mut journal, &mut State::default(), records);
        this
    }

    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Runs a command on the journal.
    pub fn ask(&self, words: &str) -> Ran {
        self.run(&format!("{words} --data-dir=data"))
    }

    /// Runs a command in the directory.
    pub fn run(&self, words: &str) -> Ran {
        Ran(command(self.0.path(), words).output().unwrap())
    }
}

/// The developer's own settings and clusters stay out of reach.
pub fn command(dir: &Path, words: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(words.split_whitespace()).current_dir(dir).env_clear().env("HOME", dir);
    command
}

pub struct Ran(pub Output);

impl Ran {
    pub fn printed(&self) -> String {
        String::from_utf8(self.0.stdout.clone()).unwrap()
    }

    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn text(&self) -> String {
        let errors = String::from_utf8_lossy(&self.0.stderr);
        assert!(self.0.status.success(), "{}{errors}", self.printed());
        self.printed()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn says(&self, phrases: &[&str]) {
        let text = self.text();
        phrases
            .iter()
            .for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in:\n{text}"));
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        let errors = String::from_utf8_lossy(&self.0.stderr);
        assert_eq!(self.0.status.code(), Some(code), "{}{errors}", self.printed());
        assert!(errors.contains(cause), "no {cause:?} in: {errors}");
    }
}

/// The API as a daemon serves it, over a journal that the test writes.
pub struct Served {
    pub url: String,
    pub dir: Stopped,
    journal: Journal,
    live: watch::Sender<Arc<State>>,
}

impl Served {
    pub fn start(records: &[Record], token: Option<&str>) -> Self {
        let dir = Stopped::with(records);
        let (journal, state) = Journal::open(&dir.path("data")).unwrap();
        let token_file =
            token.inspect(|token| dir.write("token", token)).map(|_| dir.path("token"));
        let listener = api::bind("127.0.0.1:0", token_file.as_deref()).unwrap();
        let url = format!("http://{}", listener.address());
        let (live, feed) = watch::channel(Arc::new(state));
        let saving = plimsoll::audit::shadow_saving(&journal.reader()).unwrap();
        let listener = listener.with_saving(watch::channel(saving).1);
        tokio::spawn(listener.without_clock().serve(journal.reader(), feed));
        Self { url, dir, journal, live }
    }

    pub fn append(&mut self, records: &[Record]) {
        let mut state = State::clone(&self.live.borrow());
        append(&mut self.journal, &mut state, records);
        self.live.send_replace(Arc::new(state));
    }

    pub fn ask(&self, words: &str) -> Ran {
        self.dir.run(&format!("{words} --server={}", self.url))
    }
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// A pod's name and a cloud's message that would act, if they were not kept as text.
pub const MARKUP: &str = "<img/src=x/onerror=document.title='run'>";
pub const ESCAPES: &str = "\u{1b}[2J\u{9b}31m\u{202e}\nforged line";

pub fn with_odd_text(records: &[Record]) -> Vec<Record> {
    let last = records.last().unwrap();
    let pod = Pod { key: ObjectKey::new("shop", MARKUP), created: last.at, ..Pod::default() };
    let message = format!("{MARKUP}{ESCAPES}").into();
    let events = [Event::PodSeen { pod: Arc::new(pod) }, Event::CloudLost { message }];
    let more = (last.seq + 1..).zip(events).map(|(seq, event)| Record {
        seq,
        event,
        basis: None,
        ..last.clone()
    });
    records.iter().cloned().chain(more).collect()
}
