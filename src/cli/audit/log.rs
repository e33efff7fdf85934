//! `plimsoll log`.

use std::{
    io::{self, Write},
    thread,
    time::Duration,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use plimsoll_audit::{LogPage, LogQuery, Moment, Subject};
use plimsoll_event::Actor;
use strum::IntoEnumIterator;

use super::{origin::Origin, progress::spinner, render, screen::Screen};
use crate::cli::{Error, Output};

const FOLLOW_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Log {
    /// From this moment: a time, how long ago, or a record's number
    #[arg(long, value_name = "MOMENT")]
    since: Option<Moment>,
    /// Up to this moment
    #[arg(long, value_name = "MOMENT")]
    until: Option<Moment>,
    /// Only this actor's records
    #[arg(long, value_parser = actors())]
    actor: Option<Actor>,
    /// Only records that name pod/NAMESPACE/NAME, node/NAME, group/NAME or record/NUMBER
    #[arg(long, value_name = "KIND/NAME")]
    object: Option<Subject>,
    /// Only decisions and their outcomes
    #[arg(long)]
    decisions: bool,
    /// Only the last so many
    #[arg(long, value_name = "COUNT")]
    tail: Option<usize>,
    /// Go on printing what a running daemon adds
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// JSON is one record a line
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    #[command(flatten)]
    origin: Origin,
}

fn actors() -> impl TypedValueParser<Value = Actor> {
    PossibleValuesParser::new(Actor::iter().map(<&str>::from)).try_map(|name| name.parse::<Actor>())
}

impl Log {
    pub fn run(self) -> Result<(), Error> {
        let Self { since, until, actor, object, decisions, tail, follow, output, origin } = self;
        if follow && !origin.is_daemon() {
            return Err(Error::Usage("--follow needs a running daemon: use --server".into()));
        }
        let progress = spinner("searching");
        let source = origin.open(&progress)?;
        let mut query =
            LogQuery { since, until, actor, object, decisions, tail, ..Default::default() };
        loop {
            let page = source.log(&query)?;
            if !page.entries.is_empty() || follow {
                progress.finish_and_clear();
            }
            if !print_page(&page, output)? || (page.read >= page.end && !follow) {
                return Ok(());
            }
            if page.read >= page.end {
                thread::sleep(FOLLOW_PAUSE);
            }
            query.tail = None;
            query.until = (!follow).then_some(Moment::Record(page.end));
            query.after = page.read;
            // A duration would move with the clock, and skip records.
            query.since.take_if(|since| matches!(since, Moment::Ago(_)));
        }
    }
}

/// Returns whether anybody is still reading.
fn print_page(page: &LogPage, output: Output) -> Result<bool, Error> {
    let mut screen = Screen::default();
    for entry in &page.entries {
        match output {
            Output::Text => render::entry(&mut screen, entry),
            Output::Json => screen.json(serde_json::to_string(entry))?,
        }
    }
    match io::stdout().write_all(screen.text().as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::Failed(format!("cannot write to standard output: {error}"))),
    }
}
