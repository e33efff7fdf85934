//! The built binary, while the things around it break.

mod churn;
mod journal;
mod kills;
mod outages;
mod soak;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use testbed::{Group, Parts, World, objects::pod};

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
/// How long a test watches for something that must not happen: several of the hurried timers.
const QUIET: Duration = Duration::from_secs(4);

/// An API server with no scheduler, one group, and a daemon that is not yet started.
async fn small_world() -> Option<World> {
    let mut world = World::start(Parts::ApiServer, PLIMSOLL).await?;
    world.cloud.offer(Group::new("general", 4, 16, 0.2));
    world.daemon.hurried();
    Some(world)
}

/// Adds a pod that needs a node of its own.
async fn demand(world: &World, name: &str) {
    world.plane.create_unschedulable(pod(name, 3000, 64)).await;
}

async fn expect_scale_up(world: &World, name: &str) {
    demand(world, name).await;
    world.running(name, 1).await;
    world.unfenced().await;
}

fn number_from_env(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(&entry.path())).collect(),
        Err(_) => vec![path.into()],
    }
}
