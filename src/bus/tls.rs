//! TLS to a NATS server whose authority is named in a file.
//!
//! The client's own set-up refuses a self-signed server. Like it, this one reads the files for each
//! connection, so that they can be rotated.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use plimsoll_config::{CONFIG_BYTES_MAX, read_text};
use plimsoll_tls::{Verifier, certificates, provider};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        ResolvesClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::CertifiedKey,
};

#[derive(Debug)]
struct Authority {
    path: PathBuf,
    algorithms: WebPkiSupportedAlgorithms,
    /// The client reports a refusal only as an I/O error, and then tries again every second.
    is_refusing: AtomicBool,
}

#[derive(Debug)]
struct Identity {
    cert: PathBuf,
    key: PathBuf,
}

/// `identity` is our certificate and its key.
pub fn config(authority: &Path, identity: Option<(&Path, &Path)>) -> Result<ClientConfig, Error> {
    let algorithms = provider().signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Authority {
            path: authority.into(),
            algorithms,
            is_refusing: false.into(),
        }));
    let mut config = match identity {
        Some((cert, key)) => builder
            .with_client_cert_resolver(Arc::new(Identity { cert: cert.into(), key: key.into() })),
        None => builder.with_no_client_auth(),
    };
    // A resumed session would skip the files.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

fn read_certificates(path: &Path) -> Option<Vec<CertificateDer<'static>>> {
    certificates(&read_text(path, CONFIG_BYTES_MAX).ok()?)
}

impl ServerCertVerifier for Authority {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let unusable = || Error::General("--nats-ca holds no PEM certificate".into());
        let named = read_certificates(&self.path).ok_or_else(unusable);
        let verdict = named
            .and_then(Verifier::new)
            .and_then(|verifier| verifier.verify_server_cert(presented, chain, name, ocsp, now));
        if !self.is_refusing.swap(verdict.is_err(), Ordering::Relaxed)
            && let Err(error) = &verdict
        {
            tracing::warn!("NATS: {error}");
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Identity {
    fn read(&self) -> Option<CertifiedKey> {
        let key = read_text(&self.key, CONFIG_BYTES_MAX).ok()?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok()?;
        CertifiedKey::from_der(read_certificates(&self.cert)?, key, &provider()).ok()
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let identity = self.read();
        if identity.is_none() {
            tracing::warn!("--nats-cert and --nats-key do not hold a PEM certificate and its key");
        }
        identity.map(Arc::new)
    }

    fn has_certs(&self) -> bool {
        true
    }
}
