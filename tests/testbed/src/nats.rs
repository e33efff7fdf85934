//! A real nats-server, with JetStream.

use std::{process::Command, sync::Arc};

use tempfile::TempDir;

use crate::{Process, port, process::Log, require, until};

pub struct Nats {
    process: Option<Process>,
    port: u16,
    log: Arc<Log>,
    dir: TempDir,
}

impl Nats {
    /// `None` if the program is missing and the test is to be skipped.
    pub async fn start() -> Option<Self> {
        Self::with_config("").await
    }

    /// `extra` is appended to the server's configuration file.
    pub async fn with_config(extra: &str) -> Option<Self> {
        if !require(&["nats-server"]) {
            return None;
        }
        let (dir, port) = (crate::scratch("nats"), port());
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\nserver_name: n{port}\n\
             jetstream {{ store_dir: \"store\" }}\n{extra}\n"
        );
        std::fs::write(dir.path().join("nats.conf"), config).expect("a configuration file");
        let mut nats = Self { process: None, port, log: Log::new("nats-server", 10), dir };
        nats.restart().await;
        Some(nats)
    }

    /// Three servers that have elected JetStream's leader.
    pub async fn cluster() -> Option<Vec<Self>> {
        let ports = [port(), port(), port()];
        let routes = ports.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(", ");
        let mut servers = vec![];
        for port in ports {
            let config = format!(
                "cluster {{ name: test, listen: \"127.0.0.1:{port}\", routes: [{routes}] }}"
            );
            servers.push(Self::with_config(&config).await?);
        }
        let has_leader = |server: &Self| server.log().contains("metadata leader");
        until("JetStream to elect a leader", || servers.iter().any(has_leader)).await;
        Some(servers)
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn log(&self) -> String {
        self.log.text()
    }

    /// `kill -9`.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts it again, on the same port and store.
    pub async fn restart(&mut self) {
        self.stop();
        let starts = || self.log.text().matches("Server is ready").count();
        let starts_before = starts();
        let mut command = Command::new("nats-server");
        command.args(["-c", "nats.conf"]).current_dir(&self.dir);
        let mut process = Process::spawn_into(&self.log, &mut command);
        until("nats-server to be ready", || {
            assert!(process.exited().is_none(), "nats-server has exited");
            starts() > starts_before
        })
        .await;
        self.process = Some(process);
    }

    /// Deletes the store of a stopped server.
    pub fn wipe(&self) {
        assert!(self.process.is_none(), "stop the server first");
        std::fs::remove_dir_all(self.dir.path().join("store")).expect("the store");
    }

    pub fn signal(&self, name: &str) {
        self.process.as_ref().expect("a running server").signal(name);
    }
}
