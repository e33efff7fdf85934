//! Serves the protocol, and gets it wrong on request.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

use axum::{Router, extract::Request, routing::post};
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;
use tonic::{
    Status,
    server::{Grpc, UnaryService},
    transport::{self, Certificate, Identity, ServerTlsConfig, server::TcpIncoming},
};

use super::{
    Fault,
    fleet::Fleet,
    protocol,
    wire::{Message, Verbatim},
};
use crate::{Pki, lock};

const ROUTE: &str = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/{method}";

pub struct Rule {
    /// `*` stands for any.
    pub method: String,
    pub group: Option<String>,
    pub fault: Fault,
    pub once: bool,
}

#[derive(Default)]
pub struct Script {
    pub rules: Vec<Rule>,
    pub calls: BTreeMap<String, usize>,
    /// The annotations of each node that a deletion has named.
    pub deleted_annotations: Vec<BTreeMap<String, String>>,
}

impl Script {
    fn next_fault(&mut self, method: &str, group: &str) -> Option<Fault> {
        *self.calls.entry(method.into()).or_default() += 1;
        let at = self.rules.iter().position(|rule| {
            ["*", method].contains(&&*rule.method)
                && rule.group.as_ref().is_none_or(|wanted| wanted == group)
        })?;
        Some(if self.rules[at].once { self.rules.remove(at).fault } else { self.rules[at].fault })
    }
}

#[derive(Clone)]
struct Call {
    fleet: Arc<Fleet>,
    script: Arc<Mutex<Script>>,
    method: String,
}

impl Call {
    async fn answer(self, request: Message) -> Result<Message, Status> {
        let group = protocol::subject(&self.method, &request);
        let fault = lock(&self.script).next_fault(&self.method, &group);
        if self.method == "NodeGroupDeleteNodes" {
            let pair = |entry: &Message| (entry.text_at(1), entry.text_at(2));
            let annotations = |node: &Message| node.messages_at(4).iter().map(pair).collect();
            let nodes = request.messages_at(1);
            lock(&self.script).deleted_annotations.extend(nodes.iter().map(annotations));
        }
        let act = || protocol::answer(&self.fleet, &self.method, &request);
        match fault {
            None => act(),
            Some(Fault::LostReply) => act().and(Err(Status::unavailable("connection reset"))),
            Some(Fault::Blank) => Ok(Message(vec![])),
            Some(Fault::Malformed) => Ok(Message(vec![0xff; 16])),
            Some(Fault::Garbled) => act().map(|_| Message(vec![0xff; 16])),
            Some(Fault::Throttled) => Err(Status::resource_exhausted("rate limit exceeded")),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Silent) => {
                act()?;
                std::future::pending().await
            }
        }
    }
}

impl UnaryService<Message> for Call {
    type Response = Message;
    type Future = BoxFuture<'static, Result<tonic::Response<Message>, Status>>;

    fn call(&mut self, request: tonic::Request<Message>) -> Self::Future {
        self.clone().answer(request.into_inner()).map(|reply| reply.map(Into::into)).boxed()
    }
}

/// It has a runtime of its own, so that dropping it cuts every connection.
pub struct Server {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub async fn start(
        port: u16,
        pki: Option<&Pki>,
        fleet: Arc<Fleet>,
        script: Arc<Mutex<Script>>,
    ) -> Self {
        let handle = move |request: Request| {
            let method = request.uri().path().rsplit('/').next().unwrap_or_default().into();
            let call = Call { fleet: fleet.clone(), script: script.clone(), method };
            async move { Grpc::new(Verbatim).unary(call, request).await }
        };
        let mut server = transport::Server::builder();
        if let Some(pki) = pki {
            server = server.tls_config(mutual_tls(pki)).expect("a TLS configuration");
        }
        let server = server.add_routes(Router::new().route(ROUTE, post(handle)).into());
        let listener = crate::until_some("the cloud's port", || {
            std::net::TcpListener::bind(("127.0.0.1", port)).ok()
        });
        let listener = listener.await;
        listener.set_nonblocking(true).expect("a socket option");
        let (stop, stopped) = oneshot::channel();
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
            let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
            tokio::select! {
                ended = server.serve_with_incoming(incoming) => ended.expect("the cloud's server"),
                _ = stopped => {}
            }
        };
        let thread = std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime").block_on(serve);
        });
        Self { stop: Some(stop), thread: Some(thread) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.take();
        self.thread.take().map(JoinHandle::join);
    }
}

fn mutual_tls(pki: &Pki) -> ServerTlsConfig {
    let read = |path| std::fs::read(path).expect("a PEM file");
    ServerTlsConfig::new()
        .identity(Identity::from_pem(read(pki.server_cert()), read(pki.server_key())))
        .client_ca_root(Certificate::from_pem(read(pki.ca())))
}
