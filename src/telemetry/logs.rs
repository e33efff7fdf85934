//! Log lines, as text or JSON.

use std::{
    fmt::Write as _,
    fs::File,
    io::{self, Write},
    sync::Mutex,
};

use plimsoll_config::{LogFormat, Runtime};
use plimsoll_event::*;
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::TelemetryError;

/// Sets the process's logger, which can be done once.
pub fn init_logs(runtime: &Runtime) -> Result<(), TelemetryError> {
    let sink: Box<dyn Write + Send> =
        match runtime.log_file.as_ref().filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => {
                Box::new(File::options().append(true).create(true).open(path).map_err(|error| {
                    TelemetryError(format!("cannot open the log file {}: {error}", path.display()))
                })?)
            }
            None => Box::new(io::stderr()),
        };
    let own = match runtime.v {
        ..=4 => Level::INFO,
        5 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Libraries log whole requests, credentials included, at their finer levels. The Kubernetes
    // client logs every failed request, which its callers report once.
    let targets = Targets::new()
        .with_default(Level::WARN)
        .with_target("kube_client", LevelFilter::OFF)
        .with_target("plimsoll", own);
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_target(false)
        .with_writer(Mutex::new(Escaping(sink)));
    let lines = match runtime.logging_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let logger = tracing_subscriber::registry().with(lines).with(targets);
    logger.try_init().map_err(|error| TelemetryError(format!("cannot set up logs: {error}")))
}

/// Takes one whole line at a time. Text from the cluster can neither forge a line nor steer a
/// terminal, and the escapes are valid in JSON too.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut line = String::with_capacity(bytes.len());
        for c in String::from_utf8_lossy(bytes).trim_end_matches('\n').chars() {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                let _ = write!(line, "\\u{:04x}", u32::from(c));
            } else {
                line.push(c);
            }
        }
        line.push('\n');
        // A full disk or a closed pipe must not stop scaling, and there is nowhere left to say so.
        let _ = self.0.write_all(line.as_bytes());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn log(Record { seq, actor, event, .. }: &Record) {
    macro_rules! at {
        ($level:ident) => {
            tracing::$level!(seq, %actor, event = %event.name(), "{event}")
        };
    }
    match level(event) {
        Level::WARN => at!(warn),
        Level::INFO => at!(info),
        Level::DEBUG => at!(debug),
        _ => at!(trace),
    }
}

fn level(event: &Event) -> Level {
    use Event::*;
    match event {
        ClusterLost { .. }
        | ConfigRejected { message: Some(_) }
        | WatchStalled { message: Some(_), .. }
        | GroupBanned { .. }
        | CloudLost { .. }
        | GroupUnreadable { .. }
        | NoticeSeen { .. }
        | DrainAbandoned { .. }
        | ScaleUpTimedOut { .. }
        | MachinesSpared { .. }
        | MachinesOrphaned { .. }
        | DrainOverdue { .. }
        | ResizeUndone { .. }
        | GroupCreationLapsed { .. }
        | TimeLeapt {}
        | Halted { .. }
        | BackedOff { .. }
        | Settled { confirmed: false, .. }
        | Outcome {
            outcome: self::Outcome::Failed { .. } | self::Outcome::Unknown { .. }, ..
        } => Level::WARN,
        ScheduleOpened { opening } if opening.unseen.is_some() => Level::WARN,
        GroupSeen { group } if group.removal_refused.is_some() => Level::WARN,
        Outcome {
            action:
                Action::Inspect { .. }
                | Action::Bind { .. }
                | Action::Rank { .. }
                | Action::Report { .. },
            ..
        } => Level::DEBUG,
        Outcome { action: Action::Mark { marking, .. }, .. } => match marking {
            Marking::Taint { .. } | Marking::Untaint => Level::INFO,
            _ => Level::DEBUG,
        },
        PodsWaiting { reason, .. } => match **reason {
            WaitReason::FitsExisting {}
            | WaitReason::FitsUpcoming {}
            | WaitReason::FitsAfterStops {} => Level::DEBUG,
            _ => Level::INFO,
        },
        Intent { .. }
        | Settled { .. }
        | ProposalGranted { .. }
        | ReservationClosed { .. }
        | NodeKept { .. }
        | NodesPassedOver { .. }
        | MethodHeld { .. }
        | CooldownSet { .. }
        | Steered { .. }
        | RequestsSampled { .. }
        | WorkloadLearned { .. }
        | WorkloadsForgotten { .. }
        | PodsCounted { .. }
        | RiseSeen { .. }
        | ForecastsMade { .. }
        | ForecastClosed { score: None, .. }
        | ForecastMetered { .. }
        | BackoffForgotten { .. }
        | NodeSeen { .. }
        | NodeGone { .. }
        | MachinesSeen { .. }
        | CloudSeen { .. }
        | CatalogSeen { .. }
        | TemplateLearned { .. }
        | RightsSeen { .. } => Level::DEBUG,
        Tick {} | PodSeen { .. } | PodGone { .. } | ObjectSeen { .. } | ObjectGone { .. } => {
            Level::TRACE
        }
        _ => Level::INFO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_one_line_of_plain_text() {
        let mut sink = Escaping(Vec::new());
        sink.write_all("a\nWARN \u{1b}[2J\u{9b}\u{202e}é\n".as_bytes()).unwrap();
        assert_eq!(sink.0, "a\\u000aWARN \\u001b[2J\\u009b\\u202eé\n".as_bytes());
    }
}
