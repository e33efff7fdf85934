//! `plimsoll demo`.

use std::{fmt, path::PathBuf, sync::Arc};

use plimsoll_journal::Reader;
use plimsoll_model::Timestamp;
use plimsoll_sim::{Day, START, play_a_day};
use tokio::{runtime::Builder, sync::watch};

use super::{failed, json};
use crate::{
    cli::{Error, Output, print},
    daemon::storage::SHARED_MEMORY,
    http::api::{self, BindError},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep the journal in this directory, for `why`, `log` and `replay`.
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Then serve the page, until interrupted.
    #[arg(long)]
    serve: bool,
    /// Where to serve it. Port 0 takes a free one.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", requires = "serve")]
    api_address: String,
    /// A file with the token that any address but loopback needs.
    #[arg(long, value_name = "FILE", requires = "serve")]
    api_token_file: Option<PathBuf>,
    /// The form of the output.
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

pub fn run(arguments: Arguments) -> Result<(), Error> {
    let bind = || api::bind(&arguments.api_address, arguments.api_token_file.as_deref());
    let listener = arguments.serve.then(bind).transpose().map_err(|error| match error {
        BindError::Invalid(message) => Error::Usage(message),
        BindError::Unavailable { .. } => failed(error),
    })?;
    let (mut sim, day) = play_a_day();
    sim.verify().map_err(failed)?;
    let scratch = tempfile::tempdir()
        .or_else(|error| tempfile::tempdir_in(SHARED_MEMORY).map_err(|_| error))
        .map_err(failed)?;
    let directory = arguments.data_dir.as_deref().unwrap_or(scratch.path());
    sim.write_journal(directory).map_err(failed)?;
    let next = match (&listener, &arguments.data_dir) {
        (Some(_), _) => String::new(),
        (_, Some(kept)) => format!("Try: plimsoll why group/large --data-dir {}\n", kept.display()),
        _ => {
            "Add --serve to see the day on a page, or --data-dir DIR to keep its journal.\n".into()
        }
    };
    print(&match arguments.output {
        Output::Json => json(&day)?,
        Output::Text => format!("{}\n{next}", Timeline(&day)),
    })?;
    let Some(listener) = listener else { return Ok(()) };
    eprintln!("The page is at http://{}/ until you press Ctrl-C.", listener.address());
    let reader = Reader::open(directory).map_err(failed)?;
    let (_, live) = watch::channel(Arc::new(sim.state().clone()));
    let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
    // Dying of the signal would leave the scratch journal behind.
    let served = runtime.block_on(async {
        tokio::select! {
            served = listener.without_clock().serve(reader, live) => served,
            interrupted = tokio::signal::ctrl_c() => interrupted,
        }
    });
    served.map_err(failed)
}

struct Timeline<'a>(&'a Day);

impl fmt::Display for Timeline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Day { chapters, totals, cost_without_compaction, cost_at_peak_size, records } = self.0;
        writeln!(f, "A simulated day of a small shop, with compaction on.\n")?;
        for chapter in chapters {
            writeln!(f, "{}  {}", time_of_day(chapter.at), chapter.title)?;
            for step in &chapter.steps {
                writeln!(f, "{}    {}", time_of_day(step.at), step.text)?;
            }
            let nodes: Vec<_> = chapter.nodes.iter().map(|(id, n)| format!("{n} x {id}")).collect();
            writeln!(f, "{:12}now {} at ${:.2}/h\n", "", nodes.join(", "), chapter.cost_per_hour)?;
        }
        let cost = totals.cost;
        let peak = cost_at_peak_size;
        let plain = cost_without_compaction;
        writeln!(f, "Cost       ${cost:.2}")?;
        writeln!(
            f,
            "Against    ${plain:.2} by Cluster Autoscaler's rules for scale-down, simulated"
        )?;
        writeln!(f, "           ${peak:.2} for a cluster sized for the peak")?;
        writeln!(f, "Nodes      at most {}", totals.nodes_peak)?;
        writeln!(
            f,
            "Waiting    {} pod-minutes without a node",
            totals.pod_waiting.0.as_secs() / 60
        )?;
        writeln!(f, "Evictions  {}, and {} pods lost", totals.evictions, totals.pods_lost)?;
        writeln!(f, "Journal    {records} records, from which every decision was recomputed")
    }
}

fn time_of_day(at: Timestamp) -> String {
    let seconds = at.since(START).0.as_secs();
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
