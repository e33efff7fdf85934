//! Lists and then watches every kind, and says when the view is whole.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::{
    AsyncBufRead, AsyncBufReadExt, StreamExt,
    future::{BoxFuture, join_all},
};
use kube::Client;
use plimsoll_config::{Config, Expander};
use plimsoll_event::{Actor, Event};
use plimsoll_model::{Kind, ObjectKey, PAUSE_NAMESPACE, Rights};
use plimsoll_state::{Input, Listing};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use strum::IntoEnumIterator;
use tokio::{
    sync::{Mutex, SetOnce, mpsc},
    time::{self, Instant},
};

use super::{
    api::{self, ApiError, Collection, LIVE_PODS, PAGE_ITEMS, Page},
    capacity,
    read::{self, PRIORITIES_NAME},
    rights,
};

/// Bookmarks come every minute, so a watch that is silent for longer may have died unseen.
const SILENCE_MAX: Duration = Duration::from_secs(90);
/// A busy server is waited for this long before the view counts as stale.
const PATIENCE: Duration = Duration::from_secs(10);
/// A resumed watch first sends what was missed, and never says that it has caught up.
const CATCH_UP: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(5);
const PAUSE_WHEN_FORBIDDEN: Duration = Duration::from_secs(60);
const PAUSE_WITHOUT_CRD: Duration = Duration::from_secs(15);
const RIGHTS_INTERVAL: Duration = Duration::from_secs(60);

/// No pod with a resource claim can be simulated without these.
const DEVICE_KINDS: [Kind; 3] = [Kind::DeviceClass, Kind::ResourceSlice, Kind::ResourceClaim];

/// Sends facts until the receiver closes. It never gives up.
pub fn watch(
    client: Client,
    config: &Config,
    inputs: mpsc::Sender<Input>,
) -> BoxFuture<'static, ()> {
    let watcher = Watcher {
        client,
        inputs,
        namespace: config.runtime.namespace.clone(),
        dry_run: config.settings.dry_run,
        unwanted: Kind::iter().filter(|&kind| !config.settings.watches(kind)).collect(),
        wants_devices: config.runtime.enable_dynamic_resource_allocation,
        access: Mutex::default(),
        needs_priorities: config.settings.expander.contains(&Expander::Priority),
        missing: Mutex::new(Kind::iter().collect()),
        nodes_read: SetOnce::new(),
        rights_read: SetOnce::new(),
        namespaces_readable: SetOnce::new(),
    };
    Box::pin(async move {
        let kinds = join_all(Kind::iter().map(|kind| watcher.follow(kind)));
        tokio::select! {
            () = watcher.inputs.closed() => {}
            _ = futures::future::join3(kinds, watcher.follow_rights(), watcher.remind()) => {}
        }
    })
}

/// Without these nothing can be decided safely. Lacking any other kind only makes us do less.
fn is_vital(kind: Kind) -> bool {
    matches!(kind, Kind::Pod | Kind::Node | Kind::PodDisruptionBudget)
}

fn is_about_devices(kind: Kind) -> bool {
    DEVICE_KINDS.contains(&kind) || kind == Kind::ResourceClaimTemplate
}

fn cost_of_lacking(kind: Kind) -> &'static str {
    match kind {
        Kind::DaemonSet => "their pods are known only from existing nodes",
        Kind::Namespace => "pods with a namespace selector buy nothing and keep their nodes",
        Kind::Pause => "a pause is not seen",
        Kind::PersistentVolumeClaim | Kind::PersistentVolume | Kind::StorageClass => {
            "pods that depend on them buy nothing and keep their nodes"
        }
        Kind::CronJob => "the forecast learns their runs from past days alone",
        Kind::CsiNode => "attach limits are not known",
        Kind::DeviceClass | Kind::ResourceSlice | Kind::ResourceClaim => {
            "pods with resource claims buy nothing and keep their nodes"
        }
        Kind::ResourceClaimTemplate => "an evicted pod's successor is taken to claim what it did",
        Kind::CsiDriver | Kind::CsiStorageCapacity => "nodes seem to have room for any volume",
        Kind::PodTemplate => "buffers and requests that name one get no room",
        Kind::ResourceQuota => "buffers are not trimmed to them",
        Kind::CapacityBuffer | Kind::ProvisioningRequest => "they get no room",
        Kind::CapacityQuota => "they are not enforced",
        Kind::Priorities => "the priority expander ranks all groups alike",
        _ => "their pods count as having lost their controller",
    }
}

