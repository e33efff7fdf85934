//! `plimsoll export` and `plimsoll restore`.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
};

use plimsoll_audit as audit;
use plimsoll_audit::{ExportQuery, History, Moment};
use plimsoll_model::Seq;
use serde::Serialize;

use super::{
    origin::Origin,
    progress::{Counted, spinner},
    screen::show,
};
use crate::cli::{Error, Output};

#[derive(clap::Args)]
pub struct Export {
    /// The file to create, or - for standard output
    file: PathBuf,
    /// From this moment: a time, how long ago, or a record's number
    #[arg(long, value_name = "MOMENT")]
    since: Option<Moment>,
    /// Up to this moment
    #[arg(long, value_name = "MOMENT")]
    until: Option<Moment>,
    /// Replace every name, label, message and id, so that the file can be published
    #[arg(long)]
    redact: bool,
    #[command(flatten)]
    origin: Origin,
}

impl Export {
    pub fn run(self) -> Result<(), Error> {
        let file = &self.file;
        let query = ExportQuery { since: self.since, until: self.until };
        let write = |output: &mut dyn Write| {
            if !self.redact {
                return self.origin.ask("exporting", |source| source.export(&query, output));
            }
            let redaction = self.origin.replay("redacting", |history, _| {
                audit::export_redacted(history, &query, output)
            })?;
            if let Some(seq) = redaction.first_difference {
                eprintln!(
                    "Record {seq} is not what its decider makes of the redacted records, so \
                     replay --verify will stop there. If the original journal verifies, the \
                     redaction is the cause."
                );
            }
            Ok(())
        };
        let failed =
            |error: io::Error| Error::Failed(format!("cannot write {}: {error}", file.display()));
        if file == Path::new("-") {
            if io::stdout().is_terminal() {
                return Err(Error::Usage(
                    "an export is not text: name a file, or redirect it".into(),
                ));
            }
            write(&mut io::stdout())?;
            return io::stdout().flush().map_err(failed);
        }
        if file.exists() {
            return Err(Error::Usage(format!("{} exists: choose another name", file.display())));
        }
        // The name appears only once the file is whole.
        let dir = file.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let mut partial = tempfile::NamedTempFile::new_in(dir).map_err(failed)?;
        write(&mut partial)?;
        partial.as_file().sync_all().map_err(failed)?;
        partial.persist_noclobber(file).map(drop).map_err(|error| failed(error.error))
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// The export
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    /// The data directory to fill, which must hold no journal
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

#[derive(Serialize)]
struct Restored {
    /// The last record.
    seq: Seq,
}

impl Restore {
    pub fn run(self) -> Result<(), Error> {
        let progress = spinner("restoring");
        let history = Counted(Box::new(audit::Export::open(&self.from)?), progress);
        audit::restore(&history, &self.data_dir)?;
        history.1.finish_and_clear();
        show(self.output, &Restored { seq: history.last() }, |screen, restored| {
            screen.line(format!("The journal is restored up to record {}.", restored.seq));
        })
    }
}
