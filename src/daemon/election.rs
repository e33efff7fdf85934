//! Stands by until this process may act, following the leader's stream meanwhile.

use plimsoll_bus::Follower;
use plimsoll_cluster as cluster;
use plimsoll_cluster::Leadership;
use plimsoll_journal::{Checkpointer, Journal, Retention};
use plimsoll_state::State;
use tokio::task::JoinSet;

use super::{Daemon, DaemonError};

/// What a new leader starts with.
pub(super) struct LeaderState {
    pub journal: Journal,
    pub state: State,
    /// `None` when there is no election.
    pub leadership: Option<Leadership>,
}

pub(super) async fn win(
    daemon: &Daemon,
    journal: Journal,
    state: State,
) -> Result<LeaderState, DaemonError> {
    let client = daemon.cluster.clone();
    let runtime = daemon.config.runtime.clone();
    let checkpointer = Checkpointer::new(Retention::of(&runtime));
    let is_elected = runtime.leader_elect && !daemon.config.settings.dry_run;
    if is_elected {
        daemon.health.stand_by();
    }
    // The follower blocks on the journal, so the election runs in a task of its own.
    let mut task = JoinSet::new();
    let election = task.spawn(async move {
        if is_elected { cluster::lead(client, &runtime).await.map(Some) } else { Ok(None) }
    });
    let (journal, state) = match daemon.broker.clone() {
        Some(broker) if broker.is_signed() => {
            let mut follower = Follower::new(broker, journal, state, checkpointer);
            follower.follow(|| !election.is_finished()).await.map_err(DaemonError::failed)?;
            follower.take_over().await.map_err(DaemonError::failed)?
        }
        Some(_) if is_elected => {
            tracing::info!("without --nats-signing-key, a standby does not follow the stream");
            (journal, state)
        }
        _ => (journal, state),
    };
    let leadership = task.join_all().await.remove(0).map_err(DaemonError::invalid)?;
    Ok(LeaderState { journal, state, leadership })
}
