//! Sends Kubernetes Events at a pace that the API server does not feel.

use std::{collections::HashMap, time::Duration};

use http::Method;
use kube::Client;
use plimsoll_cluster::{Permit, api};
use plimsoll_model::{NodeName, ObjectKey, Text, Uid};
use serde_json::json;
use tokio::{
    sync::{mpsc, watch},
    time::{self, Instant},
};

const GAP: Duration = Duration::from_millis(200);
const BURST: u32 = 25;
const QUEUE_LENGTH: usize = 500;
const DUPLICATE_WINDOW: Duration = Duration::from_secs(300);
const MESSAGE_BYTES_MAX: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Pod(ObjectKey, Uid),
    Node(NodeName),
    StatusMap(ObjectKey),
    ConfigMap(ObjectKey),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Note {
    subject: Subject,
    severity: Severity,
    reason: &'static str,
    message: String,
}

/// Pods queue apart, so that thousands of them cannot crowd out what concerns the whole cluster.
pub struct Queue {
    pods: mpsc::Sender<Note>,
    others: mpsc::Sender<Note>,
}

impl Queue {
    /// Returns false if the note was dropped, because the queue is full.
    pub fn push(
        &self,
        subject: Subject,
        severity: Severity,
        reason: &'static str,
        message: &str,
    ) -> bool {
        let queue = if matches!(subject, Subject::Pod(..)) { &self.pods } else { &self.others };
        let message = message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)].to_owned();
        queue.try_send(Note { subject, severity, reason, message }).is_ok()
    }
}

pub struct Recorder {
    client: Client,
    permit: Permit,
    keeps_duplicates: bool,
    status_uid: watch::Receiver<Text>,
    pods: mpsc::Receiver<Note>,
    others: mpsc::Receiver<Note>,
}

impl Recorder {
    pub fn new(
        client: Client,
        permit: Permit,
        keeps_duplicates: bool,
        status_uid: watch::Receiver<Text>,
    ) -> (Self, Queue) {
        let (to_pods, pods) = mpsc::channel(QUEUE_LENGTH);
        let (to_others, others) = mpsc::channel(QUEUE_LENGTH);
        let recorder = Self { client, permit, keeps_duplicates, status_uid, pods, others };
        (recorder, Queue { pods: to_pods, others: to_others })
    }

    pub async fn run(mut self) {
        let mut recent = HashMap::<Note, Instant>::new();
        // The rate limiter: when the Events so far would all be sent, at one for each gap.
        let mut paid = Instant::now();
        let mut warned = false;
        loop {
            let note = tokio::select! {
                biased;
                Some(note) = self.others.recv() => note,
                Some(note) = self.pods.recv() => note,
                else => return,
            };
            recent.retain(|_, sent| sent.elapsed() < DUPLICATE_WINDOW);
            if recent.contains_key(&note) && !self.keeps_duplicates {
                continue;
            }
            match self.send(&note).await {
                Ok(()) => drop(recent.insert(note, Instant::now())),
                Err(error) if !std::mem::replace(&mut warned, true) => {
                    tracing::warn!("cannot record an Event, which is said only once: {error}");
                }
                Err(_) => {}
            }
            paid = paid.max(Instant::now()) + GAP;
            time::sleep((paid - Instant::now()).saturating_sub(GAP * BURST)).await;
        }
    }

    async fn send(&self, note: &Note) -> Result<(), api::ApiError> {
        let (kind, key, uid) = match &note.subject {
            Subject::Pod(key, uid) => ("Pod", key.clone(), uid.0.clone()),
            // The kubelet gives a node's name as its uid too, and kubectl looks for that.
            Subject::Node(name) => ("Node", ObjectKey::global(name.0.clone()), name.0.clone()),
            Subject::StatusMap(key) => ("ConfigMap", key.clone(), self.status_uid.borrow().clone()),
            Subject::ConfigMap(key) => ("ConfigMap", key.clone(), Text::default()),
        };
        let now = format!("{:.0}", jiff::Timestamp::now());
        let event = json!({
            "metadata": {"generateName": format!("{}-", &key.name[..key.name.floor_char_boundary(200)])},
            "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": key.namespace, "name": key.name, "uid": uid},
            "type": note.severity.to_string(),
            "reason": note.reason,
            "message": note.message,
            "source": {"component": "cluster-autoscaler"},
            "reportingComponent": "cluster-autoscaler",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
        let path = api::in_namespace(namespace, "events");
        api::write(&self.client, &self.permit, Method::POST, &path, &event).await.map(drop)
    }
}
