//! The image, unpacked by skopeo and run by bubblewrap, and the workflow that would publish it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;
use testbed::{
    Cloud, CloudOptions, ControlPlane, Group, Parts, Process,
    objects::{items, text},
    port, require, skip, until,
};

use crate::{PLIMSOLL, REPOSITORY, command, run, run_against, saved, succeeded};

/// The names by which manifests start Cluster Autoscaler.
const ALIASES: [&str; 4] = [
    "./cluster-autoscaler",
    "/bin/cluster-autoscaler",
    "/usr/bin/cluster-autoscaler",
    "cluster-autoscaler",
];

fn build_script() -> String {
    format!("{REPOSITORY}/deploy/image/build")
}

struct Image {
    root: PathBuf,
    /// The `config` of its configuration.
    config: Value,
    _scratch: TempDir,
}

impl Image {
    fn build() -> Self {
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let at = |name: &str| scratch.path().join(name).to_str().unwrap().to_owned();
        // Symbols are a third of a debug binary, and compressing it is most of this test.
        run("strip", &["-o", &at("plimsoll"), PLIMSOLL]);
        // A strict umask must not reach the image's files.
        let strictly = r#"umask 077 && exec "$0" "$@""#;
        run("sh", &["-c", strictly, &build_script(), &at("plimsoll"), &at("image.tar")]);

        // It checks each digest and size.
        let archive = format!("oci-archive:{}:{}", at("image.tar"), env!("CARGO_PKG_VERSION"));
        run("skopeo", &["--insecure-policy", "copy", &archive, &format!("dir:{}", at("blobs"))]);
        let blob =
            |part: &Value| at(&format!("blobs/{}", &text(&part["digest"])["sha256:".len()..]));
        let json = |path: String| -> Value {
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
        };
        let manifest = json(at("blobs/manifest.json"));
        let mut config = json(blob(&manifest["config"]));
        let [layer] = items(&manifest["layers"]) else { panic!("{manifest}") };
        let sum = run(
            "sh",
            &["-c", r#"gzip -dc "$0" | tee "$1" | sha256sum"#, &blob(layer), &at("layer")],
        );
        assert_eq!(config["rootfs"]["diff_ids"][0], format!("sha256:{}", &sum[..64]));

        std::fs::create_dir(at("root")).unwrap();
        let listing = run("tar", &["-xvvf", &at("layer"), "--no-same-owner", "-C", &at("root")]);
        // In the sandbox the files are its user's own, so this is what shows that anyone may use them.
        for line in listing.lines() {
            let (mode, rest) = line.split_at(10);
            let is_open = ["-rw-r--r--", "-rwxr-xr-x", "drwxr-xr-x", "lrwxrwxrwx"].contains(&mode);
            assert!((is_open || rest.ends_with("./tmp/")) && rest.starts_with(" 0/0 "), "{line}");
        }
        Self { root: at("root").into(), config: config["config"].take(), _scratch: scratch }
    }

    /// As a container runtime would run it, with a read-only root and these files mounted.
    fn command(&self, mounts: &[&Path], program: &str) -> Command {
        let (user, group) = text(&self.config["User"]).split_once(':').unwrap();
        let mut command = command("bwrap", &["--unshare-user", "--uid", user, "--gid", group]);
        command.arg("--bind").arg(&self.root).args(["/", "--proc", "/proc", "--dev", "/dev"]);
        for path in mounts {
            command.arg("--ro-bind").args([path, path]);
        }
        command.args(["--remount-ro", "/", "--die-with-parent", "--clearenv"]);
        for variable in items(&self.config["Env"]) {
            let (name, value) = text(variable).split_once('=').unwrap();
            command.args(["--setenv", name, value]);
        }
        command.args(["--chdir", text(&self.config["WorkingDir"]), program]);
        command
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_entry_point_scales_a_group_as_the_images_user_on_a_read_only_root() {
    if !require(&["skopeo", "bwrap", "strip"]) {
        return;
    }
    let sandbox = ["--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true"];
    if !command("bwrap", &sandbox).status().unwrap().success() {
        return skip("this user cannot make a user namespace");
    }
    let Some(plane) = ControlPlane::start(Parts::ApiServer).await else { return };
    let cloud = Cloud::start(CloudOptions::default()).await;
    let image = Image::build();
    assert_eq!(image.config["User"], "65532:65532");
    let entry_point = text(&image.config["Entrypoint"][0]);
    let demo = succeeded(image.command(&[], entry_point).arg("demo").output().unwrap());
    assert!(demo.contains("--serve"), "{demo}");

    let flattened = run_against(&plane, "kubectl", &["config", "view", "--raw", "--flatten"]).await;
    let (kubeconfig, cloud_config) = (saved(".yaml", &flattened), cloud.config());
    let kubeconfig = kubeconfig.path();
    let mounts = [kubeconfig, &cloud_config];
    for (number, program) in [entry_point].into_iter().chain(ALIASES).enumerate() {
        let group = format!("group-{number}");
        cloud.offer(Group { min: 1, ..Group::new(&group, 4, 16, 0.1) });
        let mut command = image.command(&mounts, program);
        command.args([
            "--cloud-provider=externalgrpc".into(),
            "--enforce-node-group-min-size".into(),
            "--leader-elect=false".into(),
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--cloud-config={}", cloud_config.display()),
            format!("--address=127.0.0.1:{}", port()),
            format!("--api-address=127.0.0.1:{}", port()),
        ]);
        let mut daemon = Process::spawn("plimsoll", &mut command);
        until(&format!("{program} to grow its group"), || {
            assert_eq!(daemon.exited(), None, "{program}");
            cloud.target(&group) == 1
        })
        .await;
        // Its journal goes there only when /tmp cannot be written.
        until("the journal's place in the log", || daemon.log().contains("/dev/shm/")).await;
    }
}

#[test]
fn only_a_plimsoll_that_runs_here_is_packed() {
    let (text, archive) = (saved(".txt", "words"), saved(".tar", ""));
    let script = format!("{REPOSITORY}/tests/run");
    for (binary, wanted) in [
        (text.path().to_str().unwrap(), "is not a program"),
        (&script, "is not a Linux binary"),
        ("/bin/ls", "is not Plimsoll"),
    ] {
        let ran = command(&build_script(), &[binary]).arg(archive.path()).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(ran.status.code() == Some(2) && said.contains(wanted), "{said}");
    }
}

#[test]
fn actionlint_accepts_the_release_workflow() {
    if require(&["actionlint"]) {
        run("actionlint", &[".github/workflows/release.yaml"]);
    }
}
