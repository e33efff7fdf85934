//! The connection to NATS, and the stream in it.

use std::{path::Path, sync::Arc, time::Duration};

use async_nats::{
    Client, ConnectOptions, Event, ServerAddr,
    connection::State,
    jetstream::{self, Context, ErrorCode, context::GetStreamErrorKind, stream},
};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use plimsoll_config::{CONFIG_BYTES_MAX, Config, InputError, Runtime, read_text};
use plimsoll_journal::Retention;

use super::{BusError, tls, wire::Wire};

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);
/// A server that is frozen, or cut off, is noticed after a few of these.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const RECONNECT_DELAY_MAX: Duration = Duration::from_secs(1);
/// How many messages may wait for a reader. The client drops any more. The publisher keeps to two
/// windows ahead of the subscriber, so only chunks and strangers' messages come near this.
const SUBSCRIPTION_MESSAGES: usize = 4096;
const SIGNING_KEY_BYTES_MIN: usize = 16;

/// Bad configuration. No message holds a URL or a file's content, for either may be secret.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("--nats-url: entry {0} is not a URL such as nats://host:4222")]
    Url(usize),
    #[error("--nats-{flag}: {source}")]
    File { flag: &'static str, source: InputError },
    #[error("--nats-credentials: the file does not hold a user JWT and an NKey seed")]
    Credentials,
    #[error("--nats-nkey: the file does not hold a user's NKey seed, which starts with SU")]
    Seed,
    #[error("--nats-cert and --nats-key must be given together")]
    HalfIdentity,
    #[error("--nats-signing-key: the secret must have at least {SIGNING_KEY_BYTES_MIN} characters")]
    WeakKey,
    #[error("cannot set up TLS for NATS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot set up the NATS client: {0}")]
    Client(#[from] async_nats::ConnectError),
}

#[derive(Clone)]
pub struct Broker {
    pub(super) client: Client,
    pub(super) context: Context,
    pub(super) wire: Arc<Wire>,
    pub(super) retention: Retention,
    replicas: usize,
}

/// What the flags and their files say.
struct Setup {
    servers: Vec<ServerAddr>,
    secret: Option<String>,
    options: ConnectOptions,
}

impl Setup {
    fn read(urls: &str, runtime: &Runtime) -> Result<Self, BrokerError> {
        let servers = (urls.split(',').zip(1..))
            .map(|(url, index)| url.trim().parse().map_err(|_| BrokerError::Url(index)))
            .collect::<Result<Vec<ServerAddr>, _>>()?;
        let secret = read("signing-key", runtime.nats_signing_key.as_deref())?;
        if secret.as_ref().is_some_and(|secret| secret.len() < SIGNING_KEY_BYTES_MIN) {
            return Err(BrokerError::WeakKey);
        }
        let options = secure(authenticate(base_options(), runtime, &servers)?, runtime)?;
        Ok(Self { servers, secret, options })
    }
}

impl Broker {
    /// Finds the mistakes that [`Self::connect`] would, and contacts no server.
    pub fn check(runtime: &Runtime) -> Result<(), BrokerError> {
        runtime.nats_url.as_ref().map_or(Ok(()), |urls| Setup::read(urls, runtime).map(drop))
    }

    /// Connects in the background, for ever. `None` if no server is configured.
    pub fn connect(config: &Config) -> BoxFuture<'_, Result<Option<Self>, BrokerError>> {
        Box::pin(async move {
            let runtime = &config.runtime;
            let Some(urls) = &runtime.nats_url else { return Ok(None) };
            let Setup { servers, secret, options } = Setup::read(urls, runtime)?;
            let client =
                options.connect(servers.iter().map(without_user).collect::<Vec<_>>()).await?;
            let context = jetstream::ContextBuilder::new().timeout(TIMEOUT).build(client.clone());
            Ok(Some(Self {
                client,
                context,
                wire: Arc::new(Wire::new(config, secret.as_deref())),
                retention: Retention::of(runtime),
                replicas: runtime.nats_replicas as usize,
            }))
        })
    }

    /// Whether standbys can trust the stream.
    pub fn is_signed(&self) -> bool {
        self.wire.is_signed()
    }

    pub(super) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub(super) async fn find_stream(&self) -> Result<Option<stream::Stream>, BusError> {
        // A request made now would only wait in the client's buffer.
        if !self.is_connected() {
            return Err(BusError::broker("no server is connected"));
        }
        match self.context.get_stream(&self.wire.stream).await {
            Ok(stream) => Ok(Some(stream)),
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(cause)
                    if cause.error_code() == ErrorCode::STREAM_NOT_FOUND =>
                {
                    Ok(None)
                }
                _ => Err(BusError::broker(error)),
            },
        }
    }

    /// Creates the stream, or brings the settings that are ours up to date.
    pub(super) async fn ensure_stream(&self) -> Result<stream::Stream, BusError> {
        let Some(stream) = self.find_stream().await? else {
            let config = self.configure(stream::Config::default());
            return self.context.create_stream(config).await.map_err(BusError::broker);
        };
        let found = &stream.cached_info().config;
        let wanted = self.configure(found.clone());
        if wanted != *found
            && let Err(error) = self.context.update_stream(wanted).await
        {
            tracing::warn!("the NATS stream {} keeps its old settings: {error}", found.name);
        }
        Ok(stream)
    }

    fn configure(&self, config: stream::Config) -> stream::Config {
        let max_age = self.retention.age.0;
        stream::Config {
            name: self.wire.stream.clone(),
            subjects: vec![self.wire.event_subjects(), self.wire.snapshot_subject.clone()],
            max_age,
            max_bytes: i64::try_from(self.retention.bytes).unwrap_or(-1),
            num_replicas: self.replicas,
            duplicate_window: config.duplicate_window.min(max_age),
            ..config
        }
    }
}

