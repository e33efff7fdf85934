//! Measures a release binary from outside, beside a large cluster. See docs/performance.md.

mod api;
mod cluster;

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use api::Api;
use clap::Parser;
use cluster::{Cluster, unschedulable};
use serde_json::json;
use testbed::{Cloud, CloudOptions, Daemon, Group};
use tokio::time::{sleep, sleep_until};

const GROUPS: usize = 12;
const CORES: u32 = 16;
const CHANGES_PER_SECOND: u32 = 50;
const PHASE: Duration = Duration::from_secs(30);
const MIB: f64 = (1 << 20) as f64;

#[derive(Parser)]
struct Arguments {
    /// The binary to measure
    program: std::path::PathBuf,
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    /// Cargo adds it
    #[arg(long, hide = true)]
    bench: bool,
}

struct Bench {
    api: Arc<Api>,
    cloud: Cloud,
    daemon: Daemon,
    /// How many pods have been replaced.
    replaced: usize,
}

#[tokio::main]
async fn main() {
    let Arguments { program, nodes, .. } = Arguments::parse();
    let mut bench = Bench::new(Daemon::new(program), nodes).await;
    println!("{nodes} nodes, {} pods", bench.api.cluster.pods());
    bench.start("first start").await;
    sleep(PHASE / 2).await;
    bench.phase("idle", 0).await;
    bench.phase("churn", CHANGES_PER_SECOND).await;
    let unfit = unschedulable("unfit", 999);
    bench.api.change_pod("ADDED", &unfit);
    bench.phase("churn, and a pod that fits nothing", CHANGES_PER_SECOND).await;
    bench.api.change_pod("DELETED", &unfit);
    bench.react().await;
    bench.ask_about_the_past().await;
    bench.daemon.kill();
    bench.start("start after a kill").await;
}

impl Bench {
    async fn new(mut daemon: Daemon, count: usize) -> Self {
        let cloud = Cloud::start(CloudOptions::default()).await;
        let mut nodes = vec![];
        for number in 0..GROUPS {
            let group = Group::new(&format!("general-{number}"), CORES, 64, 0.7);
            let group = Group { max: 10_000, ..group };
            cloud.offer(group.clone());
            for _ in (number..count).step_by(GROUPS) {
                let name = cloud.add_machine(&group.name).await;
                let mut node = group.node(&name);
                node["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z".into();
                node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
                nodes.push((name, node.to_string()));
            }
        }
        let (api, address) = Api::start(Cluster { nodes }).await;
        let kubeconfig = daemon.dir().join("kubeconfig");
        let config = json!({
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": format!("http://{address}")}}],
            "users": [{"name": "bench", "user": {}}],
        });
        fs::write(&kubeconfig, config.to_string()).unwrap();
        daemon.cloud(&cloud).args([format!("--kubeconfig={}", kubeconfig.display())]);
        Self { api, cloud, daemon, replaced: 0 }
    }

    async fn start(&mut self, what: &str) {
        let began = Instant::now();
        let reads = |daemon: &Daemon| daemon.log().matches("the cloud has been read").count();
        let before = reads(&self.daemon);
        self.daemon.start();
        while reads(&self.daemon) == before {
            assert!(
                self.daemon.is_running() && began.elapsed() < 2 * PHASE,
                "{}",
                self.daemon.log()
            );
            sleep(Duration::from_millis(50)).await;
        }
        let (seconds, cpu) = (began.elapsed().as_secs_f64(), self.cpu_seconds());
        println!("{what}: {seconds:.1} s, {cpu:.1} CPU s, {}", self.memory());
    }

    /// A replacement is two changes.
    async fn phase(&mut self, what: &str, changes_per_second: u32) {
        let (began, cpu, written) = (Instant::now(), self.cpu_seconds(), self.written_mib());
        let replacements = changes_per_second * PHASE.as_secs() as u32 / 2;
        for step in 0..replacements {
            sleep_until((began + PHASE * step / replacements).into()).await;
            let pods = self.api.cluster.pods();
            let (number, generation) = (self.replaced * 7919 % pods, self.replaced / pods);
            self.api.change_pod("DELETED", &self.api.cluster.pod(number, generation));
            self.api.change_pod("ADDED", &self.api.cluster.pod(number, generation + 1));
            self.replaced += 1;
        }
        sleep_until((began + PHASE).into()).await;
        let cores = (self.cpu_seconds() - cpu) / PHASE.as_secs_f64();
        let [written, dirtied] = [0, 1].map(|index| self.written_mib()[index] - written[index]);
        let memory = self.memory();
        println!(
            "{what}: {cores:.3} cores, {written:.1} MiB written in {dirtied:.1} MiB of pages, {memory}"
        );
    }

    /// Each pod needs a whole machine.
    async fn react(&self) {
        let mut times = vec![];
        for number in 0..9 {
            sleep(Duration::from_millis(2300)).await;
            let (began, orders) = (Instant::now(), self.cloud.orders().len());
            self.api.change_pod("ADDED", &unschedulable(&format!("large-{number}"), CORES - 1));
            while self.cloud.orders().len() == orders {
                assert!(began.elapsed() < PHASE, "no order came: {}", self.daemon.log());
                sleep(Duration::from_millis(2)).await;
            }
            times.push(began.elapsed().as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        println!("one pod to its order: median {:.3} s, most {:.3} s", times[4], times[8]);
    }

    async fn ask_about_the_past(&self) {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let ask = async |path: &str| {
            let answer = http.get(format!("{}/api/v1/{path}", self.daemon.api_url())).send().await;
            answer.unwrap().error_for_status().unwrap().bytes().await.unwrap();
        };
        tokio::join!(ask("status?at=40s"), ask("timeline"), ask("export"));
        sleep(PHASE / 6).await;
        let journal = self.daemon.metric("plimsoll_journal_bytes").await.unwrap() / MIB;
        println!("after a past status, the chart and an export at once: {}", self.memory());
        println!("journal: {journal:.0} MiB");
    }

    fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.daemon.pid())).unwrap()
    }

    fn field(&self, file: &str, name: &str) -> f64 {
        let text = self.proc(file);
        let value = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        value.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// `utime` and `stime` are in hundredths of a second.
    fn cpu_seconds(&self) -> f64 {
        let stat = self.proc("stat");
        let fields = stat.rsplit(')').next().unwrap().split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    /// What it handed to the kernel, and the size of the pages that this made dirty.
    fn written_mib(&self) -> [f64; 2] {
        ["wchar:", "write_bytes:"].map(|name| self.field("io", name) / MIB)
    }

    fn memory(&self) -> String {
        let [now, peak] = ["VmRSS:", "VmHWM:"].map(|name| self.field("status", name) / 1024.0);
        format!("{now:.0} MiB resident, peak {peak:.0} MiB")
    }
}
