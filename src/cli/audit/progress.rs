//! Shows on a terminal how far a long command has come.

use std::{ops::RangeInclusive, time::Duration};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use plimsoll_audit::{Envelopes, History, Result, Subject, Waypoint};
use plimsoll_journal::Snapshot;
use plimsoll_model::Seq;

const STEP: Seq = 4096;

/// It draws nothing unless standard error is a terminal, and wipes itself when it is finished.
pub fn spinner(task: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed} {msg}");
    let bar = ProgressBar::new_spinner()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
        .with_prefix(task)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// A history that counts the records that are read from it.
pub struct Counted(pub Box<dyn History>, pub ProgressBar);

impl History for Counted {
    fn last(&self) -> Seq {
        self.0.last()
    }

    fn waypoints(&self) -> Vec<Waypoint> {
        self.0.waypoints()
    }

    fn snapshot(&self, seq: Seq) -> Result<Snapshot> {
        self.0.snapshot(seq)
    }

    fn mentions(&self, subject: &Subject, range: RangeInclusive<Seq>) -> Vec<RangeInclusive<Seq>> {
        self.0.mentions(subject, range)
    }

    fn journal(&self) -> Option<&plimsoll_journal::Reader> {
        self.0.journal()
    }

    fn envelopes(&self, range: RangeInclusive<Seq>) -> Envelopes<'_> {
        Box::new(self.0.envelopes(range).inspect(|envelope| {
            if envelope.as_ref().is_ok_and(|envelope| envelope.seq % STEP == 0) {
                self.1.inc(STEP);
                self.1.set_message(format!("{} records read", HumanCount(self.1.position())));
            }
        }))
    }
}
