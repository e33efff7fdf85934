//! Everything in `deploy/`, against the real Helm, API server, systemd-analyze and promtool.

mod chart;
mod clusterapi;
mod host;
#[cfg(target_os = "linux")]
mod image;
mod monitoring;
mod rights;
mod upstream;

use std::process::{Command, Output};

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Runs in the repository, out of reach of the developer's own cluster.
fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(REPOSITORY).env_clear();
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

#[track_caller]
fn succeeded(ran: Output) -> String {
    let output = String::from_utf8_lossy(&ran.stdout).into_owned();
    assert!(ran.status.success(), "{output}{}", String::from_utf8_lossy(&ran.stderr));
    output
}

#[track_caller]
fn run(program: &str, arguments: &[&str]) -> String {
    succeeded(command(program, arguments).output().unwrap())
}

/// Runs Helm or kubectl against a test's control plane.
async fn run_against(plane: &testbed::ControlPlane, program: &str, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::from(command(program, arguments));
    succeeded(command.arg("--kubeconfig").arg(plane.kubeconfig()).output().await.unwrap())
}

fn read(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(REPOSITORY).join(path)).unwrap()
}

fn saved(suffix: &str, text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::with_suffix(suffix).unwrap();
    std::fs::write(&file, text).unwrap();
    file
}
