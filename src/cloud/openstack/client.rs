//! The HTTP client, and whom it trusts.

use std::{error::Error, path::Path, sync::Arc, time::Duration};

use plimsoll_tls::{self as tls, Verifier};
use reqwest::{Client, Identity, redirect};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{Credentials, credentials::read};

const BAD_IDENTITY: &str = "cert-file and key-file must hold a PEM certificate and its key";

/// `authority` is PEM, trusted beside the system's and the credentials' own.
pub fn build(
    credentials: &Credentials,
    authority: Option<&str>,
    timeout: Duration,
) -> Result<Client, String> {
    let file = |path: &Option<String>| path.as_deref().map(Path::new).map(read).transpose();
    // Heat redirects within itself. Anywhere else must not get the token.
    let redirects = redirect::Policy::custom(|attempt| match attempt.previous() {
        [first] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    });
    let mut builder = Client::builder()
        .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
        .timeout(timeout)
        .redirect(redirects);
    let mut named = Vec::new();
    // Magnum writes an empty ca-file on a cloud that needs none.
    let bundles = [file(&credentials.cacert)?, authority.map(String::from)];
    for pem in bundles.iter().flatten().filter(|pem| !pem.trim().is_empty()) {
        named.extend(tls::certificates(pem).ok_or("the CA file holds no PEM certificate")?);
    }
    let identity = match file(&credentials.cert)? {
        Some(pem) => Some(format!("{pem}\n{}", file(&credentials.key)?.unwrap_or_default())),
        None => None,
    };
    let verifies = credentials.verifies_certificates()?;
    if verifies && !named.is_empty() {
        builder = builder.tls_backend_preconfigured(trusting(named, identity.as_deref())?);
    } else {
        builder = builder.tls_danger_accept_invalid_certs(!verifies);
        if let Some(pem) = identity {
            builder = builder.identity(Identity::from_pem(pem.as_bytes()).or(Err(BAD_IDENTITY))?);
        }
    }
    builder.build().map_err(|error| format!("cannot set up TLS: {}", root_cause(&error)))
}

fn trusting(
    named: Vec<CertificateDer<'static>>,
    identity: Option<&str>,
) -> Result<ClientConfig, String> {
    let failed = |error| format!("cannot set up TLS: {error}");
    let verifier = Verifier::new(named).and_then(Verifier::with_system_roots).map_err(failed)?;
    let builder = ClientConfig::builder_with_provider(tls::provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(pem) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = tls::certificates(pem).ok_or(BAD_IDENTITY)?;
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).or(Err(BAD_IDENTITY))?;
    builder.with_client_auth_cert(chain, key).or(Err(BAD_IDENTITY.into()))
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}
