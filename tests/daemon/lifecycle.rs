//! Starting, reloading, health and systemd.

use std::{
    fs,
    net::TcpListener,
    os::unix::net::UnixDatagram,
    path::Path,
    sync::{Arc, Mutex},
};

use plimsoll::event::Event;
use testbed::{Daemon, Group, Parts, World, until_async};

use crate::support::{give_file, journal, logged, lone_daemon};

/// Stands in for systemd, and returns each line that it has been sent.
fn supervise(daemon: &mut Daemon) -> impl Fn(&str) -> usize + use<> {
    let path = daemon.dir().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_nonblocking(true).unwrap();
    let socket = tokio::net::UnixDatagram::from_std(socket).unwrap();
    let received = Arc::new(Mutex::new(String::new()));
    let text = received.clone();
    tokio::spawn(async move {
        let mut buffer = [0; 256];
        while let Ok(length) = socket.recv(&mut buffer).await {
            *text.lock().unwrap() += &String::from_utf8_lossy(&buffer[..length]);
        }
    });
    daemon.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "4000000");
    daemon.through(&["sh", "-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"]);
    move |line| received.lock().unwrap().matches(line).count()
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_file_is_journalled_and_a_bad_one_changes_nothing() {
    let (mut daemon, _cloud) = lone_daemon().await;
    give_file(&mut daemon, "config", "max_nodes_total: 1\n");
    daemon.start();
    logged(&daemon, "the page is at").await;
    let file = daemon.dir().join("config");

    fs::write(&file, "max_nodes_total: 2\nnamespace: other\ndry_run: true\n").unwrap();
    logged(&daemon, "needs a restart: dry_run, namespace").await;
    fs::write(&file, "max_nodes_totl: 3\n").unwrap();
    logged(&daemon, "keeping the old configuration").await;
    assert!(daemon.log().contains("max_nodes_total"), "it names the nearest key");
    fs::write(&file, "max_nodes_total: 2\n").unwrap();
    logged(&daemon, "the settings are as before").await;
    daemon.finish().await;

    let configured = journal(&daemon).into_iter().filter_map(|record| match record.event {
        Event::Configured { settings, .. } => Some((settings.max_nodes_total, settings.dry_run)),
        _ => None,
    });
    assert_eq!(configured.collect::<Vec<_>>(), [(1, false), (2, false)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn systemd_hears_of_the_start_each_reload_progress_and_the_stop() {
    let (mut daemon, _cloud) = lone_daemon().await;
    let heard = supervise(&mut daemon);
    daemon.start();
    daemon.until("the watchdog to be fed", || heard("WATCHDOG=1") >= 2).await;
    assert_eq!((heard("READY=1"), heard("RELOADING=1")), (1, 0));

    daemon.signal("HUP");
    daemon.until("the reload to end", || heard("READY=1") == 2).await;
    assert_eq!((heard("RELOADING=1"), heard("MONOTONIC_USEC=")), (1, 1));
    daemon.finish().await;
    testbed::until("the stop", || heard("STOPPING=1") == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_process_on_a_data_directory_is_refused() {
    let ((mut first, _cloud), (mut second, _other)) = (lone_daemon().await, lone_daemon().await);
    first.start().healthy().await;
    second.args([format!("--data-dir={}", first.data_dir().display())]).start();
    assert_eq!(second.wait().await.code(), Some(1));
    testbed::until("the reason", || second.log().contains("another process is using")).await;
    first.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_runs_without_a_data_directory_and_with_the_api_port_taken() {
    let (mut daemon, _cloud) = lone_daemon().await;
    let taken = TcpListener::bind(daemon.api_url().trim_start_matches("http://")).unwrap();
    let scratch = daemon.dir().join("tmp");
    fs::create_dir(&scratch).unwrap();
    daemon.without("--data-dir").env("TMPDIR", &scratch).start();
    logged(&daemon, "history will not last").await;
    logged(&daemon, "scaling without the page").await;
    daemon.healthy().await;
    assert_eq!(names_in(&scratch).len(), 1);

    assert!(daemon.terminate().await.success());
    assert_eq!(names_in(&scratch), [""; 0]);
    drop(taken);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_journal_keeps_no_more_than_its_age_limit_asks() {
    let (mut daemon, _cloud) = lone_daemon().await;
    daemon.args(["--journal-max-age=1s", "--scan-interval=100ms"]).start();
    let genesis = daemon.data_dir().join(format!("journal/snapshots/{:020}.snapshot", 0));
    logged(&daemon, "the page is at").await;
    daemon.until("the oldest snapshot to go", || !genesis.exists()).await;
    daemon.finish().await;
    assert!(journal(&daemon).iter().all(|record| record.seq > 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn health_fails_while_the_cloud_has_been_away_too_long() {
    let Some(mut world) = World::start(Parts::ApiServer, crate::PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("small", 2, 8, 0.1));
    world.daemon.args(["--max-failing-time=2s", "--scan-interval=200ms"]).start();
    let World { daemon, cloud, .. } = &world;
    daemon.until("a poll", || cloud.calls("NodeGroupTargetSize") > 0).await;
    daemon.healthy().await;

    cloud.stop().await;
    until_async("health to fail", async || daemon.health().await == Some(500)).await;
    cloud.restart().await;
    daemon.healthy().await;
    world.finish().await;
}
