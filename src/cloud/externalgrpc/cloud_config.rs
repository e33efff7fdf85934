//! The `--cloud-config` file, which says where the server is.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use plimsoll_config::{CONFIG_BYTES_MAX, parse_yaml, read_text};
use plimsoll_model::Span;
use plimsoll_tls::{Verifier, certificates};
use serde::Deserialize;
use tonic::transport::{ClientTlsConfig, Endpoint, Identity};

use crate::common::with_causes;

const TIMEOUT_DEFAULT: Span = Span::secs(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    address: String,
    key: Option<PathBuf>,
    cert: Option<PathBuf>,
    cacert: Option<PathBuf>,
    grpc_timeout: Option<Span>,
    #[serde(default)]
    min_poll_interval: Span,
    #[serde(default)]
    serial: bool,
}

pub struct CloudConfig {
    pub endpoint: Endpoint,
    /// How long a call may take.
    pub timeout: Duration,
    pub poll_gap_min: Duration,
    pub is_serial: bool,
}

pub fn read(path: &Path) -> Result<CloudConfig, String> {
    let text = read_text(path, CONFIG_BYTES_MAX).map_err(|error| error.to_string())?;
    let file = parse_yaml::<File>(&text).map_err(|error| error.to_string());
    file.and_then(File::resolve).map_err(|cause| format!("{}: {cause}", path.display()))
}

impl File {
    fn resolve(self) -> Result<CloudConfig, String> {
        let Span(timeout) = self.grpc_timeout.unwrap_or(TIMEOUT_DEFAULT);
        if timeout.is_zero() {
            return Err("grpc_timeout must be above zero".into());
        }
        let tls = self.tls()?;
        let url = url(&self.address, tls.is_some()).ok_or("address must be host:port")?;
        let mut endpoint = Endpoint::from_shared(url).map_err(|_| "address must be host:port")?;
        if let Some((tls, verifier)) = tls {
            endpoint =
                endpoint.tls_config_with_verifier(tls, Arc::new(verifier)).map_err(|error| {
                    format!("key, cert and cacert are not usable: {}", with_causes(&error))
                })?;
        }
        let endpoint = endpoint.connect_timeout(timeout);
        Ok(CloudConfig {
            endpoint,
            timeout,
            poll_gap_min: self.min_poll_interval.0,
            is_serial: self.serial,
        })
    }

    fn tls(&self) -> Result<Option<(ClientTlsConfig, Verifier)>, String> {
        // Templates often leave these keys in, with empty values.
        let paths = [&self.key, &self.cert, &self.cacert]
            .map(|path| path.as_deref().filter(|path| !path.as_os_str().is_empty()));
        match paths {
            [None, None, None] => Ok(None),
            [Some(key), Some(cert), Some(cacert)] => {
                let identity =
                    Identity::from_pem(pem(cert, "CERTIFICATE")?, pem(key, "PRIVATE KEY")?);
                let named = certificates(&pem(cacert, "CERTIFICATE")?).unwrap_or_default();
                let verifier =
                    Verifier::new(named).map_err(|_| "cacert holds no usable certificate")?;
                Ok(Some((ClientTlsConfig::new().identity(identity), verifier)))
            }
            _ => Err("give all of key, cert and cacert for mutual TLS, or none of them".into()),
        }
    }
}

fn pem(path: &Path, kind: &str) -> Result<String, String> {
    let text = read_text(path, CONFIG_BYTES_MAX).map_err(|error| error.to_string())?;
    if text.contains(&format!("{kind}-----")) {
        Ok(text)
    } else {
        Err(format!("{} holds no {} in PEM form", path.display(), kind.to_lowercase()))
    }
}

/// Takes the forms that Go's gRPC client does for TCP: `host:port`, `:port` and `dns:///host:port`.
fn url(address: &str, is_secure: bool) -> Option<String> {
    let (host, port) = address.strip_prefix("dns:///").unwrap_or(address).rsplit_once(':')?;
    if host.contains(['/', '@', '?', '#']) {
        return None;
    }
    let port: u16 = port.parse().ok()?;
    let host = if host.is_empty() { "localhost" } else { host };
    Some(format!("{}://{host}:{port}", if is_secure { "https" } else { "http" }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<(String, Duration), String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read(file.path()).map(|config| (config.endpoint.uri().to_string(), config.timeout))
    }

    #[test]
    fn the_file_is_read_as_people_write_it() {
        let text = "\u{feff}---\r\n# ours\r\naddress: \"p:1\"\r\ncert: ''\r\ngrpc_timeout: 1m\r\n";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (bytes, url, seconds) in [
            (text.as_bytes(), "http://p:1/", 60),
            (&utf16, "http://p:1/", 60),
            (b"address: dns:///provider.svc:8086", "http://provider.svc:8086/", 5),
            (b"address: ':8086'", "http://localhost:8086/", 5),
            (br#"{"address": "[::1]:8086"}"#, "http://[::1]:8086/", 5),
        ] {
            assert_eq!(read_bytes(bytes), Ok((url.into(), Duration::from_secs(seconds))));
        }
    }

    #[test]
    fn polls_are_spaced_only_on_request() {
        for (more, seconds) in [("", 0), ("min_poll_interval: 20s", 20)] {
            let file: File = parse_yaml(&format!("address: p:1\n{more}")).unwrap();
            assert_eq!(file.resolve().unwrap().poll_gap_min, Duration::from_secs(seconds));
        }
    }

    #[test]
    fn a_bad_file_names_its_fault() {
        for (text, fault) in [
            ("cert: a", "address"),
            ("address: provider", "host:port"),
            ("address: https://provider:1", "host:port"),
            ("address: p:1\ntimeout: 5s", "timeout"),
            ("address: p:1\ngrpc_timeout: soon", "not a duration"),
            ("address: p:1\ngrpc_timeout: 0s", "above zero"),
            ("address: p:1\ncacert: ca.crt", "all of key, cert and cacert"),
            ("address: p:1\nkey: gone\ncert: gone\ncacert: gone", "cannot read gone"),
            ("address: p:1\nkey: lib.rs\ncert: lib.rs\ncacert: lib.rs", "no certificate"),
        ] {
            let error = read_bytes(text.as_bytes()).unwrap_err();
            assert!(error.contains(fault), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(seeded::config())]

        #[test]
        fn any_address_is_refused_or_keeps_its_port(
            host in r"(dns:///)?[a1.:/@?#%\[\] é]{0,8}",
            port: u16,
        ) {
            let file = serde_json::json!({"address": format!("{host}:{port}")});
            match read_bytes(file.to_string().as_bytes()) {
                Ok((url, _)) => prop_assert!(url.ends_with(&format!(":{port}/")), "{url}"),
                Err(error) => prop_assert!(error.contains("host:port"), "{error}"),
            }
        }
    }
}
