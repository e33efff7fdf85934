//! The journal cannot be written, or is damaged.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use testbed::{require, stays, until_async};

use crate::{QUIET, demand, expect_scale_up, files_under, small_world};

/// Filling a real disk needs a mount, and so root. A limit of one byte on the size of the daemon's
/// files makes the same writes fail.
#[tokio::test(flavor = "multi_thread")]
async fn with_a_full_disk_it_takes_no_action_and_fails_its_health_check() {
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
async fn a_damaged_journal_is_set_aside_and_scaling_goes_on() {
    const SCRIBBLE: &[u8] = b"These bytes were not written by the journal.";
    let Some(mut world) = small_world().await else { return };
    let data_dir = world.daemon.data_dir();
    world.daemon.start();
    expect_scale_up(&world, "undamaged").await;

    for (count, part) in (1..).zip(["snapshots", "db"]) {
        assert!(world.daemon.terminate().await.success());
        let is_part =
            |path: &PathBuf| path.strip_prefix(&data_dir).unwrap().iter().any(|it| it == part);
        let victims: Vec<_> =
            files_under(&data_dir.join("journal")).into_iter().filter(is_part).collect();
        assert!(!victims.is_empty(), "the journal has no {part}");
        for path in victims {
            let mut bytes = fs::read(&path).unwrap();
            // The store may end in unused space.
            let middle = bytes.iter().rposition(|&byte| byte != 0).unwrap().min(8192) / 2;
            bytes[middle..][..SCRIBBLE.len()].copy_from_slice(SCRIBBLE);
            fs::write(path, bytes).unwrap();
        }

        world.daemon.start();
        expect_scale_up(&world, part).await;
        let aside = set_aside(&data_dir);
        assert_eq!(aside.len(), count, "after damage to {part}");
        let newest = &aside[count - 1];
        assert!(world.daemon.log().contains(newest.to_str().unwrap()), "the log says where it is");
        let is_scribbled =
            |path| fs::read(path).unwrap().windows(SCRIBBLE.len()).any(|bytes| bytes == SCRIBBLE);
        assert!(newest.join("journal/events/db").is_file());
        // While it opens its file, sled blanks the damage and what follows it.
        assert!(part == "db" || files_under(newest).into_iter().any(is_scribbled));
    }
    assert_eq!((world.cloud.target("general"), world.cloud.removed()), (3, vec![]));
    world.finish().await;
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
