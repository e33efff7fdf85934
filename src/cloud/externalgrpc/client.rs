//! Makes calls, each within a deadline.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use prost::Message;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use super::{
    cloud_config::{self, CloudConfig},
    error::{CallError, Kind},
};

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";
const REPLY_BYTES_MAX: usize = 64 << 20;

pub struct Client {
    path: PathBuf,
    /// As it was at the start.
    endpoint: Endpoint,
    timeout: Duration,
    pub poll_gap_min: Duration,
    /// It connects at the first call, and again at the first call after a failure.
    channel: Mutex<Channel>,
    /// Held during each call, if the server takes one at a time.
    turn: Option<tokio::sync::Mutex<()>>,
}

impl Client {
    /// `path` is the `--cloud-config` file.
    pub fn new(path: &Path) -> Result<Self, String> {
        let CloudConfig { endpoint, timeout, poll_gap_min, is_serial } = cloud_config::read(path)?;
        let channel = Mutex::new(endpoint.connect_lazy());
        let turn = is_serial.then(Default::default);
        Ok(Self { path: path.into(), endpoint, timeout, poll_gap_min, channel, turn })
    }

    /// A reply whose one field has the number 1 can be read as that field's type.
    pub async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        message: impl Message + 'static,
    ) -> Result<Reply, CallError> {
        let _turn = match &self.turn {
            Some(turn) => Some(turn.lock().await),
            None => None,
        };
        let channel = self.channel.lock().clone();
        let mut grpc = Grpc::new(channel).max_decoding_message_size(REPLY_BYTES_MAX);
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        let path = format!("/{SERVICE}/{method}").parse().expect("a method's name fits in a path");
        let exchange = async {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            grpc.unary(request, path, ProstCodec::default()).await
        };
        let reply = tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(|_| {
            Err(Status::deadline_exceeded(format!("no answer within {:?}", self.timeout)))
        });
        reply.map(|reply| reply.into_inner()).map_err(|status| {
            let mut error = CallError::from_status(method, &status);
            if matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled) {
                error.message += ": if the server needs longer, raise grpc_timeout";
            }
            error
        })
    }

    /// Starts a round of reads. Many servers answer from a cache until the next one.
    pub async fn refresh(&self) -> Result<(), CallError> {
        let result = self.call("Refresh", ()).await;
        if let Err(CallError { kind: Kind::TimedOut | Kind::Unreachable, .. }) = &result {
            // The certificates may have been renewed, or the peer may have vanished without closing.
            // Pings would tell, but Go's servers hang up on a client that sends them often.
            let renewed = cloud_config::read(&self.path).map(|config| config.endpoint);
            *self.channel.lock() = renewed.as_ref().unwrap_or(&self.endpoint).connect_lazy();
        }
        result
    }
}