struct Watcher {
    client: Client,
    inputs: mpsc::Sender<Input>,
    namespace: String,
    dry_run: bool,
    /// The kinds of features that are off.
    unwanted: BTreeSet<Kind>,
    wants_devices: bool,
    /// Held while a change of it is sent.
    access: Mutex<Access>,
    needs_priorities: bool,
    /// The kinds that keep the view from being whole. Held while a change of that is sent.
    missing: Mutex<BTreeSet<Kind>>,
    /// A server that is starting forbids everything, so a refusal is believed only after this.
    nodes_read: SetOnce<()>,
    rights_read: SetOnce<()>,
    namespaces_readable: SetOnce<bool>,
}

/// What we may do, by the server's reviews and by its answers.
#[derive(Default)]
struct Access {
    reviewed: Rights,
    unread_kinds: BTreeSet<Kind>,
}

impl Access {
    fn event(&self) -> Event {
        let is_unread = |kind| self.unread_kinds.contains(kind);
        let rights = Rights {
            cannot_read_devices: DEVICE_KINDS.iter().any(is_unread),
            cannot_read_claim_templates: is_unread(&Kind::ResourceClaimTemplate),
            cannot_read_pod_templates: is_unread(&Kind::PodTemplate),
            cannot_read_quotas: is_unread(&Kind::CapacityQuota),
            ..self.reviewed
        };
        Event::RightsSeen { rights }
    }
}

#[derive(Deserialize)]
struct Change<'a> {
    #[serde(rename = "type")]
    verb: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// How following one kind has gone so far.
#[derive(Default)]
struct Progress {
    position: Position,
    listed: bool,
    /// Since when every request has failed.
    failing: Option<Instant>,
    complained: bool,
    stalled: bool,
    /// Since when every connection of the watch has ended without a word.
    silent: Option<Instant>,
    /// Whether a probe has shown that silence to be a fault.
    is_mute: bool,
}

/// Where to go on from, so that a failure costs one request and not the whole list.
enum Position {
    Listing { present: Listing, next: String },
    Watching { version: String },
}

impl Default for Position {
    fn default() -> Self {
        Self::Listing { present: Listing::default(), next: String::new() }
    }
}

/// Whether the server cannot go on from where we are: it has compacted that version away, it was
/// restored to an earlier one, or what follows is garbled.
fn needs_new_list(error: &ApiError) -> bool {
    match error {
        ApiError::Status { code, message, .. } => {
            *code == 410 || message.contains("Too large resource version")
        }
        _ => matches!(error, ApiError::Senseless(_)),
    }
}

impl Watcher {
    async fn follow(&self, kind: Kind) {
        if kind != Kind::Node {
            self.rights_read.wait().await;
        }
        if kind == Kind::Pod {
            self.namespaces_readable.wait().await;
        }
        if kind == Kind::Priorities && !self.needs_priorities && !self.may_read_priorities().await {
            return self.do_without(kind).await;
        }
        if self.unwanted.contains(&kind) {
            return self.do_without(kind).await;
        }
        if kind.is_capacity() {
            return self.follow_custom(kind).await;
        }
        if is_about_devices(kind) {
            if !self.wants_devices {
                return self.do_without(kind).await;
            }
            self.await_right_to_follow(kind).await;
        }
        let collection = match kind {
            Kind::Pod => Collection::everywhere(kind, LIVE_PODS),
            Kind::Pause => Collection::everywhere(kind, format!("metadata.name={PAUSE_NAMESPACE}")),
            Kind::Priorities => Collection::named(&self.namespace, "configmaps", PRIORITIES_NAME),
            _ => Collection::everywhere(kind, ""),
        };
        self.follow_collection(kind, &collection).await;
    }