fn base_options() -> ConnectOptions {
    let last = Mutex::new(String::new());
    ConnectOptions::new()
        .name("plimsoll")
        .retry_on_initial_connect()
        .max_reconnects(None)
        .connection_timeout(TIMEOUT)
        .ping_interval(PING_INTERVAL)
        .subscription_capacity(SUBSCRIPTION_MESSAGES)
        .reconnect_delay_callback(|attempts| {
            RECONNECT_DELAY_MAX.min(Duration::from_millis(50) * attempts.min(100) as u32)
        })
        .event_callback(move |event| {
            // Each failed attempt reports the same trouble again.
            let mut last = last.lock();
            if std::mem::replace(&mut *last, event.to_string()) != *last {
                match event {
                    Event::Connected | Event::Closed => tracing::info!("NATS: {event}"),
                    _ => tracing::warn!("NATS: {event}"),
                }
            }
            std::future::ready(())
        })
}

fn authenticate(
    mut options: ConnectOptions,
    runtime: &Runtime,
    servers: &[ServerAddr],
) -> Result<ConnectOptions, BrokerError> {
    if let Some((user, server)) = servers.iter().find_map(|s| Some((s.username()?, s))) {
        options = match server.password() {
            Some(password) => options.user_and_password(unescape(user), unescape(password)),
            None => options.token(unescape(user)),
        };
    }
    if let Some(text) = read("credentials", runtime.nats_credentials.as_deref())? {
        options = options.credentials(&(text + "\n")).map_err(|_| BrokerError::Credentials)?;
    }
    if let Some(text) = read("nkey", runtime.nats_nkey.as_deref())? {
        let seed = text.lines().map(str::trim).find(|line| line.starts_with("SU"));
        options = options.nkey(seed.ok_or(BrokerError::Seed)?.into());
    }
    Ok(options)
}

fn secure(mut options: ConnectOptions, runtime: &Runtime) -> Result<ConnectOptions, BrokerError> {
    // These files are read on each connection, so that they can be rotated. They are read
    // here only to report a wrong path at start-up.
    for (flag, path) in
        [("ca", &runtime.nats_ca), ("cert", &runtime.nats_cert), ("key", &runtime.nats_key)]
    {
        if read(flag, path.as_deref())?.is_some() {
            options = options.require_tls(true);
        }
    }
    let identity = runtime.nats_cert.as_deref().zip(runtime.nats_key.as_deref());
    if runtime.nats_cert.is_some() != runtime.nats_key.is_some() {
        return Err(BrokerError::HalfIdentity);
    }
    Ok(match (&runtime.nats_ca, identity) {
        (Some(authority), _) => options.tls_client_config(tls::config(authority, identity)?),
        (None, Some((cert, key))) => options.add_client_certificate(cert.into(), key.into()),
        (None, None) => options,
    })
}

fn read(flag: &'static str, path: Option<&Path>) -> Result<Option<String>, BrokerError> {
    let text = path.map(|path| read_text(path, CONFIG_BYTES_MAX)).transpose();
    let text = text.map_err(|source| BrokerError::File { flag, source })?;
    Ok(text.map(|text| text.trim().into()))
}

/// The client logs the addresses that it tries, so they must hold no credentials.
fn without_user(server: &ServerAddr) -> ServerAddr {
    let mut url = server.clone().into_inner();
    url.set_username("").and(url.set_password(None)).ok();
    ServerAddr::from_url(url).unwrap_or_else(|_| server.clone())
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
