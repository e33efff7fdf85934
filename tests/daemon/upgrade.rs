//! A daemon starts on the journal of an earlier version.

use std::process::Command;

use plimsoll::{
    event::{Action, Event},
    journal::Journal,
    model::Scope,
};

use crate::support::{journal, leads, lone_daemon};

/// In the demo's day, `large` has just been backed off and this order has no outcome yet.
const OPEN_ORDER: u64 = 2978;

#[tokio::test(flavor = "multi_thread")]
async fn it_keeps_the_backoffs_and_open_orders_and_its_own_decisions_verify() {
    let (mut daemon, _cloud) = lone_daemon().await;
    let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/demo.zst");
    let data_dir = format!("--data-dir={}", daemon.data_dir().display());
    let until = format!("--until={OPEN_ORDER}");
    for arguments in
        [&["export", "cut", "--from", demo, &until][..], &["restore", "--from=cut", &data_dir]]
    {
        let ran = Command::new(crate::PLIMSOLL).args(arguments).current_dir(daemon.dir()).output();
        assert!(ran.as_ref().unwrap().status.success(), "{ran:?}");
    }
    // The day is long past, and its backoff would be forgotten at once.
    daemon.args(["--node-group-backoff-reset-timeout=876000h", "--journal-max-age=876000h"]);
    daemon.start();
    leads(&daemon).await;
    daemon.finish().await;

    let records = journal(&daemon);
    assert_eq!((records[0].seq, &records[OPEN_ORDER as usize].event), (1, &Event::started()));
    let (_, state) = Journal::open(&daemon.data_dir()).unwrap();
    assert!(state.is_exact(), "replay recomputes what this leader decides");
    assert!(state.backoffs.contains_key(&Scope::Group("large".into())));
    let write = state.cloud.groups["small"].write.as_ref().expect("an open order");
    let order = Action::Grow { group: "small".into(), from: 0, to: 1 };
    assert_eq!((write.intent, &write.action), (OPEN_ORDER, &order));
    assert!(state.work.reservations.values().any(|room| room.order == Some(OPEN_ORDER)));
}