    /// A CRD may come late, go, or change its version.
    async fn follow_custom(&self, kind: Kind) {
        let mut was_missing = false;
        let mut pause = PAUSE_MIN;
        loop {
            if let Some(collection) = capacity::served(&self.client, kind).await {
                self.follow_collection(kind, &collection).await;
                (was_missing, pause) = (false, PAUSE_MIN);
            } else if !std::mem::replace(&mut was_missing, true) {
                tracing::info!("there is no CRD for {kind}; it is used as soon as there is one");
                let _ = self.inputs.send(Input::Listed(kind, Listing::default())).await;
                self.have(kind, false).await;
            }
            time::sleep(pause).await;
            pause = PAUSE_WITHOUT_CRD.min(pause * 2);
        }
    }

    /// Returns only when a custom kind is no longer served there.
    async fn follow_collection(&self, kind: Kind, collection: &Collection) {
        let mut progress = Progress::default();
        let mut pause = PAUSE_MIN;
        loop {
            let Err(error) = self.advance(kind, collection, &mut progress).await else {
                pause = PAUSE_MIN;
                continue;
            };
            if kind.is_capacity() && error.code() == Some(404) {
                let resumed =
                    progress.stalled.then_some(Event::WatchStalled { kind, message: None });
                return self.send(resumed.into_iter().collect()).await;
            }
            let longest = self.failed(kind, &error, &mut progress).await;
            pause = longest.min(pause * 2);
            time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0).max(error.retry_after())).await;
        }
    }

    /// Returns the longest pause that suits this failure.
    async fn failed(&self, kind: Kind, error: &ApiError, progress: &mut Progress) -> Duration {
        let since = *progress.failing.get_or_insert_with(Instant::now);
        if needs_new_list(error) {
            progress.position = Position::default();
        } else if error.is_transient() && since.elapsed() + error.retry_after() < PATIENCE {
            return PAUSE_MAX;
        }
        let message = format!("{}: {error}", api::resource(kind).1);
        let refused = matches!(error.code(), Some(403 | 404)) && !is_vital(kind);
        let lacking = refused && !progress.listed;
        let is_routine = error.code() == Some(410) && since.elapsed() < PATIENCE;
        if !is_routine && !std::mem::replace(&mut progress.complained, true) {
            let sequel = if lacking { cost_of_lacking(kind) } else { "trying again" };
            // Servers before 1.34 have no such kinds, and that needs no one's attention.
            if lacking && is_about_devices(kind) {
                tracing::info!("not following {message}; {sequel}");
            } else {
                tracing::warn!("cannot follow {message}; {sequel}");
            }
        }
        if lacking {
            self.do_without(kind).await;
        } else if is_vital(kind) || !progress.listed {
            let mut missing = self.missing.lock().await;
            if is_vital(kind) || missing.contains(&kind) {
                missing.insert(kind);
                self.send(vec![Event::ClusterLost { message: message.into() }]).await;
            }
        } else if !is_routine && !std::mem::replace(&mut progress.stalled, true) {
            self.send(vec![Event::WatchStalled { kind, message: Some(message.into()) }]).await;
        }
        if refused { PAUSE_WHEN_FORBIDDEN } else { PAUSE_MAX }
    }

    /// Reads one page, or follows one connection of the watch to its end.
    async fn advance(
        &self,
        kind: Kind,
        collection: &Collection,
        progress: &mut Progress,
    ) -> Result<(), ApiError> {
        let version = match &mut progress.position {
            Position::Watching { version } => version,
            Position::Listing { present, next } => {
                let text = collection.page(&self.client, next).await?;
                let page: Page = serde_json::from_str(&text)?;
                self.take_page(kind, page.items.unwrap_or_default(), present).await?;
                *next = page.metadata.next;
                progress.failing = None;
                if next.is_empty() {
                    let _ = self.inputs.send(Input::Listed(kind, std::mem::take(present))).await;
                    let version = page.metadata.resource_version;
                    progress.position = Position::Watching { version };
                    progress.listed = true;
                    if !is_vital(kind) {
                        self.have(kind, true).await;
                    }
                }
                return Ok(());
            }
        };
        // A request that fails ends a mere suspicion: an outage is no sign of a swallowed stream.
        let mut silent = progress.silent.take();
        // A quiet cluster and a proxy that swallows the stream look alike, until asked.
        let is_suspect = is_vital(kind) && silent.is_some_and(|since| since.elapsed() > PATIENCE);
        if is_suspect || progress.is_mute {
            progress.is_mute = collection.is_mute(&self.client, PATIENCE).await?;
            if progress.is_mute {
                return Err(ApiError::NoAnswer("the watch connects, and delivers nothing".into()));
            }
            silent = None;
        }
        let began = Instant::now();
        let changes = collection.changes(&self.client, version).await?;
        let mut relayed = pin!(self.relay(kind, changes, version));
        let mut ended = None;
        if progress.failing.is_some() {
            ended = time::timeout(CATCH_UP, &mut relayed).await.ok().transpose()?;
        }
        progress.failing = None;
        progress.complained = false;
        if std::mem::take(&mut progress.stalled) {
            self.send(vec![Event::WatchStalled { kind, message: None }]).await;
        }
        // Together, so that neither waits for the other's place in the journal's queue.
        let rest =
            async { if let Some(was_heard) = ended { Ok(was_heard) } else { relayed.await } };
        let was_heard = futures::future::join(self.have(kind, true), rest).await.1?;
        progress.silent = (!was_heard).then(|| silent.unwrap_or(began));
        time::sleep_until(began + PAUSE_MIN).await;
        Ok(())
    }

    async fn take_page(
        &self,
        kind: Kind,
        items: Vec<&RawValue>,
        present: &mut Listing,
    ) -> Result<(), ApiError> {
        let mut events = Vec::new();
        for item in items {
            let (key, event) = self.fact(kind, item)?;
            present.insert(&key);
            events.push(event);
        }
        self.send(events).await;
        Ok(())
    }

    /// Says what is missing for as long as the view is not whole.
    async fn remind(&self) {
        loop {
            time::sleep(REMINDER_INTERVAL).await;
            let missing = self.missing.lock().await;
            if !missing.is_empty() {
                let names: Vec<_> = missing.iter().map(|&kind| api::resource(kind).1).collect();
                tracing::warn!("nothing is decided until these are read: {}", names.join(", "));
            }
        }
    }

    /// Passes changes on until the connection ends, and keeps `version` at the last of them.
    /// Returns whether the server ended it, having sent anything.
    async fn relay(
        &self,
        kind: Kind,
        changes: impl AsyncBufRead,
        version: &mut String,
    ) -> Result<bool, ApiError> {
        let mut batches = pin!(changes.lines().ready_chunks(PAGE_ITEMS));
        let mut was_heard = false;
        loop {
            let Ok(next) = time::timeout(SILENCE_MAX, batches.next()).await else {
                if kind == Kind::Pod {
                    let seconds = SILENCE_MAX.as_secs();
                    tracing::warn!(
                        "the watch of pods has sent nothing for {seconds} s, not even a bookmark; connecting again"
                    );
                }
                return Ok(false);
            };
            let Some(lines) = next else { return Ok(was_heard) };
            was_heard |= lines.iter().any(Result::is_ok);
            let mut events = Vec::new();
            let mut cut_off = false;
            let mut outcome = Ok(());
            for line in lines {
                outcome = match line.as_deref().map(serde_json::from_str::<Change>) {
                    Ok(Ok(change)) => self.change(kind, &change, version).map(|e| events.extend(e)),
                    Ok(Err(error)) if !error.is_eof() => Err(error.into()),
                    _ => {
                        cut_off = true;
                        Ok(())
                    }
                };
                if cut_off || outcome.is_err() {
                    break;
                }
            }
            // The watch resumes after these, so they are passed on even if an error followed them.
            self.send(events).await;
            outcome?;
            if cut_off {
                return Ok(was_heard);
            }
        }
    }

    fn change(
        &self,
        kind: Kind,
        change: &Change,
        version: &mut String,
    ) -> Result<Option<Event>, ApiError> {
        if change.verb == "ERROR" {
            let status = serde_json::from_str(change.object.get())?;
            return Err(kube::Error::Api(status).into());
        }
        let identity = read::identity(change.object.get())?;
        *version = identity.resource_version.to_string();
        Ok(match change.verb {
            "ADDED" | "MODIFIED" => Some(self.fact(kind, change.object)?.1),
            "DELETED" => Some(read::gone(kind, identity.key(kind))),
            _ => None,
        })
    }

    fn fact(&self, kind: Kind, object: &RawValue) -> Result<(ObjectKey, Event), ApiError> {
        let (key, mut event) = read::fact(kind, object.get())
            .map_err(|error| ApiError::Senseless(error.to_string()))?;
        if let Event::PodSeen { pod } = &mut event
            && self.namespaces_readable.get() == Some(&false)
        {
            read::without_namespaces(Arc::make_mut(pod));
        }
        Ok((key, event))
    }

    async fn do_without(&self, kind: Kind) {
        if self.missing.lock().await.contains(&kind) {
            let _ = self.inputs.send(Input::Listed(kind, Listing::default())).await;
            self.have(kind, false).await;
        }
    }

    async fn have(&self, kind: Kind, readable: bool) {
        match kind {
            Kind::Node => drop(self.nodes_read.set(())),
            Kind::Namespace => drop(self.namespaces_readable.set(readable)),
            _ => {}
        }
        let is_reported = matches!(kind, Kind::PodTemplate | Kind::CapacityQuota);
        if is_about_devices(kind) || (is_reported && !self.unwanted.contains(&kind)) {
            let mut access = self.access.lock().await;
            let unread = &mut access.unread_kinds;
            if if readable { unread.remove(&kind) } else { unread.insert(kind) } {
                self.send(vec![access.event()]).await;
            }
        }
        let mut missing = self.missing.lock().await;
        if missing.remove(&kind) && missing.is_empty() {
            self.send(vec![Event::ClusterSynced {}]).await;
        }
    }

    /// Older roles lack these rights, and asking first keeps refusals out of the audit log.
    async fn await_right_to_follow(&self, kind: Kind) {
        while !self.dry_run && matches!(rights::may_follow(&self.client, kind).await, Ok(false)) {
            if self.missing.lock().await.contains(&kind) {
                let (resource, cost) = (api::resource(kind).1, cost_of_lacking(kind));
                tracing::info!("without list and watch on {resource}, {cost}");
            }
            self.do_without(kind).await;
            time::sleep(PAUSE_WHEN_FORBIDDEN).await;
        }
    }

    /// The table is followed whenever it may be, so that a reload can turn the expander on.
    async fn may_read_priorities(&self) -> bool {
        let requests = ["list", "watch"].map(|verb| {
            let namespace = &self.namespace;
            let name = PRIORITIES_NAME;
            json!({"verb": verb, "resource": "configmaps", "namespace": namespace, "name": name})
        });
        !self.dry_run && rights::all_allowed(&self.client, &requests).await.unwrap_or(false)
    }

    /// A dry run sends nothing but reads, not even a review.
    async fn follow_rights(&self) {
        self.nodes_read.wait().await;
        let serves_requests = !self.unwanted.contains(&Kind::ProvisioningRequest);
        let mut known = None;
        loop {
            let reviewed = match self.dry_run {
                true => Ok(Rights::default()),
                false => rights::review(&self.client, serves_requests).await,
            };
            let rights = reviewed.ok().or(known).unwrap_or_default();
            let before = known.replace(rights);
            if before != Some(rights) {
                if !self.dry_run {
                    rights::log(rights, before);
                }
                let mut access = self.access.lock().await;
                access.reviewed = rights;
                self.send(vec![access.event()]).await;
            }
            let _ = self.rights_read.set(());
            time::sleep(RIGHTS_INTERVAL).await;
        }
    }

    /// A closed channel ends the whole watcher, so it is no error here.
    async fn send(&self, events: Vec<Event>) {
        if !events.is_empty() {
            let _ = self.inputs.send(Input::Events(Actor::PodWatcher, events)).await;
        }
    }
}
