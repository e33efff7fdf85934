//! Machines that are Ready before their pods exist.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use testbed::{
    Group, Parts, With, World,
    objects::{NAMESPACE, deployment, pod},
    until_async,
};

use crate::PLIMSOLL;

fn configure(world: &mut World, policy: Value) {
    let file = world.daemon.dir().join("policy.yaml");
    std::fs::write(&file, json!({ "policy": policy }).to_string()).unwrap();
    world.daemon.args([format!("--config={}", file.display())]);
}

/// Waits until `why` says all of this about the node.
async fn explains(world: &World, node: &str, phrases: &[&str]) {
    let arguments = ["why", &format!("node/{node}"), "--server", &world.daemon.api_url()];
    until_async(&format!("why to say {phrases:?}"), async || {
        let said = String::from_utf8(world.daemon.command(arguments).await.stdout).unwrap();
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        phrases.iter().all(|phrase| said.contains(phrase))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn schedules_buy_ahead_keep_their_room_and_let_it_go() {
    let Some(mut world) = World::start(Parts::Full, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    // Within the lead that holds until a boot has been seen.
    let soon = Timestamp::now() + 9.minutes();
    let in_kolkata = soon + 330.minutes();
    let window = json!({
        "start": in_kolkata.strftime("%H:%M").to_string(),
        "days": [in_kolkata.strftime("%a").to_string().to_lowercase()],
        "time_zone": "Asia/Kolkata",
    });
    let cores = window.with(json!({"name": "opening", "cpu_cores": 8}));
    configure(&mut world, json!({"schedules": [cores]}));
    world.daemon.hurried().start();
    world.daemon.until("two machines", || world.cloud.machines("general").len() == 2).await;
    let node = &world.cloud.settled("general").await[0];
    let kept = "stays because a schedule asks for its room";
    explains(&world, node, &["for a schedule", "Schedule opening asks for room for 8 cores", kept])
        .await;

    world.plane.create(deployment(pod("web", 3000, 512), 1)).await;
    world.running("web", 1).await;
    let workload = format!("{NAMESPACE}/web");
    let pods = json!({"name": "web", "duration": "24h", "workload": workload, "pods": 3});
    configure(&mut world, json!({"schedules": [pods]}));
    world.daemon.until("three machines", || world.cloud.machines("general").len() == 3).await;
    world.plane.scale("web", 3).await;
    world.running("web", 3).await;
    assert_eq!(world.cloud.orders().len(), 2, "the pods found their room");

    configure(&mut world, json!({}));
    world.plane.scale("web", 1).await;
    world.daemon.until("one machine", || world.cloud.machines("general").len() == 1).await;
    world.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cron_jobs_machines_are_ready_before_its_run_which_is_then_scored() {
    let Some(mut world) = World::start(Parts::Full, PLIMSOLL).await else { return };
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    // The budget is a share of the bill, so there must be one.
    world.cloud.offer(Group { min: 1, max: 1, ..Group::new("base", 1, 4, 1.0) });
    world.cloud.add_machine("base").await;
    configure(&mut world, json!({"forecast": {"enabled": true}}));
    world.daemon.args(["--scan-interval=1s"]).start().healthy().await;

    let pod = pod("report", 3000, 512).with(json!({"spec": {"restartPolicy": "Never"}}));
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    let job = json!({"parallelism": 2, "template": template});
    let object = |kind: &str, name: &str, spec: Value| {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        json!({"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let cron_job = |name, schedule: &str| {
        object("CronJob", name, json!({"schedule": schedule, "jobTemplate": {"spec": job}}))
    };
    world.plane.create(cron_job("interval", "@every 24h")).await;
    // Within the lead that holds until a boot has been seen.
    let schedule = (Timestamp::now() + 3.minutes()).strftime("%-M %-H * * *").to_string();
    world.plane.create(cron_job("report", &schedule)).await;
    world.daemon.until("two machines", || world.cloud.machines("general").len() == 2).await;
    let node = &world.cloud.settled("general").await[0];
    let expects = format!("expects 2 more pods of Job {NAMESPACE}/report");
    let kept = "stays because pods are forecast to need its room";
    explains(&world, node, &[&expects, &schedule, kept]).await;

    // As the CronJob controller will in a few minutes.
    world.plane.create(object("Job", "report-29000000", job.clone())).await;
    world.running("report", 2).await;
    let scored = || world.daemon.log().contains("came true, with 2 of 2 expected");
    world.daemon.until("the score", scored).await;
    assert_eq!(world.cloud.orders(), [("general".into(), 2)]);
    assert!(world.daemon.log().contains("cannot read CronJob work/interval"));
    world.finish().await;
}
