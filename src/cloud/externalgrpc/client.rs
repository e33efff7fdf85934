//! Makes calls, each within a deadline.

use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tonic::{
    Request, Status,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use super::error::{CallError, Kind};

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";
const REPLY_BYTES_MAX: usize = 64 << 20;

pub struct Client {
    endpoint: Endpoint,
    timeout: Duration,
    /// It connects at the first call, and again at the first call after a failure.
    channel: Mutex<Channel>,
}

impl Client {
    pub fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        Self { channel: Mutex::new(endpoint.connect_lazy()), endpoint, timeout }
    }

    /// A reply whose one field has the number 1 can be read as that field's type.
    pub async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        message: impl Message + 'static,
    ) -> Result<Reply, CallError> {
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
        reply
            .map(|reply| reply.into_inner())
            .map_err(|status| CallError::from_status(method, &status))
    }

    /// Starts a round of reads. Many servers answer from a cache until the next one.
    pub async fn refresh(&self) -> Result<(), CallError> {
        let result = self.call("Refresh", ()).await;
        if result.as_ref().is_err_and(|error| error.kind == Kind::TimedOut) {
            // The peer may have vanished without closing. Pings would tell, but Go's servers hang
            // up on a client that sends them often.
            *self.channel.lock() = self.endpoint.connect_lazy();
        }
        result
    }
}
