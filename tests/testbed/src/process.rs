//! Child processes that cannot outlive their test.

use std::{
    fs::File,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use tempfile::NamedTempFile;

use crate::until_some;

/// The output of one program, over all its runs.
pub(crate) struct Log {
    name: String,
    file: NamedTempFile,
    lines_shown: usize,
}

impl Log {
    pub(crate) fn new(name: &str, lines_shown: usize) -> Arc<Self> {
        let file = NamedTempFile::with_prefix("plimsoll-log-").expect("a log file");
        Arc::new(Self { name: name.into(), file, lines_shown })
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.file.path()).unwrap_or_default()).into()
    }

    fn writer(&self) -> File {
        File::options().append(true).open(self.file.path()).expect("the log file")
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = self.text();
            eprintln!("---- the end of the log of {} ----", self.name);
            for line in text.lines().skip(text.lines().count().saturating_sub(self.lines_shown)) {
                eprintln!("{}", &line[..line.floor_char_boundary(400)]);
            }
        }
    }
}

pub struct Process {
    child: Child,
    /// Kills the child when its input closes, which happens even if the test itself is killed.
    watchdog: Child,
    log: Arc<Log>,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        Self::spawn_into(&Log::new(name, 30), command)
    }

    pub(crate) fn spawn_into(log: &Arc<Log>, command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).stdout(log.writer()).stderr(log.writer()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {}: {error}", log.name));
        let watchdog = Command::new("sh")
            .args(["-c", r#"trap '' INT TERM HUP; read -r _; kill -9 "$0""#])
            .arg(child.id().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("a shell");
        Self { child, watchdog, log: log.clone() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// Sends a signal, named without `SIG`.
    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid().to_string()])
            .status();
        assert!(sent.is_ok_and(|status| status.success()), "cannot signal {}", self.log.name);
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&mut self) {
        end(&mut self.watchdog);
        end(&mut self.child);
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the child's status")?;
        // The id is free for another process now.
        end(&mut self.watchdog);
        Some(status)
    }

    pub async fn wait(&mut self) -> ExitStatus {
        until_some(&format!("{} to exit", self.log.name), || self.exited()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn end(child: &mut Child) {
    // These fail only if it has ended already.
    let _ = child.kill();
    let _ = child.wait();
}
