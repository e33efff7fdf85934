//! Memory and disk over a long run.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::{churn::Churn, files_under, number_from_env};

/// Long enough for nodes to be found unneeded and drained.
const STEP: Duration = Duration::from_secs(4);
const PERIODS: usize = 6;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes half an hour"]
async fn memory_and_disk_level_off_under_churn() {
    let Some(mut churn) = Churn::start().await else { return };
    let length = Duration::from_secs(number_from_env("TESTBED_SOAK_SECONDS").unwrap_or(1800));
    let period = length / PERIODS as u32;
    // Retention has to take hold well within the run.
    let ages = ["journal", "journal-decisions"]
        .map(|what| format!("--{what}-max-age={}s", period.as_secs()));
    churn.world.daemon.args(ages).start().healthy().await;

    let mut peaks = [[0; 2]; PERIODS];
    for (number, [memory, disk]) in peaks.iter_mut().enumerate() {
        let began = Instant::now();
        while began.elapsed() < period {
            churn.change().await;
            churn.all_run().await;
            tokio::time::sleep(STEP).await;
            *memory = resident_kib(churn.world.daemon.pid()).max(*memory);
            *disk = (bytes_under(&churn.world.daemon.data_dir()) / 1024).max(*disk);
        }
        let records = churn.world.daemon.metric("plimsoll_journal_sequence").await.unwrap();
        println!("period {number}: {records} records, memory {memory} KiB, disk {disk} KiB");
    }
    churn.finish().await;

    // Steady growth from nothing would make the last period half as large again as the fourth.
    for (what, at) in [("memory", 0), ("disk", 1)] {
        let (earlier, last) = (peaks[2][at].max(peaks[3][at]), peaks[PERIODS - 1][at]);
        assert!(last <= earlier + earlier / 5, "{what} grew from {earlier} KiB to {last} KiB");
    }
}

fn resident_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// Files may vanish during the walk.
fn bytes_under(path: &Path) -> u64 {
    files_under(path).iter().flat_map(|file| file.metadata()).map(|metadata| metadata.len()).sum()
}
