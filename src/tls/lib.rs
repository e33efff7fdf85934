//! Trusts a server whose self-signed certificate is itself in the CA file.
//!
//! `openssl req -x509` marks its certificates as authorities. OpenSSL and Go let a server present
//! such a one, and rustls does not.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

#[derive(Debug)]
pub struct Verifier {
    named: Vec<CertificateDer<'static>>,
    by_named: Arc<WebPkiServerVerifier>,
    /// What judges every other certificate.
    usual: Arc<dyn ServerCertVerifier>,
}

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// `None` unless `pem` holds at least one, and nothing broken.
pub fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    read.ok().filter(|read| !read.is_empty())
}

impl Verifier {
    /// Trusts the `named` certificates alone.
    pub fn new(named: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(named.iter().cloned());
        let by_named =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        let by_named = by_named.map_err(|error| Error::General(error.to_string()))?;
        Ok(Self { named, usual: by_named.clone(), by_named })
    }

    pub fn with_system_roots(self) -> Result<Self, Error> {
        let roots = self.named.clone();
        let usual = rustls_platform_verifier::Verifier::new_with_extra_roots(roots, provider())?;
        Ok(Self { usual: Arc::new(usual), ..self })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The dates are checked before this error is given, and the name is not.
        if self.named.iter().any(|named| named == presented)
            && let Err(Error::InvalidCertificate(CertificateError::Other(cause))) =
                self.by_named.verify_server_cert(presented, chain, name, ocsp, now)
            && format!("{cause:?}").contains("CaUsedAsEndEntity")
        {
            verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        self.usual.verify_server_cert(presented, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
