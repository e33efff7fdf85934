//! `kill -9` at random moments.

use std::time::Duration;

use crate::{churn::Churn, number_from_env};

#[tokio::test(flavor = "multi_thread")]
async fn kills_under_a_changing_workload_do_no_harm_and_buy_nothing_twice() {
    let Some(mut churn) = Churn::start().await else { return };
    churn.world.daemon.start();
    for round in 1..=number_from_env("TESTBED_KILL_ROUNDS").unwrap_or(5) {
        churn.world.daemon.healthy().await;
        let ordered_before = churn.whole_machines_ordered();
        let added = churn.change().await;
        // Orders go out within milliseconds, while holds and drains take seconds: cover both.
        let delay = Duration::from_secs(3).mul_f64(churn.random.f64().powi(2));
        tokio::time::sleep(delay).await;
        assert!(churn.world.daemon.is_running(), "round {round}: the daemon has exited by itself");
        churn.world.daemon.kill();
        churn.world.daemon.start();

        churn.all_run().await;
        let ordered = churn.whole_machines_ordered() - ordered_before;
        assert!(ordered <= added, "round {round}: {ordered} machines for {added} new pods");
    }
    churn.finish().await;
}
