//! What the driver needs of the cluster and the cloud that it runs the deciders against.

use plimsoll_config::Settings;
use plimsoll_event::{Action, Event, Outcome};
use plimsoll_model::{Kind, Notice, Observation, Rights, Seq, Timestamp};
use plimsoll_state::Input;

use super::Store;

/// The simulated world is one environment. `plan` has another, in which every plan comes true.
pub trait Environment {
    fn now(&self) -> Timestamp;

    /// When something next happens by itself.
    fn next(&self) -> Timestamp;

    /// `now` is no later than [`Self::next`].
    fn advance_to(&mut self, now: Timestamp);

    /// What listing each kind of object gives.
    fn list(&mut self, store: &Store) -> Vec<(Kind, [Input; 2])>;

    fn rights(&self) -> Rights;

    /// What the watches have yet to send.
    fn take_facts(&mut self, store: &Store) -> Vec<Event>;

    /// Rises whenever an observation may differ from the last.
    fn cloud_version(&self) -> u64;

    fn observe(&self) -> (Observation, Vec<Notice>);

    /// The call has left the daemon. It may never arrive, or arrive after a crash.
    fn send(&mut self, _: &Call, _: &Store) {}

    fn perform(&mut self, call: &Call, store: &Store, settings: &Settings) -> Outcome;
}

pub struct Call {
    /// Counts the calls of a run. An intent's number may be used again once a journal is lost.
    pub id: u64,
    pub intent: Seq,
    pub action: Action,
    /// The process that waits for the reply.
    pub(super) epoch: u32,
}
