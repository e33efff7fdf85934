//! Keeps a copy of the machine objects up to date.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{self, Event},
};
use plimsoll_model::FailureClass;
use serde_json::{Map, json};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    error::read_error,
    family::{Family, Kind},
    inventory::Object,
};
use crate::{CloudError, throttle::WAIT_MAX};

const PAUSE_MIN: Duration = Duration::from_millis(500);
const PAUSE_MAX: Duration = Duration::from_secs(15);

/// The objects of one watch by UID, or why they cannot be trusted.
type Mirror = Result<BTreeMap<String, Object>, CloudError>;

pub struct Watches {
    mirrors: Vec<(Kind, watch::Receiver<Mirror>)>,
    changed: Arc<Notify>,
    /// Dropping it ends the watches.
    _tasks: JoinSet<()>,
}

impl Watches {
    pub fn start(family: &Family, namespaces: &[Option<&str>]) -> Self {
        let mut mirrors = Vec::new();
        let mut tasks = JoinSet::new();
        let changed = Arc::default();
        for &kind in family.kinds() {
            for &namespace in namespaces {
                let unlisted = format!("the list of {kind}s has not arrived");
                let (sender, receiver) =
                    watch::channel(Err(CloudError::refused(FailureClass::Timeout, unlisted)));
                tasks.spawn(follow(family.api(kind, namespace), sender, Arc::clone(&changed)));
                mirrors.push((kind, receiver));
            }
        }
        Self { mirrors, changed, _tasks: tasks }
    }

    /// Waits up to `patience` for a broken watch, since most breaks are a routine relist.
    pub async fn objects(&self, patience: Duration) -> Result<Vec<(Kind, Object)>, CloudError> {
        let mut objects = Vec::new();
        for (kind, mirror) in &self.mirrors {
            let mut mirror = mirror.clone();
            drop(timeout(patience, mirror.wait_for(Result::is_ok)).await);
            let copy = mirror.borrow();
            let copy = copy.as_ref().map_err(Clone::clone)?;
            objects.extend(copy.values().map(|object| (*kind, object.clone())));
        }
        Ok(objects)
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

/// Starts again from a list after any error: a watch that resumes gives no sign of having caught up.
async fn follow(api: Api<DynamicObject>, mirror: watch::Sender<Mirror>, changed: Arc<Notify>) {
    let mut pause = PAUSE_MIN;
    loop {
        let mut events = pin!(watcher::watcher(api.clone(), watcher::Config::default()));
        let mut listed = BTreeMap::new();
        let mut asked = Duration::ZERO;
        let started = tokio::time::Instant::now();
        while let Some(event) = events.next().await {
            let edit = |change: &dyn Fn(&mut BTreeMap<String, Object>)| {
                mirror.send_modify(|copy| copy.iter_mut().for_each(change));
            };
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.extend([entry(object)]),
                Ok(Event::InitDone) => drop(mirror.send_replace(Ok(std::mem::take(&mut listed)))),
                Ok(Event::Apply(object)) => {
                    let entry = entry(object);
                    edit(&|objects| objects.extend([entry.clone()]));
                }
                Ok(Event::Delete(object)) => {
                    edit(&|objects| drop(objects.remove(&object.uid().unwrap_or_default())));
                }
                Err(error) => {
                    asked = retry_after(&error).unwrap_or_default();
                    drop(mirror.send_replace(Err(watch_error(&error))));
                    break;
                }
            }
            changed.notify_one();
        }
        changed.notify_one();
        pause = if started.elapsed() > PAUSE_MAX { PAUSE_MIN } else { (pause * 2).min(PAUSE_MAX) };
        sleep(pause.max(asked)).await;
    }
}

fn entry(mut object: DynamicObject) -> (String, Object) {
    // Only the managers of two fields are of use, and the field lists are most of an object.
    object.managed_fields_mut().retain_mut(|entry| {
        let Some(fields) = &mut entry.fields_v1 else { return false };
        let owned = ["f:replicas", "f:template"].into_iter();
        let owned = owned.filter(|key| fields.0["f:spec"][key].is_object());
        let owned: Map<_, _> = owned.map(|key| (key.into(), json!({}))).collect();
        fields.0 = json!({"f:spec": owned});
        !owned.is_empty()
    });
    object.managed_fields_mut().shrink_to_fit();
    (object.uid().unwrap_or_default(), Arc::new(object))
}

/// The API server repeats its `Retry-After` in the body of a refusal.
fn retry_after(error: &watcher::Error) -> Option<Duration> {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    let (InitialListFailed(kube::Error::Api(status))
    | WatchStartFailed(kube::Error::Api(status))
    | WatchError(status)) = error
    else {
        return None;
    };
    Some(Duration::from_secs(status.details.as_ref()?.retry_after_seconds.into()).min(WAIT_MAX))
}

fn watch_error(error: &watcher::Error) -> CloudError {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => {
            read_error(cause)
        }
        other => CloudError::refused(FailureClass::Timeout, other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_list_says_how_long_to_wait() {
        let status = r#"{"kind": "Status", "status": "Failure", "reason": "TooManyRequests",
            "code": 429, "details": {"retryAfterSeconds": 40}}"#;
        let error = kube::Error::Api(serde_json::from_str(status).unwrap());
        let asked = retry_after(&watcher::Error::InitialListFailed(error));
        assert_eq!(asked, Some(Duration::from_secs(40)));
    }
}
