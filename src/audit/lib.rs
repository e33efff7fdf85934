//! Explains, replays and second-guesses a journal.

mod backtest;
mod cost;
mod directory;
mod export;
mod extended;
mod history;
mod lineage;
mod log;
mod meter;
mod moment;
mod name;
pub mod phrase;
mod plan;
mod redact;
mod rolls;
mod search;
mod shadow;
mod source;
mod status;

mod timeline;
mod verify;
mod whatif;
mod why;

pub use backtest::{Backtest, BacktestOptions, backtest};
pub use cost::{Bill, CostQuery, cost};
pub use directory::{Directory, SearchQuery};
pub use export::{Export, ExportQuery, export, restore};
pub use extended::Reach;
pub use history::{Envelopes, History, Live, Waypoint, open_directory};
pub use log::{LogEntry, LogPage, LogQuery, log};
pub use meter::Totals;
pub use moment::Moment;
pub use name::Name;
pub use plan::{GroupShape, PlanOptions, PlanResult, plan};
pub use plimsoll_cost::By;
pub use plimsoll_event::Subject;
use plimsoll_journal::JournalError;
pub use redact::{Redaction, export_redacted};
pub use rolls::{RollCause, RollRow};
pub use shadow::{Saving, shadow_saving};
pub use source::{Client, Source, is_loopback, read_token};
pub use status::{Detail, Status, StatusQuery, WaitingRow, status};
pub use timeline::{Timeline, TimelineQuery};
pub use verify::{Difference, Fault, Verification, verify};
pub use whatif::{Comparison, what_if};
pub use why::{Explanation, WhyQuery, why};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// The question is wrongly put.
    #[error("{0}")]
    Invalid(String),
    /// The history does not hold what was asked about.
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
