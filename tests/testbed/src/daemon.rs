//! The built binary, running as a daemon.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Output},
    sync::{Arc, Mutex},
    time::Duration,
};

use tempfile::TempDir;

use crate::{Cloud, ControlPlane, Process, lock, port, process::Log, until, wait::Patience};

const REPEATABLE_FLAGS: [&str; 3] = ["--nodes", "--node-group-auto-discovery", "--gpu-total"];

pub struct Daemon {
    process: Mutex<Option<Process>>,
    program: PathBuf,
    launcher: Vec<String>,
    args: Vec<String>,
    env: Vec<(OsString, OsString)>,
    log: Arc<Log>,
    http: reqwest::Client,
    dir: TempDir,
}

impl Daemon {
    /// Not yet started. It has a data directory and loopback addresses, and elects no leader.
    pub fn new(program: impl AsRef<Path>) -> Self {
        // It speaks only plain HTTP, and loading the system's authorities is slow.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let mut daemon = Self {
            process: Mutex::default(),
            program: program.as_ref().into(),
            launcher: vec![],
            args: vec![],
            env: vec![("AWS_EC2_METADATA_DISABLED".into(), "true".into())],
            log: Log::new("plimsoll", 80),
            http: http.timeout(Duration::from_secs(20)).build().expect("an HTTP client"),
            dir: crate::scratch("daemon"),
        };
        daemon.args([
            format!("--data-dir={}", daemon.dir().join("data").display()),
            format!("--address=127.0.0.1:{}", port()),
            format!("--api-address=127.0.0.1:{}", port()),
            "--leader-elect=false".into(),
        ]);
        daemon
    }

    pub fn cluster(&mut self, plane: &ControlPlane) -> &mut Self {
        self.args([format!("--kubeconfig={}", plane.kubeconfig().display())])
    }

    pub fn cloud(&mut self, cloud: &Cloud) -> &mut Self {
        let config = format!("--cloud-config={}", cloud.config().display());
        self.args(["--cloud-provider=externalgrpc", &config])
    }

    /// Each `--name=value` replaces an earlier one of that name, unless the flag may be repeated.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        for arg in args {
            let name = flag_name(arg.as_ref());
            if name.starts_with("--") && !REPEATABLE_FLAGS.contains(&name) {
                self.without(name);
            }
            self.args.push(arg.as_ref().into());
        }
        self
    }

    /// Shortens every timer that would make a test wait for minutes.
    pub fn hurried(&mut self) -> &mut Self {
        self.args([
            "--scan-interval=1s",
            "--settling-time=3s",
            "--scale-down-unneeded-time=1s",
            "--scale-down-delay-after-add=0s",
            "--scale-down-delay-after-failure=1s",
            "--unremovable-node-recheck-timeout=1s",
            "--node-delete-delay-after-taint=1s",
        ])
    }

    /// Takes back a `--name`.
    pub fn without(&mut self, name: &str) -> &mut Self {
        self.args.retain(|arg| flag_name(arg) != name);
        self
    }

    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Runs the daemon through this command, which must `exec` the words that follow it.
    pub fn through(&mut self, launcher: &[&str]) -> &mut Self {
        self.launcher = launcher.iter().map(|&word| word.into()).collect();
        self
    }

    pub fn start(&mut self) -> &mut Self {
        assert!(!self.is_running(), "the daemon is already running");
        let mut command = self.program(&self.launcher);
        command.arg("run").args(&self.args);
        *lock(&self.process) = Some(Process::spawn_into(&self.log, &mut command));
        self
    }

    /// Waits until the health check passes.
    pub async fn healthy(&self) {
        let patience = Patience::new("the daemon to be healthy");
        while self.health().await != Some(200) {
            assert!(self.is_running(), "the daemon has exited");
            patience.pause().await;
        }
    }

    /// Like [`until`], but fails at once if the daemon exits.
    pub async fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        until(what, || {
            let was_running = self.is_running();
            let held = holds();
            assert!(held || was_running, "the daemon has exited during the wait for {what}");
            held
        })
        .await;
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        lock(&self.process).take();
    }

    /// Sends SIGTERM, and waits.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait().await
    }

    pub async fn wait(&mut self) -> ExitStatus {
        crate::until_some("the daemon to exit", || self.with_process(Process::exited)).await
    }

    /// The last step of a test: stops the daemon cleanly, if it runs, and recomputes its decisions.
    pub async fn finish(&mut self) {
        if lock(&self.process).is_some() {
            assert!(self.is_running(), "the daemon has exited by itself");
            let status = self.terminate().await;
            assert!(status.success(), "after SIGTERM the daemon ended with {status}");
        }
        assert!(!self.log().contains("panicked at"), "the daemon panicked");
        if let Some(data_dir) = self.flag("--data-dir") {
            let replay = self.command(["replay", "--verify", "--data-dir", data_dir]).await;
            let said = [replay.stdout, replay.stderr].concat();
            assert!(replay.status.success(), "replay: {}", String::from_utf8_lossy(&said));
        }
    }

    pub fn signal(&self, name: &str) {
        self.with_process(|process| process.signal(name));
    }

    pub fn is_running(&self) -> bool {
        lock(&self.process).as_mut().is_some_and(|process| process.exited().is_none())
    }

    pub fn pid(&self) -> u32 {
        self.with_process(|process| process.pid())
    }

    /// Standard output and standard error of all its runs.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// For the test's own files. It is kept if the test fails.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.flag("--data-dir").expect("a data directory").into()
    }

    /// Where health and metrics are served.
    pub fn url(&self) -> String {
        format!("http://{}", self.flag("--address").expect("an address"))
    }

    pub fn api_url(&self) -> String {
        format!("http://{}", self.flag("--api-address").expect("an address"))
    }

    /// The status of the health check, if it answers.
    pub async fn health(&self) -> Option<u16> {
        let answer = self.http.get(format!("{}/health-check", self.url())).send().await;
        Some(answer.ok()?.status().as_u16())
    }

    /// Empty if the daemon does not answer.
    pub async fn metrics(&self) -> String {
        match self.http.get(format!("{}/metrics", self.url())).send().await {
            Ok(answer) => answer.text().await.unwrap_or_default(),
            Err(_) => String::new(),
        }
    }

    /// The sum of the samples with this name and at least these labels: `name{label="value"}`.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        fn split(series: &str) -> (&str, Vec<&str>) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            (name, labels.trim_end_matches('}').split_terminator(',').collect())
        }
        let (name, labels) = split(series);
        let metrics = self.metrics().await;
        let samples = metrics.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (its_name, its_labels) = split(series);
            let matches = its_name == name && labels.iter().all(|label| its_labels.contains(label));
            value.parse::<f64>().ok().filter(|_| matches)
        });
        samples.reduce(|sum, value| sum + value)
    }

    /// Runs another command of the same binary.
    pub async fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Output {
        let mut command = tokio::process::Command::from(self.program(&[]));
        command.args(args).kill_on_drop(true).output().await.expect("the binary")
    }

    fn program(&self, launcher: &[String]) -> Command {
        let mut words = launcher.iter().map(OsStr::new).chain([self.program.as_os_str()]);
        let mut command = Command::new(words.next().expect("a program"));
        // The developer's own settings, clusters and clouds must stay out of reach.
        command.args(words).env_clear().env("HOME", self.dir());
        for name in ["PATH", "TMPDIR", "RUST_BACKTRACE", "LLVM_PROFILE_FILE"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        command.envs(self.env.iter().cloned());
        command
    }

    fn flag(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    fn with_process<T>(&self, act: impl FnOnce(&mut Process) -> T) -> T {
        act(lock(&self.process).as_mut().expect("a started daemon"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.dir.disable_cleanup(true);
            let _ = std::fs::write(self.dir().join("log"), self.log());
            eprintln!("the daemon's log and data are kept in {}", self.dir().display());
        }
    }
}

fn flag_name(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(name, _)| name)
}
