//! The queries. They run off the daemon's threads, and few at a time.

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Query, State, rejection::QueryRejection},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use plimsoll_audit as audit;
use plimsoll_audit::{Directory, Error, ExportQuery, History, Live, Saving, StatusQuery, Timeline};
use plimsoll_journal::{JournalError, Reader};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    task::spawn_blocking,
    time::timeout,
};

use super::{Clock, guard::refuse};

const QUERIES_MAX: usize = 2;
const EXPORTS_MAX: usize = 1;
/// A bill can take minutes, and has a queue of its own so that it holds no other question up.
const BILLS_MAX: usize = 1;
const TURN_WAIT: Duration = Duration::from_secs(30);
/// A client that stops reading an export is dropped after this long.
const SEND_WAIT: Duration = Duration::from_secs(20);

struct Api {
    reader: Reader,
    live: watch::Receiver<Arc<plimsoll_state::State>>,
    clock: Clock,
    saving: Savings,
    timeline: Mutex<Timeline>,
    directory: Mutex<Directory>,
    queries: Arc<Semaphore>,
    exports: Arc<Semaphore>,
    bills: Arc<Semaphore>,
}

pub(super) type Savings = watch::Receiver<Option<Saving>>;
type Shared = State<Arc<Api>>;
type Parsed<Q> = Result<Query<Q>, QueryRejection>;

pub(super) fn routes(
    reader: Reader,
    live: watch::Receiver<Arc<plimsoll_state::State>>,
    clock: Clock,
    saving: Savings,
) -> Router {
    let api = Api {
        reader,
        live,
        clock,
        saving,
        timeline: Mutex::default(),
        directory: Mutex::default(),
        queries: Arc::new(Semaphore::new(QUERIES_MAX)),
        exports: Arc::new(Semaphore::new(EXPORTS_MAX)),
        bills: Arc::new(Semaphore::new(BILLS_MAX)),
    };
    let timeline = |api: &Api, query: &_| {
        let mut timeline = api.timeline.lock();
        timeline.chart(&api.history(), query)
    };
    Router::new()
        .route("/head", get(head))
        .route("/status", query(status))
        .route("/cost", queued(|api| &api.bills, |api, query| audit::cost(&api.history(), query)))
        .route("/why", query(|api, query| audit::why(&api.history(), query)))
        .route("/log", query(|api, query| audit::log(&api.history(), query)))
        .route("/search", query(|api, query| api.directory.lock().search(&api.history(), query)))
        .route("/timeline", query(timeline))
        .route("/export", get(export))
        .fallback(async || refuse(StatusCode::NOT_FOUND, "there is no such route"))
        .with_state(Arc::new(api))
}

impl Api {
    fn present(&self) -> Arc<plimsoll_state::State> {
        self.live.borrow().clone()
    }

    fn history(&self) -> Live {
        Live { reader: self.reader.clone(), state: self.present(), clock: (self.clock)() }
    }
}

fn status(api: &Api, query: &StatusQuery) -> audit::Result<audit::Status> {
    let saving = api.saving.borrow().clone().filter(|_| query.at.is_none());
    Ok(audit::Status { saving, ..audit::status(&api.history(), query)? })
}

async fn head(State(api): Shared) -> Json<serde_json::Value> {
    Json(serde_json::json!({"journal": api.reader.head().journal, "seq": api.history().last()}))
}

fn query<Q, A>(answer: fn(&Api, &Q) -> audit::Result<A>) -> MethodRouter<Arc<Api>>
where
    Q: DeserializeOwned + Send + 'static,
    A: Serialize + 'static,
{
    queued(|api| &api.queries, answer)
}

fn queued<Q, A>(
    turns: fn(&Api) -> &Arc<Semaphore>,
    answer: fn(&Api, &Q) -> audit::Result<A>,
) -> MethodRouter<Arc<Api>>
where
    Q: DeserializeOwned + Send + 'static,
    A: Serialize + 'static,
{
    get(move |State(api): Shared, parsed: Parsed<Q>| async move {
        let (query, turn) = admit(parsed, turns(&api)).await?;
        let work = spawn_blocking(move || {
            let _turn = turn;
            let answer = api.present().lend(|| answer(&api, &query));
            answer.map_or_else(failure, |answer| Json(answer).into_response())
        });
        work.await.map_err(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error))
    })
}

async fn admit<Q>(
    parsed: Parsed<Q>,
    turns: &Arc<Semaphore>,
) -> Result<(Q, OwnedSemaphorePermit), Response> {
    let Query(query) = parsed.map_err(|why| {
        let why = why.body_text();
        refuse(
            StatusCode::BAD_REQUEST,
            why.trim_start_matches("Failed to deserialize query string: "),
        )
    })?;
    match timeout(TURN_WAIT, turns.clone().acquire_owned()).await {
        Ok(Ok(turn)) => Ok((query, turn)),
        _ => Err(refuse(StatusCode::TOO_MANY_REQUESTS, "the daemon is busy with other queries")),
    }
}

fn failure(error: Error) -> Response {
    let status = match &error {
        Error::Invalid(_) => StatusCode::BAD_REQUEST,
        Error::Unknown(_) | Error::Journal(JournalError::Pruned { .. }) => StatusCode::NOT_FOUND,
        Error::Journal(_) | Error::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    refuse(status, error)
}

/// An error after the first bytes breaks the connection off, so the file is never taken for whole.
async fn export(State(api): Shared, parsed: Parsed<ExportQuery>) -> Result<Response, Response> {
    let (query, turn) = admit(parsed, &api.exports).await?;
    let (sender, mut receiver) = mpsc::channel(4);
    let mut pipe = Pipe { sender, runtime: Handle::current() };
    spawn_blocking(move || {
        let history = api.history();
        let exported = history.state.lend(|| audit::export(&history, &query, &mut pipe));
        drop((turn, history));
        if let Err(error) = exported {
            // This waits as long as the connection lasts. Without it, the body would seem to end well.
            pipe.sender.blocking_send(Err(error)).ok();
        }
    });
    let first = receiver.recv().await.transpose().map_err(failure)?;
    let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(rest));
    Ok(([(CONTENT_TYPE, "application/zstd")], body).into_response())
}

struct Pipe {
    sender: mpsc::Sender<audit::Result<Bytes>>,
    runtime: Handle,
}

impl Pipe {
    fn send(&self, item: audit::Result<Bytes>) -> io::Result<()> {
        let sent = self.runtime.block_on(self.sender.send_timeout(item, SEND_WAIT));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Ok(Bytes::copy_from_slice(bytes))).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
