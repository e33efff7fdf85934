//! How slow and unreliable everything around the deciders is.

use fastrand::Rng;
use plimsoll_model::Span;

/// Each lag is the longest; every use draws a length up to it.
#[derive(Clone, Debug)]
pub struct Conditions {
    /// From a change in the cluster to the journal. The watches of different kinds lag apart.
    pub watch_lag: Span,
    /// From a decider's reading the state to its decision's being folded.
    pub decision_lag: Span,
    /// From a record's being folded to its being on disk.
    pub sync_lag: Span,
    /// From a call's being made to its taking effect.
    pub call_lag: Span,
    /// From then to the reply.
    pub reply_lag: Span,
    /// How old a look at the cloud is when it arrives.
    pub observation_lag: Span,
    /// The percentage of calls that time out, of which half take effect.
    pub timeouts: u8,
    /// The percentage of calls that are turned away as too many.
    pub throttling: u8,
}

impl Conditions {
    /// Nothing takes time, and nothing is lost.
    pub const IDEAL: Self = Self {
        watch_lag: Span::ZERO,
        decision_lag: Span::ZERO,
        sync_lag: Span::ZERO,
        call_lag: Span::ZERO,
        reply_lag: Span::ZERO,
        observation_lag: Span::ZERO,
        timeouts: 0,
        throttling: 0,
    };
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            watch_lag: Span::millis(5),
            decision_lag: Span::millis(5),
            sync_lag: Span::millis(2),
            call_lag: Span::millis(10),
            reply_lag: Span::millis(10),
            observation_lag: Span::millis(20),
            timeouts: 0,
            throttling: 0,
        }
    }
}

pub(crate) fn up_to(rng: &mut Rng, longest: Span) -> Span {
    Span::millis(rng.u64(..=longest.0.as_millis() as u64))
}
