//! The journal cannot be written, or is damaged.

use std::{
    fs, io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{World, objects::pod, require, skip, stays, until_async};
use tokio::{runtime::Handle, task::block_in_place};

use crate::{QUIET, demand, expect_scale_up, small_world};

/// Starts a daemon whose data directory is a tmpfs, in a mount namespace of its own. `prepare` is
/// run in that directory first. Also returns the directory as the test can reach it.
async fn on_a_small_volume(prepare: &str) -> Option<(World, PathBuf)> {
    let can_mount =
        Command::new("unshare").args(["-rm", "mount", "-t", "tmpfs", "tmpfs", "/mnt"]).status();
    if !can_mount.is_ok_and(|status| status.success()) {
        skip("this user cannot mount a tmpfs in a namespace");
        return None;
    }
    let mut world = small_world().await?;
    let data_dir = world.daemon.data_dir();
    fs::create_dir_all(&data_dir).unwrap();
    let launcher =
        format!(r#"mount -t tmpfs -o size=24m tmpfs "$0" && cd "$0" && {prepare}; exec "$@""#);
    let data_dir = data_dir.to_str().unwrap();
    world.daemon.through(&["unshare", "-rm", "sh", "-c", &launcher, data_dir]).start();
    let inside = format!("/proc/{}/root{data_dir}", world.daemon.pid());
    Some((world, inside.into()))
}

/// The volume would go with the daemon, but for a descriptor that is open on it.
async fn stop_and_verify(mut world: World, inside: &Path) {
    let volume = fs::File::open(inside).unwrap();
    assert!(world.daemon.terminate().await.success());
    let data_dir = format!("--data-dir=/proc/{}/fd/{}", std::process::id(), volume.as_raw_fd());
    let verified = world.daemon.command(["replay", "--verify", &data_dir]).await;
    assert!(verified.status.success(), "{}", String::from_utf8_lossy(&verified.stderr));
}

#[tokio::test(flavor = "multi_thread")]
async fn format_1_that_has_filled_its_volume_migrates_with_its_newest_records() {
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/data/journal");
    let prepare = format!("cp -r --sparse=never '{old}' . && cat /dev/zero >filler");
    let Some((world, inside)) = on_a_small_volume(&prepare).await else { return };
    world.daemon.until("the conversion", || world.daemon.log().contains("is at record 240")).await;
    fs::remove_file(inside.join("filler")).unwrap();
    world.daemon.healthy().await;
    world.daemon.until("the API", || world.daemon.log().contains("the page is at")).await;
    assert!(!world.daemon.log().contains("lost"), "{}", world.daemon.log());
    stop_and_verify(world, &inside).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_outlasts_a_volume_that_something_else_fills() {
    let Some((world, inside)) = on_a_small_volume("true").await else { return };
    expect_scale_up(&world, "before").await;
    assert!(world.daemon.log().contains("the volume has room for"), "it says that it is small");

    let filler = inside.join("filler");
    let fill = || {
        let mut file = fs::File::options().create(true).append(true).open(&filler).unwrap();
        let error = io::copy(&mut io::repeat(0), &mut file).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    };
    fill();
    expect_scale_up(&world, "on-the-reserve").await;

    // Now every byte that the journal frees is taken at once.
    let is_filling = AtomicBool::new(true);
    thread::scope(|scope| {
        scope.spawn(|| {
            let began = Instant::now();
            while is_filling.load(Relaxed) && began.elapsed() < FILLING_MAX {
                fill();
            }
        });
        let fails = until_async("health to fail", async || {
            // Labels that do not compress use up what room the open database has.
            let mut pod = pod(&format!("p{}", fastrand::u64(..)), 1, 1);
            for number in 0..200 {
                pod["metadata"]["labels"][format!("l{number}")] =
                    format!("{:x}", fastrand::u128(..)).into();
            }
            pod["spec"]["schedulingGates"] = json!([{"name": "never"}]);
            world.plane.create(pod).await;
            world.daemon.health().await == Some(500)
        });
        block_in_place(|| Handle::current().block_on(fails));
        is_filling.store(false, Relaxed);
    });
    fs::remove_file(&filler).unwrap();
    world.daemon.healthy().await;
    expect_scale_up(&world, "after").await;
    assert_eq!(world.cloud.target("general"), 3);
    stop_and_verify(world, &inside).await;
}

/// Ends the filling if the test has failed.
const FILLING_MAX: Duration = Duration::from_secs(120);

/// A limit of one byte on the size of the daemon's files stands for a disk that has failed.
#[tokio::test(flavor = "multi_thread")]
async fn with_a_broken_disk_it_takes_no_action_and_fails_its_health_check() {
    if !require(&["bash", "prlimit"]) {
        return;
    }
    let Some(mut world) = small_world().await else { return };
    // The limit must neither kill the daemon nor silence its log.
    let launcher = r#"trap '' XFSZ; exec "$@" > >(cat) 2>&1"#;
    world.daemon.through(&["bash", "-c", launcher, "bash"]).start();
    expect_scale_up(&world, "before").await;

    let pid = format!("--pid={}", world.daemon.pid());
    assert!(Command::new("prlimit").args([&pid, "--fsize=1"]).status().unwrap().success());
    demand(&world, "during").await;
    until_async("the health check to fail", async || world.daemon.health().await == Some(500))
        .await;
    stays("nothing is bought", QUIET, || world.cloud.orders().len() == 1).await;
    assert!(world.daemon.log().contains("File too large"), "the log names the cause");

    world.daemon.kill();
    world.daemon.start().healthy().await;
    world.running("during", 1).await;
    assert_eq!(world.cloud.target("general"), 2);
    assert_eq!(set_aside(&world.daemon.data_dir()), [] as [PathBuf; 0]);
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_journal_is_kept_as_it_was_and_scaling_goes_on() {
    let Some(mut world) = small_world().await else { return };
    let data_dir = world.daemon.data_dir();
    world.daemon.start();
    expect_scale_up(&world, "undamaged").await;
    assert!(world.daemon.terminate().await.success());

    let path = data_dir.join("journal/events/db");
    let mut bytes = fs::read(&path).unwrap();
    // sled may hold several copies of a record.
    let half = bytes.iter().rposition(|&byte| byte != 0).unwrap() / 2;
    bytes[half..].fill(0x55);
    fs::write(&path, &bytes).unwrap();

    world.daemon.start();
    expect_scale_up(&world, "damaged").await;
    let [aside] = &set_aside(&data_dir)[..] else { panic!("one directory is set aside") };
    assert!(world.daemon.log().contains(aside.to_str().unwrap()), "the log says where it is");
    assert!(fs::read(aside.join("journal/events/db")).unwrap() == bytes);
    assert_eq!((world.cloud.target("general"), world.cloud.removed()), (2, vec![]));
    // `finish` would verify the journal, which has a gap.
    assert!(world.daemon.terminate().await.success());
}

/// Oldest first.
fn set_aside(data_dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(data_dir).unwrap().flatten();
    let damaged =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("damaged"));
    let mut paths: Vec<_> = damaged.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
