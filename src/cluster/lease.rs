//! Leader election on the locks of client-go, so that Cluster Autoscaler and we exclude each other.

use std::time::{Duration, Instant};

use http::Method;
use kube::Client;
use plimsoll_config::{LockKind, Runtime};
use serde_json::{Value, json};
use tokio::{sync::oneshot, task::JoinHandle, time};

use super::{
    Permit,
    api::{self, ApiError},
    permit::Deadline,
};

const CONFIG_MAP_RECORD: &str = "control-plane.alpha.kubernetes.io/leader";

#[derive(Debug, thiserror::Error)]
#[error(
    "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline, \
     that longer than --leader-elect-retry-period, and that above zero"
)]
pub struct LeaseError;

/// The lock, held and being renewed. Dropping it gives the lock up.
pub struct Leadership {
    permit: Permit,
    stop: oneshot::Sender<()>,
    renewal: JoinHandle<()>,
}

impl Leadership {
    pub fn permit(&self) -> Permit {
        self.permit.clone()
    }

    pub async fn lost(&self) {
        while self.permit.is_valid() {
            time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(self) {
        drop(self.stop);
        let _ = time::timeout(Duration::from_secs(3), self.renewal).await;
    }
}

/// Waits until the lock is ours.
pub async fn lead(client: Client, runtime: &Runtime) -> Result<Leadership, LeaseError> {
    let mut lock = Lock::new(client, runtime)?;
    let mut said = String::new();
    let permit = loop {
        let news = match lock.claim().await {
            Ok(Some(deadline)) => break Permit::until(deadline),
            Ok(None) => format!("standing by: {} holds {}", lock.seen.holder, lock.path()),
            Err(error) => format!("standing by: cannot take {}: {error}", lock.path()),
        };
        if news != said {
            tracing::info!("{news}");
            said = news;
        }
        time::sleep(lock.retry.mul_f64(1.0 + fastrand::f64() / 5.0)).await;
    };
    tracing::info!("leading as {}", lock.identity);
    let (stop, stopped) = oneshot::channel();
    let renewal = tokio::spawn(lock.hold(permit.clone(), stopped));
    Ok(Leadership { permit, stop, renewal })
}

/// What both kinds of lock record.
#[derive(Clone, Default, PartialEq)]
struct LeaseRecord {
    holder: String,
    seconds: u64,
    acquired: String,
    renewed: String,
    transitions: u64,
}

struct Lock {
    client: Client,
    kind: LockKind,
    collection: String,
    name: String,
    identity: String,
    duration: Duration,
    renew_deadline: Duration,
    retry: Duration,
    seen: LeaseRecord,
    /// By our own clock: the times in the record come from another machine's.
    seen_at: Instant,
}

impl Lock {
    fn new(client: Client, runtime: &Runtime) -> Result<Self, LeaseError> {
        let duration = runtime.leader_elect_lease_duration.0;
        let renew_deadline = runtime.leader_elect_renew_deadline.0;
        let retry = runtime.leader_elect_retry_period.0;
        if !(duration > renew_deadline && renew_deadline > retry && retry > Duration::ZERO) {
            return Err(LeaseError);
        }
        let namespace = runtime.leader_elect_resource_namespace.as_ref();
        let namespace = namespace.filter(|name| !name.is_empty()).unwrap_or(&runtime.namespace);
        let kind = runtime.leader_elect_resource_lock;
        let collection = match kind {
            LockKind::Leases => {
                format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
            }
            LockKind::ConfigMaps => api::in_namespace(namespace, "configmaps"),
        };
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "plimsoll".into());
        Ok(Self {
            client,
            kind,
            collection,
            name: runtime.leader_elect_resource_name.clone(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            duration,
            renew_deadline,
            retry,
            seen: LeaseRecord::default(),
            seen_at: Instant::now(),
        })
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, self.name)
    }

    async fn hold(mut self, permit: Permit, stopped: oneshot::Receiver<()>) {
        tokio::select! {
            () = self.renew(&permit) => tracing::error!("the lock {} is lost", self.path()),
            _ = stopped => {}
        }
        let ours = permit.is_valid();
        permit.revoke();
        if !ours {
            return;
        }
        let mut vacated = self.vacate().await;
        // A renewal that was under way when we stopped can land between the read and the write.
        if vacated.as_ref().is_err_and(|error| error.code() == Some(409)) {
            vacated = self.vacate().await;
        }
        if let Err(error) = vacated {
            tracing::warn!("cannot release {}: {error}", self.path());
        }
    }

    async fn renew(&mut self, permit: &Permit) {
        loop {
            time::sleep(self.retry).await;
            if !permit.is_valid() {
                return;
            }
            let transitions = self.seen.transitions;
            match self.claim().await {
                Ok(Some(deadline)) if self.seen.transitions == transitions => {
                    permit.extend(deadline)
                }
                Err(error) if self.seen.holder == self.identity => {
                    tracing::warn!("cannot renew {}: {error}", self.path());
                }
                _ => return permit.revoke(),
            }
        }
    }

    /// Takes or renews the lock and returns how long we may act, or `None` if another holds it.
    async fn claim(&mut self) -> Result<Option<Deadline>, ApiError> {
        // Counted from before the request: rivals count from when they see it, which is later.
        let deadline = Deadline::after(self.renew_deadline);
        let claimed = time::timeout(self.renew_deadline / 2, self.try_claim()).await;
        let claimed = claimed.map_err(|_| ApiError::NoAnswer("no answer in time".into()))??;
        Ok(claimed.then_some(deadline))
    }

    async fn try_claim(&mut self) -> Result<bool, ApiError> {
        let object = self.fetch().await?;
        let seen = &self.seen;
        let ours = seen.holder == self.identity;
        let expired = self.seen_at.elapsed() >= Duration::from_secs(seen.seconds);
        if !(ours || expired || seen.holder.is_empty()) {
            return Ok(false);
        }
        let now = format!("{:.6}", jiff::Timestamp::now());
        let first = *seen == LeaseRecord::default();
        let record = LeaseRecord {
            holder: self.identity.clone(),
            seconds: self.duration.as_secs_f64().ceil() as u64,
            acquired: if ours { seen.acquired.clone() } else { now.clone() },
            renewed: now,
            transitions: seen.transitions.saturating_add((!ours && !first).into()),
        };
        self.store(object, record).await.map(|()| true)
    }

    async fn vacate(&mut self) -> Result<(), ApiError> {
        let object = self.fetch().await?;
        if self.seen.holder != self.identity {
            return Ok(());
        }
        self.store(object, LeaseRecord { holder: String::new(), seconds: 1, ..self.seen.clone() })
            .await
    }

    /// A lock that was deleted is remembered as it was, since its holder may still be acting.
    async fn fetch(&mut self) -> Result<Option<Value>, ApiError> {
        let Some(object) = api::get(&self.client, &self.path()).await? else { return Ok(None) };
        let fields = match (self.kind, &object["metadata"]["annotations"][CONFIG_MAP_RECORD]) {
            (LockKind::Leases, _) => object["spec"].clone(),
            (LockKind::ConfigMaps, Value::String(record)) => serde_json::from_str(record)?,
            (LockKind::ConfigMaps, _) => Value::Null,
        };
        let text = |key: &str| fields[key].as_str().unwrap_or_default().to_owned();
        let record = LeaseRecord {
            holder: text("holderIdentity"),
            seconds: fields["leaseDurationSeconds"].as_u64().unwrap_or(self.duration.as_secs()),
            acquired: text("acquireTime"),
            renewed: text("renewTime"),
            transitions: fields[self.transitions_key()].as_u64().unwrap_or(0),
        };
        if record != self.seen {
            self.remember(record);
        }
        Ok(Some(object))
    }

    /// Fails if the object has changed since it was read, or has appeared.
    async fn store(&mut self, object: Option<Value>, record: LeaseRecord) -> Result<(), ApiError> {
        let (method, path, mut object) = match object {
            Some(object) => (Method::PUT, self.path(), object),
            None => {
                (Method::POST, self.collection.clone(), json!({"metadata": {"name": self.name}}))
            }
        };
        let fields = json!({
            "holderIdentity": record.holder,
            "leaseDurationSeconds": record.seconds,
            "acquireTime": record.acquired,
            "renewTime": record.renewed,
            self.transitions_key(): record.transitions,
        });
        match self.kind {
            LockKind::Leases => object["spec"] = fields,
            LockKind::ConfigMaps => {
                object["metadata"]["annotations"][CONFIG_MAP_RECORD] = fields.to_string().into();
            }
        }
        api::call(&self.client, method, &path, Some(&object)).await?;
        self.remember(record);
        Ok(())
    }

    fn remember(&mut self, record: LeaseRecord) {
        self.seen = record;
        self.seen_at = Instant::now();
    }

    fn transitions_key(&self) -> &'static str {
        match self.kind {
            LockKind::Leases => "leaseTransitions",
            LockKind::ConfigMaps => "leaderTransitions",
        }
    }
}
