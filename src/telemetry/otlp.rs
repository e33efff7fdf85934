//! The OTLP exporters, from the standard `OTEL_*` variables. The SDK reads those not named here.

use std::{path::Path, time::Duration};

use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use plimsoll_config::{CONFIG_BYTES_MAX, Runtime, read_text};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::TelemetryError;

const SYSTEM_AUTHORITIES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

pub fn resource(runtime: &Runtime) -> Resource {
    let mut own = Resource::builder_empty().with_service_name("plimsoll");
    own = own.with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let cluster = runtime.cluster_name.clone().map(|name| KeyValue::new("k8s.cluster.name", name));
    let detected = Resource::builder().build();
    let given = detected.iter().filter(|(key, value)| {
        **key != Key::new("service.name") || !value.as_str().starts_with("unknown_service")
    });
    let given = given.map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    own.with_attributes(cluster).with_attributes(given).build()
}

pub fn span_exporter() -> Result<Option<SpanExporter>, TelemetryError> {
    let build = |channel| SpanExporter::builder().with_tonic().with_channel(channel).build();
    Signal("TRACES").channel()?.map(build).transpose().map_err(invalid)
}

pub fn metric_exporter() -> Result<Option<MetricExporter>, TelemetryError> {
    let build = |channel| MetricExporter::builder().with_tonic().with_channel(channel).build();
    Signal("METRICS").channel()?.map(build).transpose().map_err(invalid)
}

fn invalid(cause: impl std::fmt::Display) -> TelemetryError {
    TelemetryError(format!("cannot set up OTLP export: {cause}"))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

struct Signal(&'static str);

impl Signal {
    fn setting(&self, name: &str) -> Option<String> {
        variable(&format!("OTEL_EXPORTER_OTLP_{}_{name}", self.0))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    }

    /// `None` unless the signal is asked for. It connects when first used.
    fn channel(&self) -> Result<Option<Channel>, TelemetryError> {
        let chooser = format!("OTEL_{}_EXPORTER", self.0);
        let address = match variable(&chooser).as_deref() {
            _ if is_true(variable("OTEL_SDK_DISABLED")) => None,
            None => self.setting("ENDPOINT"),
            Some("none") => None,
            Some("otlp") => self.setting("ENDPOINT").or(Some("http://localhost:4317".into())),
            Some(other) => return Err(invalid(format!("{chooser} is {other}: use otlp or none"))),
        };
        let Some(mut address) = address else { return Ok(None) };
        if let Some(other) = self.setting("PROTOCOL").filter(|protocol| protocol != "grpc") {
            return Err(invalid(format!("the protocol is {other}, and only grpc is supported")));
        }
        if let Some(other) = self.setting("COMPRESSION").filter(|name| name != "none") {
            return Err(invalid(format!("the compression is {other}, and only none is supported")));
        }
        if !address.contains("://") {
            address.insert_str(
                0,
                if is_true(self.setting("INSECURE")) { "http://" } else { "https://" },
            );
        }
        let millis = self.setting("TIMEOUT").map_or(Ok(10_000), |millis| millis.parse());
        let timeout = Duration::from_millis(
            millis.map_err(|_| invalid("the timeout is not a number of milliseconds"))?,
        );
        let mut endpoint =
            Endpoint::from_shared(address).map_err(|_| invalid("the endpoint is not a URL"))?;
        if endpoint.uri().scheme_str() == Some("https") {
            endpoint = endpoint
                .tls_config(self.tls()?)
                .map_err(|_| invalid("a certificate or key is not valid PEM"))?;
        }
        Ok(Some(endpoint.timeout(timeout).connect_timeout(timeout).connect_lazy()))
    }

    fn tls(&self) -> Result<ClientTlsConfig, TelemetryError> {
        let read = |path: String| read_text(Path::new(&path), CONFIG_BYTES_MAX).map_err(invalid);
        let system = || {
            SYSTEM_AUTHORITIES.into_iter().find(|path| Path::new(path).exists()).map(String::from)
        };
        let authority =
            self.setting("CERTIFICATE").or_else(|| variable("SSL_CERT_FILE")).or_else(system);
        let authority = authority.ok_or_else(|| invalid("set OTEL_EXPORTER_OTLP_CERTIFICATE"))?;
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(authority)?));
        match (self.setting("CLIENT_CERTIFICATE"), self.setting("CLIENT_KEY")) {
            (Some(certificate), Some(key)) => {
                Ok(tls.identity(Identity::from_pem(read(certificate)?, read(key)?)))
            }
            (None, None) => Ok(tls),
            _ => Err(invalid("a client certificate and its key go together")),
        }
    }
}
